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


class Listing(NamedTuple):
    """The tokens that a predictor proposes, ascending, their scores, and that of any other."""

    ids: Array
    scores: Array
    fallback: float = FORBIDDEN

    @classmethod
    def of(cls, scores: Mapping[int, float], fallback: float = FORBIDDEN) -> "Listing":
        ids = id_array(scores)
        return cls(ids, np.array([scores[token] for token in ids.tolist()], float), fallback)

    def look_up(self, tokens: Array) -> Array:
        if not len(self.ids):
            return np.full(len(tokens), self.fallback)
        index = self.ids.searchsorted(tokens).clip(max=len(self.ids) - 1)
        return np.where(self.ids[index] == tokens, self.scores[index], self.fallback)


class Automaton(ABC):
    """States are immutable and hashable. Equal ones have equal futures."""

    start: Any
    ids: Array = NO_IDS  # all that any state proposes
    step_range = (0.0, 0.0)

    @abstractmethod
    def after(self, state: Any, token: int) -> Hashable: ...

    @abstractmethod
    def scores(self, state: Any, tokens: Array) -> Array: ...

    def listing(self, state: Any) -> Listing | None:
        """None for a predictor that only scores what others propose."""
        return None

    def row(self, state: Any, size: int) -> Array:
        return self.scores(state, np.arange(size))

    def best_rest(self, state: Any) -> float | None:
        """A bound on the sum of the scores to come. It is known at all states, or at none."""
        return None


class Lister(Automaton):
    """An automaton whose listing gives all its scores."""

    @abstractmethod
    def listing(self, state: Any) -> Listing: ...

    def scores(self, state: Any, tokens: Array) -> Array:
        return self.listing(state).look_up(tokens)

    def row(self, state: Any, size: int) -> Array:
        listing = self.listing(state)
        row = np.full(size, listing.fallback, np.float32)
        row[listing.ids] = listing.scores
        return row


Loader = Callable[[int], Automaton]  # by line


class AutomatonPredictor(Predictor):
    def __init__(
        self, load: Loader, vocabulary: Vocabulary, step_range: tuple[float, float], costly: bool
    ) -> None:
        self._load = load
        self.vocabulary, self.step_range, self.costly = vocabulary, step_range, costly

    def start(self, sources: Sequence[Source]) -> Scorer:
        return AutomatonScorer([self._load(s.line) for s in sources], len(self.vocabulary))


class AutomatonScorer(Scorer):
    """Equal states get one number, which is what lets a search recombine hypotheses."""

    def __init__(self, automata: Sequence[Automaton], size: int) -> None:
        self._size = size
        self._states: list[tuple[Automaton, Hashable]] = []
        self._numbers: dict[tuple[Automaton, Hashable], int] = {}
        self.roots = torch.tensor([self._number(each, each.start) for each in automata])

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        pairs = zip(map(self._states.__getitem__, states.tolist()), tokens.tolist(), strict=True)
        return states.new_tensor(
            [self._number(owner, owner.after(state, token)) for (owner, state), token in pairs]
        )

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        width = self._size if candidates is None else candidates.shape[1]
        scores = np.empty((len(states), width), np.float32)
        numbers = states.numpy()
        order = numbers.argsort()
        distinct, firsts = np.unique(numbers[order], return_index=True)
        for number, rows in zip(distinct, np.split(order, firsts)[1:], strict=True):
            owner, state = self._states[number]
            if candidates is None:
                scores[rows] = owner.row(state, width)
            else:
                asked = candidates.numpy()[rows]
                scores[rows] = owner.scores(state, asked.ravel()).reshape(asked.shape)
        return torch.from_numpy(scores)

    def best_rests(self, states: Tensor) -> Tensor | None:
        pairs = map(self._states.__getitem__, states.tolist())
        rests = [owner.best_rest(state) for owner, state in pairs]
        return None if None in rests else torch.tensor(rests, dtype=torch.float64)

    def _number(self, owner: Automaton, state: Hashable) -> int:
        number = self._numbers.setdefault((owner, state), len(self._states))
        if number == len(self._states):
            self._states.append((owner, state))
        return number
