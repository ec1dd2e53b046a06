"""A metric on the dev set, and the statistics of a line that add up to it."""

from collections.abc import Sequence

import numpy as np

from wfstdec.commands.metrics import Measure
from wfstdec.fsts.io.arrays import Array


class Metric:
    """`lines` selects the dev set from the lines of the measure's references."""

    def __init__(self, measure: Measure, lines: slice = slice(None)) -> None:
        self.name = measure.name
        self.lower_is_better = measure.lower_is_better
        self._metric = measure.metric
        self._references = [
            [line.rstrip() for line in reference[lines]] for reference in measure.references
        ]

    def score(self, texts: Sequence[str]) -> float:
        return float(self._metric.corpus_score(texts, self._references).score)

    def statistics(self, lines: Sequence[int], texts: Sequence[str]) -> Array:
        """Returns a row of statistics for each text, as a translation of its line."""
        references = [[reference[line] for line in lines] for reference in self._references]
        # sacreBLEU's own bootstrap sums these; it has no public way to get them for chrF.
        return np.array(self._metric._extract_corpus_statistics(texts, references))

    def scores_of_totals(self, totals: Array) -> Array:
        """Returns the corpus score for each row of summed statistics."""
        results = map(self._metric._compute_score_from_stats, totals.tolist())
        return np.array([result.score for result in results])
