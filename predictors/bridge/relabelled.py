"""`Transduced` where the transducer leaves no choice, as when it only deletes outer non-terminals.

There is then one path and no inner beam, and a state is the inner predictor's own.
"""

from collections.abc import Iterable

from torch import Tensor

from wfstdec.core.capture import Capturable
from wfstdec.core.protocol import Scorer
from wfstdec.core.results import PredictorScore
from wfstdec.core.row_cache import RowCache
from wfstdec.fsts.runtime.arc_table import ArcTable


class RelabelledScorer(Scorer, Capturable):
    def __init__(self, table: ArcTable, inner: Scorer) -> None:
        assert table.relabelling
        self._inner = inner
        self.roots = inner.roots
        self._tokens, self._arc_scores = table.relabelling
        self._is_transparent = table.is_transparent
        # The last call's rows serve again after a transparent token, which keeps the state.
        self._cache = RowCache()

    def parts(self) -> Iterable[object]:
        return (self._inner,)

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        advances = ~self._is_transparent[tokens]
        rows = self.live_rows(advances)
        if not len(rows):
            return states
        extended = self._inner.extend(states[rows], self._tokens[tokens[rows]])
        return states.index_copy(0, rows, extended).where(advances, states)

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        if candidates is not None:
            scores = self._inner.score(states, self._tokens[candidates])
            scores += self._arc_scores[candidates]
            return scores.masked_fill_(self._is_transparent[candidates], 0)
        if self.is_fixed:
            return self._whole_rows(states)
        return self._cache.scores(states, None, self._whole_rows)

    def retain(self, states: Tensor) -> None:
        self._inner.retain(states)

    def inner_scores(self, states: Tensor) -> list[dict[str, PredictorScore]] | None:
        return self._inner.inner_scores(states)

    def _whole_rows(self, states: Tensor) -> Tensor:
        rows = self._inner.score(states).gather(1, self._tokens.expand(len(states), -1))
        return rows.add_(self._arc_scores).masked_fill_(self._is_transparent, 0)
