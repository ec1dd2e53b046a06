"""The predictors of one vocabulary, and their sum with those that are bridged to it.

Shapes: B sentences, N rows, V tokens.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.core.protocol import FORBIDDEN, Source
from wfstdec.core.results import PredictorScore
from wfstdec.core.tensors import DistinctRows, Table, where
from wfstdec.core.unfolded import Moves, Unfolded


class Direct(Unfolded):
    """Predictors that read the tokens themselves, so that a prefix has one path.

    `optima` bounds the score of each sentence's complete outputs. It is paid at the start, and
    steps are free until they have used it up. Other predictors then cannot spend what these
    are sure to need, and a complete path's score is unchanged.
    """

    def __init__(self, ensemble: Ensemble, sources: Sequence[Source], stand_ins: int) -> None:
        self.ensemble, self.sources, self._stand_ins = ensemble, sources, stand_ins
        self.scorer = ensemble.start(sources)
        self.roots = self.scorer.roots
        self.optima = torch.zeros(len(sources), device=ensemble.device)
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
            wanted = torch.stack([guide.wanted_stand_ins(at) for _, guide, at in guides]).any(0)
            scores[:, -self._stand_ins :].masked_fill_(~wanted, FORBIDDEN)
        if self.optima.any():
            scores.add_(self._credit(states)[:, None]).clamp_(max=0)
        return scores, Moves.joined([], states.device)

    def step(self, states: Tensor, tokens: Tensor) -> Moves:
        rows = torch.arange(len(states), device=states.device)
        moves = Moves(rows, states, self.scorer.score(states, tokens[:, None])[:, 0]).alive()
        tokens, credit = tokens[moves.row], self._credit(moves.state)
        # The end of sentence leaves the state as it is, which is where scores are reported.
        if len(going := where(tokens != self.ensemble.vocabulary.eos)):
            parents = moves.state[going]
            moves.state[going] = children = self.scorer.extend(parents, tokens[going])
            if (missing := int(children.max()) + 1 - len(self._totals)) > 0:
                self._totals.append(moves.score.new_zeros(missing))
                self._sentences.append(children.new_zeros(missing))
            self._totals.rows[children] = self._totals.rows[parents] + moves.score[going]
            self._sentences.rows[children] = self._sentences.rows[parents]
        return moves._replace(score=(moves.score + credit).clamp_(max=0))

    def is_settled(self, states: Tensor) -> Tensor:
        return torch.ones_like(states, dtype=torch.bool)

    def retain(self, states: Tensor) -> None:
        self.scorer.retain(states.unique())

    def reports(self, states: Tensor) -> list[dict[str, PredictorScore]]:
        return self.scorer.inner_scores(states)

    def _credit(self, states: Tensor) -> Tensor:
        return (self._totals.rows[states] - self.optima[self._sentences.rows[states]]).clamp_(min=0)


class Sum(Unfolded):
    """A state is one of each part's. All the parts read the same tokens."""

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
        own = self._states.rows[states]
        settled = self._settled(own)
        # Only the first unsettled part moves, or the same moves would be tried in every order.
        is_free, mover = settled.all(1), settled.byte().argmin(1)
        ceilings = floors.new_empty(0, len(self.direct.ensemble.vocabulary))
        floors, found = floors.clone(), []
        for number, (part, weight) in enumerate(zip(self._parts, self._weights, strict=True)):
            if not len(rows := where(is_free | (mover == number))):
                continue
            least = floors[rows] / weight if weight else torch.full_like(floors[rows], FORBIDDEN)
            scores, moves = part.expand(own[rows, number], least)
            if not number:
                ceilings = scores
                # A silent move is of use only if some token can follow it.
                floors[rows] = (floors[rows] - scores.amax(1)).nan_to_num(
                    torch.inf, neginf=FORBIDDEN
                )
                continue
            ceilings += _weighted(scores if is_free.all() else scores[is_free[rows]], weight)
            after = own[rows[moves.row]]
            after[:, number] = moves.state
            found.append(Moves(rows[moves.row], self._states.numbers(after), moves.score * weight))
        if not is_free.all():
            every = floors.new_full((len(states), ceilings.shape[1]), FORBIDDEN)
            ceilings = every.index_copy_(0, where(is_free), ceilings)
        return ceilings, Moves.joined(found, states.device)

    def step(self, states: Tensor, tokens: Tensor) -> Moves:
        own, rows = self._states.rows[states], torch.arange(len(states), device=states.device)
        scores = torch.zeros(len(states), device=states.device)
        for number, (part, weight) in enumerate(zip(self._parts, self._weights, strict=True)):
            moves = part.step(own[:, number], tokens[rows])
            own, rows = own[moves.row], rows[moves.row]
            own[:, number] = moves.state
            scores = scores[moves.row] + weight * moves.score
        return Moves(rows, self._states.numbers(own), scores)

    def is_settled(self, states: Tensor) -> Tensor:
        return self._settled(self._states.rows[states]).all(1)

    def retain(self, states: Tensor) -> None:
        for part, own in zip(self._parts, self._states.rows[states].T, strict=True):
            part.retain(own)

    def reports(self, states: Tensor) -> list[dict[str, PredictorScore]]:
        reports: list[dict[str, PredictorScore]] = [{} for _ in range(len(states))]
        columns = self._states.rows[states].T.contiguous()
        for part, part_name, own in zip(self._parts, self._names, columns, strict=True):
            for report, found in zip(reports, part.reports(own), strict=True):
                for name, score in found.items():
                    report.setdefault(name or part_name, score)
        return reports

    def _settled(self, own: Tensor) -> Tensor:
        return torch.stack([p.is_settled(s) for p, s in zip(self._parts, own.T, strict=True)], 1)


def _weighted(scores: Tensor, weight: float) -> Tensor:
    if weight == 1:
        return scores
    return scores.mul_(weight) if weight else scores.masked_fill_(scores > FORBIDDEN, 0)
