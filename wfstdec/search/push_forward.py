"""The policy of beam search under a lattice, in which hypotheses compete at equal places.

Hypotheses of equal token count have read different amounts of a lattice, so by their totals alone,
cheap short pieces would crowd out whole words. Here a candidate is *beaten* only by one that has
got at least as far with a better total, in this step or an earlier one, and the beam keeps those
that are beaten least. That is push-forward rescoring (Auli et al., 2013), a token at a time.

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
EXTRA_SLOTS = 12
# Each hypothesis proposes this many tokens, and more in a beam that has room for them.
_MOST_TOKENS = 8
_RIVALS_PER_SLOT = 4
_MOST_PAIRS = 2**24


class _Standing(NamedTuple):
    remaining: Tensor
    debt: Tensor
    total: Tensor
    length: Tensor


class PushForwardPolicy(GuidedPolicy):
    """Its memory has the standing of the earlier hypotheses that have got furthest."""

    def _first_own(self, beam: Beam) -> _Standing:
        zeros = torch.zeros_like(beam.total).repeat(1, _RIVALS_PER_SLOT)
        return _Standing(zeros, zeros, zeros + FORBIDDEN, zeros)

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
        rivals = _Standing(*(torch.cat(two, 1) for two in zip(own, beam.memory.own, strict=True)))
        losses = _losses(own, rivals, self._mean_cost(beam))
        # Of those that are beaten equally often, the best goes first.
        keys = losses + 1 - 1 / (2 + total.amax(1, keepdim=True) - total)
        keys.masked_fill_((total == FORBIDDEN) | (losses >= self.slots), torch.inf)
        return Ordering(keys[:, None], own)

    def _remember(
        self, beam: Beam, candidates: Candidates, notes: _Standing, chosen: Tensor, goes_on: Tensor
    ) -> _Standing:
        new = _Standing(*(column.gather(1, chosen) for column in notes))
        new.total.masked_fill_(~goes_on, FORBIDDEN)
        both = _Standing(*(torch.cat(two, 1) for two in zip(new, beam.memory.own, strict=True)))
        remaining = both.remaining.masked_fill(both.total == FORBIDDEN, torch.inf)
        furthest = remaining.topk(self.slots * _RIVALS_PER_SLOT, largest=False).indices
        return _Standing(*(column.gather(1, furthest) for column in both))


def _losses(own: _Standing, rivals: _Standing, credit: Tensor) -> Tensor:
    """How many rivals beat each candidate. A token earns the `credit` of the length penalty."""
    own = own._replace(total=own.total + credit * own.length)
    rival_totals = rivals.total + credit * rivals.length
    counts = []
    size = max(1, _MOST_PAIRS // rival_totals.numel())
    for remaining, debt, total in zip(*(column.split(size, 1) for column in own[:3]), strict=True):
        beats = rival_totals[:, None] > total[:, :, None]  # (B, C, R)
        beats &= rivals.remaining[:, None] <= remaining[:, :, None]
        beats &= rivals.debt[:, None] <= debt[:, :, None]
        counts.append(beats.sum(2))
    return torch.cat(counts, 1)
