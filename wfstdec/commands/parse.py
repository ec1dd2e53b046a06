"""Writes the parses that an attention head gives, and measures them."""

import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import conllu

from wfstdec.errors import WfstdecError
from wfstdec.models.folder import TranslationModel
from wfstdec.models.networks.syntax.controls import linear_heads
from wfstdec.models.networks.syntax.features import describe
from wfstdec.models.networks.syntax.parsing import AttentionParser, Head, best_tree
from wfstdec.syntax.sentence_files import (
    InputFormat,
    Record,
    format_of,
    is_comment,
    read_sentences,
    records,
)
from wfstdec.syntax.sentences import Sentence, as_sentence
from wfstdec.text.files import display_name, is_valid_text, line_writer

_BATCH_SIZE = 32


def attachment_scores(
    model: TranslationModel, sentences: Iterable[Sentence]
) -> tuple[dict[Head, float], Head | None]:
    """Returns each attention head's UAS, and the head that was supervised.

    A word's parent is the word that it attends to most, with no tree imposed. If a head was taught
    the linear parse, as a control, then that parse counts as the right one.
    """
    parser = AttentionParser(model)
    uses_gold_heads = model.config.syntax.control == "none" or parser.supervised is None
    correct = dict.fromkeys(parser.heads, 0)
    word_count = 0
    for batch in _batches(sentences):
        for sentence, scores in zip(batch, parser.arc_scores(batch, parser.heads), strict=True):
            parents = sentence.heads if uses_gold_heads else linear_heads(sentence.words)
            if parents is None:
                raise WfstdecError("to measure UAS, give CoNLL-U with heads as the input")
            matches = (scores.argmax(2) == scores.new_tensor(parents)).sum(1).tolist()
            for head, count in zip(parser.heads, matches, strict=True):
                correct[head] += count
            word_count += len(parents)
    if not word_count:
        raise WfstdecError("there is no sentence to measure UAS on")
    return {head: 100 * count / word_count for head, count in correct.items()}, parser.supervised


def report_heads(
    model: TranslationModel, source: Path | None, form: InputFormat | None, max_words: int
) -> Iterator[str]:
    """Yields the lines of a table of every attention head's UAS."""

    def sentences() -> Iterator[Sentence]:
        for number, given in enumerate(read_sentences(source, form), 1):
            if reason := _reason_to_skip(given, max_words):
                raise WfstdecError(f"{display_name(source)}, sentence {number}: {reason}")
            _require_annotation(model, given)
            yield as_sentence(given)

    scores, supervised = attachment_scores(model, sentences())
    unsupervised = [head for head in scores if head != supervised]
    best = max(unsupervised, key=scores.__getitem__, default=None)
    notes = {supervised: "\tsupervised", best: "\tbest unsupervised"}
    yield "layer\thead\tUAS"
    for head, score in scores.items():
        layer, index = head
        yield f"{layer}\t{index}\t{score:.2f}{notes.get(head, '')}"


def parse_file(
    model: TranslationModel,
    head: Head | None,
    source: Path | None,
    form: InputFormat | None,
    output: Path | None,
    max_words: int,
) -> int:
    """Writes a head's parses as CoNLL-U, and returns the number of sentences that failed.

    A failed or blank sentence is written as the one word `_`, so the output stays aligned.
    """
    parser = AttentionParser(model)
    head = head or parser.supervised
    if head is None:
        raise WfstdecError("the model has no supervised head: choose one with --head LAYER HEAD")
    if head not in parser.heads:
        layer, last = parser.heads[-1]
        raise WfstdecError(f"--head: the model has layers 0 to {layer}, and heads 0 to {last}")
    failures = 0
    with line_writer(output, [source]) as write:
        input_records = _conllu_records(source, form)
        for number, given in enumerate(read_sentences(source, form), 1):
            _require_annotation(model, given)
            record = next(input_records, None)
            sentence = as_sentence(given)
            if reason := _reason_to_skip(given, max_words):
                failures += 1
                print(f"line {number}: {reason}", file=sys.stderr)
            if reason or not sentence.words:
                write(_as_conllu(Sentence(["_"]), [0], number))
            else:
                (scores,) = parser.arc_scores([sentence], [head])
                heads = best_tree(scores[0])
                write(_reparsed(record, heads) if record else _as_conllu(sentence, heads, number))
    return failures


def _require_annotation(model: TranslationModel, given: str | Sentence) -> None:
    if isinstance(given, str) and (needs := model.config.syntax.decoding_needs):
        form = "ptb" if "tree" in needs else "conllu"
        raise WfstdecError(
            f"the model needs {describe(needs)}, and the input is bare text: "
            f"give such a file with --input-format {form}"
        )


def _conllu_records(source: Path | None, form: InputFormat | None) -> Iterator[Record]:
    """Reads a CoNLL-U input again, line for line. A stream cannot be reread, and gives none."""
    is_conllu = (form or format_of(source)) == "conllu"
    return records(source, "conllu") if is_conllu and source and source.is_file() else iter(())


def _reparsed(record: Record, heads: Sequence[int]) -> str:
    """Puts a new parse in the input's lines. Empty nodes are part of the old one, and go."""
    lines = []
    for _, line in record:
        if is_comment(line):
            lines.append(line.strip())
            continue
        fields = re.split(r"\t| {2,}", line.strip())
        if fields[0].isdecimal():
            head = heads[int(fields[0]) - 1]
            fields[6:9] = str(head), _label(head), "_"  # HEAD, DEPREL and DEPS
        if "." not in fields[0]:
            lines.append("\t".join(fields))
    return "".join(f"{line}\n" for line in lines)


def _label(head: int) -> str:
    return "dep" if head else "root"


def _reason_to_skip(given: str | Sentence, max_words: int) -> str | None:
    sentence = as_sentence(given)
    if len(sentence.words) > max_words:
        return f"it has {len(sentence.words)} words, and --max-words is {max_words}"
    if sentence.error:
        return sentence.error
    return None if is_valid_text(sentence.text) else "not valid UTF-8"


def _as_conllu(sentence: Sentence, heads: Sequence[int], number: int) -> str:
    """The input's columns are kept, except those of its parse."""
    tokens = conllu.TokenList(metadata=conllu.Metadata(sent_id=str(number)))
    tokens.metadata["text"] = " ".join(sentence.words)
    for index, (word, head) in enumerate(zip(sentence.words, heads, strict=True)):
        columns = {name: values[index] for name, values in sentence.columns.items()}
        kept = {name: columns.get(name) for name in ("lemma", "upos", "xpos", "feats")}
        parse = {"head": head, "deprel": _label(head), "deps": None, "misc": None}
        tokens.append({"id": index + 1, "form": word, **kept, **parse})
    return tokens.serialize().removesuffix("\n")


def _batches(sentences: Iterable[Sentence]) -> Iterator[list[Sentence]]:
    nonempty = (sentence for sentence in sentences if sentence.words)
    while batch := list(itertools.islice(nonempty, _BATCH_SIZE)):
        yield batch
