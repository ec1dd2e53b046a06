"""Scores a transducer's arcs with the inner predictor, in as few calls as it can."""

from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN, Scorer
from wfstdec.core.tensors import best_in_groups, group_maxima, spans, true_indices
from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.runtime.arc_table import ArcRanges, ArcTable

_MAX_DENSE_SCORES = 2**23
# Scoring a single token takes about as long as scoring this many as part of a whole row.
_SINGLE_COST = 128


class ScoredArcs(NamedTuple):
    """Holds a list of scored arcs for each row of a request. Equal rows share one list."""

    list_of_row: Tensor
    # The lists lie one after another in these three columns, which have an entry for each arc.
    list_of_arc: Tensor
    arc: Tensor
    score: Tensor

    def maxima(self) -> Tensor:
        """Returns the best score in each row's list."""
        return group_maxima(self.list_of_arc, self.score, len(self.list_of_row))[self.list_of_row]

    def best(self, first_row: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Finds the `count` best arcs of each row from `first_row` on.

        Returns their rows, counted from `first_row`, their numbers in the table, and their scores.
        """
        wanted_lists = self.list_of_row[first_row:]
        is_wanted = torch.bincount(wanted_lists, minlength=len(self.list_of_row)) > 0
        kept = true_indices(is_wanted[self.list_of_arc] & (self.score > FORBIDDEN))
        kept = kept[best_in_groups(self.list_of_arc[kept], self.score[kept], count)]
        sizes = torch.bincount(self.list_of_arc[kept], minlength=len(self.list_of_row))
        starts = sizes.cumsum(0) - sizes
        rows, index = spans(starts[wanted_lists], sizes[wanted_lists])
        return rows, self.arc[kept[index]], self.score[kept[index]]


class ArcScorer:
    """An arc scores its own weight, plus the inner predictor's score of the token that it reads."""

    def __init__(self, table: ArcTable, inner: Scorer) -> None:
        self._table = table
        self._inner = inner
        # States are numbered as they are made, so one above this has never been scored here.
        self._newest_history = -1

    def score(self, histories: Tensor, arcs: ArcRanges) -> ScoredArcs:
        """Scores each row's range of arcs after that row's history.

        Rows with the same history and range share the work. The candidates of one hypothesis
        often have such rows.
        """
        distinct, list_of_row = distinct_rows(histories, *arcs)
        list_of_arc, arc = spans(*arcs.take(distinct))
        scores = self._token_scores(histories[distinct], list_of_arc, self._table.inputs[arc])
        return ScoredArcs(list_of_row, list_of_arc, arc, scores + self._table.scores[arc])

    def _token_scores(self, histories: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        """Returns the inner score of each token after `histories[row]`. Epsilon scores zero."""
        scores = torch.zeros(len(tokens), device=tokens.device)
        asked = true_indices(tokens != EPSILON)
        if not len(asked):
            return scores
        distinct, inverse = histories.unique(return_inverse=True)
        history_of_token = inverse[rows[asked]]
        token_counts = torch.bincount(history_of_token, minlength=len(distinct))

        # A *dense* history is scored over the whole vocabulary. That pays if many of its tokens are
        # asked for, or if it is new, since a model then computes the whole row anyway.
        vocabulary_size = len(self._table.inner)
        is_new = (distinct > self._newest_history) & (token_counts > 0)
        is_dense = (token_counts * _SINGLE_COST > vocabulary_size) | is_new
        self._newest_history = max(self._newest_history, int(distinct[token_counts > 0][-1]))
        dense = distinct[is_dense]
        dense_row = (is_dense.cumsum(0) - 1).masked_fill_(~is_dense, -1)[history_of_token]
        chunk_size = max(_MAX_DENSE_SCORES // vocabulary_size, 1)
        for first in range(0, len(dense), chunk_size):
            whole_rows = self._inner.score(dense[first : first + chunk_size])
            chunk = true_indices((dense_row >= first) & (dense_row < first + chunk_size))
            scores[asked[chunk]] = whole_rows[dense_row[chunk] - first, tokens[asked[chunk]]]

        rest = true_indices(dense_row < 0)
        if len(rest):
            singles = self._inner.score(distinct[history_of_token[rest]], tokens[asked[rest], None])
            scores[asked[rest]] = singles[:, 0]
        return scores


def distinct_rows(*columns: Tensor) -> tuple[Tensor, Tensor]:
    """Groups the rows that agree in all the columns.

    Returns the index of one row of each group, and the group of each row.
    """
    groups = torch.zeros_like(columns[0])
    if not len(groups):
        return groups, groups
    for column in columns:
        lowest, highest = column.aminmax()
        keys, groups = (groups * (highest - lowest + 1) + column).unique(return_inverse=True)
    rows = torch.arange(len(groups), device=groups.device)
    return torch.empty_like(keys).scatter_(0, groups, rows), groups
