"""The beam, and the interface through which the beam search chooses what to keep in it.

At each step, `BeamSearch` does this:

1. It scores all next tokens of each hypothesis, and forbids those that break the token rules.
2. `Policy.select` picks the next beam, and records the hypotheses that end.
3. The search extends the predictors' states and its own counters by the chosen tokens.
4. `Policy.should_continue` says which sentences need another step. The others leave the batch.

When no sentence is left, the search returns `Policy.results`. This policy keeps the K best
candidates, and goes on until all of them have ended:

    class TopKPolicy(Policy):
        def select(self, beam, scores):
            total, candidates = scores.top(beam.total, self.slots)
            parent, token = scores.slots_and_tokens(candidates)
            is_end = (token == self.eos) & (total > FORBIDDEN)
            self.record_endings(beam, is_end, parent, total)
            total = total.masked_fill(is_end, FORBIDDEN)
            return Selection(total, parent, token, beam.finished_scores)

        def should_continue(self, beam):
            return beam.is_live.any(1, keepdim=True)

It is run by `with_policy(Decoder(...), TopKPolicy).decode(lines)`, from `decoding.decoder`.
Having no stop rule, it is slow. A policy that only restricts the usual search inherits its rule:

    class NoTokenTwoPolicy(PlainPolicy):
        selects_top_k = False  # A forbidden candidate's place goes to a lower one.

        def select(self, beam, scores):
            is_forbidden = torch.zeros_like(self.settings.rules.is_nonterminal)
            is_forbidden[2] = True
            return super().select(beam, scores.forbidding(is_forbidden))

A *candidate* is a hypothesis with one more token. A *total* is a sum of weighted log-probabilities,
and the *score* of a finished hypothesis is its total after the length penalty.
Shapes: B open sentences, K slots in the beam, W the beam's width, C candidates.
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

# `PlainPolicy.should_continue` defines these.
StopRule = Literal["transformers", "safe", "first"]


@dataclass(frozen=True)
class BeamSettings:
    rules: TokenRules
    width: int = 4
    length_penalty: float = 1.0  # A total is divided by the length to this power.
    stop: StopRule = "transformers"


class Beam(NamedTuple):
    """The hypotheses of the sentences that are still open, with a row for each sentence.

    At first, slot 0 holds the empty hypothesis and the other slots are empty. Rows are dropped and
    reordered as sentences finish. With fixed shapes, a row of empty slots may pad the batch.
    """

    sentence: Tensor  # (B, 1): the row's index in the batch of sources
    min_length: Tensor  # (B, 1): in tokens that spell text
    max_length: Tensor  # (B, 1): the same, with the end of sentence
    max_nonterminals: Tensor  # (B, 1): in a row
    finished_scores: Tensor  # (B, W): what the last `select` returned, and at first minus infinity
    state: Tensor  # (B, K): of the ensemble's scorer
    total: Tensor  # (B, K): minus infinity in an empty slot, whose other fields mean nothing
    length: Tensor  # (B, K): the tokens that spell text
    nonterminal_run: Tensor  # (B, K): the non-terminals since the last token of text
    phase: Tensor  # (B, K): the state of the token rules
    memory: Any = ()  # what the last `select` returned, and at first `Policy.initial_memory`

    @property
    def is_live(self) -> Tensor:
        """A (B, K) mask of the slots that hold a hypothesis."""
        return self.total > FORBIDDEN


class Selection(NamedTuple):
    """The next beam: slot k extends the hypothesis in slot `parent[k]` by `token[k]`.

    A slot is left empty by a total of minus infinity. Its parent and token must still be in range.
    """

    total: Tensor  # (B, K): with the token's score
    parent: Tensor  # (B, K)
    token: Tensor  # (B, K)
    finished_scores: Tensor  # (B, W): for the policy's stop rule. The search only passes them on.
    memory: Any = ()


class Policy(Capturable, ABC):
    """Selects each step's hypotheses, and says when a sentence is done. It serves one batch.

    A subclass defines `select` and `should_continue`. The flags below have safe defaults.
    """

    # True if `select` takes just the K best candidates, with tensor operations of fixed shape.
    # Only then can an inner search leave out what cannot be among those.
    selects_top_k = False
    # True if `select` neither reads `NextScores.values` as scores nor writes to them. They may then
    # be a lone model's logits, so that its log-probabilities need never be written.
    reads_logits = False
    # True if `select` adds the costly predictors' scores itself, as `shortlist.best_candidates`
    # does for only the candidates that could be kept. Otherwise they score every token, slowly.
    uses_shortlist = False
    # If this is true, the end of sentence is the only token allowed at the length limit.
    # Otherwise `should_continue` must stop the hypotheses that reach it.
    forces_ending = True

    def __init__(self, scorer: EnsembleScorer, settings: BeamSettings) -> None:
        self.scorer = scorer
        self.settings = settings
        self.slots = settings.width  # K. A subclass's constructor may raise it.
        self.endings = Endings(len(scorer.roots), scorer.ensemble.device)
        self.eos = scorer.ensemble.vocabulary.eos

    @abstractmethod
    def select(self, beam: Beam, scores: NextScores) -> Selection:
        """Returns the next beam, given the scores of the tokens after each live hypothesis.

        A candidate that ends the sentence must not stay live. It becomes a result only if it is
        passed to `record_endings`.

        With `uses_shortlist`, `scores` leave out the costly predictors, such as bridges, and any
        text constraints. `GuidedPolicy` adds the scores of those.
        """

    @abstractmethod
    def should_continue(self, beam: Beam) -> Tensor:
        """Returns a (B, 1) mask of the sentences that are worth another step.

        `beam` is the one just selected. A sentence with no live slot stops in any case.
        """

    def initial_memory(self, beam: Beam) -> Any:
        """Returns what the first `select` finds in `beam.memory`.

        State that passes from step to step belongs there, and not in the policy's attributes,
        since the search drops and reorders its rows with the beam's. It is a tensor, or nested
        tuples of tensors, with a row for each open sentence.
        """
        return ()

    def results(self) -> list[list[Finished]]:
        """Returns the recorded endings of each sentence, best first."""
        return [sorted(ends, key=lambda end: -end.score) for ends in self.endings.read()]

    def record_endings(self, beam: Beam, is_end: Tensor, parent: Tensor, total: Tensor) -> Tensor:
        """Records as finished those of some (B, C) candidates where `is_end` is true.

        `total` includes the end of sentence. Returns their scores, and minus infinity elsewhere.
        """
        length = beam.length.gather(1, parent) + 1
        score = self.normalised(total, length).masked_fill_(~is_end, FORBIDDEN)
        self.endings.add(
            is_end,
            sentence=beam.sentence,
            state=beam.state.gather(1, parent),
            truncated=length >= beam.max_length,
            length=length,
            score=score,
            total=total,
        )
        return score

    def normalised(self, total: Tensor, length: Tensor) -> Tensor:
        """Applies the length penalty."""
        return total / length.float() ** self.settings.length_penalty

    def max_steps(self, text_tokens: Tensor, beam: Beam) -> Tensor:
        """Returns the most steps that so many tokens of text can take, with their non-terminals."""
        if not self.settings.rules.has_nonterminals:
            return text_tokens
        return text_tokens * (1 + beam.max_nonterminals)

    @property
    def can_capture(self) -> bool:
        """Whether a step keeps its shapes and never waits for the device. See `core.capture`."""
        return self.selects_top_k

    def parts(self) -> Iterable[object]:
        return (self.endings,)
