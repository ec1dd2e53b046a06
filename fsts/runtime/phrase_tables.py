"""Tables for a term and for banned phrases, by Aho and Corasick's construction.

Each line has terms of its own, and building one with pynini would take longer than its search.
In an *idle* state no phrase is under way. Each remembers what kind the last character was, and is
the root of a trie of the phrases that may start after it. So `cat` is not found in `scat`.
"""

from array import array
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.runtime.automata.phrases import DETOUR
from wfstdec.fsts.runtime.automata.scanning import BOUNDARY, is_spaced, joins
from wfstdec.fsts.runtime.byte_table import (
    DEAD,
    DEAD_INFO,
    MAX_CELLS,
    ByteTable,
    Completion,
    StateInfo,
)
from wfstdec.fsts.runtime.marks import INCOMPLETE, JOINS, MARKS, symbols_of

# All but `_FOUND` are idle states. `_IN_WORD` follows a word's first letter, or any later one if
# compounds do not count.
_FOUND, _IN_WORD, _AFTER_BREAK, _AFTER_OPENING, _SECOND_LETTER, _LATER_LETTER = range(1, 7)
# This is where each idle state goes on each mark, in the order of `MARKS`, if no phrase starts.
_IDLE_TARGETS = {
    _IN_WORD: (_IN_WORD, _IN_WORD, _AFTER_BREAK, _AFTER_OPENING, _AFTER_BREAK),
    _AFTER_BREAK: (_AFTER_BREAK, _IN_WORD, _AFTER_BREAK, _AFTER_OPENING, _AFTER_BREAK),
    _AFTER_OPENING: (_AFTER_OPENING, _IN_WORD, _AFTER_BREAK, _AFTER_OPENING, _AFTER_OPENING),
}
_COUNTING_TARGETS = _IDLE_TARGETS | {
    _IN_WORD: (_IN_WORD, _SECOND_LETTER, _AFTER_BREAK, _AFTER_OPENING, _AFTER_BREAK),
    _SECOND_LETTER: (_SECOND_LETTER, _LATER_LETTER, _AFTER_BREAK, _AFTER_OPENING, _AFTER_BREAK),
    _LATER_LETTER: (_LATER_LETTER, _LATER_LETTER, _AFTER_BREAK, _AFTER_OPENING, _AFTER_BREAK),
}
# The other part of a compound has at least this many letters, as the idle states count them too.
_MIN_PART_LETTERS = 3
_CLASSES_BY_MARK = np.repeat(np.array(MARKS, np.int16), 256)


class Forms(NamedTuple):
    """The texts that count as a term."""

    proposed: frozenset[str]  # A search is led towards these.
    whole: frozenset[str]  # These count as words of their own. They include the proposed ones.
    stems: frozenset[str] = frozenset()  # These start a word, and may have any ending.
    # These are the last part of a compound, its first part, and a part between two others.
    heads: frozenset[str] = frozenset()
    modifiers: frozenset[str] = frozenset()
    middles: frozenset[str] = frozenset()

    @property
    def every(self) -> frozenset[str]:
        return frozenset().union(*self)


class _Matcher:
    """Collects phrases in tries, and then makes a table of them. A match leads to `_FOUND`.

    The table has a column for each mark, and one for each symbol that a phrase has.
    """

    def __init__(self, needs_gap: Callable[[str], bool], counts_letters: bool = False) -> None:
        self.idle_targets = _COUNTING_TARGETS if counts_letters else _IDLE_TARGETS
        self._needs_gap = needs_gap
        self._class_of_symbol: dict[int, int] = {}
        self.marks = list(MARKS)  # the mark of each column
        self.children: list[dict[int, int]] = [{} for _ in range(_LATER_LETTER + 1)]
        self.matched = {_FOUND}
        # At these states a phrase is whole, and counts unless the next character joins it.
        self.pending: set[int] = set()
        # These states are at or after a compound's first part, and need so many more letters.
        self.letters_needed: dict[int, int] = {}

    def add(self, phrase: str, root: int) -> list[int]:
        """Adds a phrase that ends its word. Gives the state after each byte."""
        path = self.path(phrase, root)
        if self._needs_gap(phrase[-1]):
            self.pending.add(path[-1])
        else:
            self.matched.add(path[-1])
        return path

    def add_compound_part(self, phrase: str, root: int) -> None:
        """Adds a phrase that counts once enough letters have followed it."""
        self.letters_needed[self.path(phrase, root)[-1]] = _MIN_PART_LETTERS

    def path(self, phrase: str, root: int) -> list[int]:
        """Adds any states that the phrase lacks, and gives the state after each byte."""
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
        queue: list[tuple[int, int]] = []

        def fill(state: int, row: "array[int]") -> None:
            for column, child in self.children[state].items():
                queue.append((child, row[column]))
                row[column] = child
            rows[state] = row

        for root, targets in self.idle_targets.items():
            row = array("i", [targets[mark] for mark in self.marks])
            # A phrase that needs no gap may start anywhere.
            if root != _IN_WORD:
                for column, child in self.children[_IN_WORD].items():
                    row[column] = child
            fill(root, row)
        for state, suffix in queue:
            if suffix in self.matched:
                self.matched.add(state)
            if suffix in self.pending:
                self.pending.add(state)
            if suffix in self.letters_needed:
                self.letters_needed[state] = _MIN_PART_LETTERS
            fill(state, rows[suffix][:])
        return rows

    def _confirm_pending(self, rows: list["array[int]"]) -> None:
        """Sends a pending state to `_FOUND` on any character that does not join the word.

        Only its last byte shows that, so the others lead to copies of states, which stay pending.
        """
        copies: dict[int, int] = {}
        queue = sorted(self.pending)
        for state in queue:
            row = rows[state]
            for column, mark in enumerate(self.marks):
                if mark == INCOMPLETE and row[column] not in self.pending:
                    if row[column] not in copies:
                        copies[row[column]] = len(rows)
                        queue.append(len(rows))
                        rows.append(rows[row[column]][:])
                    row[column] = copies[row[column]]
                elif mark not in (INCOMPLETE, JOINS):
                    row[column] = _FOUND
        self.pending.update(copies.values())

    def _finish_compounds(self, rows: list["array[int]"]) -> None:
        """Sends a compound's first part to `_FOUND` through copies of states that count letters."""
        if not self.letters_needed:
            return
        plain_rows = [row[:] for row in rows]
        copies: dict[tuple[int, int], int] = {}
        queue = list(self.letters_needed)
        for state in queue:
            row = rows[state]
            for column, mark in enumerate(self.marks):
                target = row[column]
                if mark not in (INCOMPLETE, JOINS) or target in self.matched:
                    continue
                needed = self.letters_needed[state]
                if mark == JOINS:
                    needed -= 1
                if needed and (target, needed) not in copies:
                    copy = len(rows)
                    copies[target, needed] = copy
                    rows.append(plain_rows[target][:])
                    queue.append(copy)
                    self.letters_needed[copy] = needed
                    if target in self.pending:
                        self.pending.add(copy)
                row[column] = copies[target, needed] if needed else _FOUND


def ban_table(phrases: Iterable[str]) -> ByteTable | None:
    matcher = _Matcher(joins)
    # A ban treats a break as an opening, so those two idle states share their phrases.
    matcher.children[_AFTER_BREAK] = matcher.children[_AFTER_OPENING]
    for phrase in phrases:
        matcher.add(phrase, _AFTER_OPENING if joins(phrase[0]) else _IN_WORD)
        if len(matcher.children) * len(matcher.marks) > MAX_CELLS:
            return None
    targets = matcher.targets()
    info = np.tile(np.array(StateInfo(0.0), np.float32), (len(targets), 1))
    info[list(matcher.pending)] = StateInfo(FORBIDDEN, DETOUR)
    info[[DEAD, *matcher.matched]] = DEAD_INFO
    return ByteTable(matcher.classes(), targets, info, _AFTER_OPENING, completions=())


def term_table(forms: Forms, count: int) -> ByteTable | None:
    """The table for a term that the text must hold `count` times, or None if it is too large."""
    matcher = _Matcher(is_spaced, counts_letters=bool(forms.heads))
    shortest = min(len(phrase.encode()) for phrase in forms.proposed)
    farthest = shortest + 2 * BOUNDARY
    distances, completions = _add_proposed_forms(matcher, forms.proposed, shortest, farthest)
    _add_other_forms(matcher, forms)
    if count * len(matcher.children) * len(matcher.marks) > MAX_CELLS // 4:
        return None

    targets = matcher.targets()
    once = ByteTable(
        matcher.classes(),
        targets,
        _term_info(matcher, len(targets), distances, farthest),
        _AFTER_OPENING,
        completions=_to_word_ends(completions),
        may_refuse=False,
    )
    return once if count == 1 else _repeated(once, count, matcher.marks, farthest)


def _roots(phrase: str) -> tuple[int, ...]:
    return (_AFTER_OPENING, _AFTER_BREAK) if is_spaced(phrase[0]) else (_IN_WORD,)


def _add_proposed_forms(
    matcher: _Matcher, phrases: Iterable[str], shortest: int, farthest: float
) -> tuple[dict[int, float], list[Completion]]:
    """Returns the distance from each of their states to a match, and the texts that lead there.

    Each phrase counts as long as the shortest, so that starting any of them lowers the distance.
    """
    distances = {_AFTER_OPENING: farthest - BOUNDARY}
    completions = []
    for phrase in sorted(phrases):
        text = phrase.encode()
        gain = shortest / len(text)
        completions += _completions_from_outside(
            text, gain, is_spaced(phrase[0]), matcher.idle_targets
        )
        for root in _roots(phrase):
            # After a full stop, say, the term counts if the model writes it, but is not proposed.
            is_glued = root == _AFTER_BREAK
            for written, state in enumerate(matcher.add(phrase, root), 1):
                share = written / len(text)
                gained = BOUNDARY * share / 2 if is_glued else BOUNDARY + shortest * share
                distances[state] = min(distances.get(state, farthest), farthest - gained)
                rest = text[written:]
                if rest:
                    completions.append(Completion(state, rest, gain, is_glued))
                # A token may bring its own space, since a second one is not printed.
                if text[written - 1 : written] == b" ":
                    completions.append(Completion(state, b" " + rest, gain, is_glued))
    return distances, completions


def _term_info(
    matcher: _Matcher, num_states: int, distances: dict[int, float], farthest: float
) -> np.ndarray:
    info = [StateInfo(FORBIDDEN, farthest)] * num_states
    for state, distance in distances.items():
        info[state] = StateInfo(FORBIDDEN, distance, farthest - distance)
    for state in matcher.letters_needed:
        info[state] = StateInfo(FORBIDDEN, 2 * BOUNDARY, farthest - 2 * BOUNDARY)
    for state in matcher.pending:
        info[state] = StateInfo(0.0, BOUNDARY, farthest - BOUNDARY, needs_boundary=1.0)
    for state in matcher.matched:
        info[state] = StateInfo(0.0)
    info[DEAD] = DEAD_INFO
    return np.array(info, np.float32)


def _add_other_forms(matcher: _Matcher, forms: Forms) -> None:
    for phrase in sorted(forms.whole - forms.proposed):
        for root in _roots(phrase):
            matcher.add(phrase, root)
    for phrase in sorted(forms.stems):
        matcher.matched.update(matcher.path(phrase, root)[-1] for root in _roots(phrase))
    for phrase in sorted(forms.heads):
        matcher.add(phrase, _LATER_LETTER)
    for phrase in sorted(forms.modifiers):
        for root in _roots(phrase):
            matcher.add_compound_part(phrase, root)
    for phrase in sorted(forms.middles):
        matcher.add_compound_part(phrase, _LATER_LETTER)


def _completions_from_outside(
    text: bytes, gain: float, needs_gap: bool, idle_states: Iterable[int]
) -> list[Completion]:
    """The texts that write a whole phrase from each idle state."""
    completions = [Completion(idle, b" " + text, gain) for idle in idle_states]
    completions += [
        Completion(_AFTER_OPENING, text, gain),
        Completion(_AFTER_BREAK, text, gain, needs_gap),
    ]
    return completions if needs_gap else [*completions, Completion(_IN_WORD, text, gain)]


def _to_word_ends(completions: Iterable[Completion]) -> list[Completion]:
    """Cuts each text after its first word, which many forms share. A token seldom spans two."""
    distinct: dict[tuple[int, bytes], Completion] = {}
    for completion in completions:
        space = completion.text.find(b" ", 1)
        if space != -1:
            completion = completion._replace(text=completion.text[: space + 1])
        distinct.setdefault((completion.state, completion.text), completion)
    return list(distinct.values())


def are_easy_to_count(phrases: Collection[str]) -> bool:
    """Whether the first match to end is always the leftmost and longest."""
    are_words = all(joins(phrase[0]) and joins(phrase[-1]) for phrase in phrases)
    return are_words and (len(phrases) == 1 or all(map(joins, "".join(phrases))))


def _repeated(once: ByteTable, count: int, marks: list[int], distance: float) -> ByteTable:
    """Chains a copy of the table for each use. A match leads to an idle state of the next copy."""
    size = len(once.targets)
    restarts = np.array([size + _IDLE_TARGETS[_IN_WORD][mark] for mark in marks], np.int32)
    before_last = np.where(once.targets == _FOUND, restarts, once.targets)
    targets = []
    info = []
    completions = []
    for copy in range(count):
        uses_left = count - 1 - copy
        targets.append((before_last if uses_left else once.targets) + copy * size)
        info.append(once.info + np.array(StateInfo(0.0, uses_left * distance), np.float32))
        if uses_left:
            info[-1][:, 0] = FORBIDDEN  # The text cannot end in this copy.
        completions += [
            completion._replace(state=completion.state + copy * size)
            for completion in once.completions or ()
        ]
    return ByteTable(
        once.classes,
        np.concatenate(targets),
        np.concatenate(info),
        once.start,
        completions=completions,
        may_refuse=False,
    )
