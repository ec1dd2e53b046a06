"""Automata for a required term, for banned words, and for a given start."""

import unicodedata
from abc import abstractmethod
from collections.abc import Collection, Iterable
from itertools import chain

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

# This is the distance after a banned word. It can still grow into another word, but a search should
# look elsewhere first.
DETOUR = 8.0
_TermKey = tuple[int, Scan]  # with the uses that are left
_PrefixKey = tuple[int, bytes] | None


class RequiredPhrases(Automaton):
    """The text holds a term `count` times. A search is led towards the `phrases`."""

    scores_only_word_ends = requires_text = True
    phrases: frozenset[str]
    count: int

    @abstractmethod
    def times(self, count: int) -> "RequiredPhrases":
        """The same term, with another count."""

    @property
    @abstractmethod
    def accepted(self) -> Collection[str]:
        """The phrases, and all other spellings that count if a model writes them."""

    @property
    def words(self) -> Collection[str]:
        return {word for phrase in self.phrases for word in phrase.split(" ")}


class Term(RequiredPhrases):
    """Requires a term.

    Any of the alternatives counts, in any equivalent spelling, with no word stuck to it.
    """

    def __init__(self, alternatives: Iterable[str], count: int = 1) -> None:
        written = frozenset(alternatives)
        self.phrases = written | {unicodedata.normalize("NFC", phrase) for phrase in written}
        self.count = count
        self._scanner = Scanner(_all_equivalents(self.phrases), is_spaced)
        self._sizes = {phrase: len(phrase.encode()) for phrase in self.phrases}
        self._shortest = min(self._sizes.values())
        self.start_key = count, Scan()
        self.room = count * (max(self._sizes.values()) + 1)

    def times(self, count: int) -> "Term":
        return Term(self.phrases, count)

    def move(self, key: _TermKey, byte: int) -> tuple[_TermKey, float]:
        uses_left, scan = key
        if not uses_left:
            return key, 0.0
        scan, matches, _ = self._scanner.read(scan, byte)
        if len(matches) >= uses_left:
            return (0, Scan()), 0.0
        return (uses_left - len(matches), scan), 0.0

    def final(self, key: _TermKey) -> float:
        uses_left, scan = key
        return 0.0 if len(self._scanner.end(scan).found) >= uses_left else FORBIDDEN

    def distance(self, key: _TermKey) -> float:
        """Each alternative counts as long as the shortest, so that starting any of them helps."""
        uses_left, scan = key
        if not uses_left:
            return 0.0
        remainders = self._remainders(scan)
        shares = [len(rest) / self._sizes[phrase] for phrase, rest in remainders.items()]
        this_use = self._shortest * min(shares) if shares else self._shortest + BOUNDARY
        later_uses = (uses_left - 1) * (self._shortest + 3 * BOUNDARY)
        return this_use + BOUNDARY + later_uses

    def begun(self, key: _TermKey) -> float:
        return max(self._distance_at_boundary(key) - self.distance(key), 0.0)

    def needs_boundary(self, key: _TermKey) -> bool:
        return self.distance(key) > self._distance_at_boundary(key)

    def advancing(self, key: _TermKey) -> Collection[int]:
        uses_left, scan = key
        if not uses_left:
            return ()
        return {rest[0] for rest in self._remainders(scan).values() if rest}

    @property
    def accepted(self) -> Collection[str]:
        return self._scanner.phrases

    def _distance_at_boundary(self, key: _TermKey) -> float:
        uses_left, _ = key
        return self.distance((uses_left, Scan()))

    def _remainders(self, scan: Scan) -> dict[str, bytes]:
        """What each phrase that is under way, or may start here, still lacks."""
        remainders = {}
        for phrase in self._sizes:
            rest = self._scanner.bytes_left(scan, phrase)
            if rest is not None:
                remainders[phrase] = rest
        return remainders


class Ban(Automaton):
    """The text holds none of the phrases, in any equivalent spelling."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self._scanner = Scanner(_all_equivalents(phrases))
        self.phrases = self._scanner.phrases
        self.start_key = Scan()

    def move(self, key: Scan, byte: int) -> tuple[Scan, float] | None:
        scan, matches, _ = self._scanner.read(key, byte)
        return None if matches or self._hides_phrase(scan.held) else (scan, 0.0)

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
        # The shorter phrase ends with the last character, or just before it.
        phrases = self._scanner.phrases
        starts = (offset for offset in range(len(held)) if is_boundary(held, offset))
        return any(held[start:-1] in phrases or held[start:] in phrases for start in starts)


class Prefix(Automaton):
    """The text starts with `text`.

    A key is the number of its bytes that are left, and the first bytes of the character after it,
    which must not join its last word. The key is None once all that is read.
    """

    requires_text = True

    def __init__(self, text: str, whole_words: bool) -> None:
        self.text = text
        self.ends_word = whole_words and joins(text[-1])
        self._bytes = text.encode()
        self.start_key = len(self._bytes), b""
        self.room = len(self._bytes)

    def move(self, key: _PrefixKey, byte: int) -> tuple[_PrefixKey, float] | None:
        if key is None:
            return None, 0.0
        bytes_left, partial = key
        if bytes_left:
            if byte != self._bytes[-bytes_left]:
                return None
            if bytes_left == 1 and not self.ends_word:
                return None, 0.0
            return (bytes_left - 1, b""), 0.0
        partial += bytes([byte])
        character = partial.decode(errors="ignore")
        if not character:
            return (0, partial), 0.0
        return None if joins(character) else (None, 0.0)

    def final(self, key: _PrefixKey) -> float:
        return 0.0 if key in (None, (0, b"")) else FORBIDDEN

    def distance(self, key: _PrefixKey) -> float:
        return _bytes_left(key)

    def advancing(self, key: _PrefixKey) -> Collection[int]:
        bytes_left = _bytes_left(key)
        return (self._bytes[-bytes_left],) if bytes_left else ()

    def next_bytes(self, key: _PrefixKey) -> Collection[int] | None:
        return self.advancing(key) or None

    @property
    def words(self) -> Collection[str]:
        return self.text.split(" ")


def _bytes_left(key: _PrefixKey) -> int:
    return 0 if key is None else key[0]


def _all_equivalents(phrases: Iterable[str]) -> Iterable[str]:
    return chain.from_iterable(map(equivalents, phrases))
