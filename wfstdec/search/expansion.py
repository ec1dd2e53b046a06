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

from wfstdec.core.ensemble import Member
from wfstdec.core.guide import (
    BYTE_PRICE,
    NO_TOKEN,
    ConstraintProgress,
    GuidingPredictor,
    joint_progress,
)
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.search.candidates import NextScores
from wfstdec.search.policy import Beam, Policy
from wfstdec.search.shortlist import best_candidates

NO_CANDIDATE = -1
# Of the tokens that make progress, the likeliest, the longest and one between are proposed.
_SUGGESTION_PRICES = (0.0, BYTE_PRICE, 1e3)
# Of more than this many, as a list of rewards gives, only the best few are looked at.
_LONG_LIST, _KEPT_OF_LIST = 1000, 8


class Candidates(NamedTuple):
    """All are (B, C)."""

    parent: Tensor
    token: Tensor
    total: Tensor  # minus infinity where there is none
    progress: ConstraintProgress


class Expansion:
    """Each proposal is (B, some) candidates. `usable` has each sentence's own tokens, if given.

    With a (B, 1) `credit`, a token of text counts for that much more in the proposals.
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
        self._size = scores.values.shape[1]
        self._eos = self._scorer.ensemble.vocabulary.eos
        self._states = self._by_row(beam.state.masked_fill(~beam.is_live, 0), scores)
        self._guides = self._scorer.guides(self._states)
        self._predictors = [_guiding(member) for member, _, _ in self._guides]
        self._unconstrained = scores
        # A candidate's total is made of `_models` and the guides' exact scores. `guided` has the
        # part of those that is cheap, and serves only to propose.
        self._models = self._masked(scores, usable)
        self.guided = self._with_rows(self._models)

    @cached_property
    def progress(self) -> ConstraintProgress:
        """The (B, K) hypotheses' own."""
        parts = [guide.progress(states) for _, guide, states in self._guides]
        return ConstraintProgress.of(self._models.spread(self._joint(parts), 0))

    def best_overall(self, totals: Tensor, count: int) -> Tensor:
        """The `count` best that go on, and any endings among them."""
        if self._credit is not None:
            totals = totals + self._credit * self._beam.length
        if self._scorer.ensemble.costly:
            states, dense = self._beam.state, self.guided.dense()
            best, chosen = best_candidates(self._scorer, states, totals, dense, count)
        else:
            best, chosen = self.guided.top(totals, count + totals.shape[1])
        return chosen.masked_fill_(best == FORBIDDEN, NO_CANDIDATE)

    def best_of_each(self, count: int) -> Tensor:
        """Without these, a hypothesis that has paid more than the rest would have no way on."""
        return self._proposed(*self._top_of_rows(self.guided, self._states, count))

    def endings(self) -> Tensor:
        tokens = torch.full_like(self._states, self._eos)[:, None]
        return self._proposed(torch.zeros_like(tokens), tokens)

    def advancing(self) -> Tensor:
        tokens = self.advancing_tokens()
        return self._proposed(torch.where(tokens == NO_TOKEN, FORBIDDEN, 0.0), tokens)

    def advancing_tokens(self) -> Tensor:
        """The (N, some) that lead towards an end, or a reward."""
        # Each guide has its say, or a pattern's easy steps would hide those of a term.
        by_guide = [self._suggested(*guide.advancing(states)) for _, guide, states in self._guides]
        return torch.cat(by_guide, 1)

    def _suggested(self, tokens: Tensor, gains: Tensor) -> Tensor:
        if tokens.shape[1] > _LONG_LIST:
            # The raw values rank a row's tokens as its scores do, and are quicker to read.
            values = self.guided.values.gather(1, tokens.clamp(min=0)).add(gains, alpha=BYTE_PRICE)
            kept = values.masked_fill_(tokens == NO_TOKEN, FORBIDDEN).topk(_KEPT_OF_LIST).indices
            tokens, gains = tokens.gather(1, kept), gains.gather(1, kept)
        scores = self.guided.at(self._row_numbers, tokens.clamp(min=0))
        scores.masked_fill_(tokens == NO_TOKEN, FORBIDDEN)
        ranks = torch.stack([scores.add(gains, alpha=price) for price in _SUGGESTION_PRICES], 1)
        best, chosen = ranks.max(2)
        return tokens.gather(1, chosen).masked_fill_(best == FORBIDDEN, NO_TOKEN)

    def boundaries(self) -> Tensor:
        tokens = self.boundary_tokens()
        return self._proposed(torch.where(tokens == NO_TOKEN, FORBIDDEN, 0.0), tokens)

    def boundary_tokens(self) -> Tensor:
        """After a term, the (N, 1) best token that ends its word, which a model may not want."""
        rows = self._rows_where(self.progress.owes_boundary > 0)
        every = torch.full_like(self._row_numbers, NO_TOKEN)
        if not len(rows):
            return every
        within_word = ~self._predictors[0].breaks_word
        best, tokens = self.guided.of_rows(rows).forbidding(within_word).top_of_rows(1)
        return every.index_copy_(0, rows, tokens.masked_fill(best == FORBIDDEN, NO_TOKEN))

    def would_end(self, asked: Tensor) -> Tensor:
        """Of the (B, K) hypotheses that are `asked` about, those that the models would end.

        A tie does not count, since with no model all tokens tie.
        """
        scores, rows = self._unconstrained, self._rows_where(asked)
        if scores is not self._models and not self._policy.is_fixed:
            # An end that an allowed token beats is not worth a second look at all the tokens.
            rows = rows[self._models.top_of_rows(1)[1][rows, 0] == self._eos]
            best, tokens = scores.of_rows(rows).top_of_rows(2)
        else:
            best, tokens = (each.index_select(0, rows) for each in scores.top_of_rows(2))
        ends = (tokens[:, 0] == self._eos) & (best[:, 0] > best[:, 1])
        by_row = ends.new_zeros(len(self._states)).index_copy_(0, rows, ends)
        return scores.spread(by_row, False) & asked

    def banned_favourites(self) -> Tensor:
        """The (B, K) tokens that the models like best, where they finish or end a banned word."""
        tokens = self._unconstrained.top_of_rows(1)[1][:, 0]
        is_within_word = ~self._predictors[0].breaks_word[tokens]
        is_banned = torch.zeros_like(is_within_word)
        is_refused_anyway = torch.zeros_like(is_within_word)
        for member, guide, states in self._guides:
            scores, progress = guide.peek(states, tokens)
            if _guiding(member).bans:
                is_finished = is_within_word & (ConstraintProgress.of(progress).distance > 0)
                is_banned |= is_finished | (scores == FORBIDDEN)
            else:
                is_refused_anyway |= (scores == FORBIDDEN) & (tokens != self._eos)
        is_banned &= ~is_refused_anyway
        return self._models.spread(tokens.where(is_banned, NO_TOKEN), NO_TOKEN)

    def scored(self, proposals: Sequence[Tensor]) -> Candidates:
        """Each distinct candidate's exact total, and its progress."""
        numbers = torch.cat(list(proposals), 1).sort(1).values
        is_missing = numbers == NO_CANDIDATE
        is_missing[:, 1:] |= numbers[:, 1:] == numbers[:, :-1]
        numbers.clamp_(min=0)
        parent, token = numbers // self._size, numbers % self._size
        row = self._models.rows.gather(1, parent)
        total = self._beam.total.gather(1, parent) + self._models.at(row, token)
        total.masked_fill_(is_missing, FORBIDDEN)

        asked = self._policy.live_rows((total > FORBIDDEN).flatten())
        scores, progress = self._peek(row.take(asked), token.take(asked))
        total.view(-1).index_add_(0, asked, scores)
        every = progress.new_zeros(total.numel(), progress.shape[1]).index_copy_(0, asked, progress)
        progress = every.unflatten(0, total.shape)
        return Candidates(parent, token, total, ConstraintProgress.of(progress))

    def exact(self, rows: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The whole scores of some rows' tokens, in any shape, and the progress after them."""
        scores, progress = self._peek(rows.flatten(), tokens.flatten())
        whole = self._models.at(rows, tokens) + scores.view(tokens.shape)
        return whole, progress.unflatten(0, tokens.shape)

    def _peek(self, rows: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """All that the cheap predictors left out of some tokens' scores, and the progress."""
        total = torch.zeros(len(rows), device=rows.device)
        parts = []
        for member, guide, states in self._guides:
            scores, progress = guide.peek(states.take(rows), tokens)
            if member.weight != 1:
                scores = scores.where(scores == FORBIDDEN, scores * member.weight)
            total += scores
            parts.append(progress)
        if self._scorer.ensemble.costly:
            allowed = self._policy.live_rows(total > FORBIDDEN)
            states, floors = self._states[rows[allowed]], torch.full_like(total[allowed], FORBIDDEN)
            others = self._scorer.costly_scores(states, tokens[allowed], floors, with_guides=False)
            total.index_add_(0, allowed, others)
        return total, self._joint(parts)

    def _joint(self, parts: list[Tensor]) -> Tensor:
        """`earned` and `offer` are weighted, and count only the guides that offer rewards."""
        if any(predictor.has_offers for predictor in self._predictors):
            for (member, _, _), stacked in zip(self._guides, parts, strict=True):
                has_offers = _guiding(member).has_offers
                progress = ConstraintProgress.of(stacked)
                progress.earned.nan_to_num_(neginf=0).mul_(member.weight * has_offers)
                progress.offer.mul_(member.weight * has_offers)
                progress.to_reward.mul_(has_offers)
        return parts[0] if len(parts) == 1 else joint_progress(torch.stack(parts, 1))

    def _masked(self, scores: NextScores, usable: Tensor | None) -> NextScores:
        masks = [guide.forbidden(states) for _, guide, states in self._guides]
        if usable is not None:
            sentences = self._by_row(self._beam.sentence.expand(scores.shape), scores)
            masks.append(~usable[sentences])
        elif self._predictors[0].stand_ins:
            wanted = [guide.wanted_stand_ins(states) for _, guide, states in self._guides]
            unwanted = ~torch.stack(wanted).any(0)
            scores.values[:, -unwanted.shape[1] :].masked_fill_(unwanted, FORBIDDEN)
        for mask in masks:
            if mask is not None:
                scores = scores.forbidding(mask)
        return scores

    def _with_rows(self, scores: NextScores) -> NextScores:
        adding = [each for each in self._guides if _guiding(each[0]).adds_rows]
        if not adding and self._credit is None:
            return scores
        guided = replace(scores, values=scores.values.clone())
        for _, guide, states in adding:
            guide.constrain(states, guided.values)
        if self._credit is not None:
            guided.penalise(self._policy.settings.rules.nonterminals, self._credit)
        return guided

    def _top_of_rows(self, scores: NextScores, states: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The `count` best tokens that go on, and one more, which may be the end."""
        if not self._scorer.ensemble.costly:
            return scores.top_of_rows(count + 1)
        totals = torch.zeros(len(states), 1, device=states.device)
        dense = scores.by_row()[:, None]
        return best_candidates(self._scorer, states[:, None], totals, dense, count)

    def _proposed(self, scores: Tensor, tokens: Tensor) -> Tensor:
        """From (N, some) tokens, of which those that score minus infinity are left out."""
        slots = self._models.slots % self._models.shape[1]
        numbers = (tokens + slots[:, None] * self._size).where(scores > FORBIDDEN, NO_CANDIDATE)
        return self._models.spread(numbers, NO_CANDIDATE).flatten(1)

    def _rows_where(self, mask: Tensor) -> Tensor:
        return self._policy.live_rows(self._by_row(mask, self._models))

    @cached_property
    def _row_numbers(self) -> Tensor:
        return torch.arange(len(self._states), device=self._states.device)[:, None]

    @staticmethod
    def _by_row(by_slot: Tensor, scores: NextScores) -> Tensor:
        return by_slot.take(scores.slots)


def _guiding(member: Member) -> GuidingPredictor:
    assert isinstance(member.predictor, GuidingPredictor)
    return member.predictor
