"""The policy of beam search under a lattice, in which hypotheses compete at equal places.

Hypotheses of equal token count have read different amounts of a lattice, so by their totals alone,
cheap short pieces would crowd out whole words. Here a candidate is *beaten* only by one that has
got at least as far with a better total, in this step or an earlier one, and the beam keeps those
that are beaten least. That is push-forward rescoring (Auli et al., 2013), a token at a time.

A poor path of short words runs ahead, where nothing can beat it yet. So a rival that is behind also
counts if it is likely to be better when it catches up. That orders candidates, and drops none.

Shapes: B open sentences, K slots in the beam, C candidates, R rivals.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.search.expansion import Candidates, Expansion
from wfstdec.search.guided import GuidedPolicy, Ordering
from wfstdec.search.policy import Beam

# A lattice's paths share few prefixes with a model's best guesses, so its beam is wider.
EXTRA_SLOTS = 20
# Each hypothesis proposes this many tokens, and more in a beam that has room for them.
_MOST_TOKENS = 8
_RIVALS_PER_SLOT = 4
# A rival that is behind is expected to pay this share of the candidate's own cost for a byte.
# It is under 1 because `remaining` counts a slot's longest word. It was chosen on a dev set.
_CATCH_UP_FACTOR = 0.5
_MOST_PAIRS = 2**24


class _Standing(NamedTuple):
    remaining: Tensor
    debt: Tensor
    total: Tensor
    length: Tensor


class _Memory(NamedTuple):
    furthest: _Standing  # of the earlier hypotheses that have got furthest
    size: Tensor  # (B, 1): the bytes that remained at the start


class PushForwardPolicy(GuidedPolicy):
    def _first_own(self, beam: Beam) -> _Memory:
        zeros = torch.zeros_like(beam.total).repeat(1, _RIVALS_PER_SLOT)
        return _Memory(_Standing(zeros, zeros, zeros + FORBIDDEN, zeros), zeros[:, :1])

    def _note(self, beam: Beam, expansion: Expansion) -> _Memory:
        memory: _Memory = beam.memory.own
        most_remaining = expansion.progress.remaining.amax(1, keepdim=True)
        return memory._replace(size=memory.size.maximum(most_remaining))

    def _propose(self, beam: Beam, expansion: Expansion) -> list[Tensor]:
        count = min(self.slots, _MOST_TOKENS + self.slots // 4)
        proposals = [expansion.best_of_each(count), expansion.endings()]
        if self.may_have(expansion.progress.debt > 0):
            proposals.append(expansion.advancing())
        return proposals

    def _order(
        self, beam: Beam, expansion: Expansion, candidates: Candidates, rank: Tensor
    ) -> Ordering:
        progress = candidates.progress
        total = (candidates.total + progress.offer).where(rank > FORBIDDEN, FORBIDDEN)
        # An ending has got further than any hypothesis that has still to pay for one.
        remaining = progress.remaining.masked_fill(candidates.token == self._eos, -1)
        own = _Standing(remaining, progress.debt, total, self._lengths(beam, candidates).float())
        memory: _Memory = beam.memory.own
        # Pairs cost the square of the candidates, and in a wide beam most of those are padding.
        columns, real = _without_padding(own)
        _, rivals = _without_padding(_joined(real, memory.furthest))
        counts = _losses(real, rivals, self._mean_cost(beam), memory.size)
        every = counts.new_zeros(2, *total.shape)
        losses, likely_losses = every.scatter_(2, columns.expand_as(counts), counts)
        # Of those that are beaten equally often, the best goes first.
        keys = losses + likely_losses + 1 - 1 / (2 + total.amax(1, keepdim=True) - total)
        keys.masked_fill_((total == FORBIDDEN) | (losses >= self.slots), torch.inf)
        return Ordering(keys[:, None], own)

    def _remember(
        self, beam: Beam, candidates: Candidates, notes: _Standing, chosen: Tensor, goes_on: Tensor
    ) -> _Memory:
        new = _Standing(*(column.gather(1, chosen) for column in notes))
        new.total.masked_fill_(~goes_on, FORBIDDEN)
        memory: _Memory = beam.memory.own
        both = _joined(new, memory.furthest)
        remaining = both.remaining.masked_fill(both.total == FORBIDDEN, torch.inf)
        kept = remaining.topk(self.slots * _RIVALS_PER_SLOT, largest=False).indices
        return memory._replace(furthest=_Standing(*(column.gather(1, kept) for column in both)))


def _joined(first: _Standing, second: _Standing) -> _Standing:
    return _Standing(*(torch.cat(two, 1) for two in zip(first, second, strict=True)))


def _without_padding(standing: _Standing) -> tuple[Tensor, _Standing]:
    """The columns that are kept, and their standings. It waits for the host, as lattices do."""
    count = max(1, int((standing.total > FORBIDDEN).sum(1).max()))
    columns = standing.total.topk(count, sorted=False).indices
    return columns, _Standing(*(field.gather(1, columns) for field in standing))


def _losses(own: _Standing, rivals: _Standing, credit: Tensor, size: Tensor) -> Tensor:
    """(2, B, C): how many rivals beat each candidate, and how many that lag are likely to.

    A token earns the `credit` of the length penalty.
    """
    byte_costs = (-own.total).clamp(min=0) / (size - own.remaining).clamp(min=1)
    credited = own.total + credit * own.length
    rivals_credited = rivals.total + credit * rivals.length
    counts = []
    columns = own.remaining, own.debt, own.total, credited, byte_costs * _CATCH_UP_FACTOR
    at_once = max(1, _MOST_PAIRS // rivals.total.numel())
    for part in zip(*(column[:, :, None].split(at_once, 1) for column in columns), strict=True):
        remaining, debt, total, total_credited, byte_cost = part
        lag = rivals.remaining[:, None] - remaining  # (B, C, R)
        beats_now = rivals_credited[:, None] > total_credited
        beats_later = rivals.total[:, None] - lag * byte_cost > total
        is_behind = lag > 0
        beats = torch.stack([beats_now & ~is_behind, beats_later & is_behind])
        beats &= rivals.debt[:, None] <= debt
        counts.append(beats.sum(3))
    return torch.cat(counts, 2)
