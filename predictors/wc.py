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
        self.vocabulary, self._count = vocabulary, count
        counted = [
            {
                "text": bool(spelling),
                "words": spelling.startswith(b" "),
                "nonterminals": token in vocabulary.nonterminals,
                "all": token != vocabulary.eos,
            }[count]
            for token, spelling in enumerate(vocabulary.spellings)
        ]
        self._scores = torch.where(torch.tensor(counted, device=device), -1.0, 0.0)

    def over(self, vocabulary: Vocabulary) -> "WordCount":
        return WordCount(vocabulary, self._count, self._scores.device)

    def start(self, sources: Sequence[Source]) -> Scorer:
        return _FixedScores(self._scores, len(sources))


class _FixedScores(Scorer, Capturable):
    def __init__(self, scores: Tensor, sentences: int) -> None:
        self._scores = scores
        self.roots = torch.zeros(sentences, dtype=torch.long, device=scores.device)

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        return states

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        if candidates is None:
            return self._scores.repeat(len(states), 1)
        return self._scores[candidates]
