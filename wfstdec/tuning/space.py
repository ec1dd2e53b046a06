"""The settings that tuning may change, and the coordinates in which it searches them.

The origin is the user's settings, and one unit is a change of about equal effect on every axis.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wfstdec.decoding import loading
from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import Array
from wfstdec.options import Job
from wfstdec.predictors.keys import Keys
from wfstdec.predictors.text.kinds import TEXT_KINDS

# Values by the names that `--fix` takes: NAME.weight, NAME.nonterminal_factor and length_penalty.
Point = dict[str, float]

LENGTH_PENALTY = "length_penalty"
FACTOR = "nonterminal_factor"

# These only allow or forbid, so their weights change nothing.
_CONSTRAINTS = (
    "wellformed",
    "terms",
    "glossary",
    "ban",
    "regex",
    "copy",
    "forced",
    "prefix",
    "bow",
)
_MAX_DOUBLINGS = 5
# A coordinate this near to 0 leaves its setting as the user gave it.
_NEGLIGIBLE_MOVE = 0.02


def weight_key(name: str) -> str:
    return f"{name}.weight"


def factor_key(name: str) -> str:
    return f"{name}.{FACTOR}"


class Axis(NamedTuple):
    key: str
    start: float
    step: float | None  # None doubles the value at each unit, which keeps its sign
    lowest: float = -math.inf
    highest: float = math.inf

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and highest coordinates. They include the start, wherever it lies."""
        if self.step is None:
            return -_MAX_DOUBLINGS, _MAX_DOUBLINGS
        low = (self.lowest - self.start) / self.step
        high = (self.highest - self.start) / self.step
        return min(low, 0), max(high, 0)

    def values(self, coordinates: Array) -> Array:
        units = coordinates.clip(*self.limits)
        if self.step is None:
            return self.start * 2**units
        return self.start + self.step * units


class Space(NamedTuple):
    start: Point
    axes: list[Axis]

    def columns(self, coordinates: Array) -> dict[str, Array]:
        """Returns every setting's (P,) values at (P, axes) coordinates."""
        columns = {key: np.full(len(coordinates), value) for key, value in self.start.items()}
        for axis, column in zip(self.axes, coordinates.T, strict=True):
            columns[axis.key] = axis.values(column)
        return columns

    def point(self, coordinates: Array) -> Point:
        """Returns the settings at some coordinates, to three significant digits.

        People read the config, and a dev set cannot tell finer values apart.
        """
        columns = self.columns(coordinates[None])
        point = dict(self.start)
        for axis, coordinate in zip(self.axes, coordinates, strict=True):
            if abs(coordinate) > _NEGLIGIBLE_MOVE:
                value = round(columns[axis.key][0], 12)  # so that 1e-17 becomes 0
                point[axis.key] = float(f"{value:.3g}")
        return point

    def clipped(self, coordinates: Array) -> Array:
        return coordinates.clip(*np.transpose([axis.limits for axis in self.axes]))


class Parameters:
    """The settings of a job that can be tuned. They are checked without loading a model."""

    def __init__(self, job: Job, fix: Sequence[str]) -> None:
        self._job = job
        entries = loading.entries(job.predictors, job.predictor_weights, job.set)
        self.kinds = {entry.name: entry.spec.kind for entry in entries}
        self.models = [
            name
            for name, kind in self.kinds.items()
            if kind not in (*TEXT_KINDS, "wc", "wellformed")
        ]
        self.start: Point = {weight_key(entry.name): entry.weight for entry in entries}
        for entry in entries:
            given = {key: value for key, value in entry.values.items() if key == FACTOR}
            keys = Keys.checked(given, f"settings of {entry.name}")
            self.start[factor_key(entry.name)] = keys.nonterminal_factor
        self.start[LENGTH_PENALTY] = job.length_penalty
        self.fixed: set[str] = set()
        for name in fix:
            self.fixed.update(self._keys_named(name.strip()))

    def space(self, syntax_models: Collection[str], always_zero: Collection[str] = ()) -> Space:
        """`always_zero` names predictors that have scored only 0, such as an FST with no costs."""
        scoring = [
            name
            for name in dict.fromkeys([*self.models, *self.kinds])
            if self.kinds[name] not in _CONSTRAINTS and name not in always_zero
        ]
        weights = {name: self.start[weight_key(name)] for name in scoring}
        nonzero = [name for name in scoring if weights[name]]
        # Only the ratios of the weights matter, so one stays as it is.
        anchors = [name for name in nonzero if weight_key(name) in self.fixed] or nonzero[:1]
        scale = abs(weights[nonzero[0]]) if nonzero else 1.0
        axes = [self._weight_axis(name, scale) for name in scoring if name not in anchors]
        # With free non-terminals, a search would run along them up to its limit.
        for key in map(factor_key, syntax_models):
            axes.append(Axis(key, self.start[key], step=0.3, lowest=0.1, highest=3.0))
        axes.append(
            Axis(LENGTH_PENALTY, self.start[LENGTH_PENALTY], step=0.4, lowest=0.0, highest=3.0)
        )
        return Space(self.start, [axis for axis in axes if axis.key not in self.fixed])

    def job_at(self, point: Mapping[str, float]) -> Job:
        """Returns the user's job with these settings, without the dev set's files and range."""
        values = self._job.model_dump(exclude_unset=True, exclude={"input", "output", "range"})
        values["predictor_weights"] = self.weights(point)
        values[LENGTH_PENALTY] = point[LENGTH_PENALTY]
        for name, factor in self.changed_factors(point).items():
            predictor_keys = values.setdefault("set", {}).setdefault(name, {})
            predictor_keys[FACTOR] = factor
        return Job.checked(values, "the tuned settings")

    def weights(self, point: Mapping[str, float]) -> list[float]:
        return [point[weight_key(name)] for name in self.kinds]

    def changed_factors(self, point: Mapping[str, float]) -> dict[str, float]:
        """Returns the non-terminal factors that differ from the start, by predictor.

        The others must not be set, since a text predictor has no such key.
        """
        return {
            name: point[factor_key(name)]
            for name in self.kinds
            if point[factor_key(name)] != self.start[factor_key(name)]
        }

    def _weight_axis(self, name: str, scale: float) -> Axis:
        key = weight_key(name)
        if self.kinds[name] == "wc":
            return Axis(key, self.start[key], step=0.5 * scale)
        if self.start[key] == 0:
            return Axis(key, 0.0, step=0.25 * scale, lowest=0.0)
        return Axis(key, self.start[key], step=None)

    def _keys_named(self, given: str) -> list[str]:
        """Returns the settings that a value of `--fix` stands for."""
        if given in self.kinds:
            return [weight_key(given), factor_key(given)]
        name, dot, key = given.rpartition(".")
        full_key = name + dot + key.replace("-", "_")
        if full_key in self.start:
            return [full_key]
        raise WfstdecError(
            f"cannot fix {given!r}: expected {LENGTH_PENALTY}, NAME, NAME.weight or "
            f"NAME.{FACTOR}, where NAME is one of {', '.join(self.kinds)}"
        )
