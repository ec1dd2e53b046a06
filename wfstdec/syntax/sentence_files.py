"""Reads annotated sentences: CoNLL-U, bracketed trees, and columns of words and tags."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import conllu
from conllu.exceptions import ParseException

from wfstdec.errors import WfstdecError
from wfstdec.syntax.sentences import COLUMNS, HeadError, Sentence
from wfstdec.syntax.trees import TreeError, read_trees, with_penn_escapes
from wfstdec.text.files import display_name, is_valid_text, read_lines
from wfstdec.text.spreadsheets import without_added_quotes

InputFormat = Literal["text", "conllu", "ptb"]
# Lines with their 1-based numbers.
Record = list[tuple[int, str]]

NO_PARSE = "the tree has no words"
_ENDINGS: dict[str, InputFormat] = {".conllu": "conllu", ".conll": "conllu"}
_ENDINGS |= {".ptb": "ptb", ".mrg": "ptb"}
_FIELDS = 10
_AS_WRITTEN = dict.fromkeys(("xpos", "feats", "deps", "misc"), lambda fields, index: fields[index])
_TREE_START = re.compile(r"\(\s*(\(|(ROOT|TOP|S1)\b)")
_UNINDENTED = re.compile(r'"?\(')
# A tree that is still open after so many lines has lost a bracket.
_MOST_TREE_LINES = 1000
# The trees that are read past a blank line, to see whether it only separates them.
_LOOKAHEAD = 100
_TEXT_COMMENT = re.compile(r"\s*#\s*text\s*=")
_HEADER = re.compile(r'"?id"?\t"?form"?\t', re.IGNORECASE)
_CONTENT = re.compile(r'"?(#|\d+(\W\d+)?"?(\t|  ))')
_MOST_TITLE_LINES = 10
_ID = re.compile(r"\d+([-.]\d+)?")
_DATE = re.compile(r"\w+[-/.]\w+([-/.]\d+)?")


class _LineError(Exception):
    def __init__(self, line: int, reason: str) -> None:
        self.line, self.reason = line, reason


def format_of(path: Path | str | None) -> InputFormat:
    """Guesses a format from a file's name."""
    return _ENDINGS.get(Path(str(path or "").lower().removesuffix(".gz")).suffix, "text")


def read_sentences(
    path: Path | str | None, format: InputFormat | None = None
) -> Iterator[str | Sentence]:
    """Streams a file, or standard input, for `Decoder`. By default its name gives its format.

    Text comes as lines. A sentence that cannot be read has an `error` with its file and line.
    """
    path = None if path is None else Path(path)
    format = format or format_of(path)
    if format == "text":
        yield from read_lines(path, keep_invalid=True)
        return
    if format not in ("conllu", "ptb"):
        raise WfstdecError(f"the format must be text, conllu or ptb, not {format!r}")
    for record in records(path, format):
        try:
            for number, line in record:
                if not is_valid_text(line):
                    raise _LineError(number, "not valid UTF-8")
            yield _of_conllu(record) if format == "conllu" else _of_tree(record)
        except _LineError as error:
            yield Sentence((), error=f"{display_name(path)}, line {error.line}: {error.reason}")


def records(path: Path | None, format: str) -> Iterator[Record]:
    """Yields each sentence's lines. For text, that is one."""
    lines: Iterator[tuple[int, str]] = enumerate(read_lines(path, keep_invalid=True), 1)
    if format == "text":
        return ([line] for line in lines)
    # Files that were joined end to end keep their byte order marks.
    lines = ((number, line.removeprefix("\ufeff")) for number, line in lines)
    if format == "ptb":
        return _without_separators(_bracketed(lines))
    return _blocks(_below_header(lines) if format == "conllu" else lines)


def _below_header(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Passes over a row that names CoNLL-U's columns, and any title above it."""
    above: Record = []
    for number, line in itertools.islice(lines, _MOST_TITLE_LINES):
        above = [] if _HEADER.match(line) else [*above, (number, line)]
        if not above or _CONTENT.match(line):
            break
    yield from itertools.chain(above, lines)


def _blocks(lines: Iterable[tuple[int, str]]) -> Iterator[Record]:
    """Blank lines part sentences. Comments with no words and no text are passed over."""
    for is_filled, group in itertools.groupby(lines, lambda line: bool(line[1].strip())):
        if is_filled:
            numbers, saved = zip(*group, strict=True)
            typed = without_added_quotes(list(saved))
            if not all(map(is_comment, typed)) or any(map(_TEXT_COMMENT.match, typed)):
                yield list(zip(numbers, typed, strict=True))


def is_comment(line: str) -> bool:
    """In a file of columns, the word `#` has a tab and a tag after it."""
    return line.lstrip().startswith("#") and not line.rstrip().startswith("#\t")


def _bracketed(
    lines: Iterable[tuple[int, str]], start: re.Pattern[str] = _TREE_START
) -> Iterator[Record]:
    """Yields trees and blank lines. A tree ends where its brackets balance, or the next starts."""

    def unclosed() -> Iterator[Record]:
        if start is _TREE_START:
            yield from _bracketed(record, _UNINDENTED)
        elif record:
            end = max(index for index, line in enumerate(record, 1) if line[1].strip())
            yield record[:end]
            yield from ([blank] for blank in record[end:])

    record: Record = []
    depth = 0
    for number, line in lines:
        if record and (start if len(record) < _MOST_TREE_LINES else _UNINDENTED).match(line):
            yield from unclosed()
            record, depth = [], 0
        escaped = with_penn_escapes(line, starts_tree=not record)
        record.append((number, line))
        depth += escaped.count("(") - escaped.count(")")
        if depth <= 0:
            yield record
            record, depth = [], 0
    yield from unclosed()


def _without_separators(found: Iterator[Record]) -> Iterator[Record]:
    """A blank line is a blank sentence, unless trees span lines."""
    span_lines = is_decided = False
    for record in found:
        waiting = [record]
        if not (_is_filled(record) or span_lines or is_decided):
            waiting += itertools.islice(found, _LOOKAHEAD)
            is_decided = True
        span_lines |= any(len(lines) > 1 for lines in waiting)
        yield from filter(_is_filled, waiting) if span_lines else waiting


def _is_filled(record: Record) -> bool:
    return bool(record[0][1].strip())


def _of_tree(record: Record) -> Sentence:
    if not _is_filled(record):
        return Sentence(())
    try:
        (_, tree), *others = read_trees(line for _, line in record)
    except TreeError as error:
        raise _LineError(record[(error.line or 1) - 1][0], str(error)) from None
    except ValueError:  # white space that is not ASCII
        tree, others = None, []
    if others or tree is None:
        raise _LineError(record[0][0], "each tree must start a line" if others else NO_PARSE)
    return Sentence(tree.words(), {"xpos": tree.tags()}, tree=tree)


def _of_conllu(record: Record) -> Sentence:
    rows = [(number, line) for number, line in record if not is_comment(line)]
    if not rows:
        if any(_TEXT_COMMENT.match(line) and line.partition("=")[2].strip() for _, line in record):
            raise _LineError(record[0][0], "the sentence has a text, and no words")
        return Sentence(())
    _check_columns(rows)
    parsed = _parsed(record)
    words, lines, surface = _words(rows, parsed)
    # The format has no empty sentence, so an untagged `_` stands for a blank line.
    if surface.strip() == "_" and words[0]["upos"] == "_":
        return Sentence(())
    text = parsed.metadata.get("text") or surface.strip()
    if not same_text(text, surface):
        raise _LineError(rows[0][0], f"the words do not spell the sentence's text, {text!r}")
    heads = [token["head"] for token in words]
    if None in heads and any(head is not None for head in heads):
        raise _LineError(lines[heads.index(None)], "this word has no head, and others have")
    columns = {name: [token[name] for token in words] for name in COLUMNS}
    try:
        forms = [token["form"] for token in words]
        return Sentence(forms, columns, None if None in heads else heads, text=text)
    except HeadError as error:
        raise _LineError(lines[error.word], str(error)) from None


def _check_columns(rows: Record) -> None:
    for number, line in rows:
        # Runs of spaces part columns only in a line that has no tabs.
        count = len(re.split(r"\t" if "\t" in line.strip() else r" {2,}", line.strip()))
        if count != _FIELDS:
            raise _LineError(number, f"CoNLL-U has {_FIELDS} columns parted by tabs, not {count}")
        first = line.split()[0]
        if not _ID.fullmatch(first):
            is_date = _DATE.fullmatch(first)
            hint = ": a spreadsheet may have made a date of a range" if is_date else ""
            raise _LineError(number, f"{first[:20]!r} is not a word's number{hint}")


def _words(rows: Record, parsed: Any) -> tuple[list[Any], list[int], str]:
    """Returns the syntactic words, the line of each, and the text that the tokens spell."""
    words: list[Any] = []
    lines: list[int] = []
    surface = ""
    covered = 0  # The last word that a multiword token, such as `1-2 zum`, has spelt.
    for (number, _), token in zip(rows, parsed, strict=True):
        word_id = token["id"]
        is_multiword = isinstance(word_id, tuple)
        if is_multiword and word_id[1] == ".":  # an empty node
            continue
        if is_multiword:
            covered = word_id[2]
        elif word_id != len(words) + 1:
            hint = ": a blank line must part sentences" if word_id == 1 else ""
            raise _LineError(number, f"expected word {len(words) + 1}, not {word_id}{hint}")
        else:
            words.append(token)
            lines.append(number)
        if is_multiword or word_id > covered:
            is_glued = "SpaceAfter=No" in map(str.strip, token["misc"].split("|"))
            surface += token["form"] if is_glued else token["form"] + " "
    if not words or covered > len(words):
        raise _LineError(rows[0][0], "the sentence lacks some of its words")
    return words, lines, surface


def _parsed(record: Record) -> Any:
    def parse(text: str) -> Any:
        return conllu.parse_token_and_metadata(text, field_parsers=_AS_WRITTEN)

    try:
        return parse("\n".join(line for _, line in record))
    except (ParseException, ValueError) as error:  # the latter for a number of many digits
        reason = str(error)
    # The library names no line, so each is tried alone.
    for number, line in record:
        try:
            parse(line)
        except (ParseException, ValueError):
            raise _LineError(number, reason) from None
    raise _LineError(record[0][0], reason)


def same_text(first: str, second: str) -> bool:
    """Compares texts without their spaces and compatibility forms, which a parser may change."""
    one, other = ("".join(unicodedata.normalize("NFKC", text).split()) for text in (first, second))
    return one == other
