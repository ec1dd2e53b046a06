"""Takes a hypothesis's score apart, so that it can be put together again under other settings.

Shapes: P points, F features.
"""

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


class Parts(NamedTuple):
    """A hypothesis's score is `features @ coefficients / length ** length_penalty`."""

    features: Array  # (F,)
    length: int


class Features:
    """Each predictor's score, then the share of it that the non-terminals of each `split` one
    have, and last the costs of transducers, which no predictor reports."""

    def __init__(self, system: System, options: Options, split: Collection[str]) -> None:
        self._system, self._options = system, options
        self.names = [name for name in system.names if name != COUNTER]
        self._split = [member for member in system.members if member.name in split]
        self._mapped = [
            [m.name for m in group.ensemble.members if m.predictor.step_range != (0, 0)]
            or [m.name for m in group.ensemble.members]
            for group in system.groups
            if group.mapping or isinstance(group.ensemble.vocabulary, InflectedVocabulary)
        ]
        self._known: dict[tuple[str, int, tuple[str, ...]], float] = {}

    def coefficients(self, points: Mapping[str, Array]) -> Array:
        """(P, F), from each setting's (P,) values."""
        columns = [points[weight_key(name)] for name in self.names]
        columns += [
            points[weight_key(m.name)] * (points[factor_key(m.name)] - 1) for m in self._split
        ]
        # A transducer takes its group's largest weight. The costs of several cannot be told apart.
        of_transducers = np.zeros_like(points[LENGTH_PENALTY])
        for names in self._mapped:
            own = np.stack([points[weight_key(name)] for name in names])
            of_transducers += np.take_along_axis(own, abs(own).argmax(0)[None], 0)[0]
        return np.stack([*columns, of_transducers], 1)

    def parts(self, found: Sequence[tuple[Source, Hypothesis]], point: Point) -> list[Parts]:
        """`point` is the settings with which these were decoded."""
        shares = [self._nonterminal_scores(member, found) for member in self._split]
        (coefficients,) = self.coefficients({k: np.array([value]) for k, value in point.items()})
        made = []
        for (_, hypothesis), *own in zip(found, *shares, strict=True):
            scores = [hypothesis.predictors[name].score for name in self.names]
            features, length = np.array([*scores, *own, 0.0]), self._length(hypothesis)
            if coefficients[-1]:
                total = hypothesis.score * length ** point[LENGTH_PENALTY]
                features[-1] = (total - features @ coefficients) / coefficients[-1]
            made.append(Parts(features, length))
        return made

    def _length(self, hypothesis: Hypothesis) -> int:
        if not self._system.has_model:
            return 1 - round(hypothesis.predictors[COUNTER].score)
        vocabulary = self._system.vocabulary
        tokens = hypothesis.predictors[self._system.members[0].name].tokens
        return 1 + sum(vocabulary.ids[token] not in vocabulary.nonterminals for token in tokens)

    def _nonterminal_scores(
        self, member: Member, found: Sequence[tuple[Source, Hypothesis]]
    ) -> list[float]:
        name, vocabulary = member.name, member.predictor.vocabulary
        keys = [(name, source.line, tuple(each.predictors[name].tokens)) for source, each in found]
        sources = {source.line: source for source, _ in found}

        def work(batch: list[tuple[str, int, tuple[str, ...]]]) -> list[float]:
            rows = [[vocabulary.ids[token] for token in own] for _, _, own in batch]
            scores = token_scores(member.predictor, [sources[line] for _, line, _ in batch], rows)
            return [
                sum(s for t, s in zip(ids, own, strict=False) if t in vocabulary.nonterminals)
                for ids, own in zip(rows, scores, strict=True)
            ]

        new = [key for key in dict.fromkeys(keys) if key[2] and key not in self._known]
        if new:
            options = self._options
            # A search holds a beam of rows for each line of a batch.
            size = options.batch_size * options.beam
            lengths = [len(tokens) for _, _, tokens in new]
            sums = run_in_batches(work, new, lengths, size, options.threads, self._system.device)
            self._known.update(zip(new, sums, strict=True))
        return [self._known.get(key, 0.0) for key in keys]
