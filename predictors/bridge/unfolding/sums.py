"""The predictors of one vocabulary, and their sum with those that are bridged to it.

Shapes: B sentences, N rows, V tokens.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.core.protocol import FORBIDDEN, Source
from wfstdec.core.results import PredictorScore
from wfstdec.core.tensors import DistinctRows, Table, true_indices
from wfstdec.core.unfolded import Moves, Unfolded


class Direct(Unfolded):
    """Predictors that read the tokens themselves, so that a prefix has one path.

    `optima` bounds the score of each sentence's complete outputs. It is paid at the start, and
    steps are free until they have used it up. Other predictors then cannot spend what these
    are sure to need, and a complete path's score is unchanged. For example, with an optimum of -5,
    steps of -3 and -4 are charged as 0 and -2.
    """

    def __init__(self, ensemble: Ensemble, sources: Sequence[Source], stand_ins: int) -> None:
        self.ensemble = ensemble
        self.sources = sources
        self._stand_ins = stand_ins
        self.scorer = ensemble.start(sources)
        self.roots = self.scorer.roots
        self.optima = torch.zeros(len(sources), device=ensemble.device)
        # For each state, these hold its sentence and the true score of its prefix.
        self._sentences = Table(self.roots.clone())
        self._totals = Table(self.optima.clone())

    def root_scores(self) -> Tensor:
        return self.optima.clone()

    def expand(self, states: Tensor, floors: Tensor) -> tuple[Tensor, Moves]:
        scores = self.scorer.score(states, cheap_only=True)
        guides = self.scorer.guides(states)
        for member, guide, guide_states in guides:
            if member.predictor.costly:
                guide.constrain(guide_states, scores)
        if guides and self._stand_ins:
            masks = [guide.wanted_stand_ins(guide_states) for _, guide, guide_states in guides]
            wanted = torch.stack(masks).any(0)
            scores[:, -self._stand_ins :].masked_fill_(~wanted, FORBIDDEN)
        if self.optima.any():
            scores.add_(self._credit(states)[:, None]).clamp_(max=0)
        return scores, Moves.joined([], states.device)

    def step(self, states: Tensor, tokens: Tensor) -> Moves:
        rows = torch.arange(len(states), device=states.device)
        moves = Moves(rows, states, self.scorer.score(states, tokens[:, None])[:, 0]).alive()
        tokens = tokens[moves.row]
        credit = self._credit(moves.state)
        # The end of sentence leaves the state as it is, which is where scores are reported.
        unfinished = true_indices(tokens != self.ensemble.vocabulary.eos)
        if len(unfinished):
            parents = moves.state[unfinished]
            children = self.scorer.extend(parents, tokens[unfinished])
            moves.state[unfinished] = children
            missing = int(children.max()) + 1 - len(self._totals)
            if missing > 0:
                self._totals.append(moves.score.new_zeros(missing))
                self._sentences.append(children.new_zeros(missing))
            self._totals.rows[children] = self._totals.rows[parents] + moves.score[unfinished]
            self._sentences.rows[children] = self._sentences.rows[parents]
        return moves._replace(score=(moves.score + credit).clamp_(max=0))

    def is_settled(self, states: Tensor) -> Tensor:
        return torch.ones_like(states, dtype=torch.bool)

    def retain(self, states: Tensor) -> None:
        self.scorer.retain(states.unique())

    def reports(self, states: Tensor) -> list[dict[str, PredictorScore]]:
        return self.scorer.inner_scores(states)

    def _credit(self, states: Tensor) -> Tensor:
        """Returns how much of the prepaid optimum each state has not yet used up."""
        return (self._totals.rows[states] - self.optima[self._sentences.rows[states]]).clamp_(min=0)


class Sum(Unfolded):
    """A state is a row with one state of each part. All the parts read the same tokens."""

    def __init__(self, direct: Direct, bridged: Sequence[tuple[Member, Unfolded]]) -> None:
        self.direct = direct
        self._parts = [direct, *(part for _, part in bridged)]
        self._weights = [1.0, *(member.weight for member, _ in bridged)]
        self._names = ["", *(member.name for member, _ in bridged)]
        self._states = DistinctRows(len(self._parts), direct.roots.device)
        self.roots = self._states.numbers(torch.stack([part.roots for part in self._parts], 1))

    def prefixes(self, states: Tensor) -> list[list[int]]:
        return self.direct.scorer.prefixes(self._states.rows[states, 0])

    def root_scores(self) -> Tensor:
        pairs = zip(self._parts, self._weights, strict=True)
        return torch.stack([weight * part.root_scores() for part, weight in pairs]).sum(0)

    def expand(self, states: Tensor, floors: Tensor) -> tuple[Tensor, Moves]:
        part_states = self._states.rows[states]
        settled = self._settled(part_states)
        can_read = settled.all(1)
        # Only the first unsettled part moves, or the same moves would be tried in every order.
        first_unsettled = settled.byte().argmin(1)
        # This has a row for each state that can read a token.
        upper_bounds = floors.new_empty(0, len(self.direct.ensemble.vocabulary))
        floors = floors.clone()
        epsilon_moves = []
        for index, (part, weight) in enumerate(zip(self._parts, self._weights, strict=True)):
            rows = true_indices(can_read | (first_unsettled == index))
            if not len(rows):
                continue
            part_floors = _unweighted_floors(floors[rows], weight)
            scores, moves = part.expand(part_states[rows, index], part_floors)
            if part is self.direct:
                upper_bounds = scores
                # An epsilon move is of use only if some token can follow it.
                raised = floors[rows] - scores.amax(1)
                floors[rows] = raised.nan_to_num(torch.inf, neginf=FORBIDDEN)
                continue
            upper_bounds += _weighted(scores if can_read.all() else scores[can_read[rows]], weight)
            after = part_states[rows[moves.row]]
            after[:, index] = moves.state
            targets = self._states.numbers(after)
            epsilon_moves.append(Moves(rows[moves.row], targets, moves.score * weight))
        if not can_read.all():
            all_rows = floors.new_full((len(states), upper_bounds.shape[1]), FORBIDDEN)
            upper_bounds = all_rows.index_copy_(0, true_indices(can_read), upper_bounds)
        return upper_bounds, Moves.joined(epsilon_moves, states.device)

    def step(self, states: Tensor, tokens: Tensor) -> Moves:
        """The parts read the token in turn, so there is a move for each combination of theirs."""
        part_states = self._states.rows[states]
        rows = torch.arange(len(states), device=states.device)
        scores = torch.zeros(len(states), device=states.device)
        for index, (part, weight) in enumerate(zip(self._parts, self._weights, strict=True)):
            moves = part.step(part_states[:, index], tokens[rows])
            rows = rows[moves.row]
            part_states = part_states[moves.row]
            part_states[:, index] = moves.state
            scores = scores[moves.row] + weight * moves.score
        return Moves(rows, self._states.numbers(part_states), scores)

    def is_settled(self, states: Tensor) -> Tensor:
        return self._settled(self._states.rows[states]).all(1)

    def retain(self, states: Tensor) -> None:
        for part, column in zip(self._parts, self._states.rows[states].T, strict=True):
            part.retain(column)

    def reports(self, states: Tensor) -> list[dict[str, PredictorScore]]:
        reports: list[dict[str, PredictorScore]] = [{} for _ in range(len(states))]
        columns = self._states.rows[states].T.contiguous()
        for part, part_name, column in zip(self._parts, self._names, columns, strict=True):
            for report, part_report in zip(reports, part.reports(column), strict=True):
                for name, score in part_report.items():
                    report.setdefault(name or part_name, score)
        return reports

    def _settled(self, part_states: Tensor) -> Tensor:
        """Returns the (N, parts) mask of the parts that are settled."""
        pairs = zip(self._parts, part_states.T, strict=True)
        return torch.stack([part.is_settled(column) for part, column in pairs], 1)


def _unweighted_floors(floors: Tensor, weight: float) -> Tensor:
    return floors / weight if weight else torch.full_like(floors, FORBIDDEN)


def _weighted(scores: Tensor, weight: float) -> Tensor:
    """Weights the scores in place. A forbidden token stays forbidden at weight zero."""
    if weight == 1:
        return scores
    return scores.mul_(weight) if weight else scores.masked_fill_(scores > FORBIDDEN, 0)
