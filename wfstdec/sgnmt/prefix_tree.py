"""What `dfs`, `simpledfs` and `astar` search: the prefixes of an ensemble whose steps may gain.

They are exact over the scores that the predictors give. An inner beam may itself be inexact.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.results import PredictorScore
from wfstdec.core.tensors import true_indices
from wfstdec.core.unfolded import Moves, Unfolded
from wfstdec.search.candidates import add_costly_scores


class Lookahead(NamedTuple):
    """Lattices know their shortest distances to the end, a closer bound than `step_range`."""

    future_bound: Callable[[Tensor], Tensor]  # the most that they add after each state
    highest_step: float  # of the other members


class PrefixTree(Unfolded):
    """The space of a best-first search, and its heuristic.

    Most paths are never expanded, so the scorer is extended only when it must be. A path's state
    is `parent * V + token`, where `parent` is a state of the scorer. A root's is `-1 - root`.
    """

    def __init__(self, scorer: EnsembleScorer, lookahead: Lookahead | None = None) -> None:
        self._scorer = scorer
        self._lookahead = lookahead
        self._size = len(scorer.ensemble.vocabulary)
        self._last_expanded = scorer.roots
        self.roots = -1 - scorer.roots

    def parent(self, state: int) -> int:
        """Returns the scorer's state before the path's last token."""
        return state // self._size

    def root_scores(self) -> Tensor:
        return torch.zeros_like(self.roots, dtype=torch.float64)

    def expand(self, states: Tensor, floors: Tensor) -> tuple[Tensor, Moves]:
        self._last_expanded = self._scorer_states(states)
        scores = self._scorer.score(self._last_expanded, cheap_only=True)
        add_costly_scores(self._scorer, self._last_expanded, scores, floors)
        return scores, Moves.joined([], states.device)

    def step(self, states: Tensor, tokens: Tensor) -> Moves:
        parents = self._scorer_states(states)
        scores = self._scorer.score(parents, tokens[:, None])[:, 0]
        rows = torch.arange(len(states), device=states.device)
        return Moves(rows, parents * self._size + tokens, scores)

    def is_settled(self, states: Tensor) -> Tensor:
        return torch.ones_like(states, dtype=torch.bool)

    def retain(self, states: Tensor) -> None:
        """Under rewards few paths leave the queue, so their caches would fill the memory."""
        self._scorer.retain(self._last_expanded)

    def reports(self, states: Tensor) -> list[dict[str, PredictorScore]]:
        return self._scorer.inner_scores(states // self._size)

    def from_any_state(self, steps_left: Tensor) -> Tensor:
        return _highest_gain(self._scorer.ensemble.step_range[1], steps_left)

    def from_states(self, states: Tensor, steps_left: Tensor) -> Tensor:
        bounds = self.from_any_state(steps_left)
        if self._lookahead is None:
            return bounds
        from_lattices = self._lookahead.future_bound(self._scorer_states(states))
        from_others = _highest_gain(self._lookahead.highest_step, steps_left)
        bounds = bounds.minimum(from_lattices + from_others)
        # A dead end stays dead, even if the other members' gain has no bound.
        return torch.where(from_lattices.isneginf(), from_lattices, bounds)

    def _scorer_states(self, states: Tensor) -> Tensor:
        scorer_states = -1 - states
        rows = true_indices(states >= 0)
        parents = states[rows] // self._size
        tokens = states[rows] % self._size
        scorer_states[rows] = self._scorer.extend(parents, tokens)
        return scorer_states


def _highest_gain(highest_step: float, steps: Tensor) -> Tensor:
    """With no steps left the gain is zero, even if `highest_step` is infinite."""
    return torch.where(steps > 0, max(highest_step, 0) * steps.double(), 0)
