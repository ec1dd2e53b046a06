"""Describes an FST, as `fstinfo` does."""

import decimal

import numpy as np
import pynini

from wfstdec.fsts.io.arrays import ArcArrays, is_cyclic
from wfstdec.fsts.io.files import standard
from wfstdec.fsts.io.labels import Labels


def info(fst: pynini.Fst) -> dict[str, int | float | bool | str | None]:
    """Sizes and properties. `paths` and `best cost` are infinite where there is no bound."""
    fst = standard(fst)
    arrays = ArcArrays.of(fst)
    connected = pynini.connect(fst)
    best_cost = _best_cost(connected)

    def has(name: object) -> bool:
        return fst.properties(name, True) == name

    return {
        "states": fst.num_states(),
        "arcs": len(arrays.arcs),
        "final states": int(np.isfinite(arrays.finals).sum()),
        "states on a path": connected.num_states(),
        "input epsilons": int((arrays.arcs["ilabel"] == 0).sum()),
        "output epsilons": int((arrays.arcs["olabel"] == 0).sum()),
        "acceptor": has(pynini.ACCEPTOR),
        "weighted": has(pynini.WEIGHTED),
        "cyclic": has(pynini.CYCLIC),
        "deterministic": has(pynini.I_DETERMINISTIC) and has(pynini.NO_I_EPSILONS),
        "input labels": Labels.of(fst.input_symbols()).kind,
        "output labels": Labels.of(fst.output_symbols()).kind,
        "paths": _count_paths(connected),
        "best cost": best_cost,
    }


def _best_cost(connected: pynini.Fst) -> float | None:
    """Returns None if there is no path, and minus infinity if a cycle has a negative cost."""
    if not connected.num_states():
        return None
    costs = ArcArrays.of(connected).costs_to_end()
    return -np.inf if costs is None else float(costs[connected.start()])


def _count_paths(connected: pynini.Fst) -> int | float:
    """Counts to 28 digits. Exact counts would take memory as the square of a lattice's length."""
    if is_cyclic(connected):
        return np.inf
    arrays = ArcArrays.of(connected.topsort())
    counts = np.isfinite(arrays.finals).astype(int).tolist()
    arcs = zip(arrays.sources[::-1].tolist(), arrays.arcs["target"][::-1].tolist(), strict=True)
    add = decimal.Context(prec=28, Emax=decimal.MAX_EMAX).add
    for source, target in arcs:
        counts[source] = add(counts[source], counts[target])
    return int(counts[0]) if counts else 0
