"""What a predictor is.

Scores are natural logarithms, and higher is better. Minus infinity forbids a token.
Shapes: B sentences, N rows, V tokens in the vocabulary, K candidate tokens.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType

from torch import Tensor

from wfstdec.core.results import PredictorScore
from wfstdec.syntax.sentences import Sentence
from wfstdec.text.vocabulary import Vocabulary

FORBIDDEN = -math.inf
UNLIMITED = 2**30


@dataclass(frozen=True)
class Source:
    """An input line, with the limits on its output."""

    text: str
    line: int = 0  # 0-based, in the whole input
    min_length: int = 0  # tokens that spell text
    max_length: int = UNLIMITED  # tokens that spell text, and the end of sentence
    max_nonterminals: int = 64  # in a row
    annotation: Sentence | None = field(default=None, hash=False)  # if the input has any


class Scorer(ABC):
    """Scores the outputs of one batch of sources.

    A state is an integer that stands for a sentence and a prefix of its output. It never
    changes its meaning. The rows of a call may repeat, and may differ in sentence and length.
    """

    roots: Tensor  # (B,): the states of the empty prefixes

    @abstractmethod
    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        """The (N,) states after one more token each. Most are never scored, so be lazy."""

    @abstractmethod
    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        """The scores of all next tokens, (N, V), or of the (N, K) candidates.

        The caller may overwrite the result.
        """

    def score_above(self, states: Tensor, tokens: Tensor, floors: Tensor) -> Tensor:
        """The (N,) scores of one token each. Any below its floor may be given as minus infinity.

        This is how a search asks a costly predictor, which may use the floors to give up early.
        """
        return self.score(states, tokens[:, None])[:, 0]

    def retain(self, states: Tensor) -> None:  # noqa: B027
        """Says that caches are needed for these states and their ancestors only.

        Any other state may still come back, and must then be scored as before.
        """

    def inner_scores(self, states: Tensor) -> list[dict[str, PredictorScore]] | None:
        """For a scorer that wraps others: their scores, if the output ends at these states."""
        return None


class Predictor(ABC):
    """Anything that scores the next token. `start` may be called from several threads."""

    vocabulary: Vocabulary
    # The lowest and the highest finite score of one token. Loose bounds are safe but slow.
    step_range: tuple[float, float] = (-math.inf, math.inf)
    # A costly predictor is asked only about tokens that could still enter the beam.
    costly: bool = False
    # The line counts of any files that are aligned with the input, by name.
    aligned_files: Mapping[str, int] = MappingProxyType({})

    @abstractmethod
    def start(self, sources: Sequence[Source]) -> Scorer: ...

    def source_length(self, source: Source) -> int | None:
        """The number of source tokens that this predictor reads, if it reads any.

        If it raises, that line fails, and the others are decoded.
        """
        return None

    def max_length(self, source: Source) -> int:
        """The most tokens that this predictor can score, with the end of sentence."""
        return UNLIMITED

    def encode(self, text: str) -> list[int] | None:
        """The tokens that spell `text`, if this predictor has one way of its own to split it."""
        return None
