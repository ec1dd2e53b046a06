"""A transducer compiled to tensors, so that a search never walks its arcs in Python.

Here OpenFst's costs become scores, and its labels token ids.
An arc is *silent* if it emits no outer token. Shapes: N rows, A arcs, V inner tokens.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pynini
import torch
from torch import Tensor

from wfstdec.core.tensors import spans, where
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.io.arrays import ArcArrays
from wfstdec.text.vocabulary import Vocabulary


class Arcs(NamedTuple):
    source: Tensor
    inner: Tensor
    outer: Tensor
    target: Tensor
    score: Tensor

    def take(self, index: Tensor) -> "Arcs":
        return Arcs(*(column[index] for column in self))


class ArcTable:
    """A final weight is held as an arc that maps one end of sentence to the other."""

    def __init__(
        self, fst: pynini.Fst, inner: Vocabulary, outer: Vocabulary, device: torch.device
    ) -> None:
        self.inner, self.outer, self.device = inner, outer, device
        self._fst = pynini.connect(fst)
        if self._fst.arc_type() != "standard":
            self._fst = pynini.arcmap(self._fst, map_type="to_std")
        if not self._fst.num_states():
            raise WfstdecError("the transducer has no path from its start to a final state")
        self.start: int = self._fst.start()
        self.size: int = self._fst.num_states() + 1
        arcs = read_arcs(self._fst, inner, outer, device)

        self._silent = arcs.take(where(arcs.outer == EPSILON))
        self._silent_counts = torch.bincount(self._silent.source, minlength=self.size)
        self._silent_starts = self._silent_counts.cumsum(0) - self._silent_counts
        emitting = arcs.take(where(arcs.outer != EPSILON))
        self._keys, order = (emitting.source * len(outer) + emitting.outer).sort(stable=True)
        self._emitting = emitting.take(order)

        self.highest_score = float(arcs.score.max())
        self.has_silent_arcs = self._silent_counts > 0
        # A path can wait at these states for the next outer token. From others it must move on.
        self.is_resting = torch.bincount(emitting.source, minlength=self.size) > 0
        self.is_resting[-1] = True
        ends = arcs.source[arcs.target == self.size - 1]
        free = arcs.take(where(arcs.inner == EPSILON))
        # From these states the sentence cannot end until another inner token has been paid for.
        self.owes_token = self._distances(ends, free.target, free.source) == self.size
        self.owes_token[-1] = False
        # The fewest arcs since a state that owes nothing.
        self.age = self._distances(where(~self.owes_token), arcs.source, arcs.target)
        self.is_transparent = self._transparent_tokens()
        self._exits_of_start: Tensor | None = None

    def silent_arcs(self, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The (N, A) inner tokens, targets and scores of each state's silent arcs.

        Every state must have one. Padding scores minus infinity.
        """
        distinct, inverse = states.unique(return_inverse=True)
        counts = self._silent_counts[distinct, None]
        places = torch.arange(int(counts.max()), device=self.device)
        index = self._silent_starts[distinct, None] + places * (places < counts)
        scores = self._silent.score[index].masked_fill_(places >= counts, -torch.inf)
        tokens, targets = self._silent.inner[index], self._silent.target[index]
        return (
            tokens.index_select(0, inverse),
            targets.index_select(0, inverse),
            scores.index_select(0, inverse),
        )

    def emitting_arcs(
        self, states: Tensor, tokens: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The arcs that emit each row's outer token: their rows, inner tokens, targets, scores."""
        keys = states * len(self.outer) + tokens
        firsts = torch.searchsorted(self._keys, keys)
        rows, index = spans(firsts, torch.searchsorted(self._keys, keys, right=True) - firsts)
        arcs = self._emitting
        return rows, arcs.inner[index], arcs.target[index], arcs.score[index]

    @cached_property
    def relabelling(self) -> tuple[Tensor, Tensor] | None:
        """Each outer token's inner token and arc score, if there is one state and no choice."""
        arcs = self._emitting.take(where(~self.is_transparent[self._emitting.outer]))
        is_simple = self.size == 2 and len(arcs.outer.unique()) == len(arcs.outer)
        if not is_simple or (arcs.inner == EPSILON).any():
            return None
        tokens = arcs.inner.new_zeros(len(self.outer)).index_copy_(0, arcs.outer, arcs.inner)
        scores = arcs.score.new_full(tokens.shape, -torch.inf).index_copy_(
            0, arcs.outer, arcs.score
        )
        return tokens, scores

    def next_tokens(self, states: Tensor, *, silent: bool = True) -> Tensor:
        """The (N, V) best score of a path from each state up to and over its first inner token.

        Unless `silent`, the tokens on the state's own silent arcs are left out. If all the
        states are the same, there is one row.
        """
        if self.size == 2 and not silent:  # every state with silent arcs is then the start
            if self._exits_of_start is None:
                self._exits_of_start = self._next_tokens(states[:1], silent)
            return self._exits_of_start
        return self._next_tokens(states, silent)

    def _next_tokens(self, states: Tensor, silent: bool) -> Tensor:
        distinct, inverse = states.unique(return_inverse=True)
        arcs, starts, counts = self._first_tokens
        rows, index = spans(starts[distinct], counts[distinct])
        width = len(self.inner)
        scores = arcs.score.new_full((len(distinct) * width,), -torch.inf)
        scores.scatter_reduce_(0, rows * width + arcs.inner[index], arcs.score[index], "amax")
        if not silent:
            rows, index = spans(self._silent_starts[distinct], self._silent_counts[distinct])
            tokens = self._silent.inner[index]
            scores[(rows * width + tokens)[tokens != EPSILON]] = -torch.inf
        scores = scores.view(-1, width)
        return scores if len(distinct) == 1 else scores.index_select(0, inverse)

    @cached_property
    def _first_tokens(self) -> tuple[Arcs, Tensor, Tensor]:
        inputs = pynini.project(self._fst, "input")
        # A cycle of epsilons that gains would have no best path, so these gains are left out.
        for state in inputs.states() if self.highest_score > 0 else ():
            cursor = inputs.mutable_arcs(state)
            for arc in cursor:
                if not arc.ilabel and float(arc.weight) < 0:
                    cursor.set_value(pynini.Arc(0, 0, 0, arc.nextstate))
        # Without `connect`, epsilon removal keeps every state and its number.
        arcs = read_arcs(inputs.rmepsilon(connect=False), self.inner, self.inner, self.device)
        counts = torch.bincount(arcs.source, minlength=self.size)
        return arcs, counts.cumsum(0) - counts, counts

    def _distances(self, origins: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        """Arcs from the nearest origin, or `size` where there is no path."""
        distances = torch.full((self.size,), self.size, device=self.device)
        sources, order = sources.sort()
        targets = targets[order]
        frontier, distance = origins, 0
        while len(frontier):
            distances[frontier] = distance
            firsts = torch.searchsorted(sources, frontier)
            _, index = spans(firsts, torch.searchsorted(sources, frontier, right=True) - firsts)
            reached = targets[index].unique()
            frontier, distance = reached[distances[reached] == self.size], distance + 1
        return distances

    def _transparent_tokens(self) -> Tensor:
        """Outer tokens that change nothing: their arcs are a free loop at each resting state."""
        arcs, size = self._emitting, len(self.outer)
        is_loop = (arcs.source == arcs.target) & (arcs.inner == EPSILON) & (arcs.score == 0)
        loops = torch.bincount(self._keys[is_loop].unique() % size, minlength=size)
        others = torch.bincount(arcs.outer[~is_loop], minlength=size)
        return (loops == self.is_resting.sum() - 1) & (others == 0)


def read_arcs(fst: pynini.Fst, inner: Vocabulary, outer: Vocabulary, device: torch.device) -> Arcs:
    """The arcs in order of their source states. Final weights lead to one more state."""
    arrays = ArcArrays.of(fst)
    arcs, finals = arrays.arcs, np.flatnonzero(arrays.finals < np.inf)
    for side, name, vocabulary in (("input", "ilabel", inner), ("output", "olabel", outer)):
        for label in np.unique(arcs[name]).tolist():
            _check_label(label - 1, vocabulary, side)
    columns = [
        np.concatenate([own, np.broadcast_to(ending, finals.shape)])
        for own, ending in (
            (arrays.sources, finals),
            (arcs["ilabel"] - 1, inner.eos),
            (arcs["olabel"] - 1, outer.eos),
            (arcs["target"], fst.num_states()),
            (-arcs["cost"], -arrays.finals[finals]),
        )
    ]
    order = columns[0].argsort(stable=True)
    return Arcs(*(torch.from_numpy(column[order]).to(device) for column in columns))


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
