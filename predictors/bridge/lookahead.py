"""Upper bounds on all outer tokens at once, from the first inner token that each would need.

Shapes: N owners, P paths, V outer tokens, E entries.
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
    """Each entry says that a path for an outer token may read an inner one first, or epsilon."""

    outer: Tensor  # (E,), as are the rest
    inner: Tensor
    score: Tensor  # of the arcs on the way


class Lookahead:
    """What a state can read first does not depend on the path, so all hypotheses share it."""

    def __init__(self, table: ArcTable, labels: TokenLabels) -> None:
        self._table = table
        self._labels = labels
        self._first_tokens = lru_cache(_CACHED_STATES)(self._find_first_tokens)

    def raise_bounds(self, bounds: Tensor, paths: Paths, gaps: Tensor, inner: Scorer) -> None:
        """Raises the owners' (N, V) bounds to what these paths could score with each token.

        That leaves out the ways that start with an arc whose output is epsilon.
        """
        size = len(self._table.inner)
        for part in torch.arange(len(gaps), device=gaps.device).split(_MAX_SCORES // size + 1):
            histories, row_of = paths.history[part].unique(return_inverse=True)
            # Epsilon is -1, so it finds the zero in the last column.
            rows = F.pad(inner.score(histories), (0, 1))
            columns = row_of, paths.owner[part], paths.state[part], gaps[part], paths.score[part]
            for row, owner, state, gap, score in zip(*(c.tolist() for c in columns), strict=True):
                first = self._first_tokens(state, gap)
                scores = rows[row][first.inner].add_(first.score).add_(score)
                bounds[owner].scatter_reduce_(0, first.outer, scores, "amax")

    def _find_first_tokens(self, state: int, gap: int) -> _FirstTokens:
        table = self._table
        labels = self._labels.labels
        tokens = torch.arange(len(self._labels.sizes), device=table.device)
        starts, ends = self._labels.span(torch.full_like(tokens, gap), tokens)
        zeros = torch.zeros_like(tokens)
        paths = Paths(
            tokens, zeros + state, zeros, zeros + EPSILON, zeros, starts, ends, zeros.float()
        )
        rows, arcs = spans(*table.output_arcs(paths, labels))
        paths = table.cross(paths.take(rows), arcs)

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
