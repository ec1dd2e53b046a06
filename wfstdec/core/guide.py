"""What a text constraint tells the search, beyond its scores.

Shapes: N rows, V tokens, of which the last X are stand-ins.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from wfstdec.core.protocol import Predictor, Scorer


class ConstraintProgress(NamedTuple):
    """All are in bytes."""

    distance: float  # to a legal end
    # What makes two hypotheses' totals unfit to compare: the text that one still owes or, where
    # all the text is prescribed, minus what it has written.
    debt: float
    progress: float = (
        0.0  # into a phrase. It is off the other two, and is lost if the phrase is left
    )

    @staticmethod
    def joint(parts: "Iterable[ConstraintProgress]") -> "ConstraintProgress":
        """Phrases that start alike cannot all be finished at once, so only the furthest counts."""
        distance = debt = progress = furthest = 0.0
        for part in parts:
            distance, debt, progress = distance + part[0], debt + part[1], progress + part[2]
            furthest = max(furthest, part.progress)
        return ConstraintProgress(
            distance + progress - furthest, debt + progress - furthest, furthest
        )


class Guide(Scorer):
    """A search adds `constrain` to the cheap scores, and then `remainder` for its shortlist."""

    is_active: Sequence[bool]  # for each sentence
    requires_text: Sequence[bool]
    is_finite_language: Sequence[bool]

    @abstractmethod
    def constrain(self, states: Tensor, scores: Tensor) -> Tensor:
        """Adds the weighted part that is cheap to (N, V) scores, in place.

        Returns the (N, X) stand-ins that it has a use for.
        """

    @abstractmethod
    def remainder(self, states: Tensor, tokens: Tensor) -> Tensor:
        """The (N,) unweighted scores that the last `constrain` left out."""

    @abstractmethod
    def progress_of(self, states: Tensor, tokens: Tensor | None = None) -> list[ConstraintProgress]:
        """At the states, or after one more token each."""

    @abstractmethod
    def suggestions(
        self, states: Tensor, scores: Sequence[NDArray[np.float32]], price: float
    ) -> list[list[int]]:
        """A few tokens that bring each state nearer to an end, given its (V,) scores."""


class GuidingPredictor(Predictor):
    """Its scorers are guides."""

    costly = True
    highest_remainder: float  # after weighting
