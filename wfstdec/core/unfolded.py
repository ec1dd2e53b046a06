"""What exact search runs on: predictors whose states are single paths, and not beams of them.

No move scores above zero. Equal paths have equal states.
Shapes: B sentences, N rows, M moves, V tokens.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.results import PredictorScore
from wfstdec.core.tensors import where


class Moves(NamedTuple):
    row: Tensor  # (M,): of the state that it leaves
    state: Tensor
    score: Tensor

    def take(self, index: Tensor) -> "Moves":
        return Moves(*(column.index_select(0, index) for column in self))

    def alive(self) -> "Moves":
        return self.take(where(self.score > FORBIDDEN))

    @staticmethod
    def joined(parts: Sequence["Moves"], device: torch.device) -> "Moves":
        none = torch.zeros(0, dtype=torch.long, device=device)
        return Moves(*map(torch.cat, zip(Moves(none, none, none.float()), *parts, strict=True)))


class Unfolded(ABC):
    """A path moves by reading a token, or silently, as when it inserts a non-terminal.

    It is complete once it has read the end of sentence and is settled.
    """

    roots: Tensor  # (B,)

    @abstractmethod
    def root_scores(self) -> Tensor:
        """The (B,) part of every complete path's score that is paid at the start."""

    @abstractmethod
    def expand(self, states: Tensor, floors: Tensor) -> tuple[Tensor, Moves]:
        """(N, V) upper bounds on reading each token next, and the silent moves.

        A silent move may be left out if no path through it can score above its row's floor.
        """

    @abstractmethod
    def step(self, states: Tensor, tokens: Tensor) -> Moves:
        """Every way for settled states to read their tokens."""

    @abstractmethod
    def is_settled(self, states: Tensor) -> Tensor:
        """False where a token is still being read, so that only silent moves are possible."""

    @abstractmethod
    def retain(self, states: Tensor) -> None: ...

    @abstractmethod
    def reports(self, states: Tensor) -> list[dict[str, PredictorScore]]:
        """Each predictor's own score and tokens, on complete paths."""
