"""`wc`: a score of -1 for each token counted. A negative weight rewards length."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from wfstdec.core.capture import Capturable
from wfstdec.core.protocol import Predictor, Scorer, Source
from wfstdec.text.vocabulary import Vocabulary

Counted = Literal["text", "words", "nonterminals", "all"]


class WordCount(Predictor):
    step_range = (-1.0, 0.0)

    def __init__(self, vocabulary: Vocabulary, count: Counted, device: torch.device) -> None:
        self.vocabulary = vocabulary
        self._count = count
        counted = [_is_counted(vocabulary, token, count) for token in range(len(vocabulary))]
        self._scores = torch.where(torch.tensor(counted, device=device), -1.0, 0.0)

    def over(self, vocabulary: Vocabulary) -> "WordCount":
        """Returns the same count over another vocabulary."""
        return WordCount(vocabulary, self._count, self._scores.device)

    def start(self, sources: Sequence[Source]) -> Scorer:
        return _FixedScores(self._scores, len(sources))


def _is_counted(vocabulary: Vocabulary, token: int, count: Counted) -> bool:
    match count:
        case "text":
            return bool(vocabulary.spellings[token])
        case "words":
            return vocabulary.spellings[token].startswith(b" ")
        case "nonterminals":
            return token in vocabulary.nonterminals
        case "all":
            return token != vocabulary.eos


class _FixedScores(Scorer, Capturable):
    """The scores do not depend on the prefix, so one state serves for all."""

    def __init__(self, scores: Tensor, sentences: int) -> None:
        self._scores = scores
        self.roots = torch.zeros(sentences, dtype=torch.long, device=scores.device)

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        return states

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        if candidates is None:
            return self._scores.repeat(len(states), 1)
        return self._scores[candidates]
