"""Parses lines, and prints each parse as its record in a `.tok`, `.conllu` and `.ptb` file."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from wfstdec.annotation.parsers import Parser, Word, sentence_of
from wfstdec.errors import WfstdecError
from wfstdec.syntax.projection import projected_tree
from wfstdec.syntax.sentences import Sentence
from wfstdec.syntax.spacing import attached_words
from wfstdec.syntax.trees import escape, parse_tree

TagColumn = Literal["upos", "xpos"]

# CoNLL-U has no empty sentence, so the one word `_` stands for a blank line.
_BLANK_CONLLU = "1\t_\t_\t_\t_\t_\t0\t_\t_\t_\n"
_NO_TREE = "(())"
_MOST_FAILURES = 20


class Records(NamedTuple):
    """One sentence in each format, without its last line end. A field's name ends its file's."""

    tok: str
    conllu: str
    ptb: str


BLANK = Records("", _BLANK_CONLLU, _NO_TREE)


class Annotator:
    """Parses one side of a corpus. With `tokenised`, it keeps the words of a line as they are."""

    def __init__(self, parser: Parser, tags: TagColumn, tokenised: bool) -> None:
        self._parser = parser
        self._tags = tags
        self._tokenised = tokenised

    def annotate(self, lines: Sequence[str]) -> list[Records | str]:
        """Returns each line's records, or else why it has none. No line may be blank."""
        outcomes = self._annotate(lines) if lines else []
        all_failed = all(isinstance(outcome, str) for outcome in outcomes)
        # The fault is then the parser's or the machine's, and the lines must be tried again.
        if all_failed and len(lines) >= _MOST_FAILURES:
            raise WfstdecError(f"the parser failed on {len(lines)} lines in a row: {outcomes[0]}")
        return outcomes

    def _annotate(self, lines: Sequence[str]) -> list[Records | str]:
        try:
            pairs = zip(self._parse(lines), lines, strict=True)
            return [self._records(sentence, line) for sentence, line in pairs]
        except (MemoryError, OSError):
            raise
        except Exception as error:  # A parser may raise anything.
            if len(lines) == 1:
                return [" ".join(str(error).split()) or type(error).__name__]
        # Halving finds the line at fault, and keeps the others.
        half = len(lines) // 2
        return self._annotate(lines[:half]) + self._annotate(lines[half:])

    def unparsed(self, line: str) -> Records:
        """Makes records for a line that must stay although it has no parse: a chain of `X`."""
        if not line:
            return BLANK
        words = [
            Word(form, None, "X", "X", None, number, "dep" if number else "root")
            for number, form in enumerate(line.split())
        ]
        tree = " ".join(f"(X {escape(word.form)})" for word in words)
        conllu = _conllu(sentence_of(words), line, [False] * len(words))
        return Records(line, conllu, f"(ROOT {tree})")

    def _parse(self, lines: Sequence[str]) -> list[Sentence]:
        if self._tokenised:
            return self._parser.parse_words([line.split() for line in lines])
        return self._parser.parse_text(lines)

    def _records(self, sentence: Sentence, line: str) -> Records:
        tokens = " ".join(sentence.words)
        attached = attached_words(sentence.words, line)
        if attached is None or tokens.split() != list(sentence.words):
            raise WfstdecError("the parser's words do not spell the line")
        tree = str(sentence.tree or projected_tree(sentence, sentence.columns[self._tags]))
        if attached_words(parse_tree(tree).words(), line) != attached:
            raise WfstdecError("a bracketed tree cannot hold its words")
        return Records(tokens, _conllu(sentence, line, attached), tree)


def _conllu(sentence: Sentence, text: str, attached: Sequence[bool]) -> str:
    assert sentence.heads is not None
    columns = sentence.columns
    rows = [f"# text = {text}"]
    next_is_attached = [*attached[1:], False]
    for index, word in enumerate(sentence.words):
        tags = [columns[name][index] for name in ("lemma", "upos", "xpos", "feats")]
        arc = [str(sentence.heads[index]), columns["deprel"][index], "_"]
        misc = "SpaceAfter=No" if next_is_attached[index] else "_"
        rows.append("\t".join([str(index + 1), word, *tags, *arc, misc]))
    return "\n".join(rows) + "\n"
