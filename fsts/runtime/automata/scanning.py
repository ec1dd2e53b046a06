"""Finds phrases in text that arrives a byte at a time, and the rule for word boundaries."""

import unicodedata
from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain
from typing import NamedTuple

from wfstdec.fsts.build.character_sets import Ranges, union
from wfstdec.text.utf8 import CONTINUATION_COUNTS

# Beyond the first four planes, only tags and variation selectors are assigned.
ASSIGNED = range(0x40000), range(0xE0000, 0xE0200)
_UNSPACED_SCRIPTS = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "BOPOMOFO"),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"),
)
# A word boundary adds this to a distance in bytes.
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
    """The characters for which `joins` holds."""
    codes = chain(*ASSIGNED)
    # The cache of `joins` would fill with characters that no text has.
    return union((code, code + 1) for code in codes if joins.__wrapped__(chr(code)))


def is_boundary(text: str, at: int) -> bool:
    return not (0 < at < len(text) and joins(text[at - 1]) and joins(text[at]))


def printed(text: str) -> str:
    """Gives a text single spaces between words, and none at the ends."""
    return b" ".join(text.encode(errors="replace").split()).decode()


class Scan(NamedTuple):
    """The state of a `Scanner`."""

    in_word: bool = False  # The character before the held text joins.
    held: str = ""  # text that may yet turn out to start a phrase
    partial: bytes = b""  # the first bytes of the next character

    @property
    def begun(self) -> bytes:
        return self.held.encode() + self.partial


class Scanned(NamedTuple):
    scan: Scan
    found: list[str]  # the phrases that this step matched
    skipped: str  # the text that it showed to be in no phrase


class Scanner:
    """Takes the leftmost phrase, and there the longest.

    Where `needs_gap` holds for a phrase's first or last character, none that joins may touch it.
    """

    def __init__(self, phrases: Iterable[str], needs_gap: Callable[[str], bool] = joins) -> None:
        self.phrases = set(phrases)
        self._needs_gap = needs_gap
        # After these texts, only the next character can settle what is matched.
        self._unfinished = {phrase for phrase in self.phrases if needs_gap(phrase[-1])}
        for phrase in self.phrases:
            self._unfinished.update(phrase[:size] for size in range(len(phrase)))

    def read(self, scan: Scan, byte: int) -> Scanned:
        partial = scan.partial + bytes([byte])
        character_size = 1 + CONTINUATION_COUNTS.get(partial[0], 0)
        if len(partial) < character_size:
            return Scanned(scan._replace(partial=partial), [], "")
        held = scan.held + partial.decode(errors="replace")
        return self._settled(scan.in_word, held, at_end=False)

    def end(self, scan: Scan) -> Scanned:
        return self._settled(scan.in_word, scan.held, at_end=True)

    def may_start(self, scan: Scan, phrase: str) -> bool:
        return not (scan.in_word and self._needs_gap(phrase[0]))

    def bytes_left(self, scan: Scan, phrase: str) -> bytes | None:
        """What the phrase lacks, if the scan is on its way to it."""
        if scan.held == phrase:
            return b""
        whole = phrase.encode()
        begun = scan.begun
        is_on_way = self.may_start(scan, phrase) and whole.startswith(begun)
        return whole[len(begun) :] if is_on_way else None

    def _settled(self, in_word: bool, held: str, at_end: bool) -> Scanned:
        """Takes phrases and other characters off the held text, until more text is needed."""
        matches = []
        skipped = ""
        while held:
            size = 0
            if not (in_word and self._needs_gap(held[0])):
                if not at_end and held in self._unfinished:
                    break
                size = self._longest_match(held)
            if size:
                matches.append(held[:size])
            else:
                size = 1
                skipped += held[0]
            in_word = joins(held[size - 1])
            held = held[size:]
        return Scanned(Scan(in_word, held), matches, skipped)

    def _longest_match(self, held: str) -> int:
        """The length of the longest phrase that starts the text, or 0 if none does."""
        for end in range(len(held), 0, -1):
            if held[:end] in self.phrases:
                runs_on = end < len(held) and self._needs_gap(held[end - 1]) and joins(held[end])
                if not runs_on:
                    return end
        return 0
