"""Reads an ARPA file into arrays, a block of lines at a time. Weights stay in base 10."""

import codecs
import gzip
import re
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.io.parsing import float_or_nan, line_error, naming_read_errors
from wfstdec.limits import LARGEST_SCORE, NGRAMS

UNKNOWN = b"<unk>"
_BLOCK_SIZE = 1 << 20
# ARPA files use this value for a probability of zero.
_LOG_ZERO = -99.0
# KenLM gives this to the unknown word of a model that has none.
_MISSING_UNKNOWN = -100.0
_HEADING = re.compile(rb"\n(\\[^\n]*)")
_COUNT = re.compile(rb"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})", re.IGNORECASE)
_FIELD = re.compile(rb"[^ \t\r\n]+")
_IS_SPACE = np.isin(np.arange(256), list(b" \t\r\n"))


class NGrams(NamedTuple):
    """The n-grams of one order."""

    words: Array  # (n-grams, order)
    log_probs: Array
    backoffs: Array
    lines: Array  # each n-gram's line in the file, for messages


class Arpa(NamedTuple):
    ids: dict[bytes, int]  # always has `<s>`, `</s>` and `<unk>`
    orders: list[NGrams]


class _Block(NamedTuple):
    """A heading, or rows. The text of rows starts with the newline that ends line `line`."""

    line: int
    text: bytes
    is_heading: bool


def read_arpa(path: Path) -> Arpa:
    reader = _Reader(path)
    for block in _blocks(path):
        if block.is_heading:
            reader.read_heading(block)
        else:
            reader.read_rows(block)
    return reader.finished()


def _blocks(path: Path) -> Iterator[_Block]:
    line = 0
    for chunk in _chunks(path):
        parts = _HEADING.split(b"\n" + chunk.removesuffix(b"\n"))
        # Rows and headings alternate.
        for index, part in enumerate(parts):
            if index % 2:
                line += 1
                yield _Block(line, part.strip().lower(), is_heading=True)
            else:
                yield _Block(line, part, is_heading=False)
                line += part.count(b"\n")


def _chunks(path: Path) -> Iterator[bytes]:
    """Yields the file's bytes in chunks of whole lines."""
    with naming_read_errors(path), path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        while chunk := stream.read(_BLOCK_SIZE) + stream.readline(_BLOCK_SIZE):
            yield chunk.removeprefix(codecs.BOM_UTF8)


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._section = -1  # 0 is `\data\`, n is the n-grams, and the next is `\end\`
        self._counts: list[int] = []
        self._ids: dict[bytes, int] = {}
        self._orders: list[NGrams] = []
        self._parts: list[NGrams] = []  # the blocks of the order that is being read
        self._last_line = 1

    def read_heading(self, block: _Block) -> None:
        if self._section < 0 and block.text != b"\\data\\":
            return
        if self._section == 0 and not self._counts:
            raise self._error(block.line, "expected `ngram 1=COUNT`")
        if block.text != self._next_heading().encode():
            raise self._error(block.line, f"expected {self._next_heading()}")
        if self._section > 0:
            self._end_order(block.line)
        self._section += 1
        self._last_line = block.line

    def read_rows(self, block: _Block) -> None:
        self._last_line = block.line + block.text.count(b"\n")
        if self._section < 0:
            self._skip_preamble(block)
        elif self._section == 0:
            self._read_counts(block)
        elif self._section <= len(self._counts):
            self._parts.append(self._ngrams(block))
        elif block.text.strip():
            blank = block.text[: -len(block.text.lstrip())]
            raise self._error(block.line + blank.count(b"\n"), "expected the end of the file")

    def finished(self) -> Arpa:
        if self._section < 0:
            raise self._error(1, "it is no ARPA file, since it has no line \\data\\")
        if self._section <= len(self._counts):
            raise self._error(self._last_line, "the file is cut short: it has no line \\end\\")
        return Arpa(self._ids, self._orders)

    def _next_heading(self) -> str:
        if self._section < 0:
            return "\\data\\"
        if self._section < len(self._counts):
            return f"\\{self._section + 1}-grams:"
        return "\\end\\" if self._section == len(self._counts) else "the end of the file"

    def _skip_preamble(self, block: _Block) -> None:
        """Toolkits write any text before `\\data\\`."""
        if block.text.startswith(b"\nmmap lm "):
            raise WfstdecError(f"{self._path} is a binary KenLM model: read it with kenlm:FILE")
        if b"\0" in block.text:
            raise self._error(1, "it is no ARPA file, since it is not UTF-8 text")

    def _read_counts(self, block: _Block) -> None:
        for line, row in enumerate(block.text.split(b"\n"), block.line):
            if not row.strip():
                continue
            order = len(self._counts) + 1
            match = _COUNT.fullmatch(row.strip())
            if not match or int(match[1]) != order:
                raise self._error(line, f"expected `ngram {order}=COUNT`")
            self._counts.append(int(match[2]))
        NGRAMS.check(sum(self._counts), f"{self._path}: the model")

    def _ngrams(self, block: _Block) -> NGrams:
        order = self._section
        fields, widths = _fields(block.text)
        lines = (block.line + np.flatnonzero(widths)).astype(np.int32)
        widths = widths[widths > 0]
        row_starts = widths.cumsum() - widths
        expected = f"expected a log probability, a {order}-gram and an optional back-off"
        has_backoff = widths == order + 2
        self._require(has_backoff | (widths == order + 1), lines, expected)

        log_probs = _numbers(fields[row_starts])
        backoffs = np.zeros(len(row_starts))
        backoffs[has_backoff] = _numbers(fields[row_starts[has_backoff] + order + 1])
        are_numbers = (abs(log_probs) < LARGEST_SCORE) & (abs(backoffs) < LARGEST_SCORE)
        self._require(are_numbers, lines, expected)
        self._require(log_probs <= 0, lines, "the log probability is above 0")
        if order == len(self._counts):
            self._require(backoffs == 0, lines, "an n-gram of the highest order has a back-off")

        spelled = fields[(row_starts[:, None] + np.arange(1, order + 1)).ravel()].tolist()
        if order == 1:
            for word in spelled:
                self._ids.setdefault(word, len(self._ids))
        ids = np.fromiter(map(self._ids.get, spelled, repeat(-1)), np.int32, len(spelled))
        words = ids.reshape(-1, order)
        self._require(words.min(1) >= 0, lines, "a word of this n-gram is not among the 1-grams")
        return NGrams(words, log_probs.astype(np.float32), backoffs.astype(np.float32), lines)

    def _end_order(self, line: int) -> None:
        order = self._section
        count = sum(len(part.lines) for part in self._parts)
        if count != self._counts[order - 1]:
            stated = f"the header says {self._counts[order - 1]:,}"
            raise self._error(line, f"the {order}-grams above number {count:,}, and {stated}")
        if order == 1:
            self._complete_vocabulary(line)
        self._orders.append(NGrams(*map(np.concatenate, zip(*self._parts, strict=True))))
        self._parts = []

    def _complete_vocabulary(self, line: int) -> None:
        for marker in ("<s>", "</s>"):
            if marker.encode() not in self._ids:
                raise self._error(line, f"the 1-grams above lack {marker}")
        if UNKNOWN in self._ids:
            return
        if UNKNOWN.upper() in self._ids:
            self._ids[UNKNOWN] = self._ids[UNKNOWN.upper()]
        else:
            row = b"\n%f %s" % (_MISSING_UNKNOWN, UNKNOWN)
            self._parts.append(self._ngrams(_Block(line, row, is_heading=False)))

    def _require(self, is_valid: Array, lines: Array, reason: str) -> None:
        if not is_valid.all():
            raise self._error(lines[is_valid.argmin()], reason)

    def _error(self, line: int, reason: str) -> WfstdecError:
        return line_error(self._path, line, reason)


def _fields(text: bytes) -> tuple[Array, Array]:
    """All the fields, and how many of them each line has. `text` starts with a newline."""
    # `split` is several times as fast, but it would also part a word at these two characters.
    fields = _FIELD.findall(text) if b"\v" in text or b"\f" in text else text.split()
    codes = np.frombuffer(text, np.uint8)
    is_space = _IS_SPACE[codes]
    starts = np.flatnonzero(is_space[:-1] & ~is_space[1:]) + 1
    fields_before = np.searchsorted(starts, np.flatnonzero(codes == ord("\n")))
    widths = np.diff(fields_before, prepend=0, append=len(fields))
    return np.fromiter(fields, object, len(fields)), widths


def _numbers(fields: Array) -> Array:
    """NaN stands for a field that is no number."""
    try:
        numbers = np.fromiter(map(float, fields), float, len(fields))
    except ValueError:
        numbers = np.fromiter(map(float_or_nan, fields), float, len(fields))
    return np.where(numbers == -np.inf, _LOG_ZERO, numbers)
