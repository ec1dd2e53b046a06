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

_BATCH = 32


def attachment_scores(
    model: TranslationModel, sentences: Iterable[Sentence]
) -> tuple[dict[Head, float], Head | None]:
    """Each head's UAS, and which is supervised. A word's parent is where it attends most, with
    no tree imposed. Where a head was taught the linear parse, that is the right one."""
    parser = AttentionParser(model)
    is_true = model.config.syntax.control == "none" or parser.supervised is None
    right, words = dict.fromkeys(parser.heads, 0), 0
    for batch in _batches(sentences):
        for sentence, scores in zip(batch, parser.arc_scores(batch, parser.heads), strict=True):
            wanted = sentence.heads if is_true else linear_heads(sentence.words)
            if wanted is None:
                raise WfstdecError("to measure UAS, give CoNLL-U with heads as the input")
            matches = (scores.argmax(2) == scores.new_tensor(wanted)).sum(1).tolist()
            for head, count in zip(parser.heads, matches, strict=True):
                right[head] += count
            words += len(wanted)
    if not words:
        raise WfstdecError("there is no sentence to measure UAS on")
    return {head: 100 * count / words for head, count in right.items()}, parser.supervised


def report_heads(
    model: TranslationModel, source: Path | None, form: InputFormat | None, most_words: int
) -> Iterator[str]:
    def sentences() -> Iterator[Sentence]:
        for number, each in enumerate(read_sentences(source, form), 1):
            if fault := _fault(each, most_words):
                raise WfstdecError(f"{display_name(source)}, sentence {number}: {fault}")
            _require_annotation(model, each)
            yield as_sentence(each)

    scores, supervised = attachment_scores(model, sentences())
    best = max(
        (head for head in scores if head != supervised), key=scores.__getitem__, default=None
    )
    yield "layer\thead\tUAS"
    for head, score in scores.items():
        note = {supervised: "\tsupervised", best: "\tbest unsupervised"}.get(head, "")
        yield f"{head[0]}\t{head[1]}\t{score:.2f}{note}"


def parse_file(
    model: TranslationModel,
    head: Head | None,
    source: Path | None,
    form: InputFormat | None,
    output: Path | None,
    most_words: int,
) -> int:
    """Returns the number of sentences that failed. Each leaves the one word `_`, as does a blank
    line, so the output stays aligned."""
    parser, failures = AttentionParser(model), 0
    if not (head := head or parser.supervised):
        raise WfstdecError("the model has no supervised head: choose one with --head LAYER HEAD")
    if head not in parser.heads:
        layer, last = parser.heads[-1]
        raise WfstdecError(f"--head: the model has layers 0 to {layer}, and heads 0 to {last}")
    with line_writer(output, [source]) as write:
        given = _conllu_records(source, form)
        for number, each in enumerate(read_sentences(source, form), 1):
            _require_annotation(model, each)
            record = next(given, None)
            sentence = as_sentence(each)
            if fault := _fault(each, most_words):
                failures += 1
                print(f"line {number}: {fault}", file=sys.stderr)
            if fault or not sentence.words:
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
    """There are none for a stream, which can be read only once."""
    is_conllu = (form or format_of(source)) == "conllu"
    return records(source, "conllu") if is_conllu and source and source.is_file() else iter(())


def _reparsed(record: Record, heads: Sequence[int]) -> str:
    """The input's own lines with a new parse. Empty nodes go, being part of the old one."""
    lines = []
    for _, line in record:
        if is_comment(line):
            lines.append(line.strip())
            continue
        fields = re.split(r"\t| {2,}", line.strip())
        if fields[0].isdecimal():
            head = heads[int(fields[0]) - 1]
            fields[6:9] = str(head), _label(head), "_"
        if "." not in fields[0]:
            lines.append("\t".join(fields))
    return "".join(f"{line}\n" for line in lines)


def _label(head: int) -> str:
    return "dep" if head else "root"


def _fault(given: str | Sentence, most_words: int) -> str | None:
    sentence = as_sentence(given)
    if len(sentence.words) > most_words:
        return f"it has {len(sentence.words)} words, and --max-words is {most_words}"
    return sentence.error or (None if is_valid_text(sentence.text) else "not valid UTF-8")


def _as_conllu(sentence: Sentence, heads: Sequence[int], number: int) -> str:
    """The input's own columns are kept, but for those of its parse."""
    tokens = conllu.TokenList(metadata=conllu.Metadata(sent_id=str(number)))
    tokens.metadata["text"] = " ".join(sentence.words)
    for index, (word, head) in enumerate(zip(sentence.words, heads, strict=True)):
        own = {name: values[index] for name, values in sentence.columns.items()}
        kept = {name: own.get(name) for name in ("lemma", "upos", "xpos", "feats")}
        parse = {"head": head, "deprel": _label(head), "deps": None, "misc": None}
        tokens.append({"id": index + 1, "form": word, **kept, **parse})
    return tokens.serialize().removesuffix("\n")


def _batches(sentences: Iterable[Sentence]) -> Iterator[list[Sentence]]:
    filled = (sentence for sentence in sentences if sentence.words)
    while batch := list(itertools.islice(filled, _BATCH)):
        yield batch
