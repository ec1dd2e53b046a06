"""Keeps a constrained sentence near the length that the models would have given it.

A term that the models dislike costs many nats, and a score that is divided by the length would
gain from any padding. So once they would have ended a sentence that still owes text, its endings
are compared with a bounded reward for length instead (Huang et al., 2017).

Shapes: B sentences, K slots in the beam.
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.search.endings import Finished
from wfstdec.search.policy import Beam

_TOKENS_PER_BYTE_OWED = 0.5
_SPARE_TOKENS = 1
# A hypothesis sets its sentence's reward only if it is within this many nats of the best.
_MARGIN = 3.0


class BoundedLengthReward(NamedTuple):
    """All are (B, 1). The deadline is infinite until the reward is set."""

    reward: Tensor  # for each token, up to the bound
    deadline: Tensor  # the length from which the search hurries
    bound: Tensor

    @classmethod
    def unset(cls, beam: Beam) -> Self:
        zeros = torch.zeros_like(beam.total[:, :1])
        return cls(zeros, zeros + math.inf, zeros)

    def set_by(self, beam: Beam, is_overdue: Tensor, bytes_owed: Tensor, share: float) -> Self:
        """A token earns what one of the first free ending's cost, times the penalty's `share`."""
        total, slot = beam.total.masked_fill(~is_overdue, FORBIDDEN).max(1, keepdim=True)
        is_near = total > beam.total.amax(1, keepdim=True) - _MARGIN
        sets = is_near & self.deadline.isinf()
        length = beam.length.gather(1, slot) + 1
        reward = -share * total.clamp(max=0) / length
        deadline = (length + _SPARE_TOKENS).float()
        bound = deadline + bytes_owed.gather(1, slot) * _TOKENS_PER_BYTE_OWED
        pairs = zip((reward, deadline, bound), self, strict=True)
        return type(self)(*(new.where(sets, old) for new, old in pairs))

    def is_settled(self, open_totals: Tensor, totals: Tensor, lengths: Tensor) -> Tensor:
        """Whether no open hypothesis can beat the best ending."""
        best = (totals + self.reward * lengths.minimum(self.bound)).amax(1, keepdim=True)
        reachable = open_totals.amax(1, keepdim=True) + self.reward * self.bound
        return self.deadline.isfinite() & (reachable < best)


def unpadded(ends: list[Finished], reward: float, bound: float) -> list[Finished]:
    """Without those that beat the best ending only through their length."""
    best = max(ends, key=lambda end: end.total + reward * min(end.length, bound))
    return [end for end in ends if end.score <= best.score]
