"""Keeps a scorer's rows of scores by state, for states that are asked about again."""

from collections.abc import Callable

import torch
from torch import Tensor

from wfstdec.core.capture import at_least, power_of_two


class RowCache:
    """Once it holds more than `max_rows`, it keeps only the rows that the next call asks for."""

    def __init__(self, max_rows: int = 0) -> None:
        self._max_rows = max_rows
        self._row_of_state: dict[int, int] = {}
        self._store = torch.empty(0)

    def scores(
        self, states: Tensor, candidates: Tensor | None, compute: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Answers as `Scorer.score` does. `compute` gives the (N, V) rows of uncached states."""
        requested = states.tolist()
        distinct = dict.fromkeys(requested)
        if len(self._row_of_state) > self._max_rows:
            kept = [state for state in distinct if state in self._row_of_state]
            self._store = self._store.index_select(0, self._rows_of(kept, states))
            self._row_of_state = {state: row for row, state in enumerate(kept)}

        missing = [state for state in distinct if state not in self._row_of_state]
        if missing:
            self._add(missing, compute(states.new_tensor(missing)))

        rows = self._rows_of(requested, states)
        if candidates is None:
            return self._store.index_select(0, rows)
        return self._store[rows[:, None], candidates]

    def _add(self, states: list[int], rows: Tensor) -> None:
        start = len(self._row_of_state)
        end = start + len(states)
        if start:
            self._store = at_least(self._store, power_of_two(end))
            self._store[start:end] = rows
        else:
            self._store = rows
        self._row_of_state.update(zip(states, range(start, end), strict=True))

    def _rows_of(self, states: list[int], like: Tensor) -> Tensor:
        return like.new_tensor([self._row_of_state[state] for state in states])
