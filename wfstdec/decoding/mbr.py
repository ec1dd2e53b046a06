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
    """Each stands for the truth in proportion to its weight. Of equals, the earlier goes first."""
    highest = max(log_weights, default=0.0)
    weights: dict[str, float] = defaultdict(float)
    for hypothesis, log_weight in zip(hypotheses, log_weights, strict=True):
        weights[hypothesis.text] += math.exp(log_weight - highest)
    if len(weights) < 2:
        return list(hypotheses)
    texts = list(weights)
    (utilities,) = pairwise_chrf([texts], [texts])
    expected = dict(zip(texts, np.array(utilities) @ np.array([*weights.values()]), strict=True))
    return sorted(hypotheses, key=lambda each: -expected[each.text])
