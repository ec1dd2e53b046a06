"""Determinises an unweighted acceptor, unless that takes too much work.

OpenFst can stop at a number of states, but must first remove all epsilons, which for a pattern
such as `(a?){9999}` takes the square of its size.
"""

from collections.abc import Iterable

import pynini

from wfstdec.fsts.io.arrays import ArcArrays


class _Nfa:
    """An acceptor's arcs as lists. `work` counts the states and arcs that have been visited."""

    def __init__(self, fst: pynini.Fst) -> None:
        arrays = ArcArrays.of(fst)
        self.work = 0
        self.finals = {state for state, cost in enumerate(arrays.finals.tolist()) if cost == 0}
        self._epsilons: list[list[int]] = [[] for _ in arrays.finals]
        self._labelled: list[list[tuple[int, int]]] = [[] for _ in arrays.finals]
        for source, arc in zip(arrays.sources.tolist(), arrays.arcs.tolist(), strict=True):
            _, label, _, target = arc
            if label:
                self._labelled[source].append((label, target))
            else:
                self._epsilons[source].append(target)

    def epsilon_closure(self, states: Iterable[int]) -> frozenset[int]:
        """Leaves out the states that have only epsilon arcs, which tell no subsets apart."""
        reached = set(states)
        queue = list(reached)
        for state in queue:
            unseen = [target for target in self._epsilons[state] if target not in reached]
            reached.update(unseen)
            queue += unseen
        self.work += len(queue)
        return frozenset(s for s in reached if self._labelled[s] or s in self.finals)

    def targets_by_label(self, subset: Iterable[int]) -> dict[int, list[int]]:
        targets: dict[int, list[int]] = {}
        for state in subset:
            self.work += len(self._labelled[state])
            for label, target in self._labelled[state]:
                targets.setdefault(label, []).append(target)
        return targets


def minimal_dfa(fst: pynini.Fst, max_work: int) -> pynini.Fst | None:
    """Runs the subset construction, and gives up after `max_work` visits to states and arcs."""
    nfa = _Nfa(fst)
    dfa = pynini.Fst()
    subsets = [nfa.epsilon_closure([fst.start()])]
    state_ids = {subsets[0]: dfa.add_state()}
    for source, subset in enumerate(subsets):
        # Many labels have the same targets, whose closure is then found once.
        closures: dict[tuple[int, ...], frozenset[int]] = {}
        for label, targets in nfa.targets_by_label(subset).items():
            key = tuple(targets)
            if key not in closures:
                closures[key] = nfa.epsilon_closure(key)
            reached = closures[key]
            if reached not in state_ids:
                state_ids[reached] = dfa.add_state()
                subsets.append(reached)
            dfa.add_arc(source, pynini.Arc(label, label, 0, state_ids[reached]))
            if nfa.work > max_work:
                return None
        if not nfa.finals.isdisjoint(subset):
            dfa.set_final(source)
    # OpenFst tells states apart by their labels in order, so the arcs must be sorted.
    return dfa.set_start(0).arcsort().minimize()
