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
    finals: Array  # infinite where a state is not final
    sources: Array  # of each arc, ascending
    arcs: Array

    @classmethod
    def of(cls, fst: pynini.Fst) -> Self:
        """`fst` has standard arcs."""
        data = pywrapfst.convert(fst, "const").write_to_string()
        size, count = fst.num_states(), sum(map(fst.num_arcs, fst.states()))
        arcs_at = len(data) - count * ARC.itemsize
        states = np.frombuffer(data, _STATE, size, arcs_at - size * _STATE.itemsize)
        sources = np.repeat(np.arange(size, dtype=np.int32), states["count"])
        return cls(fst.start(), states["final"], sources, np.frombuffer(data, ARC, count, arcs_at))

    @cached_property
    def bounds(self) -> Array:
        """State s has the arcs from `bounds[s]` up to `bounds[s + 1]`."""
        return np.searchsorted(self.sources, np.arange(len(self.finals) + 1))

    def changed(self, finals: Array | None = None, **columns: Array) -> Self:
        arcs = self.arcs.copy()
        for name, values in columns.items():
            arcs[name] = values
        return replace(self, arcs=arcs, finals=self.finals if finals is None else finals)

    def take(self, chosen: Array) -> Self:
        return replace(self, sources=self.sources[chosen], arcs=self.arcs[chosen])

    def fst(self) -> pynini.Fst:
        states = np.zeros(len(self.finals), _STATE)
        states["final"], states["first"] = self.finals, self.bounds[:-1]
        states["count"] = np.diff(self.bounds)
        sizes = struct.pack("qqq", self.start, len(states), len(self.arcs))
        # Converting to pynini's type counts the epsilons again.
        return pynini.Fst.read_from_string(_HEADER + sizes + states.tobytes() + self.arcs.tobytes())

    def costs_to_end(self) -> Array | None:
        """Each state's cheapest way to a final state, or None if a cycle has a negative cost."""
        fst = self.fst()
        # OpenFst would go round such a cycle for ever.
        if self.has_negative_cycle():
            return None
        costs = np.full(len(self.finals), np.inf)
        found = pynini.shortestdistance(fst, reverse=True)
        costs[: len(found)] = list(map(float, found))
        return costs

    def require_no_negative_epsilon_cycle(self) -> None:
        silent = self.take((self.arcs["ilabel"] == 0) & (self.arcs["olabel"] == 0))
        if silent.has_negative_cycle():
            raise WfstdecError("a cycle of epsilons has a negative cost, so no path is the best")

    def has_negative_cycle(self) -> bool:
        """Bellman and Ford's method. A round follows the best arcs to their end, or into a cycle.

        Without that, there would be a round for each arc of a long path of gains.
        """
        size, costs, targets = len(self.finals), self.arcs["cost"], self.arcs["target"]
        if not ((costs < 0).any() and is_cyclic(self.fst())):
            return False
        best, successors, steps = np.zeros(size), np.full(size + 1, size), np.zeros(size + 1)
        for _ in range(size + 1):
            offers = costs + best[targets]
            better = np.flatnonzero(offers < best[self.sources] - 1e-6)
            if not len(better):
                return False
            np.minimum.at(best, self.sources[better], offers[better])
            better = better[offers[better] == best[self.sources[better]]]
            improved, first = np.unique(self.sources[better], return_index=True)
            successors[improved], steps[improved] = targets[better[first]], costs[better[first]]
            far, totals = successors, steps
            for _ in range(size.bit_length()):
                far, totals = far[far], totals + totals[far]
            if (far < size).any():
                break
            best = np.minimum(best, totals[:size])
        return True


def is_cyclic(fst: pynini.Fst) -> bool:
    return fst.properties(pynini.CYCLIC, True) == pynini.CYCLIC
