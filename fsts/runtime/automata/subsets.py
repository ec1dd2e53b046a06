"""The steps of weighted subset construction, for determinising an FST only where it is read.

A subset maps *items*, such as states of the FST, to the lowest cost of reaching each.
"""

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)
Arcs = Iterable[tuple[Item, float]]  # each arc's target and cost

# A smaller saving is rounding, which could make a free cycle seem to gain for ever.
_MIN_SAVING = 1e-6


def follow(origins: Iterable[tuple[float, Arcs[Item]]]) -> dict[Item, float]:
    """The subset after one label, given each origin's cost and its arcs with that label."""
    costs: dict[Item, float] = {}
    for origin_cost, arcs in origins:
        for target, arc_cost in arcs:
            if origin_cost + arc_cost < costs.get(target, math.inf):
                costs[target] = origin_cost + arc_cost
    return costs


def add_epsilon_closure(
    costs: dict[Item, float], epsilon_arcs: Callable[[Item], Arcs[Item]]
) -> None:
    """Changes `costs` in place. An arc's cost may be negative, but a cycle's may not."""
    queue = deque(costs)
    while queue:
        item = queue.popleft()
        for target, arc_cost in epsilon_arcs(item):
            if costs[item] + arc_cost < costs.get(target, math.inf) - _MIN_SAVING:
                costs[target] = costs[item] + arc_cost
                queue.append(target)
