"""Minimum Bayes risk: ranks outputs by their expected chrF against each other."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from fastchrf import pairwise_chrf

from wfstdec.core.results import Hypothesis


def by_expected_chrf(
    hypotheses: Sequence[Hypothesis], log_weights: Sequence[float]
) -> list[Hypothesis]:
    """Sorts the hypotheses, each of which also serves as a reference in proportion to its weight.

    Of equals, the earlier goes first.
    """
    highest = max(log_weights, default=0.0)
    weights: dict[str, float] = defaultdict(float)
    for hypothesis, log_weight in zip(hypotheses, log_weights, strict=True):
        weights[hypothesis.text] += math.exp(log_weight - highest)
    if len(weights) < 2:
        return list(hypotheses)
    texts = list(weights)
    (chrf_matrix,) = pairwise_chrf([texts], [texts])
    expected_chrf = np.array(chrf_matrix) @ np.array(list(weights.values()))
    by_text = dict(zip(texts, expected_chrf, strict=True))
    return sorted(hypotheses, key=lambda hypothesis: -by_text[hypothesis.text])
