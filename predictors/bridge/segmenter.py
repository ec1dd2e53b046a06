"""The inner beam between two tokenizers: finds inner tokens that spell a few more bytes.

An item rests inside its last inner token, or at its end, and pays for it only once more text
shows that it is over. It works in rounds of one inner token, for all sets of items at once.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN, Scorer
from wfstdec.core.tensors import best_in_groups, best_of_equals, group_maxima, spans, where
from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.runtime.spelling_table import SpellingTable

# A path is followed if, charged for the bytes that it has still to spell, it is within the slack
# of the best. Both are in nats, and prune less as the beam widens.
SLACK_PER_PLACE = 0.25
BYTE_COST_AT_ONE_PLACE = 4.0
# A user's transducer may delete any number of inner tokens in a row.
_MAX_ROUNDS = 256
_MAX_DENSE_SCORES = 2**23
# Scoring a single token takes about as long as this many in a whole row.
_SINGLE_COST = 128


class Paths(NamedTuple):
    """Each is in the set `owner`. Its inner prefix is `history`, then `token` if that is one."""

    owner: Tensor
    state: Tensor
    history: Tensor
    token: Tensor
    at: Tensor
    score: Tensor

    def take(self, index: Tensor) -> "Paths":
        return Paths(*(column.index_select(0, index) for column in self))


class Segmenter:
    """`inner` must give equal prefixes equal states, as an ensemble does."""

    def __init__(self, table: SpellingTable, inner: Scorer, size: int, width: int) -> None:
        self._table, self._inner, self._size, self._width = table, inner, size, width
        self._slack = SLACK_PER_PLACE * width
        self._byte_cost = BYTE_COST_AT_ONE_PLACE / width
        self._newest = -1

    def advance(
        self, paths: Paths, text: Tensor, ends: Tensor, floors: Tensor
    ) -> tuple[Paths, Tensor]:
        """Moves each owner's paths to its end in `text`. Returns their beams, and best ranks.

        A path's rank is its score with its best next token. An owner that cannot reach its floor
        is given up whole, so a floor never changes what the others find.
        """
        owners = len(ends)
        best, best_closed = (torch.full_like(floors, FORBIDDEN) for _ in range(2))
        waiting, rested = paths.take(ends[:0]), []
        for _ in range(_MAX_ROUNDS):
            arrived, ranks, closed, longer = self._round(paths, text, ends)
            rested.append((*arrived, ranks, closed))
            best.scatter_reduce_(0, arrived.owner, ranks, "amax")
            best_closed.scatter_reduce_(0, arrived.owner, closed, "amax")
            waiting = Paths(*map(torch.cat, zip(waiting, longer, strict=True)))

            hopes = waiting.score - self._byte_cost * (ends[waiting.owner] - waiting.at)
            hopes[hopes < best_closed[waiting.owner] - self._slack] = FORBIDDEN
            bounds = waiting.score.masked_fill(hopes == FORBIDDEN, FORBIDDEN)
            is_lost = group_maxima(waiting.owner, bounds, owners).maximum(best) < floors
            best[is_lost] = FORBIDDEN
            if not len(alive := where((hopes > FORBIDDEN) & ~is_lost[waiting.owner])):
                break
            waiting, hopes = waiting.take(alive), hopes[alive]
            bars = group_maxima(waiting.owner, hopes, owners) - self._slack
            near = where(hopes >= bars[waiting.owner])
            chosen = near[best_in_groups(waiting.owner[near], hopes[near], self._width)]
            paths = waiting.take(chosen)
            paths = paths._replace(history=self._inner.extend(paths.history, paths.token))
            waiting = waiting.take(where(hopes.index_fill_(0, chosen, FORBIDDEN) > FORBIDDEN))
        *columns, ranks, closed = map(torch.cat, zip(*rested, strict=True))
        found = Paths(*columns)
        alive = where((ranks > FORBIDDEN) & (best[found.owner] > FORBIDDEN))
        return self._cut(found.take(alive), ranks[alive], closed[alive]), best

    def _round(
        self, paths: Paths, text: Tensor, ends: Tensor
    ) -> tuple[Paths, Tensor, Tensor, Paths]:
        """The paths that arrive, their ranks, their scores if their token ends there; and the
        paths that take a token on the way."""
        table = self._table
        arrivals, breaks = table.walk(paths.state, text, paths.at, ends[paths.owner])
        index, arcs = spans(*table.token_arcs(breaks.state))
        breaks = breaks.take(index)
        arrived, longer = paths.take(arrivals.row), paths.take(breaks.row)
        arrived = arrived._replace(state=arrivals.state, score=arrived.score + arrivals.score)
        questions = (
            (arrived.history, *table.next_tokens(arrived.state)),
            (arrived.history, *table.token_arcs(arrived.state)),
            (longer.history, arcs, torch.ones_like(arcs)),
        )
        answers = self._best_choices(*map(torch.cat, zip(*questions, strict=True)))
        ahead, closing, taken = answers.split([len(question[0]) for question in questions])
        longer = longer._replace(
            state=table.arc_targets[arcs],
            token=table.choice_tokens[arcs],
            at=breaks.at,
            score=longer.score + breaks.score + taken,
        )
        if table.is_ambiguous:
            longer = longer.take(best_of_equals(longer[:-1], longer.score))
        return arrived, arrived.score + ahead, arrived.score + closing, longer

    def _best_choices(self, histories: Tensor, starts: Tensor, counts: Tensor) -> Tensor:
        """The best score in each range of choices, after its history."""
        best = torch.full(histories.shape, FORBIDDEN, device=histories.device)
        distinct, inverse = histories.unique(return_inverse=True)
        loads = torch.zeros_like(distinct).index_add_(0, inverse, counts)
        # A model makes a whole row anyway for a prefix that it has not yet seen.
        is_dense = (loads * _SINGLE_COST > self._size) | (distinct > self._newest)
        self._newest = max([self._newest, *distinct[-1:].tolist()])
        dense = distinct[is_dense]
        places = (is_dense.cumsum(0) - 1).masked_fill_(~is_dense, -1)[inverse]
        chunk = max(_MAX_DENSE_SCORES // self._size, 1)
        for first in range(-chunk, len(dense), chunk):
            rows = where((places >= first) & (places < first + chunk))
            owners, choices = spans(starts[rows], counts[rows])
            tokens, owners = self._table.choice_tokens[choices], rows[owners]
            if first < 0:
                scores = self._inner.score(histories[owners], tokens[:, None])[:, 0]
            else:
                whole = self._inner.score(dense[first : first + chunk])
                scores = whole.take((places[owners] - first) * self._size + tokens)
            best.scatter_reduce_(0, owners, scores + self._table.choice_scores[choices], "amax")
        return best

    def _cut(self, paths: Paths, ranks: Tensor, closed: Tensor) -> Paths:
        """Keeps the best histories, since only they cost model calls, sorted by owner.

        The best path that can end its token here stays too: it can go on with any text.
        """
        distinct = best_of_equals(paths[:3], paths.score)
        paths, ranks, closed = paths.take(distinct), ranks[distinct], closed[distinct]
        span = int(paths.history.max()) + 1 if len(ranks) else 1
        pairs, groups = (paths.owner * span + paths.history).unique(return_inverse=True)
        kept = torch.zeros_like(pairs, dtype=torch.bool)
        best_ranks = group_maxima(groups, ranks, len(pairs))
        kept[best_in_groups(pairs // span, best_ranks, self._width)] = True
        spare = best_in_groups(paths.owner, closed, 1)
        kept[groups[spare[closed[spare] > FORBIDDEN]]] = True
        chosen = where(kept[groups])
        paths = paths.take(chosen[paths.owner[chosen].argsort(stable=True)])
        return paths._replace(token=torch.full_like(paths.token, EPSILON))
