"""The automaton that copies placeholders and tags: each exactly as often, and pairs nested."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.runtime.automata.base import SPACE, Automaton
from wfstdec.fsts.runtime.automata.scanning import BOUNDARY, Scan, Scanned, Scanner, joins
from wfstdec.text.markup import TAG, WHOLE_LINE, Placeholder

_OPENERS = "<{"
# It stands among the open tags while a branch of a message is written, so no pair can cross it.
_BRANCH = "{"


class _Ledger(NamedTuple):
    """What the text has still to write. A scope is the line, or a branch of an ICU message."""

    counts: tuple[int, ...]  # the uses left of each distinct placeholder
    open_tags: tuple[str, ...] = ()
    scope: int = WHOLE_LINE
    needs_text: bool = False  # The branch under way has no words yet, and the source's has.


_Key = tuple[_Ledger, Scan]


class Copy(Automaton):
    """Requires each placeholder as often as the source has it.

    `placeholders` are in the source's order, and `rest` is its other text.

    Unless that has a `<` or `{`, these only ever start a placeholder, so none is made up or left
    half written.
    """

    requires_text = True

    def __init__(
        self, placeholders: Iterable[Placeholder | str], rest: str, whole_words: bool
    ) -> None:
        self.placeholders = tuple(
            Placeholder(item) if isinstance(item, str) else item for item in placeholders
        )
        counts = Counter(self.placeholders)
        self._distinct = list(counts)
        # One text may be a placeholder in several scopes.
        self._indices_by_text: dict[str, list[int]] = defaultdict(list)
        for index, placeholder in enumerate(counts):
            self._indices_by_text[placeholder.text].append(index)
        self._sizes = [len(placeholder.text.encode()) for placeholder in counts]
        self._scanner = Scanner(self._indices_by_text, joins if whole_words else lambda edge: False)
        self._pairs = _paired_tags(self.placeholders)
        self.unpaired = counts.keys() - self._pairs.keys()
        has_message = any(placeholder.next_scope is not None for placeholder in counts)
        self.reserved = frozenset(_OPENERS + "}" if has_message else _OPENERS) - set(rest)
        self.whole_words = whole_words
        self.start_key = _Ledger(tuple(counts.values())), Scan()
        self.room = sum(len(placeholder.text.encode()) + 1 for placeholder in self.placeholders)

    def move(self, key: _Key, byte: int) -> tuple[_Key, float] | None:
        before, scan = key
        scanned = self._scanner.read(scan, byte)
        ledger = self._after(before, scanned)
        if ledger is None:
            return None
        next_key = ledger, scanned.scan
        must_be_placeholder = not self.reserved.isdisjoint(scanned.scan.held)
        if must_be_placeholder and not self._remainders(next_key):
            return None
        return next_key, 0.0

    def final(self, key: _Key) -> float:
        before, scan = key
        ledger = self._after(before, self._scanner.end(scan))
        return FORBIDDEN if ledger is None or any(ledger.counts) else 0.0

    def distance(self, key: _Key) -> float:
        ledger, scan = key
        counts_and_sizes = zip(ledger.counts, self._sizes, strict=True)
        distance = sum(count * (size + BOUNDARY) for count, size in counts_and_sizes)
        remainders = self._remainders(key)
        if remainders:
            distance -= len(scan.held.encode())
            if any(remainders):
                distance -= len(scan.partial)
        elif distance > 0 or self.final(key) == FORBIDDEN:
            # The word that is under way must end first.
            distance += BOUNDARY
        return distance

    def begun(self, key: _Key) -> float:
        ledger, _ = key
        return max(self.distance((ledger, Scan())) - self.distance(key), 0.0)

    def advancing(self, key: _Key) -> Collection[int]:
        return {remainder[0] for remainder in self._remainders(key) if remainder}

    def completions(self, key: Any) -> list[bytes]:
        """The texts that finish a placeholder from here, with or without a space first."""
        texts = [remainder for remainder in self._remainders(key) if remainder]
        if moved := self.move(key, SPACE):
            after_space, _ = moved
            texts += [b" " + remainder for remainder in self._remainders(after_space) if remainder]
        return texts

    @property
    def words(self) -> Collection[str]:
        return {word for text in self._indices_by_text for word in text.split(" ")}

    def _remainders(self, key: _Key) -> list[bytes]:
        """What each placeholder that may come next still lacks."""
        ledger, scan = key
        remainders = []
        for text in self._indices_by_text:
            remainder = self._scanner.bytes_left(scan, text)
            if remainder is not None and self._after_placeholder(ledger, text):
                remainders.append(remainder)
        return remainders

    def _after(self, ledger: _Ledger, scanned: Scanned) -> _Ledger | None:
        """Returns the ledger after the scanned text, or None if that text is not allowed."""
        if not self.reserved.isdisjoint(scanned.skipped):
            return None
        if ledger.needs_text and any(map(str.isalnum, scanned.skipped)):
            ledger = ledger._replace(needs_text=False)
        for text in scanned.found:
            next_ledger = self._after_placeholder(ledger, text)
            if next_ledger is None:
                return None
            ledger = next_ledger
        return ledger

    def _after_placeholder(self, ledger: _Ledger, text: str) -> _Ledger | None:
        """Returns the ledger after one placeholder, or None if it may not come here."""
        for index in self._indices_by_text[text]:
            if ledger.counts[index] and self._distinct[index].scope == ledger.scope:
                break
        else:
            return None
        counts = list(ledger.counts)
        counts[index] -= 1
        ledger = ledger._replace(counts=tuple(counts))
        placeholder = self._distinct[index]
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
            unwritten = compress(self._distinct, ledger.counts)
            if ledger.needs_text or any(other.scope == ledger.scope for other in unwritten):
                return None
            open_tags = open_tags[:-1]
        if placeholder.starts_branch:
            open_tags = (*open_tags, _BRANCH)
        return _Ledger(ledger.counts, open_tags, scope, placeholder.has_text_after)


def _paired_tags(placeholders: Sequence[Placeholder]) -> dict[Placeholder, tuple[bool, str]]:
    """Whether each tag closes, and its name, for the names whose tags all pair up in a scope."""
    tags = {}
    depths = Counter[tuple[int, str]]()
    unpaired = set()
    for placeholder in placeholders:
        match = TAG.fullmatch(placeholder.text)
        if not match:
            continue
        closes = bool(match[1])
        name = match[2].lower()
        tags[placeholder] = closes, name
        depths[placeholder.scope, name] += -1 if closes else 1
        if depths[placeholder.scope, name] < 0:
            unpaired.add((placeholder.scope, name))
    unpaired |= {key for key, depth in depths.items() if depth}
    return {
        placeholder: (closes, name)
        for placeholder, (closes, name) in tags.items()
        if (placeholder.scope, name) not in unpaired
    }
