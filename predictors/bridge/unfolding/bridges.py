"""The single paths of a bridge, and of `WithStandIns`. Exact search queues what a beam would cut.

Shapes: N rows, V outer tokens.
"""

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.results import PredictorScore
from wfstdec.core.tensors import DistinctRows, spans, true_indices
from wfstdec.core.unfolded import Moves, Unfolded
from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.runtime.arc_table import ArcRanges, Paths
from wfstdec.predictors.bridge.labels import WORD_MAY_START
from wfstdec.predictors.bridge.scorer import Bridge
from wfstdec.text.vocabulary import Vocabulary

# The columns of a bridge's state. `_INNER` is a path's history, and the rest are as in `Paths`.
_INNER, _STATE, _DEPTH, _OFFSET, _END, _SPACING = range(6)


class _Wrapper(Unfolded):
    """A state is a row whose first column is the inner state. `root_values` fill a root's rest."""

    def __init__(self, inner: Unfolded, *root_values: int) -> None:
        self._inner = inner
        self._states = DistinctRows(1 + len(root_values), inner.roots.device)
        columns = [inner.roots, *(torch.full_like(inner.roots, value) for value in root_values)]
        self.roots = self._states.numbers(torch.stack(columns, 1))

    def root_scores(self) -> Tensor:
        return self._inner.root_scores()

    def is_settled(self, states: Tensor) -> Tensor:
        return self._inner.is_settled(self._states.rows[states, _INNER])

    def retain(self, states: Tensor) -> None:
        self._inner.retain(self._states.rows[states, _INNER])

    def reports(self, states: Tensor) -> list[dict[str, PredictorScore]]:
        return self._inner.reports(self._states.rows[states, _INNER])

    def _lifted(self, rows: Tensor, moves: Moves) -> Moves:
        """Turns moves of the inner predictor into moves that change only the first column."""
        after = rows[moves.row]
        after[:, _INNER] = moves.state
        return moves._replace(state=self._states.numbers(after))


class UnfoldedBridge(_Wrapper):
    """A state is one path. It stops among its labels wherever it could read an inner token."""

    def __init__(self, bridge: Bridge, inner: Unfolded) -> None:
        super().__init__(inner, bridge.table.start, 0, 0, 0, WORD_MAY_START)
        self._table = bridge.table
        self._labels = bridge.labels
        writes_tokens = bridge.table.outer is bridge.vocabulary
        self._relabelling = bridge.table.relabelling if writes_tokens else None

    def is_settled(self, states: Tensor) -> Tensor:
        rows = self._states.rows[states]
        return super().is_settled(states) & (rows[:, _OFFSET] == rows[:, _END])

    def expand(self, states: Tensor, floors: Tensor) -> tuple[Tensor, Moves]:
        rows = self._states.rows[states]
        scores, inner_moves = self._inner.expand(rows[:, _INNER], floors)
        can_read = self._inner.is_settled(rows[:, _INNER])
        paths = _paths_of(rows).filter(can_read)
        # Output epsilons are taken between outer tokens too, where they serve any next token.
        ranges = [
            self._table.output_epsilon_arcs(paths),
            self._table.reading_arcs(paths, self._labels.labels),
        ]
        index, arcs = spans(*ArcRanges.joined(ranges))
        owners = paths.owner.repeat(2)[index]
        tokens = self._table.inputs[arcs]
        token_bounds = scores[owners, tokens].masked_fill_(tokens == EPSILON, 0)
        above_floor = true_indices(token_bounds + self._table.scores[arcs] > floors[owners])
        paths = self._cross(_paths_of(rows).take(owners[above_floor]), arcs[above_floor])
        moves = [self._lifted(rows, inner_moves), self._walk(paths, rows[:, _SPACING])]

        is_ready = self.is_settled(states) & self._table.has_output_arc[rows[:, _STATE]]
        upper_bounds = self._upper_bounds(scores).index_fill_(0, true_indices(~is_ready), FORBIDDEN)
        return upper_bounds, Moves.joined(moves, states.device)

    def step(self, states: Tensor, tokens: Tensor) -> Moves:
        rows = self._states.rows[states]
        starts, ends = self._labels.span(rows[:, _SPACING], tokens)
        paths = _paths_of(rows)._replace(offset=starts, end=ends)
        # The arcs with output epsilon were taken by `expand`, so the first label is written now.
        writing = paths.filter(starts < ends)
        index, arcs = spans(*self._table.output_arcs(writing, self._labels.labels))
        paths = Paths.joined([paths.filter(starts == ends), self._cross(writing.take(index), arcs)])
        return self._walk(paths, self._labels.spacings_after(rows[:, _SPACING], tokens))

    def _upper_bounds(self, inner_scores: Tensor) -> Tensor:
        """Returns (N, V) bounds on the outer tokens, given those on the inner ones."""
        if not self._relabelling:
            return inner_scores.new_zeros(len(inner_scores), len(self._labels.sizes))
        tokens, arc_scores = self._relabelling
        scores = inner_scores.gather(1, tokens.expand(len(inner_scores), -1)).add_(arc_scores)
        return scores.index_fill_(1, true_indices(self._table.is_transparent), 0)

    def _cross(self, paths: Paths, arcs: Tensor) -> Paths:
        """Takes the arcs, and has the inner predictor read their tokens in every way it can."""
        paths = self._table.cross(paths, arcs)
        reading = paths.filter(paths.token != EPSILON)
        moves = self._inner.step(reading.history, reading.token)
        read = reading.take(moves.row)
        read = read._replace(history=moves.state, score=read.score + moves.score)
        return Paths.joined([paths.filter(paths.token == EPSILON), read])

    def _walk(self, paths: Paths, spacings: Tensor) -> Moves:
        """Returns the moves to the end of each path's labels, and to where it stops on the way."""
        is_written = paths.offset == paths.end
        arrived, stopped, _ = self._table.expand(paths.filter(~is_written), self._labels.labels)
        paths = Paths.joined([paths.filter(is_written), arrived, stopped])
        columns = paths.history, paths.state, paths.depth, paths.offset, paths.end
        rows = torch.stack([*columns, spacings[paths.owner]], 1)
        # Paths that differ only in the labels that they have written are the same state.
        rows[paths.offset == paths.end, _OFFSET : _END + 1] = 0
        return Moves(paths.owner, self._states.numbers(rows), paths.score).alive()


class ThroughUnknown(_Wrapper):
    """Gives the inner predictor its unknown token in place of each stand-in."""

    def __init__(self, shorter: Vocabulary, longer: Vocabulary, inner: Unfolded) -> None:
        super().__init__(inner)
        assert shorter.unk is not None
        tokens = torch.arange(len(longer), device=inner.roots.device)
        self._tokens = tokens.masked_fill(tokens >= len(shorter), shorter.unk)

    def expand(self, states: Tensor, floors: Tensor) -> tuple[Tensor, Moves]:
        rows = self._states.rows[states]
        scores, moves = self._inner.expand(rows[:, _INNER], floors)
        return scores[:, self._tokens], self._lifted(rows, moves)

    def step(self, states: Tensor, tokens: Tensor) -> Moves:
        rows = self._states.rows[states]
        return self._lifted(rows, self._inner.step(rows[:, _INNER], self._tokens[tokens]))


def _paths_of(rows: Tensor) -> Paths:
    """Makes a path of each state's row. Its owner is the row's number, and its score is zero."""
    history, state, depth, offset, end, _ = rows.T.contiguous()
    owner = torch.arange(len(rows), device=rows.device)
    token = torch.full_like(owner, EPSILON)
    return Paths(owner, state, history, token, depth, offset, end, torch.zeros_like(owner).float())
