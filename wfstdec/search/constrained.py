"""The policy of beam search under terms, bans, patterns and rewards.

- Terms and patterns: beside the best candidates, it proposes those that make progress, and
  `Rankings` shares the beam out between them. A hypothesis is *overdue* once the models would have
  ended it with required text still pending. It then goes behind the rest, so that terms do not
  pile up at the end, and `BoundedLengthReward` keeps the output from being padded.
- Bans: a model that may not write `doctor` tends to write `docter`. Such a candidate gets a penalty
  when it is ranked, which no score includes.
- Rewards: there are three sub-beams, so that a reward never drives out the output without it.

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
from wfstdec.search.length_reward import BoundedLengthReward, without_padded
from wfstdec.search.policy import Beam, BeamSettings
from wfstdec.search.rankings import Rankings, Urgency

_SUB_BEAMS_WITH_REWARDS = 3
# In nats. This is the penalty for finishing a word otherwise, once the models' way is banned.
_MISSPELLING_PENALTY = 10.0
# A token that costs less than this makes another real word, as `colour` is beside `color`.
_LEAST_MISSPELLING_COST = 4.0


class _Extra(NamedTuple):
    is_overdue: Tensor  # (B, K)
    penalty: Tensor  # (B, K): for all of a hypothesis's misspellings
    length_reward: BoundedLengthReward


class ConstrainedPolicy(GuidedPolicy):
    # On a second try, one ranking heads for an end from the start. The first try may have put a
    # term off until a finished tree had no room for it.
    always_forces_finish = False

    def __init__(
        self,
        scorer: EnsembleScorer,
        settings: BeamSettings,
        is_constrained: Sequence[bool],
        usable: Tensor | None,
    ) -> None:
        super().__init__(scorer, settings, is_constrained, usable)
        device = scorer.ensemble.device
        self._has_rewards = any(guide.has_rewards for guide in self._guiding)
        self._has_bans = any(guide.has_bans for guide in self._guiding)
        if self._has_rewards:
            self.slots *= _SUB_BEAMS_WITH_REWARDS
        has_terms = any(guide.requires_text for guide in self._guiding)
        self._rankings = Rankings(settings.width, has_terms, device)
        # `results` needs each sentence's length reward after that sentence has left the beam.
        shape = len(scorer.roots), len(BoundedLengthReward._fields)
        self._length_rewards = torch.full(shape, math.inf, device=device)

    def should_continue(self, beam: Beam) -> Tensor:
        """Also stops a full n-best list whose best only a padded output could beat."""
        is_open = super().should_continue(beam)
        if not self._drops_padding or self.scorer.ensemble.step_range[1] > 0:
            return is_open
        extra: _Extra = beam.memory.extra
        finished = beam.memory.finished
        is_decided = extra.length_reward.is_decided(beam.total, finished.total, finished.length)
        is_full = beam.finished_scores[:, -1:] > FORBIDDEN
        return is_open & ~(is_decided & is_full)

    def results(self) -> list[list[Finished]]:
        by_sentence = super().results()
        if not self._drops_padding:
            return by_sentence
        for sentence, (reward, deadline, bound) in enumerate(self._length_rewards.tolist()):
            if by_sentence[sentence] and deadline < math.inf:
                by_sentence[sentence] = without_padded(by_sentence[sentence], reward, bound)
        return by_sentence

    @property
    def _drops_padding(self) -> bool:
        """The safe rule promises the best score, padded or not."""
        return self.settings.stop == "transformers" and self.settings.length_penalty > 0

    def _initial_extra(self, beam: Beam) -> _Extra:
        zeros = torch.zeros_like(beam.total)
        return _Extra(zeros.bool(), zeros, BoundedLengthReward.unset(beam))

    def _propose(self, beam: Beam, expansion: Expansion) -> list[Tensor]:
        width = self.settings.width
        progress = expansion.progress
        proposals = [expansion.best_overall(beam.total - beam.memory.extra.penalty, width)]
        if self._has_rewards:
            proposals.append(expansion.best_overall(beam.total - progress.score, width))
            proposals.append(expansion.endings())

        # A sentence whose constraints are all met goes on as in the usual beam search.
        needs_more = (beam.is_live & (progress.distance > 0)).any(1, keepdim=True)
        needs_more |= self._has_rewards or self._has_bans
        if self.may_have_any(needs_more):
            more = torch.cat([expansion.best_of_each(1), expansion.advancing()], 1)
            proposals.append(more.where(needs_more, NO_CANDIDATE))
        if self.may_have_any(progress.needs_boundary > 0):
            proposals.append(expansion.boundaries())
        return proposals

    def _observe(self, beam: Beam, expansion: Expansion) -> _Extra:
        """Marks the overdue hypotheses, the first of which sets its sentence's length reward."""
        was_overdue, penalty, length_reward = beam.memory.extra
        progress = expansion.progress
        # Less than a byte is only a word boundary, which the end of sentence provides.
        has_pending = beam.is_live & (progress.pending >= 1)
        is_overdue = has_pending
        if self.may_have_any(has_pending):
            is_overdue = (has_pending & was_overdue) | expansion.would_end(has_pending)
        if self.may_have_any(is_overdue):
            share = self._credit_share
            length_reward = length_reward.set_by(beam, is_overdue, progress.distance, share)
            self._save_length_reward(beam, length_reward)
        return _Extra(is_overdue, penalty, length_reward)

    def _order(
        self, beam: Beam, expansion: Expansion, candidates: Candidates, priority: Tensor
    ) -> Ordering:
        extra: _Extra = beam.memory.extra
        progress = candidates.progress
        penalty = extra.penalty.gather(1, candidates.parent)
        if self._has_bans:
            is_misspelling = self._is_misspelling(beam, expansion, candidates)
            penalty = penalty + _MISSPELLING_PENALTY * is_misspelling
            priority = self._penalised(beam, candidates, priority, penalty)
        is_overdue = extra.is_overdue.gather(1, candidates.parent)
        must_finish = self._must_finish(beam, expansion.progress.distance)
        urgency = Urgency(progress.distance, is_overdue, must_finish)

        # The first sub-beam goes by the true totals.
        keys = [self._rankings.turns(priority, progress.pending, urgency)]
        if self._has_rewards:
            # The second ignores rewards.
            keys.append(self._rankings.turns(priority - progress.score, progress.pending, urgency))
            # The third counts on the phrase under way, and treats it as required.
            pending = progress.pending + progress.to_reward
            keys.append(self._rankings.turns(priority + progress.offer, pending, urgency))
        return Ordering(torch.stack(keys, 1), (is_overdue, penalty))

    def _next_extra(
        self, beam: Beam, per_candidate: tuple[Tensor, Tensor], chosen: Tensor, is_live: Tensor
    ) -> _Extra:
        is_overdue, penalty = per_candidate
        length_reward = beam.memory.extra.length_reward
        return _Extra(is_overdue.gather(1, chosen), penalty.gather(1, chosen), length_reward)

    def _save_length_reward(self, beam: Beam, length_reward: BoundedLengthReward) -> None:
        # A row that only pads the batch repeats a sentence, with a reward that is unset. It must
        # not overwrite the real row's, so unset values are infinite and the minimum is kept.
        values = torch.cat(length_reward, 1).where(length_reward.deadline.isfinite(), math.inf)
        sentences = beam.sentence.expand(-1, len(length_reward))
        self._length_rewards.scatter_reduce_(0, sentences, values, "amin")

    def _must_finish(self, beam: Beam, distance: Tensor) -> Tensor:
        """Marks the sentences where a hypothesis cannot end yet, and is late or short of room."""
        is_late = beam.length + 1 >= beam.memory.extra.length_reward.deadline
        is_short_of_room = beam.max_length - 1 - beam.length <= distance
        is_urgent = is_late | is_short_of_room | self.always_forces_finish
        return (beam.is_live & (distance > 0) & is_urgent).any(1, keepdim=True)

    def _is_misspelling(self, beam: Beam, expansion: Expansion, candidates: Candidates) -> Tensor:
        """Marks the unlikely ways to go on with a word that the models meant to be a banned one."""
        parent, token, total, progress = candidates
        favourite = expansion.banned_favourites().gather(1, parent)
        is_within_word = ~self._guiding[0].breaks_word.take(token) & (token != self.eos)
        is_in_term = progress.begun >= 1
        is_unlikely = beam.total.gather(1, parent) - total > _LEAST_MISSPELLING_COST
        is_detour = (favourite != NO_TOKEN) & (token != favourite)
        return is_within_word & is_detour & is_unlikely & ~is_in_term

    def _penalised(
        self, beam: Beam, candidates: Candidates, priority: Tensor, penalty: Tensor
    ) -> Tensor:
        """Subtracts the penalties, and keeps a misspelt text from ending while another can.

        Its final score would have no penalty, so it could otherwise win after all.
        """
        priority = priority - penalty
        if self.settings.stop == "safe":
            return priority
        has_alternative = ((priority > FORBIDDEN) & (penalty == 0)).any(1, keepdim=True)
        has_alternative |= beam.finished_scores[:, :1] > FORBIDDEN
        is_dropped = has_alternative & (penalty > 0) & (candidates.token == self.eos)
        return priority.masked_fill_(is_dropped, FORBIDDEN)
