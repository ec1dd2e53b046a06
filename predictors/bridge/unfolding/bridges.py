"""The single paths of `Transduced`, `Spelled` and `WithStandIns`. Shapes: N rows, A arcs."""

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.results import PredictorScore
from wfstdec.core.tensors import DistinctRows, spans, where
from wfstdec.core.unfolded import Moves, Unfolded
from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.predictors.bridge.spelled import WORD_MAY_START, Spelled
from wfstdec.predictors.bridge.transduced import Transduced
from wfstdec.text.vocabulary import Vocabulary

_INNER, _PLACE = 0, 1  # the inner predictor's state, and the transducer's
_RUN = 2
_GAP, _AT, _END, _OWES = 2, 3, 4, 5


class _Bridge(Unfolded):
    """A state is a row whose first column is the inner state."""

    def __init__(self, inner: Unfolded, *first: int) -> None:
        self._inner = inner
        self._states = DistinctRows(1 + len(first), inner.roots.device)
        columns = [inner.roots, *(torch.full_like(inner.roots, value) for value in first)]
        self.roots = self._states.numbers(torch.stack(columns, 1))

    def root_scores(self) -> Tensor:
        return self._inner.root_scores()

    def is_settled(self, states: Tensor) -> Tensor:
        return self._inner.is_settled(self._states.rows[states, _INNER])

    def retain(self, states: Tensor) -> None:
        self._inner.retain(self._states.rows[states, _INNER])

    def reports(self, states: Tensor) -> list[dict[str, PredictorScore]]:
        return self._inner.reports(self._states.rows[states, _INNER])

    def _lifted(self, own: Tensor, moves: Moves) -> Moves:
        """Moves of the inner predictor, which leave the rest of the rows as they are."""
        after = own[moves.row]
        after[:, _INNER] = moves.state
        return moves._replace(state=self._states.numbers(after))


class ThroughArcs(_Bridge):
    """Its rows also count the silent arcs since the last token."""

    def __init__(self, bridge: Transduced, inner: Unfolded) -> None:
        super().__init__(inner, bridge.table.start, 0)
        self._table, self._max_depth = bridge.table, bridge.max_depth

    def expand(self, states: Tensor, floors: Tensor) -> tuple[Tensor, Moves]:
        table, own = self._table, self._states.rows[states]
        scores, moves = self._inner.expand(own[:, _INNER], floors)
        found, settled = [self._lifted(own, moves)], self._inner.is_settled(own[:, _INNER])
        may_move = (
            settled & table.has_silent_arcs[own[:, _PLACE]] & (own[:, _RUN] < self._max_depth)
        )
        if len(rows := where(may_move)):
            tokens, targets, arcs = table.silent_arcs(own[rows, _PLACE])  # (N, A)
            hopes = arcs + scores[rows[:, None], tokens].masked_fill_(tokens == EPSILON, 0)
            row, arc = (hopes > floors[rows, None]).nonzero().unbind(1)
            after = own[rows[row]]
            after[:, _PLACE] = targets[row, arc]
            after[:, _RUN] += 1
            found.append(self._over(rows[row], after, tokens[row, arc], arcs[row, arc]))
        if table.relabelling:
            tokens, arcs = table.relabelling
            ceilings = scores.gather(1, tokens.expand(len(scores), -1)).add_(arcs)
            ceilings.index_fill_(1, where(table.is_transparent), 0)
        else:
            ceilings = scores.new_zeros(len(states), len(table.outer))
        ceilings[where(~settled | ~table.is_resting[own[:, _PLACE]])] = FORBIDDEN
        return ceilings, Moves.joined(found, states.device)

    def step(self, states: Tensor, tokens: Tensor) -> Moves:
        own = self._states.rows[states]
        rows, inner, targets, scores = self._table.emitting_arcs(own[:, _PLACE], tokens)
        after = own[rows]
        after[:, _PLACE] = targets
        after[:, _RUN] *= self._table.is_transparent[tokens[rows]]
        return self._over(rows, after, inner, scores)

    def _over(self, rows: Tensor, after: Tensor, tokens: Tensor, scores: Tensor) -> Moves:
        """Has the inner predictor read the arcs' tokens."""
        free, read = where(tokens == EPSILON), where(tokens != EPSILON)
        stepped = self._inner.step(after[read, _INNER], tokens[read])
        parts = [
            Moves(free, after[free, _INNER], torch.zeros_like(scores[free])),
            stepped._replace(row=read[stepped.row]),
        ]
        moves = self._lifted(after, Moves.joined(parts, rows.device))
        return Moves(rows[moves.row], moves.state, moves.score + scores[moves.row]).alive()


class ThroughText(_Bridge):
    """Its rows also hold the bytes that are left of the outer token.

    A path that *owes* has stopped where an inner token ends, and must pay for it to go on.
    """

    def __init__(self, bridge: Spelled, inner: Unfolded) -> None:
        super().__init__(inner, bridge.table.start, WORD_MAY_START, 0, 0, 0)
        self._bridge, self._table = bridge, bridge.table

    def is_settled(self, states: Tensor) -> Tensor:
        return super().is_settled(states) & (self._states.rows[states, _OWES] == 0)

    def expand(self, states: Tensor, floors: Tensor) -> tuple[Tensor, Moves]:
        ceilings = floors.new_zeros(len(states), len(self._bridge.vocabulary))
        if not len(rows := where(~self.is_settled(states))):
            return ceilings, Moves.joined([], states.device)
        table, own, floors = self._table, self._states.rows[states[rows]], floors[rows]
        scores, silent = self._inner.expand(own[:, _INNER], floors)
        row, arcs = spans(*table.token_arcs(own[:, _PLACE]))
        hopes = scores[row, table.choice_tokens[arcs]] + table.choice_scores[arcs]
        hopeful = (hopes > floors[row]) & (own[row, _OWES] > 0)
        row, arcs = row[hopeful], arcs[hopeful]
        paid = self._inner.step(own[row, _INNER], table.choice_tokens[arcs])
        row, arcs = row[paid.row], arcs[paid.row]
        after = own[row]
        after[:, _INNER], after[:, _PLACE] = paid.state, table.arc_targets[arcs]
        walked = self._walked(row, after, paid.score + table.choice_scores[arcs])
        moves = Moves.joined([self._lifted(own, silent), walked], states.device)
        return ceilings.index_fill_(0, rows, FORBIDDEN), moves._replace(row=rows[moves.row])

    def step(self, states: Tensor, tokens: Tensor) -> Moves:
        bridge, own = self._bridge, self._states.rows[states]
        sizes = bridge.added_bytes(own[:, _GAP], tokens)
        own[:, _GAP] = bridge.gaps_after(tokens).where(sizes > 0, own[:, _GAP])
        own[:, _AT], own[:, _END] = bridge.ends[tokens] - sizes, bridge.ends[tokens]
        rows = torch.arange(len(states), device=states.device)
        return self._walked(rows, own, torch.zeros(len(states), device=states.device))

    def _walked(self, rows: Tensor, own: Tensor, scores: Tensor) -> Moves:
        """Follows the bytes to their end, or to each place where an inner token can end."""
        table, found = self._table, []
        arrivals, breaks = table.walk(own[:, _PLACE], self._bridge.text, own[:, _AT], own[:, _END])
        for stops in (arrivals, breaks):
            after, final = own[stops.row], table.size - 1
            # After the last byte of the text, the inner end of sentence is still owed.
            owes = (stops.state == final) & (after[:, _PLACE] != final) | (stops is breaks)
            after[:, _PLACE], after[:, _AT], after[:, _OWES] = stops.state, stops.at, owes
            after[:, _AT : _END + 1] *= owes[:, None]
            states = self._states.numbers(after)
            found.append(Moves(rows[stops.row], states, scores[stops.row] + stops.score))
        return Moves.joined(found, rows.device).alive()


class ThroughUnknown(_Bridge):
    """Reads its own unknown token in place of each stand-in."""

    def __init__(self, own: Vocabulary, longer: Vocabulary, inner: Unfolded) -> None:
        super().__init__(inner)
        assert own.unk is not None
        tokens = torch.arange(len(longer), device=inner.roots.device)
        self._tokens = tokens.masked_fill(tokens >= len(own), own.unk)

    def expand(self, states: Tensor, floors: Tensor) -> tuple[Tensor, Moves]:
        own = self._states.rows[states]
        scores, moves = self._inner.expand(own[:, _INNER], floors)
        return scores[:, self._tokens], self._lifted(own, moves)

    def step(self, states: Tensor, tokens: Tensor) -> Moves:
        own = self._states.rows[states]
        return self._lifted(own, self._inner.step(own[:, _INNER], self._tokens[tokens]))
