"""Repeats runs over seeds, and decides whether a gain holds over them."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

# Student's t at one-sided p = 0.05, for 2, 3, 4, ... seeds. For more, the last is on the safe side.
_CRITICAL_T = 6.314, 2.920, 2.353, 2.132, 2.015, 1.943, 1.895, 1.860, 1.833


def seeded(run: str, seed: int) -> str:
    """Names a run's repetition: `plain`, `plain-seed2`, and so on."""
    return run if seed == 1 else f"{run}-seed{seed}"


def ensemble_seeds(seed: int, members: int, seeds: int) -> list[int]:
    """Chooses the members of an ensemble of one model's seeds, which is the control for `seed`.

    They are taken in a ring, so three seeds make the pairs (1, 2), (2, 3) and (3, 1). The ring is
    made large enough that no two controls have the same members.
    """
    ring = members if seeds == 1 else max(seeds, members + 1)
    return [(seed - 1 + offset) % ring + 1 for offset in range(members)]


def mean_and_spread(values: Sequence[float], form: str = ".1f") -> str:
    """Prints the mean, with the standard deviation if there are several values."""
    mean = f"{fmean(values):{form}}"
    return mean if len(values) == 1 else f"{mean} ± {stdev(values):{form.lstrip('+z')}}"


def verdict(gains: Sequence[float]) -> str:
    """Judges a claimed gain, given its size in each seed."""
    if _is_reliably_positive(gains):
        return "holds"
    if _is_reliably_positive([-gain for gain in gains]):
        return "reversed"
    return "undecided"


def _is_reliably_positive(gains: Sequence[float]) -> bool:
    """Every seed must gain, and a paired t-test must agree. One seed decides nothing."""
    if len(gains) < 2 or min(gains) <= 0:
        return False
    critical = _CRITICAL_T[min(len(gains) - 2, len(_CRITICAL_T) - 1)]
    return fmean(gains) > critical * stdev(gains) / math.sqrt(len(gains))
