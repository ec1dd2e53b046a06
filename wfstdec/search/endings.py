"""The hypotheses that have finished. They stay on the device until someone reads them."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.capture import Capturable
from wfstdec.core.tensors import Table

_SENTENCE, _STATE, _TRUNCATED, _LENGTH, _COLUMN, _SCORE, _TOTAL = range(7)
_NO_SENTENCE = -1


class Finished(NamedTuple):
    score: float
    state: int  # before the end of sentence
    truncated: bool  # It reached the length limit.
    total: float = 0.0  # before the length penalty
    length: int = 0  # that the penalty divides by
    column: int = 0  # among its step's candidates, which in sampling is the number of the draw


class Endings(Capturable):
    def __init__(self, sentences: int, device: torch.device) -> None:
        # Scores are held by their bits, so that one copy brings the whole table to the host.
        self._table = Table(torch.zeros(0, _TOTAL + 1, dtype=torch.long, device=device))
        self._rows_read = 0
        self._by_sentence: list[list[Finished]] = [[] for _ in range(sentences)]

    def parts(self) -> Iterable[object]:
        return (self._table,)

    @property
    def states(self) -> Tensor:
        return self._table.rows[: len(self._table), _STATE]

    def add(
        self,
        is_end: Tensor,
        *,
        sentence: Tensor,
        state: Tensor,
        truncated: Tensor,
        length: Tensor,
        score: Tensor,
        total: Tensor,
    ) -> None:
        """Records the hypotheses where `is_end` is true. The other tensors have its shape.

        `sentence` may be a single column.
        """
        # With fixed shapes every row is stored, so those that do not end are marked as void.
        sentence = sentence.expand_as(is_end).masked_fill(~is_end, _NO_SENTENCE)
        state = state.masked_fill(~is_end, 0)
        column = torch.arange(is_end.shape[1], device=is_end.device).expand_as(is_end)
        fields = [sentence, state, truncated.long(), length, column, _bits(score), _bits(total)]
        rows = torch.stack(fields, 2).flatten(0, 1)
        self._table.append(rows[self.live_rows(is_end.flatten())])

    def read(self) -> list[list[Finished]]:
        """Returns each sentence's endings, in the order that they came. It waits for the device."""
        rows = self._table.rows[self._rows_read : len(self._table)].cpu()
        self._rows_read = len(self._table)
        rows = rows[rows[:, _SENTENCE] != _NO_SENTENCE]
        integers = rows[:, :_SCORE].tolist()
        floats = rows[:, _SCORE:].int().view(torch.float32).tolist()
        for fields, (score, total) in zip(integers, floats, strict=True):
            sentence, state, truncated, length, column = fields
            ending = Finished(score, state, bool(truncated), total, length, column)
            self._by_sentence[sentence].append(ending)
        return self._by_sentence


def _bits(values: Tensor) -> Tensor:
    return values.float().contiguous().view(torch.int32).long()
