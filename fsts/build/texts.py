"""Moves between a user's labels and printed text in pynini's bytes."""

from functools import cache

import numpy as np
import pynini

from wfstdec.fsts.io.arrays import ArcArrays
from wfstdec.fsts.io.labels import Labels
from wfstdec.limits import FST_SIZE

_SPACE = ord(" ")


def bare(fst: pynini.Fst) -> pynini.Fst:
    return fst.copy().set_input_symbols(None).set_output_symbols(None)


def scaled(fst: pynini.Fst, weight: float) -> pynini.Fst:
    """Each cost times the weight, with no symbol tables."""
    arrays = ArcArrays.of(fst)
    finals = np.multiply(
        arrays.finals, weight, out=arrays.finals.copy(), where=arrays.finals < np.inf
    )
    return arrays.changed(finals, cost=arrays.arcs["cost"] * weight).fst()


def within_limit(fst: pynini.Fst) -> pynini.Fst:
    size = fst.num_states() + sum(map(fst.num_arcs, fst.states()))
    FST_SIZE.check(size, "the FST for this line")
    return fst


def speller(fst: pynini.Fst, labels: Labels) -> pynini.Fst | None:
    """From the FST's output labels to bytes, or None if they are those already."""
    spellings = _spellings(fst, "olabel", labels)
    return None if spellings is None else _from_bytes(spellings).invert().arcsort("ilabel")


def reader(fst: pynini.Fst, labels: Labels) -> pynini.Fst | None:
    """From a text's bytes to the FST's input labels, or None if they are those already."""
    spellings = _spellings(fst, "ilabel", labels)
    if spellings is None:
        return None
    reading = _from_bytes(spellings)
    if labels.are_symbols and any(each[:1] == b" " and each[1:] for each in spellings.values()):
        # Its first word has a space before it too.
        spaced = pynini.cross("", " ") + any_byte().plus
        reading = pynini.compose(spaced.ques, reading.arcsort("ilabel"))
    return reading.arcsort("ilabel")


def tidied(fst: pynini.Fst) -> pynini.Fst:
    """Its outputs with single spaces between words, and none at the ends."""
    return pynini.compose(fst, _tidying())


def _spellings(fst: pynini.Fst, side: str, labels: Labels) -> dict[int, bytes] | None:
    spellings = labels.spellings(np.unique(ArcArrays.of(fst).arcs[side]).tolist())
    del spellings[0]
    are_bytes = all(list(spelling) == [label] for label, spelling in spellings.items())
    return None if are_bytes else spellings


def _from_bytes(spellings: dict[int, bytes]) -> pynini.Fst:
    """A trie of the spellings, which writes a label at the end of each and starts again."""
    fst = pynini.Fst()
    fst.set_start(fst.add_state()).set_final(0)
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
def any_byte() -> pynini.Fst:
    return pynini.union(*(f"[{byte}]" for byte in range(1, 256))).optimize()


@cache
def _tidying() -> pynini.Fst:
    """It guesses whether a run of spaces has a word after it, and composition drops the rest."""
    start, in_word, between, after = range(4)
    fst = pynini.Fst()
    fst.add_states(4)
    for byte in range(1, 256):
        for state in (start, in_word, between) if byte != _SPACE else ():
            fst.add_arc(state, pynini.Arc(byte, byte, 0, in_word))
    for state in (start, between, after):
        fst.add_arc(state, pynini.Arc(_SPACE, 0, 0, state))
    fst.add_arc(in_word, pynini.Arc(_SPACE, _SPACE, 0, between))
    fst.add_arc(in_word, pynini.Arc(_SPACE, 0, 0, after))
    return fst.set_start(start).set_final(start).set_final(in_word).set_final(after).arcsort()
