"""The n-best lists of all rounds, merged, and the dev score that other settings would get on them.

Shapes: P points, S lines, H hypotheses in the longest list, F features, M statistics.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wfstdec.core.protocol import Source
from wfstdec.core.results import Hypothesis, Result
from wfstdec.fsts.io.arrays import Array
from wfstdec.tuning.features import Features, ScoreParts
from wfstdec.tuning.metric import Metric
from wfstdec.tuning.space import LENGTH_PENALTY, Point


class _Entry(NamedTuple):
    parts: ScoreParts
    statistics: Array  # (M,)


class Pool:
    def __init__(self, sources: Sequence[Source], features: Features, metric: Metric) -> None:
        self._sources = sources
        self._features = features
        self._metric = metric
        self._lists: list[dict[Hashable, _Entry]] = [{} for _ in sources]
        self._blank_statistics = metric.statistics(range(len(sources)), [""] * len(sources))

    def __len__(self) -> int:
        return sum(map(len, self._lists))

    def add(self, results: Sequence[Result], point: Point) -> None:
        """Merges a result for each line, as decoded with the settings `point`."""
        lines = []
        hypotheses = []
        for line, result in enumerate(results):
            for hypothesis in result.hypotheses:
                if _identity(hypothesis) not in self._lists[line]:
                    lines.append(line)
                    hypotheses.append(hypothesis)
        if not hypotheses:
            return
        sources = [self._sources[line] for line in lines]
        parts = self._features.parts(list(zip(sources, hypotheses, strict=True)), point)
        statistics = self._metric.statistics(lines, [hypothesis.text for hypothesis in hypotheses])
        for row, (line, hypothesis) in enumerate(zip(lines, hypotheses, strict=True)):
            self._lists[line][_identity(hypothesis)] = _Entry(parts[row], statistics[row])
        self._tabulate(feature_count=len(parts[0].features))

    def scores(self, points: Mapping[str, Array]) -> Array:
        """Returns the (P, S, H) scores that a search would report, for each setting's P values."""
        totals = np.tensordot(self._features.coefficients(points), self._feature_table, (1, 2))
        # There are few distinct lengths, so each is raised to each power only once.
        all_lengths = np.arange(1.0, self._lengths.max() + 1)
        normalisers = all_lengths ** -points[LENGTH_PENALTY][:, None]  # (P, longest)
        return totals * normalisers.take(self._lengths - 1, 1)

    def dev_scores(self, points: Mapping[str, Array]) -> Array:
        """Returns the (P,) metric of the hypotheses that score best at each point."""
        best = self.scores(points).argmax(2)  # (P, S)
        lines = np.arange(best.shape[1])
        return self._metric.scores_of_totals(self._statistics[lines, best].sum(1))

    def _tabulate(self, feature_count: int) -> None:
        """Packs the lists into arrays of shape (S, H, F), (S, H) and (S, H, M).

        A short list repeats its first entry, and a line that always failed has a blank one.
        """
        width = max(map(len, self._lists))
        blank_parts = ScoreParts(np.zeros(feature_count), length=1)
        rows = []
        for nbest, blank_statistics in zip(self._lists, self._blank_statistics, strict=True):
            entries = list(nbest.values()) or [_Entry(blank_parts, blank_statistics)]
            rows.append(entries + [entries[0]] * (width - len(entries)))
        self._feature_table = np.array([[entry.parts.features for entry in row] for row in rows])
        self._lengths = np.array([[entry.parts.length for entry in row] for row in rows])
        self._statistics = np.array([[entry.statistics for entry in row] for row in rows])


def _identity(hypothesis: Hypothesis) -> Hashable:
    """Two trees or segmentations of one text score differently, so both stay."""
    return hypothesis.text, *(tuple(score.tokens) for score in hypothesis.predictors.values())
