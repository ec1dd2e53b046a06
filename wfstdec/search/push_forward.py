"""The policy of beam search under a lattice, in which hypotheses compete at equal positions.

Hypotheses of equal token count have read different amounts of a lattice, so by their totals alone,
cheap short pieces would crowd out whole words. Here a candidate is *beaten* only by one that has
got at least as far with a better total, in this step or an earlier one, and the beam keeps those
that are beaten least. That is push-forward rescoring (Auli et al., 2013), a token at a time.

A poor path of short words runs ahead, where nothing can beat it yet. So a rival that is behind also
counts if it is likely to be better when it catches up. That orders candidates, and drops none.

Shapes: B open sentences, K slots in the beam, C candidates, R rivals.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.search.expansion import Candidates, Expansion
from wfstdec.search.guided import GuidedPolicy, Ordering
from wfstdec.search.policy import Beam

# A lattice's paths share few prefixes with a model's best guesses, so its beam is wider.
EXTRA_SLOTS = 20
# Each hypothesis proposes this many tokens, and more in a beam that has room for them.
_TOKENS_PER_HYPOTHESIS = 8
_RIVALS_PER_SLOT = 4
# A rival that is behind is expected to pay this share of the candidate's own cost for a byte.
# It is under 1 because `remaining` counts the longest of the words that the lattice has at each
# position. It was chosen on a dev set.
_CATCH_UP_FACTOR = 0.5
_MAX_PAIRS_AT_ONCE = 2**24


class _Contestants(NamedTuple):
    """What hypotheses are compared by. Each field has a row for each sentence."""

    remaining: Tensor  # bytes of the lattice
    pending: Tensor  # bytes of any terms
    total: Tensor  # minus infinity in padding
    length: Tensor

    def gather(self, columns: Tensor) -> Self:
        return type(self)(*(field.gather(1, columns) for field in self))

    def joined(self, other: Self) -> Self:
        return type(self)(*(torch.cat(fields, 1) for fields in zip(self, other, strict=True)))

    def live_columns(self) -> Tensor:
        """Returns few columns that hold all but padding. It waits for the device."""
        count = max(1, int((self.total > FORBIDDEN).sum(1).max()))
        return self.total.topk(count, sorted=False).indices


class _Extra(NamedTuple):
    furthest: _Contestants  # the earlier hypotheses that have got furthest
    lattice_bytes: Tensor  # (B, 1): what remained at the start


class PushForwardPolicy(GuidedPolicy):
    def _initial_extra(self, beam: Beam) -> _Extra:
        zeros = torch.zeros_like(beam.total).repeat(1, _RIVALS_PER_SLOT)
        padding = _Contestants(zeros, zeros, zeros + FORBIDDEN, zeros)
        return _Extra(furthest=padding, lattice_bytes=zeros[:, :1])

    def _propose(self, beam: Beam, expansion: Expansion) -> list[Tensor]:
        count = min(self.slots, _TOKENS_PER_HYPOTHESIS + self.slots // 4)
        proposals = [expansion.best_of_each(count), expansion.endings()]
        if self.may_have_any(expansion.progress.pending > 0):
            proposals.append(expansion.advancing())
        return proposals

    def _observe(self, beam: Beam, expansion: Expansion) -> _Extra:
        extra: _Extra = beam.memory.extra
        most_remaining = expansion.progress.remaining.amax(1, keepdim=True)
        return extra._replace(lattice_bytes=extra.lattice_bytes.maximum(most_remaining))

    def _order(
        self, beam: Beam, expansion: Expansion, candidates: Candidates, priority: Tensor
    ) -> Ordering:
        extra: _Extra = beam.memory.extra
        progress = candidates.progress
        total = (candidates.total + progress.offer).where(priority > FORBIDDEN, FORBIDDEN)
        # An ending has got further than any hypothesis that has still to pay for one.
        remaining = progress.remaining.masked_fill(candidates.token == self.eos, -1)
        length = self._lengths(beam, candidates).float()
        contestants = _Contestants(remaining, progress.pending, total, length)

        # Pairs cost the square of the candidates, and in a wide beam most of those are padding.
        columns = contestants.live_columns()
        live = contestants.gather(columns)
        rivals = live.joined(extra.furthest)
        rivals = rivals.gather(rivals.live_columns())
        counts = _count_losses(live, rivals, self._credit_per_token(beam), extra.lattice_bytes)
        padded_counts = counts.new_zeros(2, *total.shape)
        losses, likely_losses = padded_counts.scatter_(2, columns.expand_as(counts), counts)

        # The fraction is under 1, so it only puts the best first among those with equal counts.
        keys = losses + likely_losses + 1 - 1 / (2 + total.amax(1, keepdim=True) - total)
        keys.masked_fill_((total == FORBIDDEN) | (losses >= self.slots), torch.inf)
        return Ordering(keys[:, None], contestants)

    def _next_extra(
        self, beam: Beam, per_candidate: _Contestants, chosen: Tensor, is_live: Tensor
    ) -> _Extra:
        extra: _Extra = beam.memory.extra
        next_beam = per_candidate.gather(chosen)
        next_beam.total.masked_fill_(~is_live, FORBIDDEN)
        rivals = next_beam.joined(extra.furthest)
        remaining = rivals.remaining.masked_fill(rivals.total == FORBIDDEN, torch.inf)
        kept = remaining.topk(self.slots * _RIVALS_PER_SLOT, largest=False).indices
        return extra._replace(furthest=rivals.gather(kept))


def _count_losses(
    candidates: _Contestants, rivals: _Contestants, credit: Tensor, lattice_bytes: Tensor
) -> Tensor:
    """Counts the rivals that beat each candidate, and those behind it that are likely to.

    Each token earns the (B, 1) `credit`, which stands for the length penalty. A rival with more
    text pending never counts. The result is (2, B, C).
    """
    bytes_read = (lattice_bytes - candidates.remaining).clamp(min=1)
    catch_up_costs = (-candidates.total).clamp(min=0) / bytes_read * _CATCH_UP_FACTOR
    credited_totals = candidates.total + credit * candidates.length
    rivals_credited = rivals.total + credit * rivals.length

    fields = (
        candidates.remaining,
        candidates.pending,
        candidates.total,
        credited_totals,
        catch_up_costs,
    )
    chunk_size = max(1, _MAX_PAIRS_AT_ONCE // rivals.total.numel())
    chunked = [field[:, :, None].split(chunk_size, 1) for field in fields]
    counts = []
    for remaining, pending, total, credited, cost_per_byte in zip(*chunked, strict=True):
        lag = rivals.remaining[:, None] - remaining  # (B, C, R)
        beats_now = rivals_credited[:, None] > credited
        beats_later = rivals.total[:, None] - lag * cost_per_byte > total
        is_behind = lag > 0
        beats = torch.stack([beats_now & ~is_behind, beats_later & is_behind])
        beats &= rivals.pending[:, None] <= pending
        counts.append(beats.sum(3))
    return torch.cat(counts, 2)
