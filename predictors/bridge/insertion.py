"""`Transduced` with syntax inside: the transducer copies subwords, and deletes non-terminals.

Seen from the outer text, the non-terminals are inserted. The transducer has one state, so a path is
just an inner prefix and its score, and the inner beams keep a fixed shape.

A step has two parts. Scoring a state has `runs.py` find its *closure*: the paths that go on from
its beam by non-terminals alone. Extending it moves the best of those over the chosen word.
Shapes: B sentences, K hypotheses of each, N rows, V tokens.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from wfstdec.core.capture import Capturable, Run, run_eagerly
from wfstdec.core.ensemble import EnsembleScorer, InnerItems
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.results import PredictorScore
from wfstdec.core.shortcuts import InnerSearch
from wfstdec.core.tensors import true_indices, update_row_maxima
from wfstdec.predictors.bridge.closures import Closures, PathSets
from wfstdec.predictors.bridge.runs import Competition, Insertions, RunSearch

# A closure starts with room for this many paths for each slot of the inner beam, and may grow.
_FIRST_CLOSURE_PATHS = 4


class InsertionScorer(InnerSearch, Capturable):
    def __init__(self, insertions: Insertions, inner: EnsembleScorer) -> None:
        self._insertions = insertions
        self._inner = inner
        # Paths that end in different words, or reach one by different runs, are never equal.
        inner.merges_prefixes = False
        self._device = inner.roots.device
        self._beams = PathSets(insertions.paths_kept, self._device)  # best first
        self._closures = Closures(_FIRST_CLOSURE_PATHS * insertions.width, self._device)
        self._search = RunSearch(insertions, inner, self._closures)

        # A root's beam has one path, the empty prefix.
        histories = inner.roots[:, None].repeat(1, insertions.paths_kept)
        scores = torch.full(histories.shape, FORBIDDEN, device=self._device)
        scores[:, 0] = 0
        self.roots = self._new_states(histories, scores)

    def parts(self) -> Iterable[object]:
        return self._inner, self._search, self._beams, self._closures

    def score_against(self, states: Tensor, totals: Tensor, scores: Tensor, run: Run) -> Tensor:
        competition = run(self._competition, states, totals, scores)
        best_next = self._close(states, totals > FORBIDDEN, competition, run)
        return self._token_scores(states.flatten(), best_next).view_as(scores)

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        """Serves a caller that has no scores of other predictors to prune by."""
        unclosed = self._unclosed(states)
        best_next = self._close_alone(unclosed)
        if candidates is None and len(unclosed) == len(states):
            return self._token_scores(states, best_next[torch.searchsorted(unclosed, states)])

        # Some closures were found earlier, so their paths are scored again.
        histories, scores = self._closures.paths(states)
        owner, column = (scores > FORBIDDEN).nonzero().unbind(1)
        tokens = None if candidates is None else self._insertions.tokens[candidates[owner]]
        totals = self._inner.score(histories[owner, column], tokens)
        totals += scores[owner, column, None]
        best_next = totals.new_full((len(states), totals.shape[1]), FORBIDDEN)
        update_row_maxima(best_next, owner, totals)
        if candidates is None:
            return self._token_scores(states, best_next)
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
        closures, _ = self._closures.paths(states)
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
        """Finds the closures of (B, K) states.

        Returns the (B * K, V) score of each closure's best path after each inner token.
        """
        histories = self._beams.histories.rows[states]
        scores = self._beams.scores.rows[states].masked_fill_(~is_live[:, :, None], FORBIDDEN)
        return self._search.explore(states, histories, scores, competition, run)

    def _close_alone(self, states: Tensor) -> Tensor:
        """Finds closures that serve any token, by searching each state with no competition."""
        if not len(states):
            return torch.empty(0, 0, device=self._device)
        is_live = torch.ones_like(states[:, None], dtype=torch.bool)
        return self._close(states[:, None], is_live, Competition.none(len(states), self._device))

    def _unclosed(self, states: Tensor) -> Tensor:
        return states[true_indices(self._closures.sizes.rows[states] == 0)].unique()

    def _best_paths(self, states: Tensor, tokens: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Finds each closure's `count` best paths over one outer token.

        Returns their histories before the token, and their scores after it.
        """
        if not self.is_fixed:
            self._close_alone(self._unclosed(states))
        histories, scores = self._closures.paths(states)
        scores += self._insertions.arc_scores[tokens, None]
        rows = self.live_rows(scores.flatten() > FORBIDDEN)
        inner_tokens = self._insertions.tokens[tokens][rows // scores.shape[1], None]
        steps = self._inner.score(histories.flatten()[rows], inner_tokens)
        scores.view(-1)[rows] += steps[:, 0]
        scores, columns = scores.topk(count)
        return histories.gather(1, columns), scores

    def _token_scores(self, states: Tensor, best_next: Tensor) -> Tensor:
        """Scores the (N, V) outer tokens: the best path after each, less the best before it."""
        scores = best_next.gather(1, self._insertions.tokens.expand(len(states), -1))
        return scores.add_(self._insertions.arc_scores).sub_(self._best_scores(states))

    def _best_scores(self, states: Tensor) -> Tensor:
        """Returns the (N, 1) best scores. An empty beam gives zero, which can be subtracted."""
        return self._beams.scores.rows[states, :1].nan_to_num(neginf=0)

    def _new_states(self, histories: Tensor, scores: Tensor) -> Tensor:
        self._closures.add_states(len(scores))
        self._beams.histories.append(histories)
        return self._beams.scores.append(scores)
