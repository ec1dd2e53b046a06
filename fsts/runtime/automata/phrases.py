"""Automata for a required term, for banned words, and for a given start."""

import unicodedata
from abc import abstractmethod
from collections.abc import Collection, Iterable

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.runtime.automata.base import Automaton
from wfstdec.fsts.runtime.automata.scanning import (
    BOUNDARY,
    Scan,
    Scanner,
    is_boundary,
    is_spaced,
    joins,
)
from wfstdec.text.spellings import equivalents

# A banned word can still grow into another, but a search should look elsewhere first.
DETOUR = 8.0
_Owed = tuple[int, Scan]
_Rest = tuple[int, bytes] | None


class RequiredPhrases(Automaton):
    """The text holds a term `count` times. A search is led towards the `phrases`."""

    is_flat = requires_text = True
    phrases: frozenset[str]
    count: int

    @abstractmethod
    def times(self, count: int) -> "RequiredPhrases":
        """The same term, with another count."""

    @property
    @abstractmethod
    def accepted(self) -> Collection[str]:
        """Those, and all other spellings that count if a model writes them."""

    @property
    def words(self) -> Collection[str]:
        return {word for phrase in self.phrases for word in phrase.split(" ")}


class Term(RequiredPhrases):
    """Any of the alternatives counts, in any equivalent spelling, with no word stuck to it."""

    def __init__(self, alternatives: Iterable[str], count: int = 1) -> None:
        written = frozenset(alternatives)
        self.phrases = written | {unicodedata.normalize("NFC", phrase) for phrase in written}
        self.count = count
        spellings = (each for phrase in self.phrases for each in equivalents(phrase))
        self._scanner = Scanner(spellings, is_spaced)
        self._sizes = {phrase: len(phrase.encode()) for phrase in self.phrases}
        self._shortest = min(self._sizes.values())
        self.start_key = count, Scan()
        self.room = count * (max(self._sizes.values()) + 1)

    def times(self, count: int) -> "Term":
        return Term(self.phrases, count)

    def move(self, key: _Owed, byte: int) -> tuple[_Owed, float]:
        if not key[0]:
            return key, 0.0
        scan, found, _ = self._scanner.read(key[1], byte)
        return ((key[0] - len(found), scan) if key[0] > len(found) else (0, Scan())), 0.0

    def final(self, key: _Owed) -> float:
        return 0.0 if len(self._scanner.end(key[1]).found) >= key[0] else FORBIDDEN

    def distance(self, key: _Owed) -> float:
        """Counts in shares of the shortest alternative, so that starting any of them helps."""
        if not key[0]:
            return 0.0
        shares = [len(left) / self._sizes[phrase] for phrase, left in self._ways(key[1])]
        now = self._shortest * min(shares) if shares else self._shortest + BOUNDARY
        return now + BOUNDARY + (key[0] - 1) * (self._shortest + 3 * BOUNDARY)

    def begun(self, key: _Owed) -> float:
        return max(self.distance((key[0], Scan())) - self.distance(key), 0.0)

    def owes_boundary(self, key: _Owed) -> bool:
        return self.distance(key) > self.distance((key[0], Scan()))

    def advancing(self, key: _Owed) -> Collection[int]:
        return {left[0] for _, left in self._ways(key[1]) if left} if key[0] else ()

    @property
    def accepted(self) -> Collection[str]:
        return self._scanner.phrases

    def _ways(self, scan: Scan) -> list[tuple[str, bytes]]:
        lefts = ((phrase, self._scanner.bytes_left(scan, phrase)) for phrase in self._sizes)
        return [(phrase, left) for phrase, left in lefts if left is not None]


class Ban(Automaton):
    """The text holds none of the phrases, in any equivalent spelling."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self._scanner = Scanner(each for phrase in phrases for each in equivalents(phrase))
        self.phrases = self._scanner.phrases
        self.start_key = Scan()

    def move(self, key: Scan, byte: int) -> tuple[Scan, float] | None:
        scan, found, _ = self._scanner.read(key, byte)
        return None if found or self._hides_phrase(scan.held) else (scan, 0.0)

    def final(self, key: Scan) -> float:
        return FORBIDDEN if self._scanner.end(key).found else 0.0

    def distance(self, key: Scan) -> float:
        return DETOUR if self.final(key) == FORBIDDEN else 0.0

    @property
    def characters(self) -> Collection[str]:
        return set("".join(self.phrases))

    def _hides_phrase(self, held: str) -> bool:
        """The scanner waits for a long phrase even when a shorter one within it has ended."""
        if not held or joins(held[-1]):
            return False
        starts = [at for at in range(len(held)) if is_boundary(held, at)]
        return any(held[at:end] in self._scanner.phrases for at in starts for end in (-1, None))


class Prefix(Automaton):
    """The text starts so. A state is the bytes owed, or else part of the next character."""

    requires_text = True

    def __init__(self, text: str, whole_words: bool) -> None:
        self.text = text
        self.needs_boundary = whole_words and joins(text[-1])
        self._bytes = text.encode()
        self.start_key, self.room = (len(self._bytes), b""), len(self._bytes)

    def move(self, key: _Rest, byte: int) -> tuple[_Rest, float] | None:
        if key is None:
            return None, 0.0
        left, partial = key
        if left:
            is_done = left == 1 and not self.needs_boundary
            return None if byte != self._bytes[-left] else (None if is_done else (left - 1, b""), 0)
        partial += bytes([byte])
        if not (character := partial.decode(errors="ignore")):
            return (0, partial), 0.0
        return None if joins(character) else (None, 0.0)

    def final(self, key: _Rest) -> float:
        return FORBIDDEN if key and any(key) else 0.0

    def distance(self, key: _Rest) -> float:
        return key[0] if key else 0.0

    def advancing(self, key: _Rest) -> Collection[int]:
        return (self._bytes[-key[0]],) if key and key[0] else ()

    def next_bytes(self, key: _Rest) -> Collection[int] | None:
        return self.advancing(key) or None

    @property
    def words(self) -> Collection[str]:
        return self.text.split(" ")
