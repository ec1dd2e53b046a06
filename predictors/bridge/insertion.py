"""`Transduced` with syntax inside: the transducer copies subwords, and deletes non-terminals.

It has one state, so a path is just an inner prefix and its score, and the inner beams keep a fixed
shape. A state's *closure* is its beam, with the runs of non-terminals that were explored from it.
Shapes: B sentences, K hypotheses of each, N rows, P paths in a beam, Z in a closure, V tokens.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from wfstdec.core.capture import Capturable, Run, power_of_two, run_eagerly
from wfstdec.core.ensemble import EnsembleScorer, InnerItems
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.results import PredictorScore
from wfstdec.core.shortcuts import InnerSearch
from wfstdec.core.tensors import Table, raise_rows, where
from wfstdec.predictors.bridge.runs import Competition, Insertions, RunSearch


class _PathSets(Capturable):
    """A row of paths for each state. Each path is a state of the inner predictor, and a score."""

    def __init__(self, width: int, device: torch.device) -> None:
        self.histories = Table(torch.zeros(0, width, dtype=torch.long, device=device))
        self.scores = Table(torch.zeros(0, width, device=device))

    def parts(self) -> Iterable[object]:
        return self.histories, self.scores

    @property
    def width(self) -> int:
        return self.scores.rows.shape[1]


class _Closures(_PathSets):
    """A state's row fills up as its runs are scored. An empty one has not been searched yet."""

    def __init__(self, width: int, device: torch.device) -> None:
        super().__init__(width, device)
        self.sizes = Table(torch.zeros(0, dtype=torch.long, device=device))

    def parts(self) -> Iterable[object]:
        return *super().parts(), self.sizes

    def add_states(self, count: int) -> None:
        for table in self.histories, self.scores, self.sizes:
            table.append(table.rows.new_zeros(count, *table.rows.shape[1:]))

    def add_paths(
        self, states: Tensor, earlier: Tensor, histories: Tensor, scores: Tensor
    ) -> Tensor:
        """Adds N paths, each after `earlier` others of its state. Gives the closures' new sizes."""
        is_path = scores > FORBIDDEN
        sizes = self.sizes.rows
        # The last column is never read, so it takes the dead rows.
        columns = (sizes[states] + earlier).masked_fill_(~is_path, self.width - 1)
        self.histories.rows[states, columns] = histories
        self.scores.rows[states, columns] = scores
        sizes.index_add_(0, states, is_path.long())
        return sizes[states]

    def make_room(self, paths: int) -> None:
        if paths >= self.width:
            width = power_of_two(paths + 1)
            self.histories.widen(width)
            self.scores.widen(width)

    def of(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The (N, Z) histories and scores. The first inner root stands in where there is none."""
        is_empty = torch.arange(self.width, device=states.device) >= self.sizes.rows[states, None]
        histories = self.histories.rows.index_select(0, states)
        scores = self.scores.rows.index_select(0, states)
        return histories.masked_fill_(is_empty, 0), scores.masked_fill_(is_empty, FORBIDDEN)


class InsertionScorer(InnerSearch, Capturable):
    def __init__(self, insertions: Insertions, inner: EnsembleScorer) -> None:
        self._insertions = insertions
        self._inner = inner
        # Paths that end in different words, or reach one by different runs, are never equal.
        inner.merges_prefixes = False
        self._device = inner.roots.device
        self._beams = _PathSets(insertions.paths_kept, self._device)  # best first
        self._closures = _Closures(4 * insertions.width, self._device)
        self._search = RunSearch(insertions, inner, self._closures.add_paths)

        histories = inner.roots[:, None].repeat(1, insertions.paths_kept)
        scores = torch.full(histories.shape, FORBIDDEN, device=self._device)
        scores[:, 0] = 0
        self.roots = self._new_states(histories, scores)

    def parts(self) -> Iterable[object]:
        return self._inner, self._search, self._beams, self._closures

    def score_against(self, states: Tensor, totals: Tensor, scores: Tensor, run: Run) -> Tensor:
        competition = run(self._competition, states, totals, scores)
        best_next = self._close(states, totals > FORBIDDEN, competition, run)
        return self._steps(states.flatten(), best_next).view_as(scores)

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        unclosed = self._unclosed(states)
        best_next = self._close_alone(unclosed)
        if candidates is None and len(unclosed) == len(states):
            return self._steps(states, best_next[torch.searchsorted(unclosed, states)])

        histories, scores = self._closures.of(states)
        owner, column = (scores > FORBIDDEN).nonzero().unbind(1)
        tokens = None if candidates is None else self._insertions.tokens[candidates[owner]]
        totals = self._inner.score(histories[owner, column], tokens)
        totals += scores[owner, column, None]
        best_next = totals.new_full((len(states), totals.shape[1]), FORBIDDEN)
        raise_rows(best_next, owner, totals)
        if candidates is None:
            return self._steps(states, best_next)
        return best_next + self._insertions.arc_scores[candidates] - self._best_scores(states)

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        histories, scores = self._best_paths(states, tokens, self._insertions.paths_kept)
        rows = self.live_rows(scores.flatten() > FORBIDDEN)
        inner_tokens = self._insertions.tokens[tokens][rows // scores.shape[1]]
        extended = self._inner.extend(histories.flatten()[rows], inner_tokens)
        histories = histories.flatten().index_copy(0, rows, extended).view_as(scores)
        return self._new_states(histories.masked_fill_(scores == FORBIDDEN, 0), scores)

    def retain(self, states: Tensor) -> None:
        beams = self._beams.histories.rows[states]
        closures, _ = self._closures.of(states)
        self._inner.retain(torch.cat([beams.flatten(), closures.flatten()]))

    def inner_scores(self, states: Tensor) -> list[dict[str, PredictorScore]]:
        ends = torch.full_like(states, self._insertions.outer_eos)
        histories, scores = self._best_paths(states, ends, 1)
        reports = self._inner.inner_scores(histories[:, 0])
        can_end = (scores[:, 0] > FORBIDDEN).tolist()
        return [report if ends else {} for report, ends in zip(reports, can_end, strict=True)]

    def inner_items(self, states: Tensor) -> InnerItems:
        scores = self._beams.scores.rows[states]
        is_path = scores > FORBIDDEN
        histories = self._beams.histories.rows[states]
        return InnerItems(self._inner, is_path.nonzero()[:, 0], histories[is_path], scores[is_path])

    def _competition(self, states: Tensor, totals: Tensor, scores: Tensor) -> Competition:
        without_inner = totals - self._best_scores(states.flatten()).view_as(totals)
        return Competition.of_scores(self._insertions, without_inner, scores)

    def _close(
        self, states: Tensor, is_live: Tensor, competition: Competition, run: Run = run_eagerly
    ) -> Tensor:
        """Finds the closures of (B, K) states, and each one's best score with each inner token."""
        histories = self._beams.histories.rows[states]
        scores = self._beams.scores.rows[states].masked_fill_(~is_live[:, :, None], FORBIDDEN)
        make_room = self._closures.make_room
        return self._search.run(states, histories, scores, competition, make_room, run)

    def _close_alone(self, states: Tensor) -> Tensor:
        """With no competition, each state's closure serves any token."""
        if not len(states):
            return torch.empty(0, 0, device=self._device)
        is_live = torch.ones_like(states[:, None], dtype=torch.bool)
        return self._close(states[:, None], is_live, Competition.none(len(states), self._device))

    def _unclosed(self, states: Tensor) -> Tensor:
        return states[where(self._closures.sizes.rows[states] == 0)].unique()

    def _best_paths(self, states: Tensor, tokens: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Each closure's best paths over an outer token: their histories before it, and scores."""
        if not self.is_fixed:
            self._close_alone(self._unclosed(states))
        histories, scores = self._closures.of(states)
        scores += self._insertions.arc_scores[tokens, None]
        rows = self.live_rows(scores.flatten() > FORBIDDEN)
        inner_tokens = self._insertions.tokens[tokens][rows // scores.shape[1], None]
        steps = self._inner.score(histories.flatten()[rows], inner_tokens)
        scores.view(-1)[rows] += steps[:, 0]
        scores, columns = scores.topk(count)
        return histories.gather(1, columns), scores

    def _steps(self, states: Tensor, best_next: Tensor) -> Tensor:
        """The (N, V) scores of the outer tokens: the best path after each, less that before it."""
        scores = best_next.gather(1, self._insertions.tokens.expand(len(states), -1))
        return scores.add_(self._insertions.arc_scores).sub_(self._best_scores(states))

    def _best_scores(self, states: Tensor) -> Tensor:
        """(N, 1). It is zero for a state with no path, so that it can be subtracted."""
        return self._beams.scores.rows[states, :1].nan_to_num(neginf=0)

    def _new_states(self, histories: Tensor, scores: Tensor) -> Tensor:
        self._closures.add_states(len(scores))
        self._beams.histories.append(histories)
        return self._beams.scores.append(scores)
