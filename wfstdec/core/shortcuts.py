"""Two ways in which a built-in scorer can save the plain beam search work.

Each is optional: the same scorer also answers `score` like any other.
Shapes: B sentences, K hypotheses of each, N rows, V tokens.
"""

from abc import abstractmethod
from collections.abc import Sequence

from torch import Tensor

from wfstdec.core.capture import Run
from wfstdec.core.protocol import Scorer


class SoftmaxScorer(Scorer):
    """Can give its logits, so that a search of it alone never writes its log-probabilities."""

    @property
    def suppressed(self) -> Sequence[int] | None:
        """The tokens that it always forbids, or None if its scores are more than a softmax."""
        return ()

    @abstractmethod
    def logits(self, states: Tensor) -> Tensor:
        """The (N, V) scores before the softmax."""


class InnerSearch(Scorer):
    """A scorer that has to search, and can stop early once it knows the competition."""

    @abstractmethod
    def score_against(self, states: Tensor, totals: Tensor, scores: Tensor, run: Run) -> Tensor:
        """The (B, K, V) scores after (B, K) states, given all the other predictors' scores.

        `totals` and `scores` are divided by this scorer's weight. A candidate that cannot be among
        its sentence's K best may be given too low a score. Each part of the work that has a
        fixed shape goes through `run`, and between those parts this may wait for the device.
        """
