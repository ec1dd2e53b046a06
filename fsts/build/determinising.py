"""Determinises an unweighted acceptor, unless that takes too much work.

OpenFst can stop at a number of states, but must first remove all epsilons, which for a pattern
such as `(a?){9999}` takes the square of its size.
"""

from collections.abc import Iterable

import pynini

from wfstdec.fsts.io.arrays import ArcArrays


def minimal(fst: pynini.Fst, most_work: int) -> pynini.Fst | None:
    """`most_work` bounds the arcs that are followed."""
    arrays = ArcArrays.of(fst)
    epsilons: list[list[int]] = [[] for _ in arrays.finals]
    labelled: list[list[tuple[int, int]]] = [[] for _ in arrays.finals]
    for source, (_, label, _, target) in zip(
        arrays.sources.tolist(), arrays.arcs.tolist(), strict=True
    ):
        if label:
            labelled[source].append((label, target))
        else:
            epsilons[source].append(target)
    finals = {state for state, cost in enumerate(arrays.finals.tolist()) if cost == 0}
    work = 0

    def closure(states: Iterable[int]) -> frozenset[int]:
        nonlocal work
        reached = set(states)
        waiting = list(reached)
        for state in waiting:
            new = [target for target in epsilons[state] if target not in reached]
            reached.update(new)
            waiting += new
        work += len(waiting)
        return frozenset(state for state in reached if labelled[state] or state in finals)

    result = pynini.Fst()
    subsets = [closure([arrays.start])]
    numbers = {subsets[0]: result.add_state()}
    for source, subset in enumerate(subsets):
        moves: dict[int, list[int]] = {}
        for state in subset:
            work += len(labelled[state])
            for label, target in labelled[state]:
                moves.setdefault(label, []).append(target)
        closures: dict[tuple[int, ...], frozenset[int]] = {}
        for label, targets in moves.items():
            key = tuple(targets)
            reached = closures[key] = closures.get(key) or closure(key)
            if reached not in numbers:
                numbers[reached] = result.add_state()
                subsets.append(reached)
            result.add_arc(source, pynini.Arc(label, label, 0, numbers[reached]))
            if work > most_work:
                return None
        if not finals.isdisjoint(subset):
            result.set_final(source)
    # OpenFst tells states apart by their labels in order, so the arcs must be sorted.
    return result.set_start(0).arcsort().minimize()
