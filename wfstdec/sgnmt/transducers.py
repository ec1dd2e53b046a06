"""The transducer behind each wrapper, from the wrapped predictor's ids to the search's.

As in `fsts/build/arcs.py`, a label is an id plus 1. The end of sentence is a final state.
"""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.arcs import EPSILON, Trie, add_arc, composed, one_state
from wfstdec.fsts.io.arrays import Array
from wfstdec.sgnmt.flags import Flags, ReservedIds
from wfstdec.sgnmt.ids import located_lines, parse_ids
from wfstdec.sgnmt.lattices import read_id_fst, require_small_labels


def relabelling(pairs: Iterable[tuple[int, int]], eos: int) -> pynini.Fst:
    """Returns a one-state transducer with an arc for each (inner id, outer id) that is not EOS."""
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

    def __init__(self, path: Path, reserved: ReservedIds, is_target: bool) -> None:
        _, eos, self._unk = reserved
        listed = {}
        for location, line in located_lines(path):
            pair = parse_ids(line, location)
            if len(pair) != 2:
                raise WfstdecError(f"{location}: expected an outer id and an inner id")
            if is_target and pair.count(eos) == 1:
                raise WfstdecError(f"{location}: EOS, which is id {eos}, must map to itself")
            listed[pair[0]] = pair[1]
        if not listed:
            raise WfstdecError(f"{path}: the map is empty")
        self._last_id = max(listed)
        self.pairs = {eos: eos, self._unk: self._unk} | listed

    def inner_id(self, outer_id: int) -> int:
        return self.pairs.get(outer_id, 0 if outer_id < self._last_id else self._unk)


def read_retokeniser(path: Path, flags: Flags) -> tuple[pynini.Fst, Array, Array]:
    """Returns the inverse of an `fsttok` transducer, its inner ids and its outer ids.

    The file maps outer ids to inner ones. As in SGNMT, its weights and final states are ignored.
    """
    arrays = read_id_fst(path)
    bos, eos, unk = flags.reserved

    def ids_on(side: str) -> Array:
        ids = np.where(arrays.arcs[side] == flags.fst_unk_id, unk, arrays.arcs[side])
        require_small_labels(ids, path)
        return np.where((ids == 0) | (ids == bos), EPSILON, ids)

    inner = ids_on("olabel")
    outer = ids_on("ilabel")
    all_final = np.zeros_like(arrays.finals)
    no_costs = np.zeros(len(inner))
    fst = arrays.changed(all_final, ilabel=inner + 1, olabel=outer + 1, cost=no_costs).fst()
    # Paths end at EOS on both sides, so all that is pending there gets paid.
    fst = composed(fst, _ending_at_eos(outer, eos))
    if (inner == eos).any():
        fst = composed(_ending_at_eos(inner, eos).invert(), fst)
    if not fst.rmepsilon().num_states():
        raise WfstdecError(f"{path}: no path reads EOS, which is id {eos}")
    return fst, _distinct_tokens(inner), _distinct_tokens(outer)


def _distinct_tokens(ids: Array) -> Array:
    return np.unique(ids[ids != EPSILON])


def _ending_at_eos(ids: Array, eos: int) -> pynini.Fst:
    """Returns a transducer that copies the ids up to an EOS, which it requires and deletes."""
    fst = relabelling(((token, token) for token in _distinct_tokens(ids).tolist()), eos)
    end = fst.add_state()
    add_arc(fst, 0, eos, EPSILON, end)
    fst.set_final(0, pynini.Weight.zero("tropical"))
    return fst.set_final(end)


def read_characters(path: Path, eos: int) -> dict[tuple[int, ...], int]:
    """Returns the words of a `word2char` map, keyed by their characters."""
    words = {}
    for location, line in located_lines(path):
        word, *characters = parse_ids(line, location)
        if not characters:
            raise WfstdecError(f"{location}: expected a word's id, then those of its characters")
        if word != eos and eos not in characters:
            words[tuple(characters)] = word
    if not words:
        raise WfstdecError(f"{path}: the map is empty")
    return words


def words_to_characters(
    words: Mapping[tuple[int, ...], int], size: int, reserved: ReservedIds
) -> pynini.Fst:
    """Returns a transducer that writes a word's characters down a trie, and then reads the word.

    An id that is in no word's spelling is a boundary between words. A run of characters that is
    not a listed word is read as UNK.
    """
    trie = Trie()
    word_at_state = {trie.reach(characters): word for characters, word in words.items()}
    alphabet = set(itertools.chain.from_iterable(words))
    fst = trie.fst
    unknown_word = fst.add_state()
    after_word = fst.add_state()
    fst.set_final(after_word)
    for boundary in sorted(set(range(size)) - alphabet - {reserved.eos}):
        add_arc(fst, 0, EPSILON, boundary, 0)
        add_arc(fst, after_word, EPSILON, boundary, 0)
    states = [*trie.children, unknown_word]
    for state in states[1:]:
        add_arc(fst, state, word_at_state.get(state, reserved.unk), EPSILON, after_word)
    trie.add_exits(states, alphabet, unknown_word)
    return fst
