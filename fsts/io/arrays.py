"""An FST's arcs as arrays, which are read and written in bulk through OpenFst's `const` format.

Weights here are costs, and labels are OpenFst's own.
"""

import struct
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pynini
import pywrapfst
from numpy.typing import NDArray

from wfstdec.errors import WfstdecError

Array = NDArray[Any]

ARC = np.dtype([("ilabel", "i4"), ("olabel", "i4"), ("cost", "f4"), ("target", "i4")])
_STATE = np.dtype([("final", "f4"), ("first", "u4"), ("count", "u4"), ("epsilons", "u4", 2)])
MAGIC = struct.pack("i", 2125659606)
_HEADER = MAGIC + struct.pack("=i5si8siiQ", 5, b"const", 8, b"standard", 2, 0, 1)


@dataclass(frozen=True)
class ArcArrays:
    start: int
    finals: Array  # each state's final cost, which is infinite if it is not final
    sources: Array  # each arc's source state, in ascending order
    arcs: Array  # records of type `ARC`

    @classmethod
    def of(cls, fst: pynini.Fst) -> Self:
        """`fst` has standard arcs."""
        data = pywrapfst.convert(fst, "const").write_to_string()
        num_states = fst.num_states()
        num_arcs = count_arcs(fst)
        # The file ends with the array of states and then that of arcs.
        arcs_offset = len(data) - num_arcs * ARC.itemsize
        states_offset = arcs_offset - num_states * _STATE.itemsize
        states = np.frombuffer(data, _STATE, num_states, states_offset)
        arcs = np.frombuffer(data, ARC, num_arcs, arcs_offset)
        sources = np.repeat(np.arange(num_states, dtype=np.int32), states["count"])
        return cls(fst.start(), states["final"], sources, arcs)

    @cached_property
    def bounds(self) -> Array:
        """State s has the arcs from `bounds[s]` up to `bounds[s + 1]`."""
        return np.searchsorted(self.sources, np.arange(len(self.finals) + 1))

    def span(self, state: int) -> slice:
        """Selects the arcs that leave a state."""
        return slice(*self.bounds[state : state + 2])

    def distinct_labels(self, side: str) -> list[int]:
        """`side` is `ilabel` or `olabel`."""
        return np.unique(self.arcs[side]).tolist()

    def changed(self, finals: Array | None = None, **columns: Array) -> Self:
        """Returns a copy with other final costs, or other values in some fields of `ARC`."""
        arcs = self.arcs.copy()
        for name, values in columns.items():
            arcs[name] = values
        return replace(self, arcs=arcs, finals=self.finals if finals is None else finals)

    def take(self, chosen: Array) -> Self:
        """Keeps the chosen arcs, and all the states."""
        return replace(self, sources=self.sources[chosen], arcs=self.arcs[chosen])

    def fst(self) -> pynini.Fst:
        states = np.zeros(len(self.finals), _STATE)
        states["final"] = self.finals
        states["first"] = self.bounds[:-1]
        states["count"] = np.diff(self.bounds)
        sizes = struct.pack("qqq", self.start, len(states), len(self.arcs))
        # Converting to pynini's type counts the epsilons again.
        return pynini.Fst.read_from_string(_HEADER + sizes + states.tobytes() + self.arcs.tobytes())

    def costs_to_end(self) -> Array | None:
        """Each state's shortest distance to a final state, or None if a cycle's cost is below 0."""
        fst = self.fst()
        # OpenFst would go round such a cycle for ever.
        if self.has_negative_cycle():
            return None
        costs = np.full(len(self.finals), np.inf)
        distances = pynini.shortestdistance(fst, reverse=True)
        costs[: len(distances)] = list(map(float, distances))
        return costs

    def require_no_negative_epsilon_cycle(self) -> None:
        epsilons = self.take((self.arcs["ilabel"] == 0) & (self.arcs["olabel"] == 0))
        if epsilons.has_negative_cycle():
            raise WfstdecError("a cycle of epsilons has a negative cost, so no path is the best")

    def has_negative_cycle(self) -> bool:
        """Runs Bellman and Ford's method, following the best arcs to their end after each round.

        Without that shortcut, a long path of negative costs would take a round for each arc.
        """
        costs = self.arcs["cost"]
        if not ((costs < 0).any() and is_cyclic(self.fst())):
            return False
        targets = self.arcs["target"]
        num_states = len(self.finals)
        distances = np.zeros(num_states)
        # These describe each state's best arc. At first it leads to an extra state, at no cost.
        sink = num_states
        successors = np.full(num_states + 1, sink)
        successor_costs = np.zeros(num_states + 1)
        for _ in range(num_states + 1):
            via_arc = costs + distances[targets]
            relaxed = np.flatnonzero(via_arc < distances[self.sources] - 1e-6)
            if not len(relaxed):
                return False
            np.minimum.at(distances, self.sources[relaxed], via_arc[relaxed])
            best_arcs = relaxed[via_arc[relaxed] == distances[self.sources[relaxed]]]
            improved, first = np.unique(self.sources[best_arcs], return_index=True)
            successors[improved] = targets[best_arcs[first]]
            successor_costs[improved] = costs[best_arcs[first]]

            ends, totals = _follow_successors(successors, successor_costs)
            if (ends != sink).any():
                return True
            distances = np.minimum(distances, totals[:num_states])
        return True


def _follow_successors(successors: Array, costs: Array) -> tuple[Array, Array]:
    """Where each chain of successors ends, and its cost. Each pass doubles the steps taken."""
    for _ in range((len(successors) - 1).bit_length()):
        costs = costs + costs[successors]
        successors = successors[successors]
    return successors, costs


def is_cyclic(fst: pynini.Fst) -> bool:
    return fst.properties(pynini.CYCLIC, True) == pynini.CYCLIC


def count_arcs(fst: pynini.Fst) -> int:
    return sum(map(fst.num_arcs, fst.states()))


def without_symbols(fst: pynini.Fst) -> pynini.Fst:
    return fst.copy().set_input_symbols(None).set_output_symbols(None)
