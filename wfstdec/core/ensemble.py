"""The weighted sum of predictors that share a vocabulary.

Shapes: B sentences, K hypotheses of each, N rows, V tokens.
"""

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
from wfstdec.core.state_tree import StateTree, TreePath
from wfstdec.core.tensors import true_indices
from wfstdec.text.vocabulary import Vocabulary

# Each predictor's score and tokens for one output, by the predictor's name.
_Report = dict[str, PredictorScore]


@dataclass(frozen=True)
class Member:
    name: str
    predictor: Predictor
    weight: float = 1.0
    nonterminal_factor: float = 1.0

    @property
    def step_range(self) -> tuple[float, float]:
        """The predictor's range after weighting. A negative weight swaps its ends."""
        ends = []
        for weight in (self.weight, self.weight * self.nonterminal_factor):
            # Zero times an infinite end would be NaN.
            ends += [weight * end if weight else 0.0 for end in self.predictor.step_range]
        return min(ends), max(ends)

    @property
    def costly_upper_bound(self) -> float:
        """An upper bound on what this member adds to `EnsembleScorer.costly_scores`."""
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
class _HasInnerBeam(Protocol):
    """A scorer that may have an inner beam to show."""

    def inner_items(self, states: Tensor) -> InnerItems | None: ...


class Ensemble(Predictor):
    def __init__(
        self, members: Sequence[Member], device: torch.device, vocabulary: Vocabulary | None = None
    ) -> None:
        self.members = members
        self.device = device
        self.vocabulary = vocabulary or members[0].predictor.vocabulary
        self.step_range = (
            sum(member.step_range[0] for member in members),
            sum(member.step_range[1] for member in members),
        )
        costly_members = [member for member in members if member.predictor.costly]
        self.costly = bool(costly_members)
        self.costly_step_upper_bound = sum(member.costly_upper_bound for member in costly_members)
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
    """Adds up the members' weighted scores. Its states are the nodes of a `StateTree`."""

    # Whether equal prefixes get equal states. That takes a dictionary, and so a wait.
    merges_prefixes = True

    def __init__(self, ensemble: Ensemble, sources: Sequence[Source]) -> None:
        self.ensemble = ensemble
        self.sources = sources
        self._scorers = [member.predictor.start(sources) for member in ensemble.members]
        self.roots = torch.arange(len(sources), device=ensemble.device)
        member_roots = [scorer.roots.to(ensemble.device) for scorer in self._scorers]
        self._tree = StateTree(self.roots, member_roots)
        # The key of a child is `parent * V + token`.
        self._children: dict[int, int] = {}

    @property
    def can_capture(self) -> bool:
        return not self.ensemble.costly

    def parts(self) -> Iterable[object]:
        return self._tree, *self._scorers

    def fix_shapes(self, rows: int) -> None:
        super().fix_shapes(rows)
        self.merges_prefixes = False

    @property
    def lone_model(self) -> SoftmaxScorer | None:
        """The first member, if it is a cheap model with a weight of 1 and all others are guides."""
        if not self._scorers:
            return None
        model, *others = self._scorers
        if not all(isinstance(scorer, Guide) for scorer in others):
            return None
        if self.ensemble.members[0].predictor.costly or not self.ensemble.weightings[0].is_identity:
            return None
        return model if isinstance(model, SoftmaxScorer) else None

    @property
    def deferred_search(self) -> InnerSearch | None:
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
        size = len(self.ensemble.vocabulary)
        children = self._children
        keys = (states * size + tokens).tolist()
        new_keys = [key for key in dict.fromkeys(keys) if key not in children]
        if new_keys:
            children.update(zip(new_keys, itertools.count(len(self._tree))))
            packed = states.new_tensor(new_keys)
            self._add_nodes(packed // size, packed % size)
        return states.new_tensor([children[key] for key in keys])

    def score(
        self,
        states: Tensor,
        candidates: Tensor | None = None,
        *,
        cheap_only: bool = False,
        without: Scorer | None = None,
    ) -> Tensor:
        """`cheap_only` leaves out guides and costly members, and `without` leaves out one."""
        total = None
        for member, weighting, (scorer, member_states) in zip(
            self.ensemble.members, self.ensemble.weightings, self.member_states(states), strict=True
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
        """Returns the (N, V) logits of the `lone_model`."""
        scorer, member_states = self.member_states(states)[0]
        assert isinstance(scorer, SoftmaxScorer)
        return scorer.logits(member_states)

    def add_deferred(
        self, search: InnerSearch, states: Tensor, totals: Tensor, scores: Tensor, run: Run
    ) -> Tensor:
        """Adds the last search's scores to the (B, K, V) scores of the other members."""
        index = self._scorers.index(search)
        weight = self.ensemble.members[index].weight
        search_states = self._tree.states_of_member(index, states)
        relative_scores = scores if weight == 1 else scores / weight
        search_scores = search.score_against(search_states, totals / weight, relative_scores, run)
        return scores.add_(search_scores, alpha=weight)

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
        scorers_and_states = self.member_states(states)
        order = self._costly_order(with_guides)
        upper_bounds = upper_bounds or {}
        bounds = [upper_bounds.get(index, members[index].costly_upper_bound) for index in order]
        total = torch.zeros_like(floors)
        for turn, index in enumerate(order):
            member = members[index]
            scorer, member_states = scorers_and_states[index]
            rows = true_indices(total > FORBIDDEN)
            if not len(rows):
                break
            member_floors = torch.full_like(floors, FORBIDDEN)
            if member.weight > 0 and member.nonterminal_factor == 1:
                # The member must score this much, even if all the later ones reach their bounds.
                member_floors = (floors - total - sum(bounds[turn + 1 :])) / member.weight
            if isinstance(scorer, Guide):
                scores = scorer.remainder(member_states[rows], tokens[rows])
            else:
                scores = scorer.score_above(member_states[rows], tokens[rows], member_floors[rows])
            total[rows] += self.ensemble.weightings[index].apply(scores, tokens[rows])
        return total

    def member_states(self, states: Tensor) -> list[tuple[Scorer, Tensor]]:
        """Pairs each member's scorer with its states at these nodes."""
        return list(zip(self._scorers, self._tree.member_states(states), strict=True))

    def retain(self, states: Tensor) -> None:
        for scorer, member_states in self.member_states(states):
            scorer.retain(member_states)

    def guides(self, states: Tensor) -> list[tuple[Member, Guide, Tensor]]:
        """Lists the members that guide a search, each with its scorer and its states."""
        members = zip(self.ensemble.members, self.member_states(states), strict=True)
        return [
            (member, scorer, member_states)
            for member, (scorer, member_states) in members
            if isinstance(scorer, Guide)
        ]

    def member_scores(self, states: Tensor, tokens: Tensor) -> Tensor:
        """Returns the (N, members) unweighted scores of one token each."""
        columns = [
            scorer.score(member_states, tokens[:, None])
            for scorer, member_states in self.member_states(states)
        ]
        return torch.cat(columns, 1)

    def member_items(self, states: Tensor) -> list[InnerItems | None]:
        """Returns each member's inner beams, or None for a member that has none."""
        return [
            scorer.inner_items(member_states) if isinstance(scorer, _HasInnerBeam) else None
            for scorer, member_states in self.member_states(states)
        ]

    def last_steps(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each state's parent and last token. A root's are -1."""
        return self._tree.last_steps(states)

    def prefixes(self, states: Tensor) -> list[list[int]]:
        """Returns the tokens that lead to each state."""
        return [path.tokens for path in self._tree.paths(states)]

    def inner_scores(self, states: Tensor) -> list[_Report]:
        return [report for _, report in self.reports(states)]

    def reports(
        self, states: Tensor, totals: Sequence[float] | None = None
    ) -> list[tuple[list[int], _Report]]:
        """Returns the tokens of outputs that end at these states, and a report on each output.

        A wrapper is reported as the predictors inside it. If the outputs' `totals` are given, a
        lone model need not score them again: its score is what the guides leave of the total.
        """
        if not len(states):
            return []
        paths = self._tree.paths(states)
        guide_totals: dict[Scorer, list[float]] = {}
        for member, guide, guide_states in self.guides(states):
            guide_totals[guide] = guide.totals(guide_states, self.ensemble.vocabulary.eos).tolist()
            if totals:
                pairs = zip(totals, guide_totals[guide], strict=True)
                totals = [total - member.weight * score for total, score in pairs]

        reports: list[_Report] = [{} for _ in paths]
        for index, (scorer, final_states) in enumerate(self.member_states(states)):
            member_reports = scorer.inner_scores(final_states)
            if isinstance(scorer, Guide):
                member_reports = self._leaf_reports(index, paths, guide_totals[scorer])
            elif member_reports is None:
                scores = totals if totals and self.lone_model else self._member_totals(index, paths)
                member_reports = self._leaf_reports(index, paths, scores)
            for report, member_report in zip(reports, member_reports, strict=True):
                for name, entry in member_report.items():
                    # A predictor with no name takes that of the member that wraps it.
                    report.setdefault(name or self.ensemble.members[index].name, entry)
        return [(path.tokens, report) for path, report in zip(paths, reports, strict=True)]

    def _add_nodes(self, parents: Tensor, tokens: Tensor) -> Tensor:
        extended = [scorer.extend(states, tokens) for scorer, states in self.member_states(parents)]
        return self._tree.add(parents, tokens, extended)

    def _costly_order(self, with_guides: bool) -> list[int]:
        """Lists the indices of the costly members, with any guides first."""
        members = self.ensemble.members
        costly = [index for index, member in enumerate(members) if member.predictor.costly]
        guides = [index for index in costly if isinstance(self._scorers[index], Guide)]
        others = [index for index in costly if index not in guides]
        return guides + others if with_guides else others

    def _leaf_reports(
        self, index: int, paths: list[TreePath], scores: Sequence[float]
    ) -> list[_Report]:
        """Reports on a member that wraps no other. A guide's tokens are the words of the text."""
        vocabulary = self.ensemble.vocabulary
        is_guide = isinstance(self._scorers[index], Guide)
        reports = []
        for path, score in zip(paths, scores, strict=True):
            if is_guide:
                text = vocabulary.text(path.tokens)
                tokens = text.split(" ") if text else []
            else:
                tokens = [vocabulary.tokens[token] for token in path.tokens]
            reports.append({self.ensemble.members[index].name: PredictorScore(score, tokens)})
        return reports

    def _member_totals(self, index: int, paths: list[TreePath]) -> list[float]:
        """Returns one member's unweighted score for each path, with the end of sentence."""
        eos = self.ensemble.vocabulary.eos
        steps = []
        for row, path in enumerate(paths):
            for state, token in zip(path.states, [*path.tokens, eos], strict=True):
                steps.append((row, state, token))
        rows, states, tokens = upload(steps, self.ensemble.device).T.contiguous()
        scorer, member_states = self.member_states(states)[index]
        scores = scorer.score(member_states, tokens[:, None])[:, 0]
        return scores.new_zeros(len(paths)).index_add_(0, rows, scores).tolist()
