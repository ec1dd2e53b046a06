"""SGNMT's predictors are automata over ids, one for each sentence. This makes them `Predictor`s."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN, Predictor, Scorer, Source
from wfstdec.fsts.io.arrays import Array
from wfstdec.sgnmt.ids import id_array
from wfstdec.text.vocabulary import Vocabulary

NO_IDS = id_array([])


class Posterior(NamedTuple):
    """SGNMT's sparse table of next tokens: the proposed ids, ascending, and their scores.

    Any other token scores the fallback. The posterior is restrictive if that forbids them.
    """

    ids: Array
    scores: Array
    fallback: float = FORBIDDEN

    @classmethod
    def of(cls, scores: Mapping[int, float], fallback: float = FORBIDDEN) -> "Posterior":
        ids = id_array(scores)
        return cls(ids, np.array([scores[token] for token in ids.tolist()], float), fallback)

    def look_up(self, tokens: Array) -> Array:
        if not len(self.ids):
            return np.full(len(tokens), self.fallback)
        index = self.ids.searchsorted(tokens).clip(max=len(self.ids) - 1)
        return np.where(self.ids[index] == tokens, self.scores[index], self.fallback)


class Automaton(ABC):
    """Scores one sentence's tokens. States are hashable, and equal ones have equal futures."""

    start: Any
    ids: Array = NO_IDS  # the ids that any state proposes
    step_range = (0.0, 0.0)

    @abstractmethod
    def next_state(self, state: Any, token: int) -> Hashable: ...

    @abstractmethod
    def scores(self, state: Any, tokens: Array) -> Array: ...

    def posterior(self, state: Any) -> Posterior | None:
        """Returns None for a predictor that only scores what others propose."""
        return None

    def row(self, state: Any, size: int) -> Array:
        """Returns the scores of the whole vocabulary."""
        return self.scores(state, np.arange(size))

    def future_bound(self, state: Any) -> float | None:
        """Returns an upper bound on the sum of the scores to come, at all states or at none."""
        return None


class SparseAutomaton(Automaton):
    """An automaton whose posterior gives all its scores."""

    @abstractmethod
    def posterior(self, state: Any) -> Posterior: ...

    def scores(self, state: Any, tokens: Array) -> Array:
        return self.posterior(state).look_up(tokens)

    def row(self, state: Any, size: int) -> Array:
        posterior = self.posterior(state)
        row = np.full(size, posterior.fallback, np.float32)
        row[posterior.ids] = posterior.scores
        return row


Loader = Callable[[int], Automaton]  # gives the automaton of a line


class AutomatonPredictor(Predictor):
    def __init__(
        self, load: Loader, vocabulary: Vocabulary, step_range: tuple[float, float], costly: bool
    ) -> None:
        self._load = load
        self.vocabulary = vocabulary
        self.step_range = step_range
        self.costly = costly

    def start(self, sources: Sequence[Source]) -> Scorer:
        automata = [self._load(source.line) for source in sources]
        return AutomatonScorer(automata, len(self.vocabulary))


class AutomatonScorer(Scorer):
    """Scores ids by each sentence's automaton.

    Equal states get one number, which is what lets a search recombine hypotheses.
    """

    def __init__(self, automata: Sequence[Automaton], size: int) -> None:
        self._size = size
        self._states: list[tuple[Automaton, Hashable]] = []
        self._numbers: dict[tuple[Automaton, Hashable], int] = {}
        self.roots = torch.tensor(
            [self._number(automaton, automaton.start) for automaton in automata]
        )

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        children = []
        for number, token in zip(states.tolist(), tokens.tolist(), strict=True):
            automaton, state = self._states[number]
            children.append(self._number(automaton, automaton.next_state(state, token)))
        return states.new_tensor(children)

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        width = self._size if candidates is None else candidates.shape[1]
        scores = np.empty((len(states), width), np.float32)
        # The rows are grouped by state, so that each state is scored once.
        numbers = states.numpy()
        order = numbers.argsort()
        distinct, group_starts = np.unique(numbers[order], return_index=True)
        groups = np.split(order, group_starts)[1:]
        for number, rows in zip(distinct, groups, strict=True):
            automaton, state = self._states[number]
            if candidates is None:
                scores[rows] = automaton.row(state, width)
            else:
                tokens = candidates.numpy()[rows]
                scores[rows] = automaton.scores(state, tokens.ravel()).reshape(tokens.shape)
        return torch.from_numpy(scores)

    def future_bounds(self, states: Tensor) -> Tensor | None:
        """Returns each state's `future_bound`, or None if any state has none."""
        pairs = [self._states[number] for number in states.tolist()]
        bounds = [automaton.future_bound(state) for automaton, state in pairs]
        return None if None in bounds else torch.tensor(bounds, dtype=torch.float64)

    def _number(self, automaton: Automaton, state: Hashable) -> int:
        number = self._numbers.setdefault((automaton, state), len(self._states))
        if number == len(self._states):
            self._states.append((automaton, state))
        return number
