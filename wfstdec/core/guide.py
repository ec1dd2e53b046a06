"""What a text constraint tells the search, beyond its scores.

A guide's exact scores are costly for a whole vocabulary. So a search proposes tokens by what is
cheap to know of all of them (`forbidden`, `constrain` and `advancing`), and asks for the exact
scores of those alone (`peek`). A *stand-in* is a token for text that the model cannot spell.

Shapes: N rows, V tokens, of which the last X are stand-ins; A automata, S suggested tokens,
F fields of `ConstraintProgress`.
"""

from abc import abstractmethod
from typing import NamedTuple, Self

import torch
from torch import Tensor

from wfstdec.core.protocol import Predictor, Scorer

# Where progress in bytes is weighed against scores, a byte is worth this much.
NATS_PER_BYTE = 3.0
NO_TOKEN = -1


class ConstraintProgress(NamedTuple):
    """How far a text has got. Guides give these fields stacked along the last axis.

    With the term `park`, the text `in the pa` has a `distance` of about 2 and has `begun` 2. If
    it goes on as `in the pat`, the distance rises again by those 2 bytes.
    """

    distance: Tensor  # the bytes to a legal end
    pending: Tensor  # the part of the distance that could be put off: a term's, not a lattice's
    begun: Tensor  # the bytes of the phrase under way, which the two above count as done
    needs_boundary: Tensor  # above 0 if a phrase is written, and its last word has still to end
    remaining: Tensor  # in a lattice, the most bytes that are left to write
    to_reward: Tensor  # how many more bytes the best-scoring end takes than the nearest
    offer: Tensor  # in nats: what the phrase under way is expected to earn, or the word to cost
    score: Tensor  # in nats: the guide's score of the text so far

    @classmethod
    def of(cls, stacked: Tensor) -> Self:
        """The fields are views, so writing to one changes `stacked`."""
        return cls(*stacked.unbind(-1))


FIELDS = len(ConstraintProgress._fields)


def joint_progress(parts: Tensor) -> Tensor:
    """Sums the (N, A, F) progress of several automata to (N, F).

    Only one phrase can be finished at a time. So the one that is furthest along counts as begun,
    and the bytes matched of the others count as still to be written.
    """
    if parts.shape[1] == 1:
        return parts[:, 0]
    stacked = parts.sum(1)
    joint = ConstraintProgress.of(stacked)
    furthest = ConstraintProgress.of(parts).begun.amax(1)
    others = joint.begun - furthest
    joint.distance.add_(others)
    joint.pending.add_(others)
    joint.begun.copy_(furthest)
    return stacked


class Guide(Scorer):
    """The scorer of a text constraint."""

    @abstractmethod
    def peek(self, states: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the (N,) exact scores of one token each, and the (N, F) progress after it.

        Unlike `extend`, it makes no states.
        """

    @abstractmethod
    def progress(self, states: Tensor) -> Tensor:
        """Returns the (N, F) progress at these states."""

    @abstractmethod
    def advancing(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Returns (N, S) tokens that lead towards an end or a reward, and the bytes each gains.

        Rows are padded with `NO_TOKEN`.
        """

    def forbidden(self, states: Tensor) -> Tensor | None:
        """Returns an (N, V) mask of the tokens that it refuses, if it has one at hand."""
        return None

    def constrain(self, states: Tensor, scores: Tensor) -> None:
        """Adds the cheap part of its weighted scores to (N, V) scores, in place.

        This is called only if its predictor `adds_rows`.
        """

    def remainder(self, states: Tensor, tokens: Tensor) -> Tensor:
        """Returns the (N,) unweighted scores that `constrain` left out.

        This is called only if its predictor is costly.
        """
        return self.peek(states, tokens)[0]

    @abstractmethod
    def wanted_stand_ins(self, states: Tensor) -> Tensor:
        """Returns an (N, X) mask of the stand-ins that it has a use for."""

    def totals(self, states: Tensor, eos: int) -> Tensor:
        """Returns the (N,) scores of the outputs that end at these states."""
        _, progress = self.peek(states, torch.full_like(states, eos))
        return ConstraintProgress.of(progress).score


class GuidingPredictor(Predictor):
    """Its scorers are guides. It is costly if it may refuse a token that a search has picked."""

    highest_remainder = 0.0  # an upper bound on `Guide.remainder`, after weighting
    adds_rows = False  # `Guide.constrain` has scores to add.
    has_rewards = False  # It rewards text that an output may go without.
    requires_text = False  # It has terms, which a model might otherwise leave out.
    has_bans = False
    stand_ins = 0  # X
    breaks_word: Tensor  # (V,): whether a token starts with a word boundary
