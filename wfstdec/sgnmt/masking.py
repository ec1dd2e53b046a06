"""`maskvocab`: hides some ids from a predictor's history.

As in SGNMT, only an id that is listed by its number scores 0. Under `7,>30003`, the predictor
reads neither 7 nor 30004, but it still scores 30004. A transducer cannot score a token without
reading it, so this wrapper has a scorer of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wfstdec.core.protocol import Predictor, Scorer, Source
from wfstdec.fsts.io.arrays import Array
from wfstdec.sgnmt.factories import BuildSettings, PredictorFactory, Requirements
from wfstdec.sgnmt.ids import IdSet, id_array


@dataclass(frozen=True)
class MaskedFactory(PredictorFactory):
    inner: PredictorFactory
    masked: IdSet

    def requirements(self, line: int) -> Requirements:
        inner = self.inner.requirements(line)
        return inner._replace(highest_id=max([inner.highest_id, *self.masked.listed]))

    def predictor(self, settings: BuildSettings) -> Predictor:
        return _MaskedPredictor(self.inner.predictor(settings), self.masked)

    def proposals(self, line: int) -> Array:
        return np.union1d(self.inner.proposed_ids(line), id_array(self.masked.listed))


class _MaskedPredictor(Predictor):
    def __init__(self, inner: Predictor, masked: IdSet) -> None:
        self._inner = inner
        self.vocabulary = inner.vocabulary
        self.costly = inner.costly
        lowest, highest = inner.step_range
        self.step_range = min(lowest, 0.0), max(highest, 0.0)
        tokens = np.arange(len(self.vocabulary))
        self._is_hidden = torch.from_numpy(masked.contains(tokens))
        self._is_free = self._is_hidden & torch.from_numpy(np.isin(tokens, list(masked.listed)))

    def start(self, sources: Sequence[Source]) -> Scorer:
        return _MaskedScorer(self._inner.start(sources), self._is_hidden, self._is_free)


class _MaskedScorer(Scorer):
    """Its states are those of the inner scorer. Both masks have an entry for each token."""

    def __init__(self, inner: Scorer, is_hidden: Tensor, is_free: Tensor) -> None:
        self._inner = inner
        self._is_hidden = is_hidden
        self._is_free = is_free
        self.roots = inner.roots

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        children = states.clone()
        is_read = ~self._is_hidden[tokens]
        if is_read.any():
            children[is_read] = self._inner.extend(states[is_read], tokens[is_read])
        return children

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        is_free = self._is_free if candidates is None else self._is_free[candidates]
        return self._inner.score(states, candidates).masked_fill(is_free, 0.0)

    def score_above(self, states: Tensor, tokens: Tensor, floors: Tensor) -> Tensor:
        scores = self._inner.score_above(states, tokens, floors)
        return scores.masked_fill(self._is_free[tokens], 0.0)

    def retain(self, states: Tensor) -> None:
        self._inner.retain(states)
