"""Token ids: files and sets of them, and the vocabulary that they make."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Generic, Self, TypeVar

import numpy as np

from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import Array
from wfstdec.limits import LARGEST_SCORE
from wfstdec.sgnmt.flags import MAX_ID, Flags, split_commas
from wfstdec.text.files import read_lines
from wfstdec.text.spreadsheets import Layout, read_sheet
from wfstdec.text.vocabulary import Vocabulary

WINDOW = 32  # the most sentences that are loaded at one time
LINE_NUMBER = re.compile(r"%\d{0,2}d")

_T = TypeVar("_T")


def required_value(flags: Flags, flag: str, predictor: str) -> str:
    value = getattr(flags, flag)
    if not value:
        raise WfstdecError(f"{predictor} needs --{flag}")
    return value


def required_path(flags: Flags, flag: str, predictor: str) -> Path:
    return Path(required_value(flags, flag, predictor))


def located_lines(path: Path, layout: Layout = "columns") -> Iterator[tuple[str, str]]:
    """Yields the location, for messages, and the text of each line that is not blank."""
    for number, line in enumerate(read_sheet(path, layout), 1):
        if line.strip():
            yield f"{path}, line {number}", line


def parse_ids(text: str, location: str, highest: float = MAX_ID) -> tuple[int, ...]:
    fields = text.split()
    for field in fields:
        if not (field.isdecimal() and len(field) < 20):
            raise WfstdecError(f"{location}: expected a token id, not {field[:40]!r}")
        if int(field) > highest:
            raise WfstdecError(
                f"{location}: the id {field} is above the highest allowed, {highest}"
            )
    return tuple(map(int, fields))


def parse_number(text: str, location: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not number < LARGEST_SCORE:
        raise WfstdecError(f"{location}: expected a number, not {text.strip()[:40]!r}")
    return number if number > -LARGEST_SCORE else -math.inf


def id_array(ids: Iterable[int]) -> Array:
    """Returns the distinct ids, ascending."""
    return np.unique(np.fromiter(ids, np.int64))


class AlignedFile(Generic[_T]):
    """A file with a line for each sentence. `parse` takes a line's text and its location."""

    def __init__(self, path: Path, parse: Callable[[str, str], _T]) -> None:
        self._path = path
        self._parse = parse
        self._lines = list(read_lines(path))

    def __getitem__(self, line: int) -> _T:
        if line >= len(self._lines):
            raise WfstdecError(f"{self._path} has only {len(self._lines)} line(s)")
        return self._parse(self._lines[line], f"{self._path}, line {line + 1}")


def per_sentence(pattern: str, load: Callable[[Path], _T]) -> Callable[[int], _T]:
    """Returns a function that loads a line's file. With no `%d`, one file is loaded for all."""
    if not LINE_NUMBER.search(pattern):
        shared = load(Path(pattern))
        return lambda line: shared

    def load_line(line: int) -> _T:
        path = LINE_NUMBER.sub(lambda placeholder: placeholder[0] % (line + 1), pattern)
        return load(Path(path))

    return load_line


@dataclass(frozen=True)
class IdSet:
    """The ids that are listed, or below one bound, or above another, less the exceptions."""

    listed: frozenset[int] = frozenset()
    below: float = 0
    above: float = math.inf
    exceptions: frozenset[int] = frozenset()

    @classmethod
    def of_flag(cls, flags: Flags, flag: str, predictor: str) -> Self:
        """Reads a list such as `7,9,<4,>30003`. The set never has EOS."""
        ids_by_sign: dict[str, list[int]] = {"": [], "<": [], ">": []}
        for item in split_commas(required_value(flags, flag, predictor)):
            sign = item[0] if item[0] in "<>" else ""
            ids_by_sign[sign] += parse_ids(item.removeprefix(sign), f"--{flag}")
        return cls(
            listed=frozenset(ids_by_sign[""]),
            below=max(ids_by_sign["<"], default=0),
            above=min(ids_by_sign[">"], default=math.inf),
            exceptions=frozenset([flags.reserved.eos]),
        )

    @classmethod
    def of_nonterminals(cls, flags: Flags) -> Self:
        terminals = frozenset([*flags.syntax_terminal_list, *flags.reserved])
        if not flags.syntax_nonterminal_ids:
            return cls(
                below=flags.syntax_min_terminal_id,
                above=flags.syntax_max_terminal_id,
                exceptions=terminals,
            )
        listed: set[int] = set()
        for location, line in located_lines(Path(flags.syntax_nonterminal_ids)):
            listed.update(parse_ids(line, location))
        return cls(frozenset(listed), exceptions=terminals)

    def contains(self, tokens: Array) -> Array:
        inside = np.isin(tokens, list(self.listed)) | (tokens < self.below) | (tokens > self.above)
        return inside & ~np.isin(tokens, list(self.exceptions))

    def members_below(self, size: int) -> frozenset[int]:
        return frozenset(np.flatnonzero(self.contains(np.arange(size))).tolist())


@lru_cache(8)
def id_vocabulary(size: int, eos: int, nonterminals: frozenset[int] = frozenset()) -> Vocabulary:
    """Each id spells its number, since a search outputs only tokens that spell something."""
    unspelled = nonterminals | {eos}
    spellings = tuple(b"" if token in unspelled else b" %d" % token for token in range(size))
    return Vocabulary(tuple(map(str, range(size))), spellings, eos, nonterminals=nonterminals)
