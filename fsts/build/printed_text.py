"""Moves between a user's labels and printed text in pynini's bytes."""

from functools import cache

import numpy as np
import pynini

from wfstdec.fsts.build.arcs import one_state
from wfstdec.fsts.io.arrays import ArcArrays, count_arcs
from wfstdec.fsts.io.labels import Labels
from wfstdec.limits import FST_SIZE

_SPACE = ord(" ")


def scaled(fst: pynini.Fst, weight: float) -> pynini.Fst:
    """Returns a copy with each cost times the weight, and no symbol tables."""
    arrays = ArcArrays.of(fst)
    finals = arrays.finals.copy()
    finals[finals < np.inf] *= weight
    return arrays.changed(finals, cost=arrays.arcs["cost"] * weight).fst()


def within_limit(fst: pynini.Fst) -> pynini.Fst:
    FST_SIZE.check(fst.num_states() + count_arcs(fst), "the FST for this line")
    return fst


def speller(fst: pynini.Fst, labels: Labels) -> pynini.Fst | None:
    """Maps the FST's output labels to bytes. It is None if they are bytes already."""
    spellings = _spellings(fst, "olabel", labels)
    return None if spellings is None else _from_bytes(spellings).invert().arcsort("ilabel")


def reader(fst: pynini.Fst, labels: Labels) -> pynini.Fst | None:
    """Maps a text's bytes to the FST's input labels. It is None if those are bytes already."""
    spellings = _spellings(fst, "ilabel", labels)
    if spellings is None:
        return None
    reading = _from_bytes(spellings)
    if labels.are_symbols and any(map(starts_word, spellings.values())):
        # The text's first word needs a space before it too.
        spaced = pynini.cross("", " ") + any_pynini_byte().plus
        reading = pynini.compose(spaced.ques, reading.arcsort("ilabel"))
    return reading.arcsort("ilabel")


def starts_word(spelling: bytes) -> bool:
    return spelling.startswith(b" ") and len(spelling) > 1


def tidied(fst: pynini.Fst) -> pynini.Fst:
    """Gives the outputs single spaces between words, and none at the ends."""
    return pynini.compose(fst, _tidying())


def _spellings(fst: pynini.Fst, side: str, labels: Labels) -> dict[int, bytes] | None:
    spellings = labels.spellings(ArcArrays.of(fst).distinct_labels(side))
    del spellings[0]
    are_bytes = all(list(spelling) == [label] for label, spelling in spellings.items())
    return None if are_bytes else spellings


def _from_bytes(spellings: dict[int, bytes]) -> pynini.Fst:
    """A trie of the spellings, which writes a label at the end of each and starts again."""
    fst = one_state()
    children: dict[tuple[int, int], int] = {}
    for label, spelling in spellings.items():
        state = 0
        for byte in spelling[:-1]:
            if (state, byte) not in children:
                children[state, byte] = fst.add_state()
                fst.add_arc(state, pynini.Arc(byte, 0, 0, children[state, byte]))
            state = children[state, byte]
        fst.add_arc(state, pynini.Arc(spelling[-1] if spelling else 0, label, 0, 0))
    return fst


@cache
def any_pynini_byte() -> pynini.Fst:
    return pynini.union(*(f"[{byte}]" for byte in range(1, 256))).optimize()


@cache
def _tidying() -> pynini.Fst:
    """It guesses whether a run of spaces has a word after it, and composition drops the rest."""
    start, in_word, between, after = range(4)
    fst = pynini.Fst()
    fst.add_states(4)
    for byte in range(1, 256):
        if byte != _SPACE:
            for state in (start, in_word, between):
                fst.add_arc(state, pynini.Arc(byte, byte, 0, in_word))
    for state in (start, between, after):
        fst.add_arc(state, pynini.Arc(_SPACE, 0, 0, state))
    fst.add_arc(in_word, pynini.Arc(_SPACE, _SPACE, 0, between))
    fst.add_arc(in_word, pynini.Arc(_SPACE, 0, 0, after))
    return fst.set_start(start).set_final(start).set_final(in_word).set_final(after).arcsort()
