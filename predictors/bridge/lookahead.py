"""Upper bounds on all outer tokens at once, from the first inner token that each would need.

Shapes: N owners, V outer tokens, E entries.
"""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from wfstdec.core.protocol import Scorer
from wfstdec.core.tensors import spans
from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.runtime.arc_table import ArcTable, Paths
from wfstdec.predictors.bridge.labels import TokenLabels

_CACHED_STATES = 256
_MAX_SCORES = 2**22


class _FirstTokens(NamedTuple):
    """An entry pairs an outer token with an inner token, or epsilon, that it may read first."""

    outer: Tensor  # (E,), as are the rest
    inner: Tensor
    score: Tensor  # of the arcs on the way


class Lookahead:
    """Bounds each outer token by the first inner token that it would need.

    What a state can read first does not depend on the path, so all hypotheses share it.
    """

    def __init__(self, table: ArcTable, labels: TokenLabels) -> None:
        self._table = table
        self._labels = labels
        self._first_tokens = lru_cache(_CACHED_STATES)(self._find_first_tokens)

    def raise_bounds(self, bounds: Tensor, paths: Paths, spacings: Tensor, inner: Scorer) -> None:
        """Raises the owners' (N, V) bounds to what these paths could score with each token.

        Continuations that start with an arc whose output is epsilon are left to the caller.
        """
        chunk_size = _MAX_SCORES // len(self._table.inner) + 1
        for chunk in torch.arange(len(spacings), device=spacings.device).split(chunk_size):
            histories, row_of_path = paths.history[chunk].unique(return_inverse=True)
            # Epsilon is -1, so it finds the zero in the last column.
            inner_scores = F.pad(inner.score(histories), (0, 1))
            for row, owner, state, spacing, score in zip(
                row_of_path.tolist(),
                paths.owner[chunk].tolist(),
                paths.state[chunk].tolist(),
                spacings[chunk].tolist(),
                paths.score[chunk].tolist(),
                strict=True,
            ):
                first = self._first_tokens(state, spacing)
                scores = inner_scores[row][first.inner].add_(first.score).add_(score)
                bounds[owner].scatter_reduce_(0, first.outer, scores, "amax")

    def _find_first_tokens(self, state: int, spacing: int) -> _FirstTokens:
        """Follows every outer token from one state, until its path has read an inner token."""
        table = self._table
        labels = self._labels.labels
        tokens = torch.arange(len(self._labels.sizes), device=table.device)
        starts, ends = self._labels.span(torch.full_like(tokens, spacing), tokens)
        zeros = torch.zeros_like(tokens)
        paths = Paths(
            owner=tokens,
            state=zeros + state,
            history=zeros,
            token=zeros + EPSILON,
            depth=zeros,
            offset=starts,
            end=ends,
            score=zeros.float(),
        )
        rows, arcs = spans(*table.output_arcs(paths, labels))
        paths = table.cross(paths.take(rows), arcs)

        # Where the first arc read nothing, the path goes on as far as an arc that may.
        arrived, stopped, ranges = table.expand(paths.filter(paths.token == EPSILON), labels)
        rows, arcs = spans(*ranges)
        crossed = table.cross(stopped.take(rows), arcs)
        crossed = crossed.filter(~table.is_blocked(crossed, labels))
        paths = Paths.joined([paths.filter(paths.token != EPSILON), arrived, crossed])

        # A path that has read nothing yet is bounded by the best token that it could be inside.
        unread = paths.filter(paths.token == EPSILON)
        rows, arcs = spans(*table.lookahead_arcs(unread.state))
        ahead = unread.take(rows)
        ahead = ahead._replace(token=table.inputs[arcs], score=ahead.score + table.scores[arcs])
        paths = Paths.joined([paths.filter(paths.token != EPSILON), ahead])
        return _FirstTokens(paths.owner, paths.token, paths.score)
