"""Compiles a transducer to the tensors of an arc table, which can be kept on disk.

Here OpenFst's costs become scores, and its labels become token ids or bytes.
"""

from typing import NamedTuple

import numpy as np
import pynini
import torch
from torch import Tensor

from wfstdec.core.tensors import spans, true_indices
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.io.arrays import ArcArrays
from wfstdec.text.vocabulary import Vocabulary

# Raise this whenever the transducers or their tensors change, so that old caches are left unused.
VERSION = 3


class Arcs(NamedTuple):
    source: Tensor
    input: Tensor
    output: Tensor
    target: Tensor
    score: Tensor

    def take(self, index: Tensor) -> "Arcs":
        return Arcs(*(column[index] for column in self))


def arc_keys(states: Tensor, outputs: Tensor | int, reads: Tensor | bool, labels: int) -> Tensor:
    """Packs the sort key of arcs: the source, the output label, and whether a token is read."""
    return (states * (labels + 1) + outputs - EPSILON) * 2 + reads


def compile_arcs(fst: pynini.Fst, inner: Vocabulary, outer: Vocabulary) -> dict[str, Tensor]:
    """Returns the tensors that an `ArcTable` is made of.

    The real arcs come first, in the order of `keys`, and then each state's lookahead arcs.
    A final weight becomes an arc that maps one end of sentence to the other, into a new last state.
    """
    fst = pynini.connect(fst)
    if fst.arc_type() != "standard":
        fst = pynini.arcmap(fst, map_type="to_std")
    if not fst.num_states():
        raise WfstdecError("the transducer has no path from its start to a final state")
    size = fst.num_states() + 1
    arcs = _read_arcs(fst, inner, outer)
    keys = arc_keys(arcs.source, arcs.output, arcs.input != EPSILON, len(outer))
    keys, order = keys.sort(stable=True)
    arcs = arcs.take(order)

    needs_input_label = ~_reaches_end(arcs, size)
    lookahead = _lookahead_arcs(fst, inner, needs_input_label)
    lookahead_offsets = torch.searchsorted(lookahead.source, torch.arange(size + 1))
    return {
        "start": torch.tensor(fst.start()),
        "keys": keys,
        "inputs": torch.cat([arcs.input, lookahead.input]),
        "scores": torch.cat([arcs.score, lookahead.score]),
        "targets": arcs.target,
        "needs_input_label": needs_input_label,
        "lookahead_starts": len(keys) + lookahead_offsets,
    }


def _read_arcs(fst: pynini.Fst, inner: Vocabulary, outer: Vocabulary) -> Arcs:
    arrays = ArcArrays.of(fst)
    arcs = arrays.arcs
    for side, name, vocabulary in (("input", "ilabel", inner), ("output", "olabel", outer)):
        for label in np.unique(arcs[name]).tolist():
            _check_label(label - 1, vocabulary, side)
    finals = np.flatnonzero(arrays.finals < np.inf)
    # Each column has the values of the real arcs, and then those of the final weights.
    columns = (
        (arrays.sources, finals),
        (arcs["ilabel"] - 1, np.full_like(finals, inner.eos)),
        (arcs["olabel"] - 1, np.full_like(finals, outer.eos)),
        (arcs["target"], np.full_like(finals, fst.num_states())),
        (-arcs["cost"], -arrays.finals[finals]),
    )
    return Arcs(*(torch.from_numpy(np.concatenate(parts)) for parts in columns))


def _check_label(token: int, vocabulary: Vocabulary, side: str) -> None:
    if token == vocabulary.eos:
        raise WfstdecError(
            f"the transducer has the end of sentence as an {side} label: use a final state"
        )
    if not EPSILON <= token < len(vocabulary):
        raise WfstdecError(
            f"the transducer has {side} label {token + 1}, "
            f"and that vocabulary has labels 1 to {len(vocabulary)}"
        )


def _reaches_end(arcs: Arcs, size: int) -> Tensor:
    """Says whether a path from each state can end the sentence with no other input label."""
    # This is a breadth-first search back from the last state, over arcs that need no token.
    is_free = (arcs.input == EPSILON) | (arcs.target == size - 1)
    targets, order = arcs.target[is_free].sort()
    sources = arcs.source[is_free][order]
    is_reached = torch.zeros(size, dtype=torch.bool)
    frontier = torch.tensor([size - 1])
    while len(frontier):
        is_reached[frontier] = True
        firsts = torch.searchsorted(targets, frontier)
        _, index = spans(firsts, torch.searchsorted(targets, frontier, right=True) - firsts)
        predecessors = sources[index].unique()
        frontier = predecessors[~is_reached[predecessors]]
    return is_reached


def _lookahead_arcs(fst: pynini.Fst, inner: Vocabulary, needs_input_label: Tensor) -> Arcs:
    """Lists each state's possible next input labels, with the best score of the arcs up to each.

    A state that needs none has one free arc that reads epsilon. The arcs are sorted by state.
    """
    free_states = true_indices(~needs_input_label)
    epsilons = torch.full_like(free_states, EPSILON)
    free = Arcs(free_states, epsilons, epsilons, free_states, torch.zeros(len(free_states)))
    if not needs_input_label.any():
        return free
    inputs = ArcArrays.of(pynini.project(fst, "input"))
    # A cycle of epsilons that gains would have no best path, so these gains are left out.
    costs = inputs.arcs["cost"]
    costs = np.where(inputs.arcs["ilabel"] == 0, costs.clip(min=0), costs)
    # Without `connect`, epsilon removal keeps every state and its number.
    epsilon_free = inputs.changed(cost=costs).fst().rmepsilon(connect=False)
    arcs = _read_arcs(epsilon_free, inner, inner)
    arcs = arcs.take(true_indices(needs_input_label[arcs.source]))
    arcs = Arcs(*map(torch.cat, zip(arcs, free, strict=True)))
    return arcs.take(arcs.source.argsort(stable=True))
