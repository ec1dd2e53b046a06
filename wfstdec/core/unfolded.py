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
from wfstdec.core.tensors import true_indices


class Moves(NamedTuple):
    """Arcs of the search graph. Each field is (M,)."""

    row: Tensor  # the row of the source state
    state: Tensor  # the target state
    score: Tensor

    def take(self, index: Tensor) -> "Moves":
        return Moves(*(column.index_select(0, index) for column in self))

    def alive(self) -> "Moves":
        return self.take(true_indices(self.score > FORBIDDEN))

    @staticmethod
    def joined(parts: Sequence["Moves"], device: torch.device) -> "Moves":
        # Empty moves come first, since `torch.cat` needs at least one part.
        empty = torch.zeros(0, dtype=torch.long, device=device)
        columns = zip(Moves(empty, empty, empty.float()), *parts, strict=True)
        return Moves(*(torch.cat(column) for column in columns))


class Unfolded(ABC):
    """A path moves by reading a token, or by an epsilon move, as when it inserts a non-terminal.

    It is complete once it has read the end of sentence and is settled.
    """

    roots: Tensor  # (B,)

    @abstractmethod
    def root_scores(self) -> Tensor:
        """The (B,) part of every complete path's score that is paid at the start."""

    @abstractmethod
    def expand(self, states: Tensor, floors: Tensor) -> tuple[Tensor, Moves]:
        """Returns (N, V) upper bounds on reading each token next, and the epsilon moves.

        An epsilon move may be left out if no path through it can score above its row's floor.
        """

    @abstractmethod
    def step(self, states: Tensor, tokens: Tensor) -> Moves:
        """Returns every move by which settled states can read their tokens."""

    @abstractmethod
    def is_settled(self, states: Tensor) -> Tensor:
        """Whether each path has read all of its last token. If not, it has only epsilon moves."""

    @abstractmethod
    def retain(self, states: Tensor) -> None:
        """Says which states still need their caches, as `Scorer.retain` does."""

    @abstractmethod
    def reports(self, states: Tensor) -> list[dict[str, PredictorScore]]:
        """Returns each predictor's score and tokens on these complete paths."""
