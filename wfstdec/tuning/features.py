"""Takes a hypothesis's score apart, so that it can be put together again under other settings.

Shapes: P points, F features.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wfstdec.core.ensemble import Member
from wfstdec.core.protocol import Source
from wfstdec.core.results import Hypothesis
from wfstdec.decoding.scheduling import run_in_batches
from wfstdec.decoding.system import System
from wfstdec.fsts.io.arrays import Array
from wfstdec.options import Options
from wfstdec.search.forced import token_scores
from wfstdec.text.inflection import InflectedVocabulary
from wfstdec.tuning.space import LENGTH_PENALTY, Point, factor_key, weight_key

# With no model, no predictor reports the tokens that were searched. This `wc` then counts them.
COUNTER = "_tokens"


class ScoreParts(NamedTuple):
    """A hypothesis's score is `features @ coefficients / length ** length_penalty`."""

    features: Array  # (F,)
    length: int


_LineHypothesis = tuple[Source, Hypothesis]
_LineTokens = tuple[int, tuple[str, ...]]


class Features:
    """A hypothesis has three groups of features, in this order.

    1. The score of each predictor.
    2. For each predictor in `with_factors`, the part of its score that its non-terminals make.
    3. The costs of all transducers. No predictor reports them, so they are what the rest leave.
    """

    def __init__(self, system: System, options: Options, with_factors: Collection[str]) -> None:
        self._system = system
        self._options = options
        self.names = [name for name in system.names if name != COUNTER]
        self._with_factors = [member for member in system.members if member.name in with_factors]
        self._transduced_groups = [
            _scoring_names(group.ensemble.members)
            for group in system.groups
            if group.mapping or isinstance(group.ensemble.vocabulary, InflectedVocabulary)
        ]
        self._nonterminal_cache: dict[str, dict[_LineTokens, float]] = defaultdict(dict)

    def coefficients(self, points: Mapping[str, Array]) -> Array:
        """Returns the (P, F) weights of the features, from each setting's (P,) values."""
        columns = [points[weight_key(name)] for name in self.names]
        for member in self._with_factors:
            # The predictor's own score already counts its non-terminals once.
            columns.append(points[weight_key(member.name)] * (points[factor_key(member.name)] - 1))
        # A transducer takes its group's largest weight. The costs of several cannot be told apart.
        transducer_weights = np.zeros_like(points[LENGTH_PENALTY])
        for names in self._transduced_groups:
            weights = np.stack([points[weight_key(name)] for name in names])  # (members, P)
            largest = abs(weights).argmax(0)
            transducer_weights += np.take_along_axis(weights, largest[None], 0)[0]
        return np.stack([*columns, transducer_weights], 1)

    def parts(self, hypotheses: Sequence[_LineHypothesis], point: Point) -> list[ScoreParts]:
        """Takes apart the scores of hypotheses that were decoded with the settings `point`."""
        by_member = [self._nonterminal_scores(member, hypotheses) for member in self._with_factors]
        (coefficients,) = self.coefficients({k: np.array([value]) for k, value in point.items()})
        parts = []
        for row, (_, hypothesis) in enumerate(hypotheses):
            scores = [hypothesis.predictors[name].score for name in self.names]
            nonterminal_scores = [member_scores[row] for member_scores in by_member]
            features = np.array([*scores, *nonterminal_scores, 0.0])
            length = self._length(hypothesis)
            if coefficients[-1]:
                total = hypothesis.score * length ** point[LENGTH_PENALTY]
                features[-1] = (total - features @ coefficients) / coefficients[-1]
            parts.append(ScoreParts(features, length))
        return parts

    def _length(self, hypothesis: Hypothesis) -> int:
        """Counts what the length penalty does: the tokens that spell text, and the end."""
        if not self._system.has_model:
            return 1 - round(hypothesis.predictors[COUNTER].score)
        vocabulary = self._system.vocabulary
        tokens = hypothesis.predictors[self._system.members[0].name].tokens
        return 1 + sum(vocabulary.ids[token] not in vocabulary.nonterminals for token in tokens)

    def _nonterminal_scores(
        self, member: Member, hypotheses: Sequence[_LineHypothesis]
    ) -> list[float]:
        """Forces each hypothesis's tokens through a predictor, and sums over the non-terminals."""
        vocabulary = member.predictor.vocabulary
        sources = {source.line: source for source, _ in hypotheses}
        keys = [
            (source.line, tuple(hypothesis.predictors[member.name].tokens))
            for source, hypothesis in hypotheses
        ]

        def score_batch(batch: list[_LineTokens]) -> list[float]:
            rows = [[vocabulary.ids[token] for token in tokens] for _, tokens in batch]
            scores = token_scores(member.predictor, [sources[line] for line, _ in batch], rows)
            sums = []
            for ids, row_scores in zip(rows, scores, strict=True):
                steps = zip(ids, row_scores, strict=False)  # the last score is that of the end
                sums.append(sum(score for id_, score in steps if id_ in vocabulary.nonterminals))
            return sums

        cache = self._nonterminal_cache[member.name]
        missing = [
            (line, tokens)
            for line, tokens in dict.fromkeys(keys)
            if tokens and (line, tokens) not in cache
        ]
        if missing:
            # A search holds a beam of rows for each line of a batch.
            size = self._options.batch_size * self._options.beam
            lengths = [len(tokens) for _, tokens in missing]
            sums = run_in_batches(
                score_batch, missing, lengths, size, self._options.threads, self._system.device
            )
            cache.update(zip(missing, sums, strict=True))
        return [cache.get(key, 0.0) for key in keys]


def _scoring_names(members: Sequence[Member]) -> list[str]:
    """Leaves out the members that only allow or forbid, unless there are no others."""
    scoring = [member for member in members if member.predictor.step_range != (0, 0)]
    return [member.name for member in scoring or members]
