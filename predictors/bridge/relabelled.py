"""`Transduced` where the transducer leaves no choice, as when it only deletes outer non-terminals.

There is then one path and no inner beam, and a state is the inner predictor's own.
"""

import torch
from torch import Tensor

from wfstdec.core.protocol import Scorer
from wfstdec.core.results import PredictorScore
from wfstdec.core.tensors import where
from wfstdec.fsts.runtime.arc_table import ArcTable


class RelabelledScorer(Scorer):
    def __init__(self, table: ArcTable, inner: Scorer) -> None:
        assert table.relabelling
        self._inner, self.roots = inner, inner.roots
        self._tokens, self._arc_scores = table.relabelling
        self._is_transparent = table.is_transparent
        self._transparent = where(table.is_transparent)
        # The last call's rows serve again after a transparent token, which keeps the state.
        self._places: dict[int, int] = {}
        self._rows = self._arc_scores.new_empty(0, len(self._tokens))

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        if not len(rows := where(~self._is_transparent[tokens])):
            return states
        return states.index_copy(
            0, rows, self._inner.extend(states[rows], self._tokens[tokens[rows]])
        )

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        if candidates is not None:
            scores = self._inner.score(states, self._tokens[candidates])
            scores += self._arc_scores[candidates]
            return scores.masked_fill_(self._is_transparent[candidates], 0)
        listed = states.tolist()
        old = [state for state in dict.fromkeys(listed) if state in self._places]
        new = [state for state in dict.fromkeys(listed) if state not in self._places]
        rows = self._rows.new_empty(len(old) + len(new), len(self._tokens))
        kept = states.new_tensor([self._places[state] for state in old])
        torch.index_select(self._rows, 0, kept, out=rows[: len(old)])
        if new:
            own, added = self._inner.score(states.new_tensor(new)), rows[len(old) :]
            torch.gather(own, 1, self._tokens.expand(len(new), -1), out=added)
            added.add_(self._arc_scores).index_fill_(1, self._transparent, 0)
        self._rows, self._places = rows, {state: at for at, state in enumerate([*old, *new])}
        return rows.index_select(0, states.new_tensor([self._places[state] for state in listed]))

    def retain(self, states: Tensor) -> None:
        self._inner.retain(states)

    def inner_scores(self, states: Tensor) -> list[dict[str, PredictorScore]] | None:
        return self._inner.inner_scores(states)
