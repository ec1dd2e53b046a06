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
from wfstdec.sentences import COLUMNS, HeadError, Sentence
from wfstdec.sheets import without_added_quotes
from wfstdec.textfiles import display_name, is_valid_text, read_lines
from wfstdec.trees import TreeError, read_trees

InputFormat = Literal["text", "conllu", "ptb"]
# Lines with their 1-based numbers.
Record = list[tuple[int, str]]

NO_PARSE = "the tree has no words"
_ENDINGS: dict[str, InputFormat] = {".conllu": "conllu", ".ptb": "ptb", ".mrg": "ptb"}
_FIELDS = 10
_AS_WRITTEN = dict.fromkeys(("xpos", "feats", "deps", "misc"), lambda fields, index: fields[index])
_TREE_START = re.compile(r"\(\s*(\(|(ROOT|TOP|S1)\b)")
_HEADER = re.compile(r'"?id"?\t"?form"?\t', re.IGNORECASE)
_CONTENT = re.compile(r'"?(#|\d+(\W\d+)?"?(\t|  ))')
_MOST_TITLE_LINES = 10
_ID = re.compile(r"\d+([-.]\d+)?")
_DATE = re.compile(r"\w+[-/.]\w+([-/.]\d+)?")


class _LineError(Exception):
    def __init__(self, line: int, reason: str) -> None:
        self.line, self.reason = line, reason


def format_of(path: Path | str | None) -> InputFormat:
    """What a file's name says that it holds."""
    return _ENDINGS.get(Path(str(path or "").lower().removesuffix(".gz")).suffix, "text")


def read_sentences(
    path: Path | str | None, format: InputFormat | None = None
) -> Iterator[str | Sentence]:
    """Streams a file, or standard input, for `Decoder`. By default its name gives its format.

    Text comes as lines. A sentence that cannot be read has an `error` with its file and line.
    """
    path, format = None if path is None else Path(path), format or format_of(path)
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
    """Each sentence's lines. For text, that is one."""
    lines = enumerate(read_lines(path, keep_invalid=True), 1)
    if format == "text":
        return ([line] for line in lines)
    if format == "ptb":
        return _bracketed(lines)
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
    """Blank lines part sentences. Comments with no sentence under them are passed over."""
    for is_filled, group in itertools.groupby(lines, lambda line: bool(line[1].strip())):
        if is_filled:
            numbers, saved = zip(*group, strict=True)
            if not all(map(is_comment, typed := without_added_quotes(list(saved)))):
                yield list(zip(numbers, typed, strict=True))


def is_comment(line: str) -> bool:
    """In a file of columns, the word `#` has a tab and a tag after it."""
    return line.lstrip().startswith("#") and not line.rstrip().startswith("#\t")


def _bracketed(lines: Iterable[tuple[int, str]]) -> Iterator[Record]:
    """A tree ends where its brackets balance or, if some are missing, where the next starts."""
    record: Record = []
    depth = 0
    for number, line in lines:
        if record and _TREE_START.match(line):
            yield record
            record, depth = [], 0
        if line.strip():
            record.append((number, line))
            if (depth := depth + line.count("(") - line.count(")")) <= 0:
                yield record
                record, depth = [], 0
    if record:
        yield record


def _of_tree(record: Record) -> Sentence:
    try:
        (_, tree), *others = read_trees(line for _, line in record)
    except TreeError as error:
        raise _LineError(record[(error.line or 1) - 1][0], str(error)) from None
    except ValueError:  # white space that is not ASCII
        tree, others = None, []
    if others or tree is None:
        raise _LineError(record[0][0], "each tree must start a line" if others else NO_PARSE)
    tags = [node.label for node in tree.nodes() if node.word is not None]
    return Sentence(tree.words(), {"xpos": tags}, tree=tree)


def _of_conllu(record: Record) -> Sentence:
    rows = [(number, line) for number, line in record if not is_comment(line)]
    for number, line in rows:
        if (count := len(re.split(r"\t| {2,}", line.strip()))) != _FIELDS:
            raise _LineError(number, f"CoNLL-U has {_FIELDS} columns parted by tabs, not {count}")
        if not _ID.fullmatch(first := line.split()[0]):
            hint = ": a spreadsheet may have made a date of a range" * bool(_DATE.fullmatch(first))
            raise _LineError(number, f"{first[:20]!r} is not a word's number{hint}")
    parsed = _parsed(record)
    words: list[Any] = []
    lines: list[int] = []
    surface, covered = "", 0
    for (number, _), token in zip(rows, parsed, strict=True):
        if isinstance(place := token["id"], tuple):
            if place[1] == ".":  # an empty node
                continue
            covered = place[2]
        elif place != len(words) + 1:
            hint = ": a blank line must part sentences" * (place == 1)
            raise _LineError(number, f"expected word {len(words) + 1}, not {place}{hint}")
        else:
            words.append(token)
            lines.append(number)
        if isinstance(place, tuple) or place > covered:
            surface += token["form"] + " " * ("SpaceAfter=No" not in token["misc"])
    if not words or covered > len(words):
        raise _LineError(rows[0][0], "the sentence lacks some of its words")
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
    """But for spaces and compatibility forms, which a parser's tokenizer may change."""
    one, other = ("".join(unicodedata.normalize("NFKC", text).split()) for text in (first, second))
    return one == other
