"""What a beam holds, and the two choices that the beam search leaves to a policy.

Shapes: B open sentences, K slots in the beam.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from torch import Tensor

from wfstdec.core.capture import Capturable
from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.search.candidates import NextScores
from wfstdec.search.endings import Endings, Finished
from wfstdec.search.token_rules import TokenRules

StopRule = Literal["transformers", "safe", "first"]


@dataclass(frozen=True)
class BeamSettings:
    rules: TokenRules
    width: int = 4
    length_penalty: float = 1.0
    stop: StopRule = "transformers"


class Beam(NamedTuple):
    sentence: Tensor  # (B, 1), as are the three limits
    min_length: Tensor
    max_length: Tensor
    max_run: Tensor
    finished: Tensor  # (B, width): the scores of finished hypotheses
    state: Tensor  # (B, K), as are the next four
    total: Tensor  # minus infinity in an empty slot
    length: Tensor  # tokens that spell text
    run: Tensor  # non-terminals since the last of those
    phase: Tensor  # of the token rules
    memory: Any = ()  # the policy's own: tuples of tensors with a row for each sentence

    @property
    def is_live(self) -> Tensor:
        return self.total > FORBIDDEN


class Selection(NamedTuple):
    """The next beam. All are (B, K)."""

    total: Tensor  # minus infinity in a slot that does not go on
    parent: Tensor  # a slot of the last beam
    token: Tensor
    finished: Tensor
    memory: Any = ()


class Policy(Capturable, ABC):
    """Selects each step's hypotheses, and says when a sentence is done. It serves one batch."""

    # True if it takes just the K best candidates, with tensor operations of fixed shape. Only
    # then can an inner search leave out what cannot be among those.
    takes_the_best = False
    # True if it can read a lone model's logits, so that no log-probabilities need be written.
    reads_logits = False
    # Whether an output that reaches the length limit is made to end there.
    forces_ending = True

    def __init__(self, scorer: EnsembleScorer, settings: BeamSettings) -> None:
        self.scorer = scorer
        self.settings = settings
        self.slots = settings.width
        self.endings = Endings(len(scorer.roots), scorer.ensemble.device)
        self._eos = scorer.ensemble.vocabulary.eos

    @property
    def can_capture(self) -> bool:
        return self.takes_the_best

    def parts(self) -> Iterable[object]:
        return (self.endings,)

    def first_memory(self, beam: Beam) -> Any:
        return ()

    @abstractmethod
    def select(self, beam: Beam, scores: NextScores) -> Selection:
        """`scores` leave out the costly predictors."""

    @abstractmethod
    def goes_on(self, beam: Beam) -> Tensor:
        """The (B, 1) sentences that are worth another step."""

    def results(self) -> list[list[Finished]]:
        """All that finished for each sentence, best first."""
        return [sorted(ends, key=lambda end: -end.score) for ends in self.endings.read()]

    def _normalised(self, total: Tensor, length: Tensor) -> Tensor:
        return total / length.float() ** self.settings.length_penalty

    def _steps_to_write(self, tokens: Tensor, beam: Beam) -> Tensor:
        """The most steps that so many tokens of text can take, with their non-terminals."""
        return tokens * (1 + beam.max_run) if len(self.settings.rules.nonterminals) else tokens
