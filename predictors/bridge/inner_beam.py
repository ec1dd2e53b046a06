"""The inner beam: finds the inner tokens that write an outer token's labels.

Many beams are searched at once, one for each pair of an outer hypothesis and a candidate token.
A path's `owner` is the number of its beam. A round moves each beam by one inner token, and a path
has *arrived* once it has written all its labels.

The labels may run out inside an inner token. The path then pays for that token later, when more
labels show which it is. Until then it is ranked by the best token that could complete it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN, Scorer
from wfstdec.core.tensors import best_in_groups, best_of_equals, group_maxima, true_indices
from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.runtime.arc_table import ArcRanges, ArcTable, Paths
from wfstdec.predictors.bridge.arc_scores import ArcScorer, ScoredArcs, distinct_rows

# A state may have thousands of arcs. This many for each slot of the beam are tried, best first.
_ARCS_PER_SLOT = 16


class Pruning(NamedTuple):
    """A path's *estimate* is its score, less `label_cost` for each label still to be written.

    The path is followed if its estimate is within `margin` of the best. Both are in nats.
    """

    width: int
    margin: float
    label_cost: float


class _Arrivals(NamedTuple):
    paths: Paths
    # This includes the best inner token that the path could be inside. Without that, a path that
    # has put off paying would beat all the rest.
    upper_bound: Tensor
    token_end_score: Tensor  # the score if that token has to end here


class InnerBeam:
    """The beam search over a transducer's paths, through one outer token's labels.

    `inner` must give equal prefixes equal states, as an ensemble does.
    """

    def __init__(self, table: ArcTable, labels: Tensor, inner: Scorer, pruning: Pruning) -> None:
        self._table = table
        self._labels = labels
        self._inner = inner
        self._pruning = pruning
        self._arc_scorer = ArcScorer(table, inner)

    def advance(self, paths: Paths, floors: Tensor) -> tuple[Paths, Tensor]:
        """Moves the paths over their labels. `floors` has a score for each owner.

        Returns the pruned paths that arrive, sorted by owner, and each owner's best upper bound.
        An owner that cannot reach its floor is given up whole, so a floor never changes a result
        that is above it.
        """
        best = torch.full_like(floors, FORBIDDEN)
        best_token_end = best.clone()
        rounds = []
        # Reading a pending token may cost a model call, so those paths must survive pruning first.
        waiting = paths.filter(paths.token != EPSILON)
        active = paths.filter(paths.token == EPSILON)
        # Arcs with output epsilon may come both before the labels and after them.
        for _ in range(2 * self._table.max_depth + 3):
            arrivals, unfinished = self._round(active)
            rounds.append(arrivals)
            owners = arrivals.paths.owner
            best.scatter_reduce_(0, owners, arrivals.upper_bound, "amax")
            best_token_end.scatter_reduce_(0, owners, arrivals.token_end_score, "amax")

            # Drop the paths that are far behind one that has arrived.
            waiting = Paths.joined([waiting, unfinished])
            thresholds = best_token_end[waiting.owner] - self._pruning.margin
            waiting = waiting.filter(self._estimates(waiting) >= thresholds)

            # Drop the owners that can no longer reach their floors.
            reachable = group_maxima(waiting.owner, waiting.score, len(floors)).maximum(best)
            is_below_floor = reachable < floors
            best.masked_fill_(is_below_floor, FORBIDDEN)
            waiting = waiting.filter(~is_below_floor[waiting.owner])
            if not len(waiting.owner):
                break
            active, waiting = self._select(waiting, best_token_end > FORBIDDEN)
        return self._prune_arrivals(rounds, best), best

    def with_token_read(self, paths: Paths) -> Paths:
        """Moves each path's pending token into its history. The end of sentence is never read."""
        rows = true_indices((paths.token != EPSILON) & (paths.token != self._table.inner.eos))
        if not len(rows):
            return paths
        extended = self._inner.extend(paths.history[rows], paths.token[rows])
        return paths._replace(
            history=paths.history.index_copy(0, rows, extended),
            token=paths.token.index_fill(0, rows, EPSILON),
        )

    def epsilon_steps(self, paths: Paths) -> Paths:
        """Returns the paths after one arc with output epsilon, whatever labels may follow."""
        scored = self._arc_scorer.score(paths.history, self._table.output_epsilon_arcs(paths))
        return self._cross_best_arcs(paths, scored, first_row=0)

    def _round(self, paths: Paths) -> tuple[_Arrivals, Paths]:
        """Moves the paths by up to one inner token. Returns those that arrive, and the others."""
        table = self._table
        arrived, stopped, arcs = table.expand(paths, self._labels)
        # Three blocks of rows are scored in one call, so the model sees each history only once.
        # The first two give the scores of the arrived paths, and the third moves the stopped ones.
        histories = torch.cat([arrived.history, arrived.history, stopped.history])
        ranges = [table.lookahead_arcs(arrived.state), table.token_end_arcs(arrived.state), arcs]
        scored = self._arc_scorer.score(histories, ArcRanges.joined(ranges))

        count = len(arrived.owner)
        upper_bound, token_end_score = scored.maxima()[: 2 * count].view(2, count) + arrived.score
        moved = self._cross_best_arcs(stopped, scored, first_row=2 * count)
        moved = moved.filter(~table.is_blocked(moved, self._labels))

        # A path with nothing left to write or to pay for needs no further round.
        is_done = (moved.offset == moved.end) & table.has_output_arc[moved.state]
        is_done &= ~table.needs_input_label[moved.state]
        done = moved.filter(is_done)
        arrivals = _Arrivals(
            Paths.joined([arrived, done]),
            torch.cat([upper_bound, done.score]),
            torch.cat([token_end_score, done.score]),
        )
        return arrivals, moved.filter(~is_done)

    def _cross_best_arcs(self, paths: Paths, scored: ScoredArcs, first_row: int) -> Paths:
        """Moves each path over its best arcs, which are in the rows from `first_row` on."""
        rows, arcs, scores = scored.best(first_row, _ARCS_PER_SLOT * self._pruning.width)
        paths = paths.take(rows)
        return self._table.cross(paths, arcs)._replace(score=paths.score + scores)

    def _estimates(self, paths: Paths) -> Tensor:
        return paths.score - self._pruning.label_cost * (paths.end - paths.offset)

    def _select(self, paths: Paths, has_arrived: Tensor) -> tuple[Paths, Paths]:
        """Returns the paths for the next round, and those that wait for a later one."""
        paths = paths.take(_recombined(paths))
        estimates = self._estimates(paths)
        is_in_beam = torch.zeros_like(estimates, dtype=torch.bool)
        is_in_beam[best_in_groups(paths.owner, estimates, self._pruning.width)] = True
        best_estimates = group_maxima(paths.owner, estimates, len(has_arrived))
        is_active = is_in_beam & (estimates >= best_estimates[paths.owner] - self._pruning.margin)
        # Until one of an owner's paths has arrived, those below its beam are kept as a fallback.
        waits = ~is_active & (is_in_beam | ~has_arrived[paths.owner])
        return self.with_token_read(paths.filter(is_active)), paths.filter(waits)

    def _prune_arrivals(self, rounds: list[_Arrivals], best: Tensor) -> Paths:
        """Keeps all the paths of each owner's best inner prefixes.

        The beam counts prefixes and not paths, since only a prefix costs a model call.
        """
        paths = Paths.joined([arrivals.paths for arrivals in rounds])
        upper_bound = torch.cat([arrivals.upper_bound for arrivals in rounds])
        token_end_score = torch.cat([arrivals.token_end_score for arrivals in rounds])
        alive = true_indices((upper_bound > FORBIDDEN) & (best[paths.owner] > FORBIDDEN))
        alive = alive[_recombined(paths.take(alive))]
        paths = paths.take(alive)
        upper_bound = upper_bound[alive]
        token_end_score = token_end_score[alive]

        distinct, prefix_of_path = distinct_rows(paths.owner, paths.history, paths.token)
        prefix_bounds = group_maxima(prefix_of_path, upper_bound, len(distinct))
        is_kept = torch.zeros_like(distinct, dtype=torch.bool)
        is_kept[best_in_groups(paths.owner[distinct], prefix_bounds, self._pruning.width)] = True
        # The best path that can end its token here stays too: it can go on with any labels.
        fallbacks = best_in_groups(paths.owner, token_end_score, 1)
        fallbacks = fallbacks[token_end_score[fallbacks] > FORBIDDEN]
        is_kept[prefix_of_path[fallbacks]] = True
        paths = paths.filter(is_kept[prefix_of_path])
        return paths.take(paths.owner.argsort(stable=True))


def _recombined(paths: Paths) -> Tensor:
    """Returns the index of the best of each set of paths that have the same future."""
    columns = paths.owner, paths.state, paths.history, paths.token, paths.offset
    return best_of_equals(columns, paths.score)
