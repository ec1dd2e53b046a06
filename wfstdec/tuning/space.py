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
_MOST_DOUBLINGS = 5
_NO_MOVE = 0.02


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
        """As coordinates. The start is within them, wherever it lies."""
        if self.step is None:
            return -_MOST_DOUBLINGS, _MOST_DOUBLINGS
        low, high = ((end - self.start) / self.step for end in (self.lowest, self.highest))
        return min(low, 0), max(high, 0)

    def values(self, coordinates: Array) -> Array:
        own = coordinates.clip(*self.limits)
        return self.start * 2**own if self.step is None else self.start + self.step * own


class Space(NamedTuple):
    start: Point
    axes: list[Axis]

    def columns(self, coordinates: Array) -> dict[str, Array]:
        """Every setting's (P,) values at (P, axes) coordinates."""
        fixed = {key: np.full(len(coordinates), value) for key, value in self.start.items()}
        moved = zip(self.axes, coordinates.T, strict=True)
        return fixed | {axis.key: axis.values(own) for axis, own in moved}

    def point(self, coordinates: Array) -> Point:
        """Rounded, since people read the config, and a dev set cannot tell finer values apart."""
        columns = self.columns(coordinates[None])
        moved = (a for a, x in zip(self.axes, coordinates, strict=True) if abs(x) > _NO_MOVE)
        return self.start | {a.key: float(f"{round(columns[a.key][0], 12):.3g}") for a in moved}

    def clipped(self, coordinates: Array) -> Array:
        return coordinates.clip(*np.transpose([axis.limits for axis in self.axes]))


class Parameters:
    """What a job lets be tuned. It is checked without loading a model."""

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
        self.fixed = {key for given in fix for key in self._named(given.strip())}

    def space(self, syntax_models: Collection[str], idle: Collection[str] = ()) -> Space:
        """`idle` names predictors that have scored nothing but 0, such as an FST with no costs."""
        scoring = [
            name
            for name in dict.fromkeys([*self.models, *self.kinds])
            if self.kinds[name] not in _CONSTRAINTS and name not in idle
        ]
        weights = {name: self.start[weight_key(name)] for name in scoring}
        nonzero = [name for name in scoring if weights[name]]
        # Only the ratios of the weights matter, so one stays as it is.
        held = [name for name in nonzero if weight_key(name) in self.fixed] or nonzero[:1]
        scale = abs(weights[nonzero[0]]) if nonzero else 1.0
        axes = [self._weight_axis(name, scale) for name in scoring if name not in held]
        # With free non-terminals, a search would run along them up to its limit.
        keys = map(factor_key, syntax_models)
        axes += [Axis(key, self.start[key], 0.3, 0.1, 3.0) for key in keys]
        axes.append(Axis(LENGTH_PENALTY, self.start[LENGTH_PENALTY], 0.4, 0.0, 3.0))
        return Space(self.start, [axis for axis in axes if axis.key not in self.fixed])

    def job_at(self, point: Mapping[str, float]) -> Job:
        """The user's job with these settings, and without the dev set's files and range."""
        values = self._job.model_dump(exclude_unset=True, exclude={"input", "output", "range"})
        values["predictor_weights"] = [point[weight_key(name)] for name in self.kinds]
        values[LENGTH_PENALTY] = point[LENGTH_PENALTY]
        for name in self.kinds:
            if (factor := point[factor_key(name)]) != self.start[factor_key(name)]:
                values.setdefault("set", {}).setdefault(name, {})[FACTOR] = factor
        return Job.checked(values, "the tuned settings")

    def _weight_axis(self, name: str, scale: float) -> Axis:
        key = weight_key(name)
        if self.kinds[name] == "wc":
            return Axis(key, self.start[key], 0.5 * scale)
        if self.start[key] == 0:
            return Axis(key, 0.0, 0.25 * scale, lowest=0.0)
        return Axis(key, self.start[key], None)

    def _named(self, given: str) -> list[str]:
        if given in self.kinds:
            return [weight_key(given), factor_key(given)]
        name, dot, key = given.rpartition(".")
        if (spelt := name + dot + key.replace("-", "_")) in self.start:
            return [spelt]
        raise WfstdecError(
            f"cannot fix {given!r}: expected {LENGTH_PENALTY}, NAME, NAME.weight or "
            f"NAME.{FACTOR}, where NAME is one of {', '.join(self.kinds)}"
        )
