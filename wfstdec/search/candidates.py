"""Picks each sentence's best next tokens.

Shapes: B sentences, K slots in the beam, N rows that were scored, V tokens, C candidates.
A candidate is `slot * V + token`.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.kernels.logits import BLOCK, reduce_rows
from wfstdec.core.protocol import FORBIDDEN


@dataclass(frozen=True)
class NextScores:
    """The scores of the tokens after the hypotheses of a beam.

    Logits are normalised and masked only where they are read, which is at a few of them.
    """

    values: Tensor  # (N, V)
    slots: Tensor  # (N,): each row's slot among the B * K, in ascending order
    shape: torch.Size  # (B, K)
    masks: Tensor | None = None  # (masks, V): true where a token is forbidden
    mask_ids: Tensor | None = None  # (N,)
    are_logits: bool = False

    @classmethod
    def of_dense(cls, scores: Tensor) -> Self:
        values = scores.flatten(0, 1)
        return cls(values, torch.arange(len(values), device=values.device), scores.shape[:2])

    def dense(self) -> Tensor:
        """All the (B, K, V) scores. They may share their memory with `values`."""
        scores = self.values
        if self.are_logits:
            scores = scores.float().log_softmax(1)
        if self.masks is not None and self.mask_ids is not None:
            scores = scores.masked_fill(self.masks[self.mask_ids], FORBIDDEN)
        if len(scores) < self.shape.numel():
            empty = scores.new_full((self.shape.numel(), scores.shape[1]), FORBIDDEN)
            scores = empty.index_copy_(0, self.slots, scores)
        return scores.unflatten(0, self.shape)

    def penalise(self, tokens: Tensor, penalties: Tensor) -> None:
        """Lowers some tokens' scores by each sentence's (B, 1) penalty. Logits cannot take this."""
        by_row = penalties.index_select(0, self.slots // self.shape[1])
        self.values.index_add_(1, tokens, by_row.expand(-1, len(tokens)), alpha=-1)

    def top(self, totals: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The (B, C) best sums of a slot's total and a token's score, and their candidates.

        It reads the values once: the best lie in the blocks of tokens that have the best maxima.
        """
        width, size = self.shape[1], self.values.shape[1]
        if size // BLOCK * width < 4 * count:
            return (self.dense() + totals[:, :, None]).flatten(1).topk(min(count, width * size))

        maxima, normalisers = reduce_rows(
            self.values, self.masks, self.mask_ids, normalise=self.are_logits
        )
        # An empty slot may read any row, since its total is minus infinity.
        row_numbers = torch.arange(len(self.slots), device=totals.device)
        rows = row_numbers.new_zeros(self.shape.numel()).index_copy_(0, self.slots, row_numbers)
        maxima = maxima.sub_(normalisers[:, None]).index_select(0, rows).unflatten(0, self.shape)
        blocks = maxima.add_(totals[:, :, None]).flatten(1).topk(count, sorted=False).indices

        slot = blocks // maxima.shape[2]  # (B, C)
        row = rows.view(self.shape).gather(1, slot)[:, :, None]
        first_token = blocks % maxima.shape[2] * BLOCK
        tokens = first_token[:, :, None] + torch.arange(BLOCK, device=totals.device)
        is_forbidden = tokens >= size  # The last block may be short.
        tokens.clamp_(max=size - 1)
        if self.masks is not None and self.mask_ids is not None:
            is_forbidden |= self.masks.take(self.mask_ids[row] * size + tokens)
        sums = self.values.take(row * size + tokens).float().sub_(normalisers[row])
        sums.add_(totals.gather(1, slot)[:, :, None]).masked_fill_(is_forbidden, FORBIDDEN)
        best, order = sums.flatten(1).topk(count)
        return best, slot.gather(1, order // BLOCK) * size + tokens.flatten(1).gather(1, order)


def top(totals: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`NextScores.top` of (B, K, V) scores."""
    return NextScores.of_dense(scores).top(totals, count)


def add_costly_scores(
    scorer: EnsembleScorer, states: Tensor, scores: Tensor, floors: Tensor
) -> None:
    """Completes (N, V) cheap scores in place. Any below its row's floor may become forbidden."""
    if scorer.ensemble.costly:
        needed = floors[:, None] - scores
        asked = (scores > FORBIDDEN) & (needed <= scorer.ensemble.highest_costly_step)
        rows, tokens = asked.nonzero().unbind(1)
        scores.masked_fill_(~asked, FORBIDDEN)
        scores[asked] += scorer.costly_scores(states[rows], tokens, needed[asked].float())
