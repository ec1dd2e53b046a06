"""The automaton that copies placeholders and tags: each exactly as often, and pairs nested."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.runtime.automata.base import SPACE, Automaton
from wfstdec.fsts.runtime.automata.scanning import BOUNDARY, Scan, Scanned, Scanner, joins
from wfstdec.text.markup import TAG, WHOLE_LINE, Placeholder

_OPENERS = "<{"
# It stands among the open tags while a branch of a message is written, so no pair can cross it.
_BRANCH = "{"


class _Ledger(NamedTuple):
    counts: tuple[int, ...]  # of each placeholder, still to come
    open_tags: tuple[str, ...] = ()
    scope: int = WHOLE_LINE
    owes_text: bool = False  # The branch under way has no words yet, and the source's has.


_Key = tuple[_Ledger, Scan]


class Copy(Automaton):
    """`placeholders` are in the source's order, and `rest` is its other text.

    Unless that has a `<` or `{`, these only ever start a placeholder, so none is made up or left
    half written.
    """

    requires_text = True

    def __init__(
        self, placeholders: Iterable[Placeholder | str], rest: str, whole_words: bool
    ) -> None:
        listed = (Placeholder(each) if isinstance(each, str) else each for each in placeholders)
        self.placeholders = tuple(listed)
        counts = Counter(self.placeholders)
        self._distinct = list(counts)
        self._numbers: dict[str, list[int]] = defaultdict(list)
        for number, placeholder in enumerate(counts):
            self._numbers[placeholder.text].append(number)
        self._sizes = [len(each.text.encode()) for each in counts]
        self._scanner = Scanner(self._numbers, joins if whole_words else lambda edge: False)
        self._pairs = _paired_tags(self.placeholders)
        self.unpaired = counts.keys() - self._pairs.keys()
        has_message = any(each.next_scope is not None for each in counts)
        self.reserved = frozenset(_OPENERS + "}" * has_message) - set(rest)
        self.whole_words = whole_words
        self.start_key = _Ledger(tuple(counts.values())), Scan()
        self.room = sum(len(each.text.encode()) + 1 for each in self.placeholders)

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

    def _after(self, before: _Ledger, scanned: Scanned) -> _Ledger | None:
        ledger: _Ledger | None = before
        if before.owes_text and any(map(str.isalnum, scanned.skipped)):
            ledger = before._replace(owes_text=False)
        for text in scanned.found:
            ledger = ledger and self._taking(ledger, text)
        return ledger if self.reserved.isdisjoint(scanned.skipped) else None

    def _taking(self, ledger: _Ledger, text: str) -> _Ledger | None:
        owed = (number for number in self._numbers[text] if ledger.counts[number])
        number = next((n for n in owed if self._distinct[n].scope == ledger.scope), None)
        if number is None:
            return None
        counts = list(ledger.counts)
        counts[number] -= 1
        ledger = ledger._replace(counts=tuple(counts))
        placeholder = self._distinct[number]
        if placeholder.next_scope is not None:
            return self._changing_scope(ledger, placeholder, placeholder.next_scope)
        if placeholder not in self._pairs:
            return ledger
        closes, name = self._pairs[placeholder]
        if not closes:
            return ledger._replace(open_tags=(*ledger.open_tags, name))
        is_innermost = ledger.open_tags[-1:] == (name,)
        return ledger._replace(open_tags=ledger.open_tags[:-1]) if is_innermost else None

    def _changing_scope(
        self, ledger: _Ledger, placeholder: Placeholder, scope: int
    ) -> _Ledger | None:
        open_tags = ledger.open_tags
        if placeholder.ends_branch:
            owed = zip(self._distinct, ledger.counts, strict=True)
            if ledger.owes_text or any(count for each, count in owed if each.scope == ledger.scope):
                return None
            open_tags = open_tags[:-1]
        if placeholder.starts_branch:
            open_tags = (*open_tags, _BRANCH)
        return _Ledger(ledger.counts, open_tags, scope, placeholder.has_text_after)


def _paired_tags(placeholders: Sequence[Placeholder]) -> dict[Placeholder, tuple[bool, str]]:
    """Whether each tag closes, and its name, for the names whose tags all pair up in a scope."""
    matches = {each: TAG.fullmatch(each.text) for each in placeholders}
    tags = {each: (bool(m[1]), m[2].lower()) for each, m in matches.items() if m}
    depths = Counter[tuple[int, str]]()
    unpaired = set()
    for placeholder in filter(tags.__contains__, placeholders):
        closes, name = tags[placeholder]
        depths[placeholder.scope, name] += -1 if closes else 1
        if depths[placeholder.scope, name] < 0:
            unpaired.add((placeholder.scope, name))
    unpaired |= {key for key, depth in depths.items() if depth}
    return {each: tag for each, tag in tags.items() if (each.scope, tag[1]) not in unpaired}
