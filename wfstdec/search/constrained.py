"""The policy of beam search under terms, bans, grammars and rewards.

Beside the best candidates it proposes those that make progress, and `Rankings` orders them.
Shapes: B open sentences, K slots in the beam, C candidates.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.guide import NO_TOKEN
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.search.endings import Finished
from wfstdec.search.expansion import NO_CANDIDATE, Candidates, Expansion
from wfstdec.search.guided import GuidedPolicy, Ordering
from wfstdec.search.length_reward import BoundedLengthReward, unpadded
from wfstdec.search.policy import Beam, BeamSettings
from wfstdec.search.rankings import Rankings, Urgency

# Where rewards are on offer, there is an order that ignores them, one by the true totals, and one
# that counts on them.
_ORDERS_WITH_OFFERS = 3
# What it costs in rank to finish a word in another way, once the models' own way is banned.
_MISSPELLING_PENALTY = 10.0
# A token that costs less than this makes another real word, as `colour` is beside `color`.
_LEAST_MISSPELLING_COST = 4.0


class _Memory(NamedTuple):
    is_overdue: Tensor  # (B, K): the models would have ended it, with something still owed
    handicap: Tensor  # (B, K), in nats
    length_reward: BoundedLengthReward


class ConstrainedPolicy(GuidedPolicy):
    # On a second try, one ranking heads for an end from the start. The first try may have put a
    # term off until a finished tree left no place for it.
    always_hurries = False

    def __init__(
        self,
        scorer: EnsembleScorer,
        settings: BeamSettings,
        is_constrained: Sequence[bool],
        usable: Tensor | None,
    ) -> None:
        super().__init__(scorer, settings, is_constrained, usable)
        device = scorer.ensemble.device
        self._has_offers = any(each.has_offers for each in self._guiding)
        self._has_bans = any(each.bans for each in self._guiding)
        if self._has_offers:
            self.slots *= _ORDERS_WITH_OFFERS
        is_grammar = not any(each.requires_text for each in self._guiding)
        self._rankings = Rankings(settings.width, is_grammar, device)
        # Each sentence's length reward, for when it has left the beam.
        self._length_rewards = torch.full((len(scorer.roots), 3), math.inf, device=device)

    def goes_on(self, beam: Beam) -> Tensor:
        goes_on = super().goes_on(beam)
        if not self._drops_padding or self.scorer.ensemble.step_range[1] > 0:
            return goes_on
        _, totals, lengths = beam.memory.finished
        is_settled = beam.memory.own.length_reward.is_settled(beam.total, totals, lengths)
        return goes_on & ~(is_settled & (beam.finished[:, -1:] > FORBIDDEN))

    def results(self) -> list[list[Finished]]:
        results = super().results()
        if not self._drops_padding:
            return results
        return [
            unpadded(ends, reward, bound) if ends and deadline < math.inf else ends
            for ends, (reward, deadline, bound) in zip(
                results, self._length_rewards.tolist(), strict=True
            )
        ]

    @property
    def _drops_padding(self) -> bool:
        """The safe rule promises the best score, padded or not."""
        return self.settings.stop == "transformers" and self.settings.length_penalty > 0

    def _first_own(self, beam: Beam) -> _Memory:
        zeros = torch.zeros_like(beam.total)
        return _Memory(zeros.bool(), zeros, BoundedLengthReward.unset(beam))

    def _note(self, beam: Beam, expansion: Expansion) -> _Memory:
        was_overdue, handicap, length_reward = beam.memory.own
        progress = expansion.progress
        is_owing = beam.is_live & (progress.debt >= 1)
        is_overdue = is_owing
        if self.may_have(is_owing):
            is_overdue = is_owing & was_overdue | expansion.would_end(is_owing)
        if self.may_have(is_overdue):
            owed = progress.distance
            length_reward = length_reward.set_by(beam, is_overdue, owed, self._length_share)
            # A row that only pads the batch repeats a sentence, with a reward that is unset.
            sentences = beam.sentence.expand(-1, len(length_reward))
            known = torch.cat(length_reward, 1).where(length_reward.deadline.isfinite(), math.inf)
            self._length_rewards.scatter_reduce_(0, sentences, known, "amin")
        return _Memory(is_overdue, handicap, length_reward)

    def _propose(self, beam: Beam, expansion: Expansion) -> list[Tensor]:
        width = self.settings.width
        progress = expansion.progress
        proposals = [expansion.best_overall(beam.total - beam.memory.own.handicap, width)]
        if self._has_offers:
            proposals.append(expansion.best_overall(beam.total - progress.earned, width))
            proposals.append(expansion.endings())
        is_under_way = (beam.is_live & (progress.distance > 0)).any(1, keepdim=True)
        is_under_way |= self._has_offers or self._has_bans
        if self.may_have(is_under_way):
            helpful = torch.cat([expansion.best_of_each(1), expansion.advancing()], 1)
            proposals.append(helpful.where(is_under_way, NO_CANDIDATE))
        if self.may_have(progress.owes_boundary > 0):
            proposals.append(expansion.boundaries())
        return proposals

    def _order(
        self, beam: Beam, expansion: Expansion, candidates: Candidates, rank: Tensor
    ) -> Ordering:
        progress = candidates.progress
        handicap = beam.memory.own.handicap.gather(1, candidates.parent)
        if self._has_bans:
            misspells = self._misspells(beam, expansion, candidates)
            handicap = handicap + _MISSPELLING_PENALTY * misspells
            rank = self._handicapped(beam, candidates, rank, handicap)
        is_overdue = beam.memory.own.is_overdue.gather(1, candidates.parent)
        must_hurry = self._must_hurry(beam, expansion.progress.distance)
        urgency = Urgency(progress.distance, is_overdue, must_hurry)
        orders = [(rank, progress.debt)]
        if self._has_offers:
            orders.append((rank - progress.earned, progress.debt))
            orders.append((rank + progress.offer, progress.debt + progress.to_reward))
        places = [self._rankings.places(*order, urgency) for order in orders]
        return Ordering(torch.stack(places, 1), (is_overdue, handicap))

    def _remember(
        self,
        beam: Beam,
        candidates: Candidates,
        notes: tuple[Tensor, Tensor],
        chosen: Tensor,
        goes_on: Tensor,
    ) -> _Memory:
        is_overdue, handicap = (note.gather(1, chosen) for note in notes)
        return _Memory(is_overdue, handicap, beam.memory.own.length_reward)

    def _must_hurry(self, beam: Beam, distance: Tensor) -> Tensor:
        """The sentences with a hypothesis that cannot end yet, and is late or short of room."""
        is_late = beam.length + 1 >= beam.memory.own.length_reward.deadline
        is_short = beam.max_length - 1 - beam.length <= distance
        is_pressed = is_late | is_short | self.always_hurries
        return (beam.is_live & (distance > 0) & is_pressed).any(1, keepdim=True)

    def _misspells(self, beam: Beam, expansion: Expansion, candidates: Candidates) -> Tensor:
        """The candidates that go on with a word which the models meant to be a banned one."""
        parent, token = candidates.parent, candidates.token
        favourite = expansion.banned_favourites().gather(1, parent)
        is_within_word = ~self._guiding[0].breaks_word.take(token) & (token != self._eos)
        is_in_term = candidates.progress.begun >= 1
        is_unlikely = beam.total.gather(1, parent) - candidates.total > _LEAST_MISSPELLING_COST
        is_detour = (favourite != NO_TOKEN) & (token != favourite)
        return is_within_word & is_detour & is_unlikely & ~is_in_term

    def _handicapped(
        self, beam: Beam, candidates: Candidates, rank: Tensor, handicap: Tensor
    ) -> Tensor:
        """No score has a handicap, so a misspelt text must not end while another can."""
        rank = rank - handicap
        if self.settings.stop == "safe":
            return rank
        has_other = ((rank > FORBIDDEN) & (handicap == 0)).any(1, keepdim=True)
        has_other |= beam.finished[:, :1] > FORBIDDEN
        is_dropped = has_other & (handicap > 0) & (candidates.token == self._eos)
        return rank.masked_fill_(is_dropped, FORBIDDEN)
