"""Picks each sentence's best next tokens.

Shapes: B sentences, K slots in the beam, N rows that were scored, V tokens, C candidates.
A candidate is `slot * V + token`.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.kernels.logits import BLOCK, block_top_k, has_block_top_k, reduce_rows
from wfstdec.core.protocol import FORBIDDEN


@dataclass(frozen=True)
class NextScores:
    """The scores of the tokens after the hypotheses of a beam.

    There is a row for each slot that was scored. Its `values` may be raw logits, and the methods
    normalise and mask only the few that they read. A policy mostly needs `top` or `dense`.
    """

    values: Tensor  # (N, V)
    slots: Tensor  # (N,): each row's slot among the B * K, in ascending order
    shape: torch.Size  # (B, K)
    masks: Tensor | None = None  # (masks, V): true where a token is forbidden
    mask_ids: Tensor | None = None  # (N,)
    are_logits: bool = False
    # The last entry is the widest result of `top_of_rows` so far.
    _cached_tops: list[tuple[Tensor, Tensor]] = field(default_factory=list, init=False)

    @classmethod
    def of_dense(cls, scores: Tensor) -> Self:
        """Wraps (B, K, V) scores."""
        values = scores.flatten(0, 1)
        return cls(values, torch.arange(len(values), device=values.device), scores.shape[:2])

    @property
    def vocabulary_size(self) -> int:
        return self.values.shape[1]

    def slots_and_tokens(self, candidates: Tensor) -> tuple[Tensor, Tensor]:
        return candidates // self.vocabulary_size, candidates % self.vocabulary_size

    def dense(self) -> Tensor:
        """Returns all the (B, K, V) scores. They may share their memory with `values`."""
        return self.spread(self.by_row(), FORBIDDEN)

    def by_row(self) -> Tensor:
        """Returns all the (N, V) scores. They may share their memory with `values`."""
        scores = self.values
        if self.are_logits:
            scores = scores.float().log_softmax(1)
        if self.masks is not None and self.mask_ids is not None:
            scores = scores.masked_fill(self.masks[self.mask_ids], FORBIDDEN)
        return scores

    def penalise(self, tokens: Tensor, penalties: Tensor) -> None:
        """Lowers some tokens' scores by each sentence's (B, 1) penalty. They must not be logits."""
        by_row = penalties.index_select(0, self.slots // self.shape[1])
        self.values.index_add_(1, tokens, by_row.expand(-1, len(tokens)), alpha=-1)

    def top(self, totals: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Returns the (B, C) best sums of a slot's total and a token's score, and their candidates.

        It reads the values once: the best lie in the blocks of tokens that have the best maxima.
        """
        width = self.shape[1]
        size = self.vocabulary_size
        has_few_blocks = size // BLOCK * width < 4 * count
        if has_few_blocks:
            return (self.dense() + totals[:, :, None]).flatten(1).topk(min(count, width * size))
        if has_block_top_k(totals.device, count):
            return self._top_through_rows(totals, count)
        return self._top_through_blocks(totals, count)

    def _top_through_rows(self, totals: Tensor, count: int) -> tuple[Tensor, Tensor]:
        scores, tokens = self.top_of_rows(count)
        sums = self.spread(scores, FORBIDDEN) + totals[:, :, None]
        best, order = sums.flatten(1).topk(count)
        slot = order // count
        token = self.spread(tokens, 0).flatten(1).gather(1, order)
        return best, slot * self.vocabulary_size + token

    def _top_through_blocks(self, totals: Tensor, count: int) -> tuple[Tensor, Tensor]:
        maxima, normalisers = self._reduced
        maxima = (maxima - normalisers[:, None])[self.rows]  # (B, K, blocks)
        blocks_per_row = maxima.shape[2]
        blocks = maxima.add_(totals[:, :, None]).flatten(1).topk(count, sorted=False).indices
        block_slot = blocks // blocks_per_row  # (B, C)
        scores, tokens = self._in_blocks(self.rows.gather(1, block_slot), blocks % blocks_per_row)
        sums = scores.add_(totals.gather(1, block_slot)[:, :, None])
        best, order = sums.flatten(1).topk(count)
        slot = block_slot.gather(1, order // BLOCK)
        token = tokens.flatten(1).gather(1, order)
        return best, slot * self.vocabulary_size + token

    def top_of_rows(self, count: int) -> tuple[Tensor, Tensor]:
        """Returns the (N, C) best scores of each row, and their tokens."""
        cached = self._cached_tops
        if not cached or cached[-1][0].shape[1] < count:
            cached.append(self._top_of_rows(count))
        best, tokens = cached[-1]
        return best[:, :count], tokens[:, :count]

    def _top_of_rows(self, count: int) -> tuple[Tensor, Tensor]:
        size = self.vocabulary_size
        if size // BLOCK < 2 * count:
            return self.by_row().topk(min(count, size))
        maxima, normalisers = self._reduced
        if has_block_top_k(maxima.device, count):
            best, tokens = block_top_k(self.values, self.masks, self.mask_ids, maxima, count)
            return best.sub_(normalisers[:, None]), tokens
        blocks = maxima.topk(count, sorted=False).indices
        rows = torch.arange(len(blocks), device=blocks.device)
        scores, tokens = self._in_blocks(rows[:, None], blocks)
        best, order = scores.flatten(1).topk(count)
        return best, tokens.flatten(1).gather(1, order)

    def at(self, rows: Tensor, tokens: Tensor) -> Tensor:
        """Returns the scores of single tokens. The two arguments broadcast."""
        size = self.vocabulary_size
        scores = self.values.take(rows * size + tokens).float()
        if self.are_logits:
            _, normalisers = self._reduced
            scores -= normalisers[rows]
        if self.masks is not None and self.mask_ids is not None:
            scores.masked_fill_(self.masks.take(self.mask_ids[rows] * size + tokens), FORBIDDEN)
        return scores

    def forbidding(self, mask: Tensor) -> Self:
        """Returns the same scores, without the tokens where an (N, V) or (V,) mask is true."""
        if self.masks is not None and self.mask_ids is not None:
            masks = self.masks.index_select(0, self.mask_ids).logical_or_(mask)
        else:
            masks = mask.expand(self.values.shape)
        return replace(self, masks=masks, mask_ids=torch.arange(len(masks), device=mask.device))

    def of_rows(self, rows: Tensor) -> Self:
        mask_ids = None if self.mask_ids is None else self.mask_ids[rows]
        values = self.values.index_select(0, rows)
        return replace(self, values=values, slots=self.slots[rows], mask_ids=mask_ids)

    def spread(self, by_row: Tensor, fill: float) -> Tensor:
        """Lays (N, ...) values out as (B, K, ...), with `fill` in the slots that have no row."""
        if len(by_row) < self.shape.numel():
            empty = by_row.new_full((self.shape.numel(), *by_row.shape[1:]), fill)
            by_row = empty.index_copy_(0, self.slots, by_row)
        return by_row.unflatten(0, self.shape)

    @cached_property
    def rows(self) -> Tensor:
        """The (B, K) row of each slot. An empty slot reads any: its total is minus infinity."""
        return self.spread(torch.arange(len(self.slots), device=self.slots.device), 0)

    @cached_property
    def _reduced(self) -> tuple[Tensor, Tensor]:
        """The best value in each block of tokens, and each row's normaliser."""
        return reduce_rows(self.values, self.masks, self.mask_ids, normalise=self.are_logits)

    def _in_blocks(self, rows: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the scores and the tokens of some blocks, along a new last axis."""
        size = self.vocabulary_size
        tokens = blocks[:, :, None] * BLOCK + torch.arange(BLOCK, device=blocks.device)
        is_past_end = tokens >= size  # The last block may be short.
        tokens.clamp_(max=size - 1)
        return self.at(rows[:, :, None], tokens).masked_fill_(is_past_end, FORBIDDEN), tokens


def top(totals: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Applies `NextScores.top` to (B, K, V) scores."""
    return NextScores.of_dense(scores).top(totals, count)


def add_costly_scores(
    scorer: EnsembleScorer, states: Tensor, scores: Tensor, floors: Tensor
) -> None:
    """Completes (N, V) cheap scores in place. Any below its row's floor may become forbidden."""
    if scorer.ensemble.costly:
        needed = floors[:, None] - scores
        may_reach = (scores > FORBIDDEN) & (needed <= scorer.ensemble.costly_step_upper_bound)
        rows, tokens = may_reach.nonzero().unbind(1)
        scores.masked_fill_(~may_reach, FORBIDDEN)
        scores[may_reach] += scorer.costly_scores(states[rows], tokens, needed[may_reach].float())
