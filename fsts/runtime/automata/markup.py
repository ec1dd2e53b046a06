"""The automaton that copies placeholders and tags: each exactly as often, and pairs nested."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.runtime.automata.base import SPACE, Automaton
from wfstdec.fsts.runtime.automata.scanning import BOUNDARY, Scan, Scanned, Scanner, joins

MARKUP = re.compile(
    r"""
      </?(?:[A-Za-z][^<>]*|\d+/?)>                  # <b>, </b>, <a href="x">, <br/>, <1>
    | \{\{[^{}]*\}\} | [$%]?\{[^{}]*\}              # {{name}}, {0}, ${name}
    | %(?:\d+\$|\(\w+\))?[-+#0]?\d*(?:\.\d+)?l{0,2}[sdifux@]   # %s, %1$d, %(name)s, %.2f
    """,
    re.VERBOSE,
)
_TAG = re.compile(r"<(/?)([^\s/>]+)[^<>]*(?<!/)>")
_OPENERS = "<{"


class _Ledger(NamedTuple):
    counts: tuple[int, ...]  # of each placeholder, still to come
    open_tags: tuple[str, ...] = ()


_Key = tuple[_Ledger, Scan]


class Copy(Automaton):
    """`placeholders` are in the source's order, and `rest` is its other text.

    Unless that has a `<` or `{`, these only ever start a placeholder, so none is made up or left
    half written.
    """

    requires_text = True

    def __init__(self, placeholders: Sequence[str], rest: str, whole_words: bool) -> None:
        self.placeholders = tuple(placeholders)
        counts = Counter(placeholders)
        self._numbers = {text: number for number, text in enumerate(counts)}
        self._sizes = [len(text.encode()) for text in counts]
        self._scanner = Scanner(counts, joins if whole_words else lambda edge: False)
        self._pairs = _paired_tags(placeholders)
        self.unpaired = counts.keys() - self._pairs.keys()
        self.reserved = frozenset(opener for opener in _OPENERS if opener not in rest)
        self.whole_words = whole_words
        self.start_key = _Ledger(tuple(counts.values())), Scan()
        self.room = sum(len(text.encode()) + 1 for text in placeholders)

    def move(self, key: _Key, byte: int) -> tuple[_Key, float] | None:
        scanned = self._scanner.read(key[1], byte)
        if (ledger := self._after(key[0], scanned)) is None:
            return None
        is_committed = not self.reserved.isdisjoint(scanned.scan.held)
        if is_committed and not self._ways((ledger, scanned.scan)):
            return None
        return (ledger, scanned.scan), 0.0

    def final(self, key: _Key) -> float:
        ledger = self._after(key[0], self._scanner.end(key[1]))
        return FORBIDDEN if ledger is None or any(ledger.counts) else 0.0

    def distance(self, key: _Key) -> float:
        owed = sum(
            n * (size + BOUNDARY) for n, size in zip(key[0].counts, self._sizes, strict=True)
        )
        if not (ways := self._ways(key)):
            return owed + BOUNDARY * (owed > 0 or self.final(key) == FORBIDDEN)
        return owed - len(key[1].held.encode()) - len(key[1].partial) * any(ways)

    def begun(self, key: _Key) -> float:
        return max(self.distance((key[0], Scan())) - self.distance(key), 0.0)

    def advancing(self, key: _Key) -> Collection[int]:
        return {left[0] for left in self._ways(key) if left}

    def ways_ahead(self, key: Any) -> list[tuple[bytes, bytes]]:
        """The texts that finish a placeholder from here, each after a space or nothing."""
        ways = [(b"", left) for left in self._ways(key) if left]
        if spaced := self.move(key, SPACE):
            ways += [(b" ", left) for left in self._ways(spaced[0]) if left]
        return ways

    @property
    def words(self) -> Collection[str]:
        return {word for text in self._numbers for word in text.split(" ")}

    def _ways(self, key: _Key) -> list[bytes]:
        """What each placeholder that may come next still lacks."""
        lefts = ((text, self._scanner.bytes_left(key[1], text)) for text in self._numbers)
        return [left for text, left in lefts if left is not None and self._taking(key[0], text)]

    def _after(self, ledger: _Ledger | None, scanned: Scanned) -> _Ledger | None:
        for text in scanned.found:
            ledger = ledger and self._taking(ledger, text)
        return ledger if self.reserved.isdisjoint(scanned.skipped) else None

    def _taking(self, ledger: _Ledger, text: str) -> _Ledger | None:
        (counts, open_tags), number = ledger, self._numbers[text]
        if not counts[number]:
            return None
        if text in self._pairs:
            closes, name = self._pairs[text]
            if closes and open_tags[-1:] != (name,):
                return None
            open_tags = open_tags[:-1] if closes else (*open_tags, name)
        return _Ledger((*counts[:number], counts[number] - 1, *counts[number + 1 :]), open_tags)


def _paired_tags(placeholders: Sequence[str]) -> dict[str, tuple[bool, str]]:
    """Whether each tag closes, and its name, for the names whose tags all pair up."""
    matches = {text: _TAG.fullmatch(text) for text in placeholders}
    tags = {text: (bool(m[1]), m[2].lower()) for text, m in matches.items() if m}
    depths, unpaired = Counter[str](), set()
    for closes, name in (tags[text] for text in placeholders if text in tags):
        depths[name] += -1 if closes else 1
        if depths[name] < 0:
            unpaired.add(name)
    return {
        text: tag for text, tag in tags.items() if not depths[tag[1]] and tag[1] not in unpaired
    }
