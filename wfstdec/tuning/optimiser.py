"""Finds the coordinates that score best on the merged lists, with CMA-ES.

A dev score is a step function of the settings, and its highest step is mostly luck. So a point is
judged by the mean score of a cloud around it, less a penalty for its distance from the start. The
penalty is linear: it stops small moves that fit noise, and allows a long one from a bad start.
"""

from collections.abc import Callable

import numpy as np
from cmaes import CMA

from wfstdec.fsts.io.arrays import Array

_CLOUD_PAIRS = 12
_CLOUD_RADIUS = 0.3
_POPULATION = 16
_GENERATIONS = 25
_PROBE_DISTANCE = 1.5


def optimise(scores: Callable[[Array], Array], guess: Array, pull: float, seed: int) -> Array:
    """`scores` maps (P, axes) coordinates to (P,) scores. Each unit on each axis costs `pull`."""
    # The cloud is symmetric, so that it shifts no optimum.
    half = np.random.default_rng(seed).normal(0, _CLOUD_RADIUS, (_CLOUD_PAIRS, len(guess)))
    cloud = np.concatenate([half, -half])

    def loss(point: Array) -> float:
        return float(pull * abs(point).sum() - scores(point + cloud).mean())

    search = CMA(guess.copy(), 1.0, seed=seed, population_size=_POPULATION)
    tried = [(guess, loss(guess))]
    for _ in range(_GENERATIONS):
        points = [search.ask() for _ in range(_POPULATION)]
        generation = [(point, loss(point)) for point in points]
        tried += generation
        search.tell(generation)
        if search.should_stop():
            break
    best_point, _ = min(tried, key=lambda point_and_loss: point_and_loss[1])
    return best_point


def probes(scores: Callable[[Array], Array], centre: Array) -> Array:
    """Returns the points one step from the centre, each way along each axis, best first.

    Lists show only what the search kept: if all their entries are too long, no length penalty
    seems to help. Decoding elsewhere brings in other hypotheses.
    """
    steps = _PROBE_DISTANCE * np.eye(len(centre))
    points = centre + np.concatenate([steps, -steps])
    return points[np.argsort(-scores(points), kind="stable")]
