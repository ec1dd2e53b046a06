"""The n-best lists of all rounds, merged, and the dev score that other settings would get on them.

Shapes: P points, S lines, H hypotheses in the longest list, F features, M statistics.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wfstdec.core.protocol import Source
from wfstdec.core.results import Hypothesis, Result
from wfstdec.fsts.io.arrays import Array
from wfstdec.tuning.features import Features, Parts
from wfstdec.tuning.metric import Metric
from wfstdec.tuning.space import LENGTH_PENALTY, Point


class _Entry(NamedTuple):
    parts: Parts
    statistics: Array  # (M,)


class Pool:
    def __init__(self, sources: Sequence[Source], features: Features, metric: Metric) -> None:
        self._sources, self._features, self._metric = sources, features, metric
        self._lists: list[dict[Hashable, _Entry]] = [{} for _ in sources]
        self._of_blanks = metric.statistics(range(len(sources)), [""] * len(sources))

    def __len__(self) -> int:
        return sum(map(len, self._lists))

    def add(self, results: Sequence[Result], point: Point) -> None:
        """Merges a result for each line, as decoded with the settings `point`."""
        new = [
            (line, hypothesis)
            for line, result in enumerate(results)
            for hypothesis in result.hypotheses
            if _identity(hypothesis) not in self._lists[line]
        ]
        if not new:
            return
        parts = self._features.parts([(self._sources[line], each) for line, each in new], point)
        rows = self._metric.statistics([line for line, _ in new], [each.text for _, each in new])
        for (line, hypothesis), own, row in zip(new, parts, rows, strict=True):
            self._lists[line][_identity(hypothesis)] = _Entry(own, row)
        self._tabulate(len(parts[0].features))

    def scores(self, points: Mapping[str, Array]) -> Array:
        """The (P, S, H) scores that a search would report, from each setting's (P,) values."""
        totals = np.tensordot(self._features.coefficients(points), self._table, (1, 2))
        powers = np.arange(1.0, self._lengths.max() + 1) ** -points[LENGTH_PENALTY][:, None]
        return totals * powers.take(self._lengths - 1, 1)

    def dev_scores(self, points: Mapping[str, Array]) -> Array:
        """The (P,) metric of the hypotheses that each point likes best."""
        best = self.scores(points).argmax(2)  # (P, S)
        return self._metric.of_totals(self._statistics[np.arange(best.shape[1]), best].sum(1))

    def _tabulate(self, features: int) -> None:
        """A short list repeats its first entry, and a line that always failed has a blank one."""
        nothing, width = Parts(np.zeros(features), 1), max(map(len, self._lists))
        lists = [
            list(own.values()) or [_Entry(nothing, blank)]
            for own, blank in zip(self._lists, self._of_blanks, strict=True)
        ]
        padded = [own + own[:1] * (width - len(own)) for own in lists]
        self._table = np.array([[e.parts.features for e in own] for own in padded])  # (S, H, F)
        self._lengths = np.array([[e.parts.length for e in own] for own in padded])  # (S, H)
        self._statistics = np.array([[e.statistics for e in own] for own in padded])  # (S, H, M)


def _identity(hypothesis: Hypothesis) -> Hashable:
    """Two trees or segmentations of one text score differently, so both stay."""
    return hypothesis.text, *(tuple(own.tokens) for own in hypothesis.predictors.values())
