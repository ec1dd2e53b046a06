"""The inner beam: finds the inner tokens that write an outer token's labels.

It moves many sets of paths at once, in rounds of one inner token. A set is called an owner.
A path that ends inside an inner token pays for it only once more labels show that it is over.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN, Scorer
from wfstdec.core.tensors import best_in_groups, best_of_equals, group_maxima, spans, where
from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.runtime.arc_table import ArcRanges, ArcTable, Paths

# A state may have thousands of arcs. This many for each place in the beam are tried, best first.
_ARCS_PER_PLACE = 16
_MAX_DENSE_SCORES = 2**23
# Scoring a single token takes about as long as this many in a whole row.
_SINGLE_COST = 128


class Pruning(NamedTuple):
    """A path's estimate is its score, less `label_cost` for each label that it has still to write.

    It is followed if that is within `margin` of the best. Both are in nats.
    """

    width: int
    margin: float
    label_cost: float


class _Arrivals(NamedTuple):
    paths: Paths
    # The score with the best inner token that the path could be inside. Without that, a path
    # that has put off paying would beat all the rest.
    upper_bound: Tensor
    token_end_score: Tensor  # the score if that token has to end here


class InnerBeam:
    """`inner` must give equal prefixes equal states, as an ensemble does."""

    def __init__(self, table: ArcTable, labels: Tensor, inner: Scorer, pruning: Pruning) -> None:
        self._table = table
        self._labels = labels
        self._inner = inner
        self._pruning = pruning
        self._newest_history = -1

    def advance(self, paths: Paths, floors: Tensor) -> tuple[Paths, Tensor]:
        """Each owner's beam after its labels, sorted by owner, and its best upper bound.

        An owner that cannot reach its floor is given up whole, so a floor never changes a result
        that is above it.
        """
        best = torch.full_like(floors, FORBIDDEN)
        best_token_end = best.clone()
        found = []
        # These have a token that the model may not have read yet, so they must compete first.
        waiting = paths.filter(paths.token != EPSILON)
        chosen = paths.filter(paths.token == EPSILON)
        # Arcs with output epsilon may come both before the labels and after them.
        for _ in range(2 * self._table.max_depth + 3):
            arrivals, longer = self._take_token(chosen)
            found.append(arrivals)
            owners = arrivals.paths.owner
            best.scatter_reduce_(0, owners, arrivals.upper_bound, "amax")
            best_token_end.scatter_reduce_(0, owners, arrivals.token_end_score, "amax")

            waiting = Paths.joined([waiting, longer])
            thresholds = best_token_end[waiting.owner] - self._pruning.margin
            waiting = waiting.filter(self._estimates(waiting) >= thresholds)
            reachable = group_maxima(waiting.owner, waiting.score, len(floors)).maximum(best)
            is_lost = reachable < floors
            best.masked_fill_(is_lost, FORBIDDEN)
            waiting = waiting.filter(~is_lost[waiting.owner])
            if not len(waiting.owner):
                break
            chosen, waiting = self._choose(waiting, best_token_end > FORBIDDEN)
        return self._cut(found, best), best

    def with_token_read(self, paths: Paths) -> Paths:
        """Moves each path's last token into its history. The end of sentence is never read."""
        rows = where((paths.token != EPSILON) & (paths.token != self._table.inner.eos))
        if not len(rows):
            return paths
        extended = self._inner.extend(paths.history[rows], paths.token[rows])
        return paths._replace(
            history=paths.history.index_copy(0, rows, extended),
            token=paths.token.index_fill(0, rows, EPSILON),
        )

    def epsilon_steps(self, paths: Paths) -> Paths:
        """The paths after one arc with output epsilon, whatever labels may follow."""
        scored = self._score_arcs(paths.history, self._table.output_epsilon_arcs(paths))
        return self._best_steps(paths, scored, 0)

    def _best_steps(self, paths: Paths, scored: "_ScoredArcs", first_row: int) -> Paths:
        rows, arcs, scores = scored.best(first_row, _ARCS_PER_PLACE * self._pruning.width)
        paths = paths.take(rows)
        return self._table.cross(paths, arcs)._replace(score=paths.score + scores)

    def _estimates(self, paths: Paths) -> Tensor:
        return paths.score - self._pruning.label_cost * (paths.end - paths.offset)

    def _choose(self, paths: Paths, has_arrived: Tensor) -> tuple[Paths, Paths]:
        """The paths for the next round, and those that wait for a later one."""
        paths = paths.take(_distinct(paths))
        estimates = self._estimates(paths)
        is_in_beam = torch.zeros_like(estimates, dtype=torch.bool)
        is_in_beam[best_in_groups(paths.owner, estimates, self._pruning.width)] = True
        leaders = group_maxima(paths.owner, estimates, len(has_arrived))
        is_chosen = is_in_beam & (estimates >= leaders[paths.owner] - self._pruning.margin)
        # Until an owner has one way through its labels, the paths below its beam are a fallback.
        waits = ~is_chosen & (is_in_beam | ~has_arrived[paths.owner])
        return self.with_token_read(paths.filter(is_chosen)), paths.filter(waits)

    def _take_token(self, paths: Paths) -> tuple[_Arrivals, Paths]:
        """One round: the paths that have then written their labels, and the others."""
        table = self._table
        arrived, stopped, arcs = table.expand(paths, self._labels)
        # All go to the model in one call, which then makes each history's row only once.
        histories = torch.cat([arrived.history, arrived.history, stopped.history])
        ranges = [table.lookahead_arcs(arrived.state), table.token_end_arcs(arrived.state), arcs]
        scored = self._score_arcs(histories, ArcRanges.joined(ranges))

        count = len(arrived.owner)
        upper_bound, token_end_score = scored.maxima()[: 2 * count].view(2, count) + arrived.score
        longer = self._best_steps(stopped, scored, 2 * count)
        longer = longer.filter(~table.is_blocked(longer, self._labels))

        # A path with nothing left to write or to pay for needs no further round.
        is_done = (longer.offset == longer.end) & table.has_output_arc[longer.state]
        is_done &= ~table.needs_input_label[longer.state]
        done = longer.filter(is_done)
        arrivals = _Arrivals(
            Paths.joined([arrived, done]),
            torch.cat([upper_bound, done.score]),
            torch.cat([token_end_score, done.score]),
        )
        return arrivals, longer.filter(~is_done)

    def _score_arcs(self, histories: Tensor, arcs: ArcRanges) -> "_ScoredArcs":
        """Rows with the same history and range, as candidates of one state have, share the work."""
        distinct, list_of_row = _distinct_rows(histories, *arcs)
        lists, arc = spans(*arcs.take(distinct))
        scores = self._token_scores(histories[distinct], lists, self._table.inputs[arc])
        return _ScoredArcs(list_of_row, lists, arc, scores + self._table.scores[arc])

    def _token_scores(self, histories: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        """The inner score of each token after `histories[row]`. Epsilon is free."""
        scores = torch.zeros(len(tokens), device=tokens.device)
        asked = where(tokens != EPSILON)
        if not len(asked):
            return scores
        distinct, inverse = histories.unique(return_inverse=True)
        history_of = inverse[rows[asked]]
        loads = torch.bincount(history_of, minlength=len(distinct))
        size = len(self._table.inner)
        # A model makes a whole row anyway for a prefix that it has not yet seen.
        is_dense = (loads * _SINGLE_COST > size) | ((distinct > self._newest_history) & (loads > 0))
        self._newest_history = max(self._newest_history, int(distinct[loads > 0][-1]))
        dense = distinct[is_dense]
        dense_row = (is_dense.cumsum(0) - 1).masked_fill_(~is_dense, -1)[history_of]
        chunk = max(_MAX_DENSE_SCORES // size, 1)
        for first in range(0, len(dense), chunk):
            whole = self._inner.score(dense[first : first + chunk])
            part = where((dense_row >= first) & (dense_row < first + chunk))
            scores[asked[part]] = whole[dense_row[part] - first, tokens[asked[part]]]
        part = where(dense_row < 0)
        if len(part):
            singles = self._inner.score(distinct[history_of[part]], tokens[asked[part], None])
            scores[asked[part]] = singles[:, 0]
        return scores

    def _cut(self, found: list[_Arrivals], best: Tensor) -> Paths:
        """Keeps each owner's best inner prefixes, since only those cost model calls."""
        paths = Paths.joined([each.paths for each in found])
        upper_bound = torch.cat([each.upper_bound for each in found])
        token_end_score = torch.cat([each.token_end_score for each in found])
        alive = where((upper_bound > FORBIDDEN) & (best[paths.owner] > FORBIDDEN))
        alive = alive[_distinct(paths.take(alive))]
        paths = paths.take(alive)
        upper_bound = upper_bound[alive]
        token_end_score = token_end_score[alive]

        distinct, prefix = _distinct_rows(paths.owner, paths.history, paths.token)
        prefix_bounds = group_maxima(prefix, upper_bound, len(distinct))
        is_kept = torch.zeros_like(distinct, dtype=torch.bool)
        is_kept[best_in_groups(paths.owner[distinct], prefix_bounds, self._pruning.width)] = True
        # The best path that can end its token here stays too: it can go on with any labels.
        spare = best_in_groups(paths.owner, token_end_score, 1)
        is_kept[prefix[spare[token_end_score[spare] > FORBIDDEN]]] = True
        paths = paths.filter(is_kept[prefix])
        return paths.take(paths.owner.argsort(stable=True))


class _ScoredArcs(NamedTuple):
    """Lists of arcs, one after another, each with the scores that they have after one history."""

    list_of_row: Tensor
    lists: Tensor  # the list of each arc
    arc: Tensor
    score: Tensor

    def maxima(self) -> Tensor:
        """The best score in each row's list."""
        return group_maxima(self.lists, self.score, len(self.list_of_row))[self.list_of_row]

    def best(self, first_row: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The `count` best arcs of each row from `first_row` on: their rows, numbers and scores."""
        wanted = self.list_of_row[first_row:]
        is_wanted = torch.bincount(wanted, minlength=len(self.list_of_row)) > 0
        kept = where(is_wanted[self.lists] & (self.score > FORBIDDEN))
        kept = kept[best_in_groups(self.lists[kept], self.score[kept], count)]
        sizes = torch.bincount(self.lists[kept], minlength=len(self.list_of_row))
        rows, index = spans((sizes.cumsum(0) - sizes)[wanted], sizes[wanted])
        return rows, self.arc[kept[index]], self.score[kept[index]]


def _distinct(paths: Paths) -> Tensor:
    """The index of the best of each set of paths that have the same future."""
    columns = paths.owner, paths.state, paths.history, paths.token, paths.offset
    return best_of_equals(columns, paths.score)


def _distinct_rows(*columns: Tensor) -> tuple[Tensor, Tensor]:
    """The index of one of each set of rows that agree in all the columns, and each row's set."""
    sets = torch.zeros_like(columns[0])
    if not len(sets):
        return sets, sets
    for column in columns:
        lowest, highest = column.aminmax()
        keys, sets = (sets * (highest - lowest + 1) + column).unique(return_inverse=True)
    rows = torch.arange(len(sets), device=sets.device)
    return torch.empty_like(keys).scatter_(0, sets, rows), sets
