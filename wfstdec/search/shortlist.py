"""Asks costly predictors only about the candidates that could enter the beam.

Candidates are listed by an upper bound on their totals, and the list grows until no other could
win. The bound starts as the cheap predictors' score. Where that is too flat to tell candidates
apart, as under a language model, costly predictors add bounds of their own.

Shapes: B sentences, K slots in the beam, V tokens, W candidates on the list.
A candidate is `slot * V + token`.
"""

from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.tensors import true_indices
from wfstdec.search.candidates import top

_GROWTH = 12
# Costly predictors' bounds cost extra model calls, so short lists are tried without them.
_LISTS_BEFORE_BOUNDS = 2


@runtime_checkable
class Bounding(Protocol):
    """A costly scorer that can bound all tokens for far less than it would take to score them."""

    def upper_bounds(self, states: Tensor) -> Tensor: ...


def best_candidates(
    scorer: EnsembleScorer, states: Tensor, totals: Tensor, scores: Tensor, wanted: int = 0
) -> tuple[Tensor, Tensor]:
    """Returns the best full totals and their candidates, given the cheap (B, K, V) scores.

    `states` and `totals` are (B, K). The result has `wanted + K` columns, so that K endings cannot
    crowd out the `wanted` best candidates that go on. Down to the last of those, it is the result
    of scoring everything. By default `wanted` is K.
    """
    _, slots, size = scores.shape
    wanted = min(wanted or slots, slots * size)
    kept = min(wanted + slots, slots * size)
    if not scorer.ensemble.costly:
        return top(totals, scores, kept)

    shortlist = _Shortlist(scorer, states, totals, scores, kept, wanted)
    width = wanted + 1
    lists_tried = 0
    while len(shortlist.open):
        if lists_tried == _LISTS_BEFORE_BOUNDS and shortlist.add_costly_bounds():
            width = wanted + 1
        shortlist.score(width, is_first=not lists_tried)
        width = _GROWTH * width + wanted + 1
        lists_tried += 1
    return shortlist.best, shortlist.chosen


class _Shortlist:
    def __init__(
        self,
        scorer: EnsembleScorer,
        states: Tensor,
        totals: Tensor,
        scores: Tensor,
        kept: int,
        wanted: int,
    ) -> None:
        self._wanted = wanted
        self._scorer = scorer
        self._states = states
        self._totals = totals
        self._scores = scores
        self.best = totals.new_full((len(totals), kept), FORBIDDEN)
        self.chosen = torch.zeros_like(self.best, dtype=torch.long)
        # The sentences in which an unlisted candidate could still win.
        # The fields after this one have a row for each of them.
        self.open = torch.arange(len(totals), device=totals.device)
        self._floors = self.best[:, :1].clone()  # what a candidate has to beat
        # A token's score is at most its entry in `_bounds` plus `_constant_bound`, which stands
        # for the costly predictors that have given no bounds of their own.
        self._bounds = scores
        self._constant_bound = scorer.ensemble.costly_step_upper_bound
        self._member_bounds: dict[int, Tensor] = {}

    def score(self, width: int, is_first: bool) -> None:
        """Scores the `width` candidates with the best bounds, and closes the sentences it can."""
        _, slots, size = self._scores.shape
        bounds, listed = top(self._totals[self.open], self._bounds, min(width, slots * size))
        bounds = torch.where(bounds > FORBIDDEN, bounds + self._constant_bound, bounds)  # (open, W)
        unlisted = bounds[:, -1:].clone()  # an upper bound on all that is not on the list
        if width >= slots * size:
            unlisted.fill_(FORBIDDEN)
        # A candidate below the best unlisted bound cannot close its sentence, so it may be given
        # up until a longer list asks again. A poor floor then never leads to long inner searches.
        floors = self._floors if is_first else self._floors.maximum(unlisted)

        best = self.best[self.open]
        chosen = self.chosen[self.open]
        is_scored = listed[:, :, None] == chosen.masked_fill(best == FORBIDDEN, -1)[:, None]
        row, column = ((bounds > self._floors) & ~is_scored.any(2)).nonzero().unbind(1)
        new_totals = torch.full_like(bounds, FORBIDDEN)
        new_totals[row, column] = self._full_totals(row, listed[row, column], floors[row, 0])

        best, order = torch.cat([best, new_totals], 1).topk(best.shape[1])
        chosen = torch.cat([chosen, listed], 1).gather(1, order)
        self.best[self.open] = best
        self.chosen[self.open] = chosen
        is_end = chosen % size == self._scorer.ensemble.vocabulary.eos
        self._floors = best.masked_fill(is_end, FORBIDDEN).topk(self._wanted).values[:, -1:]
        self._keep_open(true_indices(unlisted[:, 0] > self._floors[:, 0]))

    def add_costly_bounds(self) -> bool:
        """Tightens the bounds by asking the costly members. Returns whether any had bounds."""
        totals = self._totals[self.open].flatten()
        live = true_indices(totals > FORBIDDEN)
        parts = self._scorer.member_states(self._states[self.open].flatten()[live])
        self._constant_bound = 0.0
        for index, member in enumerate(self._scorer.ensemble.members):
            scorer, states = parts[index]
            if not member.predictor.costly:
                continue
            weight_keeps_bounds = member.weight > 0 and member.nonterminal_factor == 1
            if isinstance(scorer, Bounding) and weight_keeps_bounds:
                bounds = totals.new_zeros(len(totals), self._scores.shape[2])
                bounds[live] = scorer.upper_bounds(states) * member.weight
                self._member_bounds[index] = bounds.view(len(self.open), -1)
                self._bounds = self._bounds + bounds.view_as(self._bounds)
            else:
                self._constant_bound += member.costly_upper_bound
        return bool(self._member_bounds)

    def _full_totals(self, rows: Tensor, candidates: Tensor, floors: Tensor) -> Tensor:
        """Adds the costly scores. A total below its floor may be given as minus infinity."""
        sentences = self.open[rows]
        slots = candidates // self._scores.shape[2]
        tokens = candidates % self._scores.shape[2]
        cheap = self._totals[sentences, slots] + self._scores[sentences, slots, tokens]
        bounds = {index: bound[rows, candidates] for index, bound in self._member_bounds.items()}
        states = self._states[sentences, slots]
        return cheap + self._scorer.costly_scores(states, tokens, floors - cheap, bounds)

    def _keep_open(self, rows: Tensor) -> None:
        if len(rows) < len(self.open):
            self.open = self.open[rows]
            self._floors = self._floors[rows]
            self._bounds = self._bounds[rows]
            for index, bound in self._member_bounds.items():
                self._member_bounds[index] = bound[rows]
