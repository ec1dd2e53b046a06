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


def required_path(flags: Flags, flag: str, user: str) -> Path:
    if not (path := getattr(flags, flag)):
        raise WfstdecError(f"{user} needs --{flag}")
    return Path(path)


def rows(path: Path, layout: Layout = "columns") -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after the words that name its place in a message."""
    for number, line in enumerate(read_sheet(path, layout), 1):
        if line.strip():
            yield f"{path}, line {number}", line


def parse_ids(text: str, place: str, highest: float = MAX_ID) -> tuple[int, ...]:
    for field in (fields := text.split()):
        if not (field.isdecimal() and len(field) < 20):
            raise WfstdecError(f"{place}: expected a token id, not {field[:40]!r}")
        if int(field) > highest:
            raise WfstdecError(f"{place}: the id {field} is above the highest allowed, {highest}")
    return tuple(map(int, fields))


def parse_number(text: str, place: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not number < LARGEST_SCORE:
        raise WfstdecError(f"{place}: expected a number, not {text.strip()[:40]!r}")
    return number if number > -LARGEST_SCORE else -math.inf


def id_array(ids: Iterable[int]) -> Array:
    """Distinct and ascending."""
    return np.unique(np.fromiter(ids, np.int64))


class AlignedFile(Generic[_T]):
    """A line for each sentence. `parse` takes its text, and its place for messages."""

    def __init__(self, path: Path, parse: Callable[[str, str], _T]) -> None:
        self._path = path
        self._parse, self._lines = parse, list(read_lines(path))

    def __getitem__(self, line: int) -> _T:
        if line >= len(self._lines):
            raise WfstdecError(f"{self._path} has only {len(self._lines)} line(s)")
        return self._parse(self._lines[line], f"{self._path}, line {line + 1}")


def per_sentence(pattern: str, load: Callable[[Path], _T]) -> Callable[[int], _T]:
    """Loads by line number. Without `%d`, one file serves all, and is loaded at once."""
    if not LINE_NUMBER.search(pattern):
        shared = load(Path(pattern))
        return lambda line: shared
    return lambda line: load(Path(LINE_NUMBER.sub(lambda slot: slot[0] % (line + 1), pattern)))


@dataclass(frozen=True)
class IdSet:
    """The ids that are listed, below one bound or above another, save the exceptions."""

    listed: frozenset[int] = frozenset()
    below: float = 0
    above: float = math.inf
    exceptions: frozenset[int] = frozenset()

    @classmethod
    def of_flag(cls, flags: Flags, flag: str, user: str) -> Self:
        """Reads a list such as `7,9,<4,>30003`."""
        found: dict[str, list[int]] = {"": [], "<": [], ">": []}
        required_path(flags, flag, user)
        for part in split_commas(getattr(flags, flag)):
            sign = part[0] if part[0] in "<>" else ""
            found[sign] += parse_ids(part.removeprefix(sign), f"--{flag}")
        below, above = max(found["<"], default=0), min(found[">"], default=math.inf)
        return cls(frozenset(found[""]), below, above, frozenset([flags.reserved.eos]))

    @classmethod
    def of_nonterminals(cls, flags: Flags) -> Self:
        terminals = frozenset([*flags.syntax_terminal_list, *flags.reserved])
        if not flags.syntax_nonterminal_ids:
            bounds = flags.syntax_min_terminal_id, flags.syntax_max_terminal_id
            return cls(frozenset(), *bounds, terminals)
        lines = rows(Path(flags.syntax_nonterminal_ids))
        listed = frozenset(token for place, line in lines for token in parse_ids(line, place))
        return cls(listed, exceptions=terminals)

    def holds(self, tokens: Array) -> Array:
        inside = np.isin(tokens, list(self.listed)) | (tokens < self.below) | (tokens > self.above)
        return inside & ~np.isin(tokens, list(self.exceptions))

    def within(self, size: int) -> frozenset[int]:
        return frozenset(np.flatnonzero(self.holds(np.arange(size))).tolist())


@lru_cache(8)
def id_vocabulary(size: int, eos: int, nonterminals: frozenset[int] = frozenset()) -> Vocabulary:
    """Each id spells its number, since a search outputs only tokens that spell something."""
    silent = nonterminals | {eos}
    spellings = tuple(b"" if token in silent else b" %d" % token for token in range(size))
    return Vocabulary(tuple(map(str, range(size))), spellings, eos, nonterminals=nonterminals)
