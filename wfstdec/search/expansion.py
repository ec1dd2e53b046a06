"""One step's view of a beam under text constraints: it proposes candidates, and scores them.

The constraints read only the tokens that are proposed, a few for each hypothesis.
Shapes: B open sentences, K slots, N rows that were scored, V tokens, C candidates.
A candidate is `slot * V + token`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.guide import (
    NATS_PER_BYTE,
    NO_TOKEN,
    ConstraintProgress,
    Guide,
    GuidingPredictor,
    joint_progress,
)
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.search.candidates import NextScores
from wfstdec.search.policy import Beam, Policy
from wfstdec.search.shortlist import best_candidates

NO_CANDIDATE = -1
# A token that makes progress is rated by its score plus a bonus for each byte that it gains. These
# three bonuses pick the likeliest, one between, and the longest.
_BONUSES_PER_BYTE = (0.0, NATS_PER_BYTE, 1e3)
# A list of rewards may suggest more tokens than this, and then only the best few are rated.
_LONG_LIST = 1000
_KEPT_OF_LONG_LIST = 8


class Candidates(NamedTuple):
    """All are (B, C)."""

    parent: Tensor
    token: Tensor
    total: Tensor  # minus infinity where there is none
    progress: ConstraintProgress


class _Constraint(NamedTuple):
    """A member of the ensemble that guides the search."""

    predictor: GuidingPredictor
    weight: float
    guide: Guide
    states: Tensor  # (N,): the guide's


def guiding_predictors(scorer: EnsembleScorer) -> list[GuidingPredictor]:
    predictors = (member.predictor for member in scorer.ensemble.members)
    return [predictor for predictor in predictors if isinstance(predictor, GuidingPredictor)]


class Expansion:
    """A *proposal* is a (B, any) tensor of candidates, padded with `NO_CANDIDATE`.

    `best_overall`, `best_of_each`, `endings`, `advancing` and `boundaries` make proposals, and
    `scored` gives their totals. `usable` masks the tokens of each sentence, if they differ. With a
    (B, 1) `credit`, a token of text counts for that much more in the proposals.
    """

    def __init__(
        self,
        policy: Policy,
        beam: Beam,
        scores: NextScores,
        usable: Tensor | None,
        credit: Tensor | None,
    ) -> None:
        self._policy = policy
        self._scorer = policy.scorer
        self._beam = beam
        self._credit = credit
        self._eos = policy.eos
        self._states = beam.state.masked_fill(~beam.is_live, 0).take(scores.slots)  # (N,)
        self._constraints: list[_Constraint] = []
        for member, guide, states in self._scorer.guides(self._states):
            assert isinstance(member.predictor, GuidingPredictor)
            self._constraints.append(_Constraint(member.predictor, member.weight, guide, states))
        self._unconstrained_scores = scores
        # A candidate's total is made of `_model_scores` and the guides' exact scores.
        # `proposal_scores` have only the cheap part of the guides'.
        self._model_scores = self._masked(scores, usable)
        self.proposal_scores = self._with_cheap_guide_scores(self._model_scores)

    @cached_property
    def progress(self) -> ConstraintProgress:
        """The (B, K) progress of the present hypotheses."""
        parts = [guide.progress(states) for _, _, guide, states in self._constraints]
        return ConstraintProgress.of(self._model_scores.spread(self._joint_progress(parts), 0))

    def best_overall(self, totals: Tensor, count: int) -> Tensor:
        """Proposes the `count` best candidates that go on, and any endings among them."""
        if self._credit is not None:
            totals = totals + self._credit * self._beam.length
        if self._scorer.ensemble.costly:
            dense = self.proposal_scores.dense()
            best, chosen = best_candidates(self._scorer, self._beam.state, totals, dense, count)
        else:
            best, chosen = self.proposal_scores.top(totals, count + totals.shape[1])
        return chosen.masked_fill_(best == FORBIDDEN, NO_CANDIDATE)

    def best_of_each(self, count: int) -> Tensor:
        """Proposes each hypothesis's `count` best tokens, and one more in case one is the end.

        Without these, a hypothesis that has paid more than the rest would have no way on.
        """
        if self._scorer.ensemble.costly:
            # Each row is treated as a sentence with a beam of one.
            states = self._states[:, None]
            totals = torch.zeros(len(states), 1, device=states.device)
            dense = self.proposal_scores.by_row()[:, None]
            best, tokens = best_candidates(self._scorer, states, totals, dense, count)
        else:
            best, tokens = self.proposal_scores.top_of_rows(count + 1)
        return self._proposal(tokens, best > FORBIDDEN)

    def endings(self) -> Tensor:
        """Proposes the end of sentence for each hypothesis."""
        tokens = torch.full_like(self._states, self._eos)[:, None]
        return self._proposal(tokens, tokens != NO_TOKEN)

    def advancing(self) -> Tensor:
        tokens = self.advancing_tokens()
        return self._proposal(tokens, tokens != NO_TOKEN)

    def advancing_tokens(self) -> Tensor:
        """Returns a few tokens for each of the N rows that lead towards an end, or a reward."""
        # Each guide has its own few, or a pattern's easy steps would hide those of a term.
        suggestions = (guide.advancing(states) for _, _, guide, states in self._constraints)
        return torch.cat([self._best_suggested(tokens, gains) for tokens, gains in suggestions], 1)

    def boundaries(self) -> Tensor:
        tokens = self.boundary_tokens()
        return self._proposal(tokens, tokens != NO_TOKEN)

    def boundary_tokens(self) -> Tensor:
        """After a term, returns the (N, 1) best token that ends its word.

        A model might otherwise run the term on into a longer word, which would not count.
        """
        rows = self._rows_where(self.progress.needs_boundary > 0)
        by_row = torch.full_like(self._row_numbers, NO_TOKEN)
        if not len(rows):
            return by_row
        is_within_word = ~self._breaks_word
        best, tokens = self.proposal_scores.of_rows(rows).forbidding(is_within_word).top_of_rows(1)
        return by_row.index_copy_(0, rows, tokens.masked_fill(best == FORBIDDEN, NO_TOKEN))

    def would_end(self, mask: Tensor) -> Tensor:
        """Marks the hypotheses of a (B, K) mask whose best token, unconstrained, is the end.

        A tie does not count, since with no model all tokens tie.
        """
        scores = self._unconstrained_scores
        rows = self._rows_where(mask)
        if scores is not self._model_scores and not self._policy.is_fixed:
            # An end that an allowed token beats is not worth a second look at all the tokens.
            _, best_allowed = self._model_scores.top_of_rows(1)
            rows = rows[best_allowed[rows, 0] == self._eos]
            best, tokens = scores.of_rows(rows).top_of_rows(2)
        else:
            best, tokens = scores.top_of_rows(2)
            best = best.index_select(0, rows)
            tokens = tokens.index_select(0, rows)
        is_end = (tokens[:, 0] == self._eos) & (best[:, 0] > best[:, 1])
        by_row = is_end.new_zeros(len(self._states)).index_copy_(0, rows, is_end)
        return scores.spread(by_row, False) & mask

    def banned_favourites(self) -> Tensor:
        """Returns the models' (B, K) best tokens, where they finish or end a banned word.

        It gives `NO_TOKEN` elsewhere, and where another constraint refuses the token anyway.
        """
        _, best_tokens = self._unconstrained_scores.top_of_rows(1)
        tokens = best_tokens[:, 0]
        is_within_word = ~self._breaks_word[tokens]
        is_banned = torch.zeros_like(is_within_word)
        is_refused_anyway = torch.zeros_like(is_within_word)
        for predictor, _, guide, states in self._constraints:
            scores, progress = guide.peek(states, tokens)
            if predictor.has_bans:
                # A text cannot end on a banned word, so its distance is then above 0.
                finishes_word = is_within_word & (ConstraintProgress.of(progress).distance > 0)
                is_banned |= finishes_word | (scores == FORBIDDEN)
            else:
                is_refused_anyway |= (scores == FORBIDDEN) & (tokens != self._eos)
        is_banned &= ~is_refused_anyway
        return self._model_scores.spread(tokens.where(is_banned, NO_TOKEN), NO_TOKEN)

    def scored(self, proposals: Sequence[Tensor]) -> Candidates:
        """Returns each distinct candidate, with its exact total and its progress."""
        candidates = torch.cat(list(proposals), 1).sort(1).values
        is_padding = candidates == NO_CANDIDATE
        is_padding[:, 1:] |= candidates[:, 1:] == candidates[:, :-1]
        parent, token = self._model_scores.slots_and_tokens(candidates.clamp_(min=0))
        row = self._model_scores.rows.gather(1, parent)
        total = self._beam.total.gather(1, parent) + self._model_scores.at(row, token)
        total.masked_fill_(is_padding, FORBIDDEN)

        live = self._policy.live_rows((total > FORBIDDEN).flatten())
        scores, live_progress = self._peek(row.take(live), token.take(live))
        total.view(-1).index_add_(0, live, scores)
        progress = live_progress.new_zeros(total.numel(), live_progress.shape[1])
        progress = progress.index_copy_(0, live, live_progress).unflatten(0, total.shape)
        return Candidates(parent, token, total, ConstraintProgress.of(progress))

    def exact(self, rows: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the full scores of some rows' tokens, in any shape, and the progress after."""
        scores, progress = self._peek(rows.flatten(), tokens.flatten())
        full_scores = self._model_scores.at(rows, tokens) + scores.view(tokens.shape)
        return full_scores, progress.unflatten(0, tokens.shape)

    def _best_suggested(self, tokens: Tensor, gains: Tensor) -> Tensor:
        """Picks from each row's suggested tokens the best under each of the bonuses."""
        if tokens.shape[1] > _LONG_LIST:
            # The raw values rank a row's tokens as its scores do, and are quicker to read.
            values = self.proposal_scores.values.gather(1, tokens.clamp(min=0))
            values = values.add(gains, alpha=NATS_PER_BYTE)
            values.masked_fill_(tokens == NO_TOKEN, FORBIDDEN)
            kept = values.topk(_KEPT_OF_LONG_LIST).indices
            tokens = tokens.gather(1, kept)
            gains = gains.gather(1, kept)
        scores = self.proposal_scores.at(self._row_numbers, tokens.clamp(min=0))
        scores.masked_fill_(tokens == NO_TOKEN, FORBIDDEN)
        ratings = torch.stack([scores.add(gains, alpha=bonus) for bonus in _BONUSES_PER_BYTE], 1)
        best, chosen = ratings.max(2)
        return tokens.gather(1, chosen).masked_fill_(best == FORBIDDEN, NO_TOKEN)

    def _peek(self, rows: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the guides' and the costly predictors' summed scores, and the progress."""
        total = torch.zeros(len(rows), device=rows.device)
        parts = []
        for _, weight, guide, states in self._constraints:
            scores, progress = guide.peek(states.take(rows), tokens)
            if weight != 1:
                scores = scores.where(scores == FORBIDDEN, scores * weight)
            total += scores
            parts.append(progress)
        if self._scorer.ensemble.costly:
            allowed = self._policy.live_rows(total > FORBIDDEN)
            states = self._states[rows[allowed]]
            floors = torch.full_like(total[allowed], FORBIDDEN)
            costly = self._scorer.costly_scores(states, tokens[allowed], floors, with_guides=False)
            total.index_add_(0, allowed, costly)
        return total, self._joint_progress(parts)

    def _joint_progress(self, parts: list[Tensor]) -> Tensor:
        """Sums the guides' progress. If any has rewards, only those count in the reward fields."""
        if any(constraint.predictor.has_rewards for constraint in self._constraints):
            for (predictor, weight, _, _), stacked in zip(self._constraints, parts, strict=True):
                reward_weight = weight if predictor.has_rewards else 0.0
                progress = ConstraintProgress.of(stacked)
                progress.score.nan_to_num_(neginf=0).mul_(reward_weight)
                progress.offer.mul_(reward_weight)
                progress.to_reward.mul_(predictor.has_rewards)
        return parts[0] if len(parts) == 1 else joint_progress(torch.stack(parts, 1))

    def _masked(self, scores: NextScores, usable: Tensor | None) -> NextScores:
        """Forbids what the guides' masks refuse, and the stand-ins that no guide has a use for."""
        constraints = self._constraints
        masks = [guide.forbidden(states) for _, _, guide, states in constraints]
        if usable is not None:
            sentences = self._beam.sentence.expand(scores.shape).take(scores.slots)
            masks.append(~usable[sentences])
        elif constraints[0].predictor.stand_ins:
            wanted = [guide.wanted_stand_ins(states) for _, _, guide, states in constraints]
            unwanted = ~torch.stack(wanted).any(0)
            scores.values[:, -unwanted.shape[1] :].masked_fill_(unwanted, FORBIDDEN)
        for mask in masks:
            if mask is not None:
                scores = scores.forbidding(mask)
        return scores

    def _with_cheap_guide_scores(self, scores: NextScores) -> NextScores:
        """Adds what the guides can tell of all tokens, and any credit. `scores` are not changed."""
        adding = [constraint for constraint in self._constraints if constraint.predictor.adds_rows]
        if not adding and self._credit is None:
            return scores
        scores = replace(scores, values=scores.values.clone())
        for constraint in adding:
            constraint.guide.constrain(constraint.states, scores.values)
        if self._credit is not None:
            scores.penalise(self._policy.settings.rules.nonterminals, self._credit)
        return scores

    def _proposal(self, tokens: Tensor, is_valid: Tensor) -> Tensor:
        """Turns (N, any) tokens into a proposal."""
        scores = self._model_scores
        slots = scores.slots % scores.shape[1]
        candidates = tokens + slots[:, None] * scores.vocabulary_size
        return scores.spread(candidates.where(is_valid, NO_CANDIDATE), NO_CANDIDATE).flatten(1)

    def _rows_where(self, mask: Tensor) -> Tensor:
        """Returns the rows of the slots in a (B, K) mask, or all rows if shapes are fixed."""
        return self._policy.live_rows(mask.take(self._model_scores.slots))

    @property
    def _breaks_word(self) -> Tensor:
        return self._constraints[0].predictor.breaks_word

    @cached_property
    def _row_numbers(self) -> Tensor:
        return torch.arange(len(self._states), device=self._states.device)[:, None]
