"""A predictor seen through a transducer: Eq. 1-3 of Saunders et al. (2018).

A state is a beam of partial paths. A token's score is the best path's score after it minus the
best before it, so the steps add up to the score of one real path.
Shapes: N rows, V outer tokens.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor

from wfstdec.core.ensemble import Ensemble, InnerItems
from wfstdec.core.protocol import FORBIDDEN, UNLIMITED, Predictor, Scorer, Source
from wfstdec.core.results import PredictorScore
from wfstdec.core.tensors import Table, best_in_groups, spans, true_indices
from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.runtime.arc_table import ArcTable, Paths
from wfstdec.predictors.bridge.inner_beam import InnerBeam, Pruning
from wfstdec.predictors.bridge.labels import WORD_MAY_START, TokenLabels
from wfstdec.predictors.bridge.lookahead import Lookahead

# The columns of a state's row.
_FIRST_PATH, _PATH_COUNT, _SPACING = range(3)
_NO_STATE = -1
# The inner beam takes this many pairs of a state and a token at once, which bounds its memory.
_MAX_PAIRS = 2**13
# Upper bounds follow this many arcs with output epsilon.
_LOOKAHEAD_DEPTH = 4
_lookahead = lru_cache(maxsize=8)(Lookahead)


class Bridge(Predictor):
    """`table` maps the tokens of `inner` to labels, and `labels` has those of each outer token."""

    inner: Ensemble
    table: ArcTable
    labels: TokenLabels
    pruning: Pruning
    shares_subwords = False

    @property
    def lookahead(self) -> Lookahead:
        return _lookahead(self.table, self.labels)

    def start(self, sources: Sequence[Source]) -> Scorer:
        return BridgeScorer(self, self.inner.start(self.inner_sources(sources)))

    def inner_sources(self, sources: Sequence[Source]) -> Sequence[Source]:
        if self.shares_subwords:
            return sources
        # The limits count outer tokens, and say nothing of how many inner ones there are.
        return [replace(source, min_length=0, max_length=UNLIMITED) for source in sources]


class BridgeScorer(Scorer):
    def __init__(self, bridge: Bridge, inner: Scorer) -> None:
        self._bridge = bridge
        self._inner = inner
        self._beam = InnerBeam(bridge.table, bridge.labels.labels, inner, bridge.pruning)
        self.roots = torch.arange(len(inner.roots), device=inner.roots.device)

        def column(value: int) -> Tensor:
            return torch.full_like(self.roots, value)

        # These two have a row for each path. A root has one path, at the transducer's start.
        root_paths = [column(bridge.table.start), inner.roots, column(EPSILON), column(0)]
        self._path_fields = Table(torch.stack(root_paths, 1))  # state, history, token and depth
        self._path_scores = Table(column(0).float())
        # These two have a row for each state: the range of its paths, and their best upper bound.
        self._beams = Table(torch.stack([self.roots, column(1), column(WORD_MAY_START)], 1))
        self._best = Table(column(0).float())
        # `score_above` keeps the states that it reaches, in case the outer beam chooses them.
        self._children: dict[int, int] = {}

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        children = self._known_children(states, tokens)
        rows = true_indices(children == _NO_STATE)
        if len(rows):
            paths, best = self._move_paths(states[rows], tokens[rows])
            children[rows] = self._store(states[rows], tokens[rows], paths, best)
        return children

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        if candidates is None:
            tokens = torch.arange(len(self._bridge.vocabulary), device=states.device)
            candidates = tokens.expand(len(states), -1)
        states = states.repeat_interleave(candidates.shape[1])
        chunks = zip(states.split(_MAX_PAIRS), candidates.flatten().split(_MAX_PAIRS), strict=True)
        best = torch.cat([self._move_paths(*chunk)[1] for chunk in chunks])
        return self._token_scores(states, best).view(candidates.shape)

    def score_above(self, states: Tensor, tokens: Tensor, floors: Tensor) -> Tensor:
        if self._bridge.step_range[1] > 0:  # a path that is below its floor could still rise
            floors = torch.full_like(floors, FORBIDDEN)
        # A search under constraints asks again about the candidates on its shortlists.
        known = self._known_children(states, tokens)
        best = self._best.rows[known]
        # The caller's floors are for one token, and the inner beam's are for whole paths.
        floors = floors + self._best.rows[states]
        for rows in true_indices(known == _NO_STATE).split(_MAX_PAIRS):
            if not len(rows):
                continue
            paths, best[rows] = self._move_paths(states[rows], tokens[rows], floors[rows])
            is_alive = best[rows] > FORBIDDEN
            # Only the rows that are alive get states, so the owners are numbered among those.
            paths = paths._replace(owner=(is_alive.cumsum(0) - 1)[paths.owner])
            alive = rows[is_alive]
            children = self._store(states[alive], tokens[alive], paths, best[alive])
            keys = self._keys(states[alive], tokens[alive])
            self._children.update(zip(keys, children.tolist(), strict=True))
        return self._token_scores(states, best)

    def upper_bounds(self, states: Tensor) -> Tensor:
        """Returns (N, V) bounds on all tokens. A state costs only a few rows of inner scores."""
        bridge = self._bridge
        shape = len(states), len(bridge.vocabulary)
        if bridge.step_range[1] > 0:
            return torch.full(shape, bridge.step_range[1], device=states.device)
        bounds = torch.full(shape, FORBIDDEN, device=states.device)
        spacings = self._beams.rows[states, _SPACING]
        before = self._best.rows[states]
        # A path that is not followed bounds every token by the score that it has so far.
        unfollowed = torch.full_like(before, FORBIDDEN)
        paths = self._paths(states)
        for depth in range(_LOOKAHEAD_DEPTH + 1):
            width = 2 * bridge.pruning.width if depth < _LOOKAHEAD_DEPTH else 0
            is_followed = torch.zeros_like(paths.owner, dtype=torch.bool)
            is_followed[best_in_groups(paths.owner, paths.score, width)] = True
            rest = paths.filter(~is_followed)
            unfollowed.scatter_reduce_(0, rest.owner, rest.score, "amax")
            paths = self._beam.with_token_read(paths.filter(is_followed))
            if not len(paths.owner):
                break
            bridge.lookahead.raise_bounds(bounds, paths, spacings[paths.owner], self._inner)
            paths = self._beam.epsilon_steps(paths)
        bounds = bounds.maximum(unfollowed[:, None])
        bounds = self._token_scores(states[:, None], bounds).clamp_(max=0)
        # A token that may have no label changes nothing.
        return bounds.index_fill_(1, true_indices(bridge.labels.sizes == 0), 0)

    def retain(self, states: Tensor) -> None:
        self._children.clear()
        self._inner.retain(self._beam.with_token_read(self._paths(states)).history)

    def inner_scores(self, states: Tensor) -> list[dict[str, PredictorScore]]:
        ended, _ = self._move_paths(states, torch.full_like(states, self._bridge.vocabulary.eos))
        best = ended.take(best_in_groups(ended.owner, ended.score, 1))
        reports: list[dict[str, PredictorScore]] = [{} for _ in range(len(states))]
        inner_reports = self._inner.inner_scores(best.history) or []
        for owner, report in zip(best.owner.tolist(), inner_reports, strict=True):
            reports[owner] = report
        return reports

    def inner_items(self, states: Tensor) -> InnerItems:
        paths = self._beam.with_token_read(self._paths(states))
        return InnerItems(self._inner, paths.owner, paths.history, paths.score)

    def _move_paths(
        self, states: Tensor, tokens: Tensor, floors: Tensor | None = None
    ) -> tuple[Paths, Tensor]:
        """Runs the inner beam over one token for each state. Returns the paths and the best scores.

        A token with no label gives no paths, and leaves the best score as it was.
        """
        before = self._best.rows[states]
        starts, ends = self._bridge.labels.span(self._beams.rows[states, _SPACING], tokens)
        paths = self._paths(states)
        paths = paths._replace(offset=starts[paths.owner], end=ends[paths.owner])
        paths = paths.filter(paths.offset < paths.end)
        if floors is None:
            floors = torch.full_like(before, FORBIDDEN)
        paths, best = self._beam.advance(paths, floors)
        return paths, best.where(starts < ends, before)

    def _store(self, parents: Tensor, tokens: Tensor, paths: Paths, best: Tensor) -> Tensor:
        """Makes states of what `_move_paths` returned. A token with no label keeps its parent's."""
        spacings = self._beams.rows[parents, _SPACING]
        counts = torch.bincount(paths.owner, minlength=len(parents))
        firsts = len(self._path_fields) + counts.cumsum(0) - counts
        fields = [paths.state, paths.history, paths.token, paths.depth]
        self._path_fields.append(torch.stack(fields, 1))
        self._path_scores.append(paths.score)
        self._best.append(best)
        next_spacings = self._bridge.labels.spacings_after(spacings, tokens)
        children = self._beams.append(torch.stack([firsts, counts, next_spacings], 1))
        starts, ends = self._bridge.labels.span(spacings, tokens)
        return children.where(starts < ends, parents)

    def _paths(self, states: Tensor) -> Paths:
        """Loads the states' beams, with no labels to write. A path's owner is its state's row."""
        beams = self._beams.rows[states]
        owners, index = spans(beams[:, _FIRST_PATH], beams[:, _PATH_COUNT].contiguous())
        fields = self._path_fields.rows.index_select(0, index)
        state, history, token, depth = fields.T.contiguous()
        zeros = torch.zeros_like(owners)
        scores = self._path_scores.rows[index]
        return Paths(owners, state, history, token, depth, zeros, zeros, scores)

    def _token_scores(self, states: Tensor, best: Tensor) -> Tensor:
        """Subtracts the best score before a token from the best score after it."""
        return (best - self._best.rows[states]).masked_fill_(best == FORBIDDEN, FORBIDDEN)

    def _known_children(self, states: Tensor, tokens: Tensor) -> Tensor:
        keys = self._keys(states, tokens)
        return states.new_tensor([self._children.get(key, _NO_STATE) for key in keys])

    def _keys(self, states: Tensor, tokens: Tensor) -> list[int]:
        return (states * len(self._bridge.vocabulary) + tokens).tolist()
