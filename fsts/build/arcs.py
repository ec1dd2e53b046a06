"""Builds transducers from token ids and bytes, never from strings, which pynini would parse.

A token's label is its id plus 1, and a byte's label is its value plus 1, since 0 is epsilon.
"""

import itertools
from collections.abc import Iterable, Sequence

import pynini

EPSILON = -1  # as a token id
WHITE_SPACE = b"\t\n\v\f\r "


def one_state() -> pynini.Fst:
    """Accepts the empty string, at state 0."""
    fst = pynini.Fst()
    fst.set_start(fst.add_state())
    fst.set_final(0)
    return fst


def add_arc(fst: pynini.Fst, source: int, inner: int, outer: int, target: int) -> None:
    fst.add_arc(source, pynini.Arc(inner + 1, outer + 1, 0, target))


def any_of(pairs: Iterable[tuple[bytes, bytes]]) -> pynini.Fst:
    """Maps the first string of any pair to its second, aligned from their starts."""
    fst = pynini.Fst()
    fst.set_start(fst.add_state())
    children: dict[tuple[int, int, int], int] = {}
    for pair in pairs:
        state = 0
        for inner, outer in itertools.zip_longest(*pair, fillvalue=EPSILON):
            if (state, inner, outer) not in children:
                child = fst.add_state()
                children[state, inner, outer] = child
                add_arc(fst, state, inner, outer, child)
            state = children[state, inner, outer]
        fst.set_final(state)
    return fst


def one_byte_of(values: Iterable[int]) -> pynini.Fst:
    """Accepts any one of these bytes."""
    return any_of((bytes([byte]), bytes([byte])) for byte in values)


def any_byte() -> pynini.Fst:
    return one_byte_of(range(256))


def collapsing_spaces(spaces: bytes) -> pynini.Fst:
    """Maps each run of these bytes between words to one space, and deletes those at the ends."""
    dropped = any_of((bytes([byte]), b"") for byte in spaces).closure()
    gap = any_of((bytes([byte]), b" ") for byte in spaces) + dropped
    word = one_byte_of(byte for byte in range(256) if byte not in spaces).plus
    return (dropped + (word + (gap + word).closure() + dropped).ques).optimize()


def composed(first: pynini.Fst, second: pynini.Fst) -> pynini.Fst:
    """The sequence filter never merges an arc that reads a token with one that writes a byte."""
    return pynini.compose(first, second.copy().arcsort("ilabel"), compose_filter="sequence")


class Trie:
    """Writes a token's outputs along shared branches, then reads the token and starts again.

    A search therefore need not guess a token before it has seen its text.
    """

    def __init__(self) -> None:
        self.fst = one_state()
        self.children: dict[int, dict[int, int]] = {0: {}}
        self.ends: set[int] = set()

    def add(self, token: int, outputs: Sequence[int]) -> None:
        state = self.reach(outputs)
        self.ends.add(state)
        add_arc(self.fst, state, token, EPSILON, 0)

    def reach(self, outputs: Sequence[int]) -> int:
        """Returns the state after these outputs, and adds any arcs that the way there lacks."""
        state = 0
        for output in outputs:
            if output not in self.children[state]:
                child = self.fst.add_state()
                self.children[state][output] = child
                self.children[child] = {}
                add_arc(self.fst, state, EPSILON, output, child)
            state = self.children[state][output]
        return state

    def add_exits(self, states: Iterable[int], alphabet: set[int], outside: int) -> None:
        """From each state, any output that the trie has no branch for leads to `outside`.

        States with the same branches share those arcs through an exit state, or there would be
        millions of them.
        """
        exit_states: dict[frozenset[int], int] = {}
        for state in states:
            branches = frozenset(self.children.get(state, ()))
            if branches not in exit_states:
                exit_states[branches] = self.fst.add_state()
                for output in sorted(alphabet - branches):
                    add_arc(self.fst, exit_states[branches], EPSILON, output, outside)
            add_arc(self.fst, state, EPSILON, EPSILON, exit_states[branches])
