"""What a text constraint tells the search, beyond its scores.

Shapes: N rows, V tokens, of which the last X are stand-ins; A automata, S suggested tokens,
F fields of `ConstraintProgress`.
"""

from abc import abstractmethod
from typing import NamedTuple, Self

import torch
from torch import Tensor

from wfstdec.core.protocol import Predictor, Scorer

# In nats. Where bytes that are owed and rewards on offer meet, this is the rate between them.
BYTE_PRICE = 3.0
NO_TOKEN = -1


class ConstraintProgress(NamedTuple):
    """How far a text has got. Guides give these fields stacked along the last axis."""

    distance: Tensor  # in bytes, to a legal end
    debt: Tensor  # the part of that which the text could put off
    begun: Tensor  # bytes of a phrase under way. They are off the two above, until it is left.
    owes_boundary: Tensor  # above 0 if a phrase is written, and its last word has still to end
    remaining: Tensor  # in a lattice, the most bytes that are left to write
    to_reward: Tensor  # how many more bytes the best-scoring end takes than the nearest
    offer: Tensor  # in nats: what the phrase under way is expected to earn, or the word to cost
    earned: Tensor  # in nats: the score so far

    @classmethod
    def of(cls, stacked: Tensor) -> Self:
        return cls(*stacked.unbind(-1))


FIELDS = len(ConstraintProgress._fields)


def joint_progress(parts: Tensor) -> Tensor:
    """From (N, A, F) to (N, F). Phrases cannot be finished at once, so only the furthest counts."""
    if parts.shape[1] == 1:
        return parts[:, 0]
    stacked = parts.sum(1)
    joint = ConstraintProgress.of(stacked)
    furthest = ConstraintProgress.of(parts).begun.amax(1)
    others = joint.begun - furthest
    joint.distance.add_(others)
    joint.debt.add_(others)
    joint.begun.copy_(furthest)
    return stacked


class Guide(Scorer):
    """A search picks its candidates by what is cheap to know of all tokens, and peeks at those."""

    @abstractmethod
    def peek(self, states: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The (N,) scores of one token each, and the (N, F) progress after it."""

    @abstractmethod
    def progress(self, states: Tensor) -> Tensor:
        """(N, F)."""

    @abstractmethod
    def advancing(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """(N, S) tokens that lead towards an end or a reward, and the bytes that each gains."""

    def forbidden(self, states: Tensor) -> Tensor | None:
        """An (N, V) mask, if that is how it tells of all tokens."""
        return None

    def constrain(self, states: Tensor, scores: Tensor) -> None:
        """If its predictor `adds_rows`, adds the weighted part that is cheap to (N, V) scores."""

    def remainder(self, states: Tensor, tokens: Tensor) -> Tensor:
        """If its predictor is costly, the (N,) unweighted scores that `constrain` left out."""
        return self.peek(states, tokens)[0]

    @abstractmethod
    def wanted_stand_ins(self, states: Tensor) -> Tensor:
        """The (N, X) stand-ins that it has a use for."""

    def totals(self, states: Tensor, eos: int) -> Tensor:
        """The (N,) scores of the outputs that end at these states."""
        _, progress = self.peek(states, torch.full_like(states, eos))
        return ConstraintProgress.of(progress).earned


class GuidingPredictor(Predictor):
    """Its scorers are guides. It is costly if it may refuse a token that a search has picked."""

    highest_remainder = 0.0  # after weighting
    adds_rows = False
    has_offers = False
    requires_text = False
    bans = False
    stand_ins = 0  # X
    breaks_word: Tensor  # (V,): whether a token starts with a word boundary
