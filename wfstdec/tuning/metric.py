"""BLEU or chrF against fixed references, and the statistics of a line that add up to it."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from sacrebleu.metrics import CHRF

from wfstdec.commands.evaluation import _bleu
from wfstdec.fsts.io.arrays import Array

MetricName = Literal["bleu", "chrf"]


class Metric:
    """The same metrics as `wfstdec eval`. `references` has a list of lines for each reference."""

    def __init__(
        self, name: MetricName, references: Sequence[Sequence[str]], tokenize: str, lowercase: bool
    ) -> None:
        self.name = "BLEU" if name == "bleu" else "chrF2"
        self._metric = _bleu(tokenize, lowercase) if name == "bleu" else CHRF(lowercase=lowercase)
        self._references = [[line.rstrip() for line in own] for own in references]

    def score(self, texts: Sequence[str]) -> float:
        return float(self._metric.corpus_score(texts, self._references).score)

    def statistics(self, lines: Sequence[int], texts: Sequence[str]) -> Array:
        """A row for each text, as a translation of its line."""
        references = [[own[line] for line in lines] for own in self._references]
        # sacreBLEU's own bootstrap sums these; it has no public way to get them for chrF.
        return np.array(self._metric._extract_corpus_statistics(texts, references), np.int64)

    def of_totals(self, totals: Array) -> Array:
        """The score of each row of summed statistics."""
        scores = map(self._metric._compute_score_from_stats, totals.tolist())
        return np.array([each.score for each in scores])
