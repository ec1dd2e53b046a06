"""The weighted sum of predictors that share a vocabulary."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from wfstdec.core.guide import Guide, GuidingPredictor
from wfstdec.core.protocol import FORBIDDEN, Predictor, Scorer, Source
from wfstdec.core.results import PredictorScore
from wfstdec.core.tensors import Table, where
from wfstdec.text.vocabulary import Vocabulary

_PARENT, _TOKEN, _MEMBERS = 0, 1, 2


@dataclass(frozen=True)
class Member:
    name: str
    predictor: Predictor
    weight: float = 1.0
    nonterminal_factor: float = 1.0

    @property
    def step_range(self) -> tuple[float, float]:
        """The predictor's range after weighting, which may turn it round."""
        weights = self.weight, self.weight * self.nonterminal_factor
        ends = [w * end if w else 0.0 for w in weights for end in self.predictor.step_range]
        return min(ends), max(ends)

    @property
    def highest_costly(self) -> float:
        if isinstance(self.predictor, GuidingPredictor):
            return self.predictor.highest_remainder
        return self.step_range[1]


class InnerItems(NamedTuple):
    """The paths in the inner beams of some states. Each `history` is a state of `scorer`."""

    scorer: Scorer
    owner: Tensor  # the row of the path's state
    history: Tensor
    score: Tensor


@runtime_checkable
class Nesting(Protocol):
    """A scorer that may have an inner beam to show."""

    def inner_items(self, states: Tensor) -> InnerItems | None: ...


class Ensemble(Predictor):
    def __init__(
        self, members: Sequence[Member], device: torch.device, vocabulary: Vocabulary | None = None
    ) -> None:
        self.members = members
        self.device = device
        self.vocabulary = vocabulary or members[0].predictor.vocabulary
        lowest, highest = zip((0, 0), *(member.step_range for member in members), strict=True)
        self.step_range = sum(lowest), sum(highest)
        self.costly = any(member.predictor.costly for member in members)
        self.highest_costly_step = sum(m.highest_costly for m in members if m.predictor.costly)
        self.weightings = [_Weighting(member, device) for member in members]

    def start(self, sources: Sequence[Source]) -> "EnsembleScorer":
        return EnsembleScorer(self, sources)


class _Weighting:
    """Applies a member's weights. A forbidden token stays forbidden at any weight."""

    def __init__(self, member: Member, device: torch.device) -> None:
        vocabulary = member.predictor.vocabulary
        self._weights = torch.full((len(vocabulary),), float(member.weight), device=device)
        self._weights[list(vocabulary.nonterminals)] *= member.nonterminal_factor
        self._is_identity = bool((self._weights == 1).all())
        self._is_positive = bool((self._weights > 0).all())

    def apply(self, scores: Tensor, candidates: Tensor | None) -> Tensor:
        if self._is_identity:
            return scores
        weights = self._weights if candidates is None else self._weights[candidates]
        if self._is_positive:
            return scores.mul_(weights)
        return torch.where(scores == FORBIDDEN, scores, scores * weights)


class EnsembleScorer(Scorer):
    """Its states are the nodes of a prefix tree, so equal prefixes have equal states."""

    def __init__(self, ensemble: Ensemble, sources: Sequence[Source]) -> None:
        self.ensemble, self.sources = ensemble, sources
        self._scorers = [member.predictor.start(sources) for member in ensemble.members]
        self.roots = torch.arange(len(sources), device=ensemble.device)
        none = torch.full_like(self.roots, -1)
        roots = [scorer.roots.to(ensemble.device) for scorer in self._scorers]
        self._nodes = Table(torch.stack([none, none, *roots], 1))
        self._children: dict[int, int] = {}

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        size, children = len(self.ensemble.vocabulary), self._children
        keys = (states * size + tokens).tolist()
        if new_keys := [key for key in dict.fromkeys(keys) if key not in children]:
            children.update(zip(new_keys, itertools.count(len(self._nodes))))
            new = states.new_tensor(new_keys)
            parents, last = new // size, new % size
            members = [scorer.extend(own, last) for scorer, own in self._each(parents)]
            self._nodes.append(torch.stack([parents, last, *members], 1))
        return states.new_tensor([children[key] for key in keys])

    def score(
        self, states: Tensor, candidates: Tensor | None = None, *, cheap_only: bool = False
    ) -> Tensor:
        total = None
        for member, weighting, (scorer, own) in zip(
            self.ensemble.members, self.ensemble.weightings, self._each(states), strict=True
        ):
            if len(states) and not (cheap_only and member.predictor.costly):
                scores = weighting.apply(scorer.score(own, candidates), candidates)
                total = scores if total is None else total.add_(scores)
        if total is None:
            width = len(self.ensemble.vocabulary) if candidates is None else candidates.shape[1]
            return torch.zeros(len(states), width, device=states.device)
        return total

    def costly_scores(self, states: Tensor, tokens: Tensor, floors: Tensor) -> Tensor:
        """The sum of the costly members' scores, or minus infinity where it is below the floor.

        Guides come first, since they are quick and may forbid, and give only their remainders.
        """
        members = zip(
            self.ensemble.members, self.ensemble.weightings, self._each(states), strict=True
        )
        costly = [each for each in members if each[0].predictor.costly]
        costly.sort(key=lambda each: not isinstance(each[2][0], Guide))
        total = torch.zeros_like(floors)
        for number, (member, weighting, (scorer, own)) in enumerate(costly):
            if not len(rows := where(total > FORBIDDEN)):
                break
            own_floors = torch.full_like(floors, FORBIDDEN)
            to_come = sum(later.highest_costly for later, _, _ in costly[number + 1 :])
            if member.weight > 0 and member.nonterminal_factor == 1:
                own_floors = (floors - total - to_come) / member.weight
            if isinstance(scorer, Guide):
                scores = scorer.remainder(own[rows], tokens[rows])
            else:
                scores = scorer.score_above(own[rows], tokens[rows], own_floors[rows])
            total[rows] += weighting.apply(scores, tokens[rows])
        return total

    def retain(self, states: Tensor) -> None:
        for scorer, own in self._each(states):
            scorer.retain(own)

    def guides(self, states: Tensor) -> list[tuple[Guide, Tensor]]:
        """The members that guide a search, each with its own states."""
        return [(scorer, own) for scorer, own in self._each(states) if isinstance(scorer, Guide)]

    def member_scores(self, states: Tensor, tokens: Tensor) -> Tensor:
        """The (N, members) unweighted scores of one token each."""
        return torch.cat([own.score(at, tokens[:, None]) for own, at in self._each(states)], 1)

    def member_items(self, states: Tensor) -> list[InnerItems | None]:
        """The inner beams of each member that has any."""
        each = self._each(states)
        return [own.inner_items(at) if isinstance(own, Nesting) else None for own, at in each]

    def last_steps(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Each state's parent and last token. A root's are -1."""
        return self._nodes.rows[states, _PARENT], self._nodes.rows[states, _TOKEN]

    def prefixes(self, states: Tensor) -> list[list[int]]:
        """The tokens that lead to each state."""
        return self._prefixes(*self._paths(states), len(states))

    def inner_scores(self, states: Tensor) -> list[dict[str, PredictorScore]]:
        """Each member's own score and tokens. A wrapper gives way to the predictors inside it."""
        reports: list[dict[str, PredictorScore]] = [{} for _ in range(len(states))]
        if not reports:
            return reports
        vocabulary = self.ensemble.vocabulary
        rows, nodes = self._paths(states)
        names = [
            [vocabulary.tokens[t] for t in p] for p in self._prefixes(rows, nodes, len(states))
        ]
        # Every step is a state and the token taken there. The last is the end of sentence.
        rows = torch.cat([rows, torch.arange(len(states), device=states.device)])
        before = torch.cat([self._nodes.rows[nodes, _PARENT], states])
        taken = torch.cat(
            [self._nodes.rows[nodes, _TOKEN], torch.full_like(states, vocabulary.eos)]
        )
        for member, (scorer, ends), (_, steps) in zip(
            self.ensemble.members, self._each(states), self._each(before), strict=True
        ):
            found = scorer.inner_scores(ends)
            if found is None:
                scores = scorer.score(steps, taken[:, None])[:, 0]
                totals = scores.new_zeros(len(states)).index_add_(0, rows, scores).tolist()
                found = [{"": PredictorScore(*own)} for own in zip(totals, names, strict=True)]
            for report, parts in zip(reports, found, strict=True):
                for name, part in parts.items():
                    report.setdefault(name or member.name, part)
        return reports

    def _each(self, states: Tensor) -> list[tuple[Scorer, Tensor]]:
        own = self._nodes.rows.index_select(0, states).T[_MEMBERS:].contiguous()
        return list(zip(self._scorers, own, strict=True))

    def _paths(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The nodes between the roots and the states, last first, with their states' rows."""
        rows = torch.arange(len(states), device=states.device)
        found_rows, found_nodes = [rows[:0]], [states[:0]]
        while len(below_root := where(states >= len(self.roots))):
            rows, states = rows[below_root], states[below_root]
            found_rows.append(rows)
            found_nodes.append(states)
            states = self._nodes.rows[states, _PARENT]
        return torch.cat(found_rows), torch.cat(found_nodes)

    def _prefixes(self, rows: Tensor, nodes: Tensor, count: int) -> list[list[int]]:
        prefixes: list[list[int]] = [[] for _ in range(count)]
        tokens = self._nodes.rows[nodes, _TOKEN]
        for row, token in zip(rows.flip(0).tolist(), tokens.flip(0).tolist(), strict=True):
            prefixes[row].append(token)
        return prefixes
