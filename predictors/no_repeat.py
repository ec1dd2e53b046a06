"""`--no-repeat-ngram`: forbids each token that would finish an n-gram which the output has.

A state is a row of the output's tokens, the latest first. Tokens that spell no text are left out.
Shapes: N rows, L tokens.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from wfstdec.core.capture import Capturable, power_of_two, upload
from wfstdec.core.protocol import FORBIDDEN, Predictor, Scorer, Source
from wfstdec.core.results import PredictorScore
from wfstdec.core.tensors import Table
from wfstdec.text.vocabulary import Vocabulary

# Rows hold each token's id plus 1, so that padding with zeros means no token.
_NO_TOKEN = 0
# With fixed shapes, every row has room for the longest output. Past this, that wastes too much.
_LONGEST_FIXED = 1024


class NoRepeat(Predictor):
    step_range = (0.0, 0.0)

    def __init__(self, vocabulary: Vocabulary, size: int, device: torch.device) -> None:
        self.vocabulary = vocabulary
        self.size = size
        self.is_text = upload([bool(spelling) for spelling in vocabulary.spellings], device).bool()

    def start(self, sources: Sequence[Source]) -> Scorer:
        return _NoRepeatScorer(self, sources)


class _NoRepeatScorer(Scorer, Capturable):
    def __init__(self, predictor: NoRepeat, sources: Sequence[Source]) -> None:
        self._size = predictor.size
        self._is_text = predictor.is_text
        self._longest = max(source.max_length for source in sources)
        self.roots = torch.arange(len(sources), device=self._is_text.device)
        self._histories = Table(self.roots.new_zeros(len(sources), self._size, dtype=torch.int32))

    @property
    def can_capture(self) -> bool:
        return self._longest <= _LONGEST_FIXED

    def parts(self) -> Iterable[object]:
        return (self._histories,)

    def fix_shapes(self, rows: int) -> None:
        super().fix_shapes(rows)
        self._histories.widen(power_of_two(self._longest))

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        if not self.is_fixed and self._histories.rows[states, -1].any():
            self._histories.widen(2 * self._histories.rows.shape[1])
        before = self._histories.rows[states]
        after = torch.cat([tokens[:, None].int() + 1, before[:, :-1]], 1)
        return self._histories.append(after.where(self._is_text[tokens, None], before))

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        banned = self._banned(self._histories.rows[states])
        if candidates is not None and candidates.shape[1] == 1:
            return torch.where((banned == candidates + 1).any(1, keepdim=True), FORBIDDEN, 0.0)
        scores = torch.zeros(len(states), 1 + len(self._is_text), device=states.device)
        scores = scores.scatter_(1, banned, FORBIDDEN)[:, 1:]
        return scores if candidates is None else scores.gather(1, candidates)

    def inner_scores(self, states: Tensor) -> list[dict[str, PredictorScore]]:
        """It is an option of the search, and has no score to report."""
        return [{} for _ in range(len(states))]

    def _banned(self, histories: Tensor) -> Tensor:
        """Lists the tokens that have already followed the output's last `size - 1` tokens."""
        ngrams = histories.unfold(1, self._size, 1)  # (N, L - size + 1, size)
        context = histories[:, None, : self._size - 1]
        has_context = (ngrams[:, :, 1:] == context).all(2)
        return ngrams[:, :, 0].where(has_context, _NO_TOKEN).long()
