"""Gives the probability of all of a model's tags to the likeliest one.

A search maximises over tags, and so charges each word for the model's doubt about its tag: with N
random tags, that is log N a word, and the search avoids starting words. The probability of the
text is a sum over tags. This is that sum, if the words do not depend on which tag was written.
"""

from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN, Scorer


class SummedTagsScorer(Scorer):
    def __init__(self, model: Scorer, tags: Tensor) -> None:
        self._model = model
        self._tags = tags.to(model.roots.device)
        self.roots = model.roots

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        return self._model.extend(states, tokens)

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        scores = self._model.score(states)
        tag_scores = scores[:, self._tags]
        likeliest = self._tags[tag_scores.argmax(1)]
        scores[:, self._tags] = FORBIDDEN
        scores.scatter_(1, likeliest[:, None], tag_scores.logsumexp(1, keepdim=True).clamp(max=0))
        return scores if candidates is None else scores.gather(1, candidates)

    def retain(self, states: Tensor) -> None:
        self._model.retain(states)
