"""The transducer behind each wrapper, from the wrapped predictor's ids to the search's.

They follow `fsts/building.py`: a label is an id plus 1, and the end of sentence is a final state.
"""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.arcs import EPSILON, Trie, add_arc, composed, one_state
from wfstdec.fsts.io.arrays import Array
from wfstdec.sgnmt.flags import Flags, Reserved
from wfstdec.sgnmt.ids import parse_ids, rows
from wfstdec.sgnmt.lattices import read_id_fst, require_small_labels


def relabelling(pairs: Iterable[tuple[int, int]], eos: int) -> pynini.Fst:
    """Maps each pair's inner id to its outer id, anywhere."""
    fst = one_state()
    for inner, outer in pairs:
        if eos not in (inner, outer):
            add_arc(fst, 0, inner, outer, 0)
    return fst


class IndexMap:
    """An `idxmap` file, which maps the search's ids to those of the wrapped predictor.

    As in SGNMT, an id in a gap between the listed ones maps to 0. SGNMT fails on an id above the
    last one, which here maps to UNK. EOS and UNK map to themselves if they are not listed.
    """

    def __init__(self, path: Path, reserved: Reserved, is_target: bool) -> None:
        _, eos, self._unk = reserved
        listed = {}
        for place, line in rows(path):
            pair = parse_ids(line, place)
            if len(pair) != 2:
                raise WfstdecError(f"{place}: expected an outer id and an inner id")
            if is_target and pair.count(eos) == 1:
                raise WfstdecError(f"{place}: EOS, which is id {eos}, must map to itself")
            listed[pair[0]] = pair[1]
        if not listed:
            raise WfstdecError(f"{path}: the map is empty")
        self._last_id = max(listed)
        self.pairs = {eos: eos, self._unk: self._unk} | listed

    def inner_id(self, outer_id: int) -> int:
        return self.pairs.get(outer_id, 0 if outer_id < self._last_id else self._unk)


def read_retokeniser(path: Path, flags: Flags) -> tuple[pynini.Fst, Array, Array]:
    """An `fsttok` transducer turned round, with its inner ids and its outer ids."""
    arrays, (bos, eos, unk) = read_id_fst(path), flags.reserved
    sides = []
    for side in ("olabel", "ilabel"):
        ids = np.where(arrays.arcs[side] == flags.fst_unk_id, unk, arrays.arcs[side])
        require_small_labels(ids, path)
        sides.append(np.where((ids == 0) | (ids == bos), EPSILON, ids))
    inner, outer = sides
    finals = np.zeros_like(arrays.finals)
    fst = arrays.changed(
        finals, ilabel=inner + 1, olabel=outer + 1, cost=np.zeros(len(inner))
    ).fst()
    # Paths end at EOS on both sides, so all that is pending there gets paid.
    fst = composed(fst, _dropping_eos(outer, eos))
    if (inner == eos).any():
        fst = composed(_dropping_eos(inner, eos).invert(), fst)
    if not fst.rmepsilon().num_states():
        raise WfstdecError(f"{path}: no path reads EOS, which is id {eos}")
    return fst, np.unique(inner[inner != EPSILON]), np.unique(outer[outer != EPSILON])


def _dropping_eos(ids: Array, eos: int) -> pynini.Fst:
    fst = relabelling(((t, t) for t in np.unique(ids[ids != EPSILON]).tolist()), eos)
    end = fst.add_state()
    add_arc(fst, 0, eos, EPSILON, end)
    return fst.set_final(end).set_final(0, pynini.Weight.zero("tropical"))


def read_characters(path: Path, eos: int) -> dict[tuple[int, ...], int]:
    """The words of a `word2char` map, by their characters."""
    words = {}
    for place, line in rows(path):
        word, *characters = parse_ids(line, place)
        if not characters:
            raise WfstdecError(f"{place}: expected a word's id, then those of its characters")
        if word != eos and eos not in characters:
            words[tuple(characters)] = word
    if not words:
        raise WfstdecError(f"{path}: the map is empty")
    return words


def words_to_characters(
    words: Mapping[tuple[int, ...], int], size: int, reserved: Reserved
) -> pynini.Fst:
    """Ids that spell no word are boundaries. A run of characters that is no word is UNK."""
    trie = Trie()
    listed = {trie.reach(characters): word for characters, word in words.items()}
    fst, alphabet = trie.fst, set(itertools.chain.from_iterable(words))
    unlisted, paid = fst.add_state(), fst.add_state()
    fst.set_final(paid)
    for boundary in sorted(set(range(size)) - alphabet - {reserved.eos}):
        add_arc(fst, 0, EPSILON, boundary, 0)
        add_arc(fst, paid, EPSILON, boundary, 0)
    # States with the same children share their ways out of the trie, or there would be millions.
    exits: dict[frozenset[int], int] = {}
    for state, children in [*trie.children.items(), (unlisted, {})]:
        if state:
            add_arc(fst, state, listed.get(state, reserved.unk), EPSILON, paid)
        if (key := frozenset(children)) not in exits:
            exits[key] = fst.add_state()
            for character in sorted(alphabet - key):
                add_arc(fst, exits[key], EPSILON, character, unlisted)
        add_arc(fst, state, EPSILON, EPSILON, exits[key])
    return fst
