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
from wfstdec.core.tensors import where
from wfstdec.search.candidates import top

_GROWTH = 12
# Costly predictors' bounds take some rows of their models, so short lists are tried without them.
_LISTS_BEFORE_BOUNDS = 2


@runtime_checkable
class Bounding(Protocol):
    """A costly scorer that can bound all tokens for far less than it would take to score them."""

    def upper_bounds(self, states: Tensor) -> Tensor: ...


def best_candidates(
    scorer: EnsembleScorer, states: Tensor, totals: Tensor, scores: Tensor, wanted: int = 0
) -> tuple[Tensor, Tensor]:
    """The best totals and their candidates, given cheap predictors' (B, K, V) scores.

    Down to the `wanted` best that do not end the sentence, by default K, the result is that of
    scoring everything. It has room for K more.
    """
    _, slots, size = scores.shape
    wanted = min(wanted or slots, slots * size)
    kept = min(wanted + slots, slots * size)
    if not scorer.ensemble.costly:
        return top(totals, scores, kept)

    shortlist = _Shortlist(scorer, states, totals, scores, kept, wanted)
    width = wanted + 1
    lists = 0
    while len(shortlist.open):
        if lists == _LISTS_BEFORE_BOUNDS and shortlist.add_costly_bounds():
            width = wanted + 1
        shortlist.score(width, is_first=not lists)
        width = _GROWTH * width + wanted + 1
        lists += 1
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
        # The sentences in which an unlisted candidate could still win. The rest have a row each.
        self.open = torch.arange(len(totals), device=totals.device)
        self._floors = self.best[:, :1].clone()  # what a candidate has to beat
        self._bounds = scores  # of each step, but for `_unbounded`
        self._unbounded = scorer.ensemble.highest_costly_step
        self._member_bounds: dict[int, Tensor] = {}

    def score(self, width: int, is_first: bool) -> None:
        """Scores the `width` candidates with the best bounds, and closes the sentences it can."""
        _, slots, size = self._scores.shape
        bounds, listed = top(self._totals[self.open], self._bounds, min(width, slots * size))
        bounds = torch.where(bounds > FORBIDDEN, bounds + self._unbounded, bounds)  # (open, W)
        unlisted = bounds[:, -1:].clone()
        if width >= slots * size:
            unlisted.fill_(FORBIDDEN)
        # A candidate below the best unlisted bound cannot close its sentence, so it may be given
        # up until a longer list asks again. A poor floor then never leads to long inner searches.
        floors = self._floors if is_first else self._floors.maximum(unlisted)

        best = self.best[self.open]
        chosen = self.chosen[self.open]
        is_scored = listed[:, :, None] == chosen.masked_fill(best == FORBIDDEN, -1)[:, None]
        row, column = ((bounds > self._floors) & ~is_scored.any(2)).nonzero().unbind(1)
        found = torch.full_like(bounds, FORBIDDEN)
        found[row, column] = self._full_totals(row, listed[row, column], floors[row, 0])

        best, order = torch.cat([best, found], 1).topk(best.shape[1])
        chosen = torch.cat([chosen, listed], 1).gather(1, order)
        self.best[self.open] = best
        self.chosen[self.open] = chosen
        is_end = chosen % size == self._scorer.ensemble.vocabulary.eos
        self._floors = best.masked_fill(is_end, FORBIDDEN).topk(self._wanted).values[:, -1:]
        self._keep_open(where(unlisted[:, 0] > self._floors[:, 0]))

    def add_costly_bounds(self) -> bool:
        """Returns whether any member had them."""
        totals = self._totals[self.open].flatten()
        live = where(totals > FORBIDDEN)
        parts = self._scorer.member_states(self._states[self.open].flatten()[live])
        self._unbounded = 0.0
        for index, member in enumerate(self._scorer.ensemble.members):
            scorer, states = parts[index]
            if not member.predictor.costly:
                continue
            if (
                isinstance(scorer, Bounding)
                and member.weight > 0
                and member.nonterminal_factor == 1
            ):
                bounds = totals.new_zeros(len(totals), self._scores.shape[2])
                bounds[live] = scorer.upper_bounds(states) * member.weight
                self._member_bounds[index] = bounds.view(len(self.open), -1)
                self._bounds = self._bounds + bounds.view_as(self._bounds)
            else:
                self._unbounded += member.highest_costly
        return bool(self._member_bounds)

    def _full_totals(self, rows: Tensor, candidates: Tensor, floors: Tensor) -> Tensor:
        """Any below its floor may be given as minus infinity."""
        sentences = self.open[rows]
        slots = candidates // self._scores.shape[2]
        tokens = candidates % self._scores.shape[2]
        cheap = self._totals[sentences, slots] + self._scores[sentences, slots, tokens]
        bounds = {index: each[rows, candidates] for index, each in self._member_bounds.items()}
        states = self._states[sentences, slots]
        return cheap + self._scorer.costly_scores(states, tokens, floors - cheap, bounds)

    def _keep_open(self, rows: Tensor) -> None:
        if len(rows) < len(self.open):
            self.open = self.open[rows]
            self._floors = self._floors[rows]
            self._bounds = self._bounds[rows]
            self._member_bounds = {index: each[rows] for index, each in self._member_bounds.items()}
