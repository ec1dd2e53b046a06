"""The weighted sum of predictors that share a vocabulary."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from wfstdec.core.capture import Capturable, Run, upload
from wfstdec.core.guide import Guide, GuidingPredictor
from wfstdec.core.protocol import FORBIDDEN, Predictor, Scorer, Source
from wfstdec.core.results import PredictorScore
from wfstdec.core.shortcuts import InnerSearch, SoftmaxScorer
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


class _Path(NamedTuple):
    states: list[int]  # from the root on
    tokens: list[int]  # between the states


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
        weights = torch.full((len(vocabulary),), float(member.weight))
        weights[list(vocabulary.nonterminals)] *= member.nonterminal_factor
        self._weights = upload(weights, device)
        self.is_identity = bool((weights == 1).all())
        self._is_positive = bool((weights > 0).all())

    def apply(self, scores: Tensor, candidates: Tensor | None) -> Tensor:
        if self.is_identity:
            return scores
        weights = self._weights if candidates is None else self._weights[candidates]
        if self._is_positive:
            return scores.mul_(weights)
        return torch.where(scores == FORBIDDEN, scores, scores * weights)


class EnsembleScorer(Scorer, Capturable):
    """Its states are the nodes of a prefix tree. The roots come first, so 0 is always a state."""

    # Whether equal prefixes get equal states. That takes a dictionary, and so a wait.
    merges_prefixes = True

    def __init__(self, ensemble: Ensemble, sources: Sequence[Source]) -> None:
        self.ensemble = ensemble
        self.sources = sources
        self._scorers = [member.predictor.start(sources) for member in ensemble.members]
        self.roots = torch.arange(len(sources), device=ensemble.device)
        none = torch.full_like(self.roots, -1)
        roots = [scorer.roots.to(ensemble.device) for scorer in self._scorers]
        self._nodes = Table(torch.stack([none, none, *roots], 1))
        self._children: dict[int, int] = {}

    @property
    def can_capture(self) -> bool:
        return not self.ensemble.costly

    def parts(self) -> Iterable[object]:
        return self._nodes, *self._scorers

    def fix_shapes(self, rows: int) -> None:
        super().fix_shapes(rows)
        self.merges_prefixes = False

    @property
    def lone_model(self) -> SoftmaxScorer | None:
        """The only member but for guides, if that is a model whose scores are used as they are."""
        if not self._scorers or not all(isinstance(each, Guide) for each in self._scorers[1:]):
            return None
        scorer = self._scorers[0]
        is_as_it_is = self.ensemble.weightings[0].is_identity
        is_cheap = not self.ensemble.members[0].predictor.costly
        return scorer if isinstance(scorer, SoftmaxScorer) and is_as_it_is and is_cheap else None

    @property
    def last_search(self) -> InnerSearch | None:
        """The member that can be scored after all the others, and be pruned by their scores."""
        searches = [
            scorer
            for member, scorer in zip(self.ensemble.members, self._scorers, strict=True)
            if isinstance(scorer, InnerSearch) and member.weight > 0
        ]
        return searches[-1] if searches and not self.ensemble.costly else None

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        if not self.merges_prefixes:
            return self._add_nodes(states, tokens)
        size, children = len(self.ensemble.vocabulary), self._children
        keys = (states * size + tokens).tolist()
        new_keys = [key for key in dict.fromkeys(keys) if key not in children]
        if new_keys:
            children.update(zip(new_keys, itertools.count(len(self._nodes))))
            new = states.new_tensor(new_keys)
            self._add_nodes(new // size, new % size)
        return states.new_tensor([children[key] for key in keys])

    def score(
        self,
        states: Tensor,
        candidates: Tensor | None = None,
        *,
        cheap_only: bool = False,
        without: Scorer | None = None,
    ) -> Tensor:
        total = None
        for member, weighting, (scorer, member_states) in zip(
            self.ensemble.members, self.ensemble.weightings, self._each(states), strict=True
        ):
            is_cheap = not (member.predictor.costly or isinstance(scorer, Guide))
            is_left_out = scorer is without or (cheap_only and not is_cheap)
            if len(states) and not is_left_out:
                scores = weighting.apply(scorer.score(member_states, candidates), candidates)
                total = scores if total is None else total.add_(scores)
        if total is None:
            width = len(self.ensemble.vocabulary) if candidates is None else candidates.shape[1]
            return torch.zeros(len(states), width, device=states.device)
        return total

    def logits(self, states: Tensor) -> Tensor:
        """Those of the lone model."""
        scorer, member_states = self._each(states)[0]
        assert isinstance(scorer, SoftmaxScorer)
        return scorer.logits(member_states)

    def add_search(
        self, search: InnerSearch, states: Tensor, totals: Tensor, scores: Tensor, run: Run
    ) -> Tensor:
        """Adds the last search's scores to the (B, K, V) scores of the other members."""
        index = self._scorers.index(search)
        weight = self.ensemble.members[index].weight
        search_states = self._nodes.rows[states, _MEMBERS + index]
        relative = scores if weight == 1 else scores / weight
        found = search.score_against(search_states, totals / weight, relative, run)
        return scores.add_(found, alpha=weight)

    def costly_scores(
        self,
        states: Tensor,
        tokens: Tensor,
        floors: Tensor,
        upper_bounds: dict[int, Tensor] | None = None,
        *,
        with_guides: bool = True,
    ) -> Tensor:
        """The sum of the costly members' scores, or minus infinity where it is below the floor.

        `upper_bounds` has weighted bounds on some members' scores, by the members' indices.
        Guides come first, since they are quick and may forbid, and give only their remainders.
        """
        members = self.ensemble.members
        parts = self._each(states)
        costly = [index for index, member in enumerate(members) if member.predictor.costly]
        costly = [i for i in costly if with_guides or not isinstance(parts[i][0], Guide)]
        costly.sort(key=lambda index: not isinstance(parts[index][0], Guide))
        highest = [(upper_bounds or {}).get(i, members[i].highest_costly) for i in costly]
        total = torch.zeros_like(floors)
        for number, index in enumerate(costly):
            member = members[index]
            scorer, member_states = parts[index]
            rows = where(total > FORBIDDEN)
            if not len(rows):
                break
            member_floors = torch.full_like(floors, FORBIDDEN)
            if member.weight > 0 and member.nonterminal_factor == 1:
                member_floors = (floors - total - sum(highest[number + 1 :])) / member.weight
            if isinstance(scorer, Guide):
                scores = scorer.remainder(member_states[rows], tokens[rows])
            else:
                scores = scorer.score_above(member_states[rows], tokens[rows], member_floors[rows])
            total[rows] += self.ensemble.weightings[index].apply(scores, tokens[rows])
        return total

    def member_states(self, states: Tensor) -> list[tuple[Scorer, Tensor]]:
        return self._each(states)

    def retain(self, states: Tensor) -> None:
        for scorer, own in self._each(states):
            scorer.retain(own)

    def guides(self, states: Tensor) -> list[tuple[Member, Guide, Tensor]]:
        """The members that guide a search, each with its scorer and its own states."""
        members = zip(self.ensemble.members, self._each(states), strict=True)
        return [(m, scorer, at) for m, (scorer, at) in members if isinstance(scorer, Guide)]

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
        return [path.tokens for path in self._paths(states)]

    def inner_scores(self, states: Tensor) -> list[dict[str, PredictorScore]]:
        return [report for _, report in self.reports(states)]

    def reports(
        self, states: Tensor, totals: Sequence[float] | None = None
    ) -> list[tuple[list[int], dict[str, PredictorScore]]]:
        """The tokens of outputs that end at these states, and each member's score and tokens.

        A wrapper gives way to the predictors inside it. If the outputs' `totals` are given, a lone
        model need not score them again.
        """
        if not len(states):
            return []
        paths = self._paths(states)
        tokens = self.ensemble.vocabulary.tokens
        names = [[tokens[token] for token in path.tokens] for path in paths]
        eos = self.ensemble.vocabulary.eos
        guides = self.guides(states)
        guided = {guide: guide.totals(at, eos).tolist() for _, guide, at in guides}
        for member, guide, _ in guides if totals else ():
            pairs = zip(totals or (), guided[guide], strict=True)
            totals = [total - member.weight * score for total, score in pairs]
        reports: list[dict[str, PredictorScore]] = [{} for _ in paths]
        for index, (scorer, ends) in enumerate(self._each(states)):
            found = scorer.inner_scores(ends)
            if isinstance(scorer, Guide):
                # A guide's own tokens are the words of the text.
                texts = (self.ensemble.vocabulary.text(path.tokens) for path in paths)
                words = (text.split(" ") if text else [] for text in texts)
                found = [{"": PredictorScore(*p)} for p in zip(guided[scorer], words, strict=True)]
            elif found is None:
                scores = totals if totals and self.lone_model else self._member_totals(index, paths)
                found = [{"": PredictorScore(*pair)} for pair in zip(scores, names, strict=True)]
            for report, parts in zip(reports, found, strict=True):
                for name, part in parts.items():
                    report.setdefault(name or self.ensemble.members[index].name, part)
        return [(path.tokens, report) for path, report in zip(paths, reports, strict=True)]

    def _add_nodes(self, parents: Tensor, tokens: Tensor) -> Tensor:
        members = [scorer.extend(states, tokens) for scorer, states in self._each(parents)]
        return self._nodes.append(torch.stack([parents, tokens, *members], 1))

    def _each(self, states: Tensor) -> list[tuple[Scorer, Tensor]]:
        """Each member's scorer, with its own states."""
        columns = self._nodes.rows.index_select(0, states).T[_MEMBERS:].contiguous()
        return list(zip(self._scorers, columns, strict=True))

    def _paths(self, states: Tensor) -> list[_Path]:
        """The tree is walked on the host, after one copy, since each step up would be a wait."""
        count = len(self._nodes)
        links = self._nodes.rows[:count, :_MEMBERS]
        packed = torch.cat([links.flatten(), states]).cpu().numpy()
        parents, tokens = packed[: 2 * count].reshape(count, 2).T
        roots = len(self.roots)
        paths = []
        for state in packed[2 * count :].tolist():
            visited = [state]
            while visited[-1] >= roots:
                visited.append(parents.item(visited[-1]))
            visited.reverse()
            paths.append(_Path(visited, tokens[visited[1:]].tolist()))
        return paths

    def _member_totals(self, index: int, paths: list[_Path]) -> list[float]:
        """One member's unweighted score for each path, with the end of sentence."""
        eos = self.ensemble.vocabulary.eos
        steps = [
            (row, state, token)
            for row, path in enumerate(paths)
            for state, token in zip(path.states, [*path.tokens, eos], strict=True)
        ]
        rows, states, tokens = upload(steps, self.ensemble.device).T.contiguous()
        scorer, member_states = self._each(states)[index]
        scores = scorer.score(member_states, tokens[:, None])[:, 0]
        return scores.new_zeros(len(paths)).index_add_(0, rows, scores).tolist()
