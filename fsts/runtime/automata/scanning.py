"""Finds phrases in text that arrives a byte at a time, and the rule for word boundaries."""

import unicodedata
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from wfstdec.fsts.build.character_sets import Ranges, union

# Beyond the first four planes, only tags and variation selectors are assigned.
ASSIGNED = range(0x40000), range(0xE0000, 0xE0200)
_UNSPACED_SCRIPTS = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "BOPOMOFO"),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"),
)
# What a word boundary adds to a distance in bytes.
BOUNDARY = 0.25


@cache
def joins(character: str) -> bool:
    """There is a word boundary between two characters unless both join."""
    is_word = character.isalnum() or character == "_" or unicodedata.category(character)[0] == "M"
    return is_word and is_spaced.__wrapped__(character)


@cache
def is_spaced(character: str) -> bool:
    """Whether it is of a script that puts spaces between words, or of none."""
    return not unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)


@cache
def word_characters() -> Ranges:
    """All that join."""
    codes = (code for plane in ASSIGNED for code in plane)
    # The cache of `joins` would fill with characters that no text has.
    return union((code, code + 1) for code in codes if joins.__wrapped__(chr(code)))


def is_boundary(text: str, at: int) -> bool:
    return not (0 < at < len(text) and joins(text[at - 1]) and joins(text[at]))


def printed(text: str) -> str:
    return b" ".join(text.encode(errors="replace").split()).decode()


class Scan(NamedTuple):
    in_word: bool = False  # before the held text
    held: str = ""  # may yet turn out to start a phrase
    partial: bytes = b""  # of the next character

    @property
    def begun(self) -> bytes:
        return self.held.encode() + self.partial


class Scanned(NamedTuple):
    scan: Scan
    found: list[str]
    skipped: str


class Scanner:
    """Takes the leftmost phrase, and there the longest.

    Where `needs_gap` holds for a phrase's first or last character, none that joins may touch it.
    """

    def __init__(self, phrases: Iterable[str], needs_gap: Callable[[str], bool] = joins) -> None:
        self.phrases, self._needs_gap = set(phrases), needs_gap
        self._unfinished = {phrase[:size] for phrase in self.phrases for size in range(len(phrase))}
        self._unfinished |= {phrase for phrase in self.phrases if needs_gap(phrase[-1])}

    def read(self, scan: Scan, byte: int) -> Scanned:
        partial = scan.partial + bytes([byte])
        if len(partial) < 1 + (partial[0] >= 0xC0) + (partial[0] >= 0xE0) + (partial[0] >= 0xF0):
            return Scanned(scan._replace(partial=partial), [], "")
        return self._settled(scan.in_word, scan.held + partial.decode(errors="replace"), False)

    def end(self, scan: Scan) -> Scanned:
        return self._settled(scan.in_word, scan.held, True)

    def may_start(self, scan: Scan, phrase: str) -> bool:
        return not (scan.in_word and self._needs_gap(phrase[0]))

    def bytes_left(self, scan: Scan, phrase: str) -> bytes | None:
        """What the phrase lacks, if the scan is on its way to it."""
        if scan.held == phrase:
            return b""
        whole, begun = phrase.encode(), scan.begun
        is_on_way = self.may_start(scan, phrase) and whole.startswith(begun)
        return whole[len(begun) :] if is_on_way else None

    def _settled(self, in_word: bool, held: str, at_end: bool) -> Scanned:
        found, skipped = [], ""
        while held:
            size = 0
            if not (in_word and self._needs_gap(held[0])):
                if not at_end and held in self._unfinished:
                    break
                ends = (n for n in range(len(held), 0, -1) if held[:n] in self.phrases)
                size = next((n for n in ends if not self._runs_on(held, n)), 0)
            if size:
                found.append(held[:size])
            else:
                size, skipped = 1, skipped + held[0]
            in_word, held = joins(held[size - 1]), held[size:]
        return Scanned(Scan(in_word, held), found, skipped)

    def _runs_on(self, held: str, end: int) -> bool:
        return end < len(held) and self._needs_gap(held[end - 1]) and joins(held[end])
