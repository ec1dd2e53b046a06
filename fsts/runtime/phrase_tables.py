"""Tables for a term and for banned phrases, by Aho and Corasick's construction.

Each line has terms of its own, and building one with pynini would take longer than its search.
The idle states remember what the last character was, and each roots the phrases that may follow.
"""

from array import array
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.runtime.automata.phrases import DETOUR
from wfstdec.fsts.runtime.automata.scanning import BOUNDARY, is_spaced, joins
from wfstdec.fsts.runtime.byte_table import DEAD, DEAD_NOTES, MAX_CELLS, ByteTable, Notes, Way
from wfstdec.fsts.runtime.marks import INCOMPLETE, JOINS, MARKS, symbols_of

# The idle states. `_IN_WORD` is a word's first letter, or any later one if compounds do not count.
_FOUND, _IN_WORD, _AFTER_BREAK, _AFTER_OPENING, _SECOND_LETTER, _LATER_LETTER = range(1, 7)
# Where each idle state goes on each mark, in the order of `MARKS`, if no phrase starts.
_IDLE_TARGETS = {
    _IN_WORD: (_IN_WORD, _IN_WORD, _AFTER_BREAK, _AFTER_OPENING, _AFTER_BREAK),
    _AFTER_BREAK: (_AFTER_BREAK, _IN_WORD, _AFTER_BREAK, _AFTER_OPENING, _AFTER_BREAK),
    _AFTER_OPENING: (_AFTER_OPENING, _IN_WORD, _AFTER_BREAK, _AFTER_OPENING, _AFTER_OPENING),
}
_COUNTING_TARGETS = _IDLE_TARGETS | {
    state: (state, following, _AFTER_BREAK, _AFTER_OPENING, _AFTER_BREAK)
    for state, following in (
        (_IN_WORD, _SECOND_LETTER),
        (_SECOND_LETTER, _LATER_LETTER),
        (_LATER_LETTER, _LATER_LETTER),
    )
}
# The other part of a compound has at least this many letters, as the idle states count them too.
_LETTERS_OF_PART = 3
_CLASSES_BY_MARK = np.repeat(np.array(MARKS, np.int16), 256)


class Forms(NamedTuple):
    """The texts that count as a term."""

    urged: frozenset[str]  # A search is led towards these.
    whole: frozenset[str]  # These count as words of their own. They include the urged ones.
    stems: frozenset[str] = frozenset()  # These start a word, and may have any ending.
    # These are the last part of a compound, its first part, and a part between two others.
    heads: frozenset[str] = frozenset()
    modifiers: frozenset[str] = frozenset()
    middles: frozenset[str] = frozenset()

    @property
    def every(self) -> frozenset[str]:
        return frozenset().union(*self)


class _Matcher:
    """A trie of phrases, and then its transitions. A match leads to `_FOUND`."""

    def __init__(self, needs_gap: Callable[[str], bool], counts_letters: bool = False) -> None:
        self.idle_targets = _COUNTING_TARGETS if counts_letters else _IDLE_TARGETS
        self._needs_gap = needs_gap
        self._class_of_symbol: dict[int, int] = {}
        self.marks = list(MARKS)  # of each class
        self.children: list[dict[int, int]] = [{} for _ in range(_LATER_LETTER + 1)]
        self.matched = {_FOUND}
        # At these states a phrase is whole, and counts unless the next character joins it.
        self.pending: set[int] = set()
        # At these a compound's first part is whole, or has been, and so many letters are owed.
        self.letters_owed: dict[int, int] = {}

    def add(self, phrase: str, root: int) -> list[int]:
        """Adds a phrase that ends its word. Gives the state after each byte."""
        path = self.path(phrase, root)
        (self.pending if self._needs_gap(phrase[-1]) else self.matched).add(path[-1])
        return path

    def path(self, phrase: str, root: int) -> list[int]:
        path = []
        state = root
        for character in phrase:
            for symbol in symbols_of(character):
                if symbol not in self._class_of_symbol:
                    self._class_of_symbol[symbol] = len(self.marks)
                    self.marks.append(symbol // 256)
                new_state = len(self.children)
                state = self.children[state].setdefault(self._class_of_symbol[symbol], new_state)
                if state == new_state:
                    self.children.append({})
                path.append(state)
        return path

    def classes(self) -> np.ndarray:
        classes = _CLASSES_BY_MARK.copy()
        classes[list(self._class_of_symbol)] = list(self._class_of_symbol.values())
        return classes

    def targets(self) -> np.ndarray:
        rows = self._follow_failure_arcs()
        self._confirm_pending(rows)
        self._finish_compounds(rows)
        for state in self.matched:
            rows[state] = array("i", [_FOUND]) * len(self.marks)
        return np.frombuffer(b"".join(rows), np.int32).reshape(len(rows), -1)

    def _follow_failure_arcs(self) -> list["array[int]"]:
        """A state's row is that of its longest suffix, with its own children written over it."""
        rows = [array("i", [DEAD]) * len(self.marks)] * len(self.children)
        waiting: list[tuple[int, int]] = []

        def fill(state: int, row: "array[int]") -> None:
            for number, child in self.children[state].items():
                waiting.append((child, row[number]))
                row[number] = child
            rows[state] = row

        for root, targets in self.idle_targets.items():
            row = array("i", [targets[mark] for mark in self.marks])
            # A phrase that needs no gap may start anywhere.
            for number, child in self.children[_IN_WORD].items() if root != _IN_WORD else ():
                row[number] = child
            fill(root, row)
        for state, suffix in waiting:
            if suffix in self.matched:
                self.matched.add(state)
            if suffix in self.pending:
                self.pending.add(state)
            if suffix in self.letters_owed:
                self.letters_owed[state] = _LETTERS_OF_PART
            fill(state, rows[suffix][:])
        return rows

    def _confirm_pending(self, rows: list["array[int]"]) -> None:
        """Until the next character is whole, the way goes through twins that are still pending."""
        twins: dict[int, int] = {}
        waiting = sorted(self.pending)
        for state in waiting:
            row = rows[state]
            for number, mark in enumerate(self.marks):
                if mark == INCOMPLETE and row[number] not in self.pending:
                    if row[number] not in twins:
                        twins[row[number]] = len(rows)
                        waiting.append(len(rows))
                        rows.append(rows[row[number]][:])
                    row[number] = twins[row[number]]
                elif mark not in (INCOMPLETE, JOINS):
                    row[number] = _FOUND
        self.pending.update(twins.values())

    def _finish_compounds(self, rows: list["array[int]"]) -> None:
        """After a compound's first part, the way goes through twins that count the letters."""
        if not self.letters_owed:
            return
        plain_rows = [row[:] for row in rows]
        twins: dict[tuple[int, int], int] = {}
        waiting = list(self.letters_owed)
        for state in waiting:
            row = rows[state]
            for number, mark in enumerate(self.marks):
                target = row[number]
                if mark not in (INCOMPLETE, JOINS) or target in self.matched:
                    continue
                owed = self.letters_owed[state] - (mark == JOINS)
                if owed and (target, owed) not in twins:
                    twin = twins[target, owed] = len(rows)
                    rows.append(plain_rows[target][:])
                    waiting.append(twin)
                    self.letters_owed[twin] = owed
                    if target in self.pending:
                        self.pending.add(twin)
                row[number] = twins[target, owed] if owed else _FOUND


def ban_table(phrases: Iterable[str]) -> ByteTable | None:
    matcher = _Matcher(joins)
    # A ban treats a break as an opening, so those two idle states share their phrases.
    matcher.children[_AFTER_BREAK] = matcher.children[_AFTER_OPENING]
    for phrase in phrases:
        matcher.add(phrase, _AFTER_OPENING if joins(phrase[0]) else _IN_WORD)
        if len(matcher.children) * len(matcher.marks) > MAX_CELLS:
            return None
    targets = matcher.targets()
    notes = np.tile(np.array(Notes(0.0), np.float32), (len(targets), 1))
    notes[list(matcher.pending)] = Notes(FORBIDDEN, DETOUR)
    notes[[DEAD, *matcher.matched]] = DEAD_NOTES
    return ByteTable(matcher.classes(), targets, notes, _AFTER_OPENING, ways=())


def term_table(forms: Forms, count: int) -> ByteTable | None:
    """Distances count in shares of the shortest alternative, so that starting any of them helps."""
    matcher = _Matcher(is_spaced, counts_letters=bool(forms.heads))
    shortest = min(len(phrase.encode()) for phrase in forms.urged)
    farthest = shortest + 2 * BOUNDARY
    distances = {_AFTER_OPENING: farthest - BOUNDARY}
    ways = []
    for phrase in sorted(forms.urged):
        text = phrase.encode()
        gain = shortest / len(text)
        ways += _ways_in(text, gain, is_spaced(phrase[0]), matcher.idle_targets)
        for root in _roots(phrase):
            # After a full stop, say, the term counts if the model writes it, but is not urged.
            is_glued = root == _AFTER_BREAK
            for written, state in enumerate(matcher.add(phrase, root), 1):
                share = written / len(text)
                gained = BOUNDARY * share / 2 if is_glued else BOUNDARY + shortest * share
                distances[state] = min(distances.get(state, farthest), farthest - gained)
                if rest := text[written:]:
                    ways.append(Way(state, rest, gain, is_glued))
                if text[written - 1 : written] == b" ":
                    ways.append(Way(state, b" " + rest, gain, is_glued))
    _add_other_forms(matcher, forms)
    if count * len(matcher.children) * len(matcher.marks) > MAX_CELLS // 4:
        return None

    targets = matcher.targets()
    notes = [Notes(FORBIDDEN, farthest)] * len(targets)
    for state, distance in distances.items():
        notes[state] = Notes(FORBIDDEN, distance, farthest - distance)
    for state in matcher.letters_owed:
        notes[state] = Notes(FORBIDDEN, 2 * BOUNDARY, farthest - 2 * BOUNDARY)
    for state in matcher.pending:
        notes[state] = Notes(0.0, BOUNDARY, farthest - BOUNDARY, owes_boundary=1.0)
    for state in matcher.matched:
        notes[state] = Notes(0.0)
    notes[DEAD] = DEAD_NOTES
    once = ByteTable(
        matcher.classes(),
        targets,
        np.array(notes, np.float32),
        _AFTER_OPENING,
        ways=_to_word_ends(ways),
        may_refuse=False,
    )
    return once if count == 1 else _repeated(once, count, matcher.marks, farthest)


def _roots(phrase: str) -> tuple[int, ...]:
    return (_AFTER_OPENING, _AFTER_BREAK) if is_spaced(phrase[0]) else (_IN_WORD,)


def _add_other_forms(matcher: _Matcher, forms: Forms) -> None:
    for phrase in sorted(forms.whole - forms.urged):
        for root in _roots(phrase):
            matcher.add(phrase, root)
    for phrase in sorted(forms.stems):
        matcher.matched.update(matcher.path(phrase, root)[-1] for root in _roots(phrase))
    for phrase in sorted(forms.heads):
        matcher.add(phrase, _LATER_LETTER)
    parts = [(phrase, root) for phrase in sorted(forms.modifiers) for root in _roots(phrase)]
    parts += [(phrase, _LATER_LETTER) for phrase in sorted(forms.middles)]
    for phrase, root in parts:
        matcher.letters_owed[matcher.path(phrase, root)[-1]] = _LETTERS_OF_PART


def _ways_in(text: bytes, gain: float, needs_gap: bool, idle_states: Iterable[int]) -> list[Way]:
    ways = [Way(idle, b" " + text, gain) for idle in idle_states]
    ways += [Way(_AFTER_OPENING, text, gain), Way(_AFTER_BREAK, text, gain, needs_gap)]
    return ways if needs_gap else [*ways, Way(_IN_WORD, text, gain)]


def _to_word_ends(ways: Iterable[Way]) -> list[Way]:
    """A token seldom spans two words, and the forms of a phrase share many a first word."""
    distinct: dict[tuple[int, bytes], Way] = {}
    for way in ways:
        text = way.text[: way.text.find(b" ", 1) + 1 or None]
        distinct.setdefault((way.state, text), way if text == way.text else way._replace(text=text))
    return list(distinct.values())


def are_easy_to_count(phrases: Collection[str]) -> bool:
    """Whether the first match to end is always the leftmost and longest."""
    are_words = all(joins(phrase[0]) and joins(phrase[-1]) for phrase in phrases)
    return are_words and (len(phrases) == 1 or all(all(map(joins, each)) for each in phrases))


def _repeated(once: ByteTable, count: int, marks: list[int], distance: float) -> ByteTable:
    """A copy of the table for each use. A match leads to an idle state of the next copy."""
    size = len(once.targets)
    restarts = np.array([size + _IDLE_TARGETS[_IN_WORD][mark] for mark in marks], np.int32)
    before_last = np.where(once.targets == _FOUND, restarts, once.targets)
    targets, notes, ways = [], [], []
    for copy in range(count):
        uses_left = count - 1 - copy
        targets.append((before_last if uses_left else once.targets) + copy * size)
        notes.append(once.notes + np.array(Notes(0.0, uses_left * distance), np.float32))
        if uses_left:
            notes[-1][:, 0] = FORBIDDEN
        ways += [way._replace(state=way.state + copy * size) for way in once.ways or ()]
    return ByteTable(
        once.classes,
        np.concatenate(targets),
        np.concatenate(notes),
        once.start,
        ways=ways,
        may_refuse=False,
    )
