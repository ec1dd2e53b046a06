"""Keeps a constrained sentence near the length that the models would have given it.

A term that the models dislike costs many nats, and a score that is divided by the length would
gain from any padding. So once the models would have ended a sentence that still has text pending,
its endings are compared by `total + reward * min(length, bound)` instead (Huang et al., 2017).

Shapes: B sentences, K slots in the beam.
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.search.endings import Finished
from wfstdec.search.policy import Beam

_TOKENS_PER_PENDING_BYTE = 0.5
_SPARE_TOKENS = 1
# A hypothesis sets its sentence's reward only if it is within this many nats of the best.
_MARGIN = 3.0


class BoundedLengthReward(NamedTuple):
    """A reward for each token up to a deadline, for each sentence.

    All are (B, 1). The deadline is infinite until the reward is set.
    """

    reward: Tensor  # for each token, up to the bound
    deadline: Tensor  # the length from which the search is forced to finish
    bound: Tensor  # the deadline, with room for the text that was pending

    @classmethod
    def unset(cls, beam: Beam) -> Self:
        zeros = torch.zeros_like(beam.total[:, :1])
        return cls(zeros, zeros + math.inf, zeros)

    def set_by(self, beam: Beam, is_overdue: Tensor, pending: Tensor, share: float) -> Self:
        """Sets each unset reward from the sentence's best overdue hypothesis, if it has one.

        A token earns `share` of that hypothesis's mean cost per token. `pending` is in bytes.
        """
        total, slot = beam.total.masked_fill(~is_overdue, FORBIDDEN).max(1, keepdim=True)
        is_near = total > beam.total.amax(1, keepdim=True) - _MARGIN
        should_set = is_near & self.deadline.isinf()
        length = beam.length.gather(1, slot) + 1
        reward = -share * total.clamp(max=0) / length
        deadline = (length + _SPARE_TOKENS).float()
        bound = deadline + pending.gather(1, slot) * _TOKENS_PER_PENDING_BYTE
        return self._replace(
            reward=reward.where(should_set, self.reward),
            deadline=deadline.where(should_set, self.deadline),
            bound=bound.where(should_set, self.bound),
        )

    def is_decided(self, live_totals: Tensor, totals: Tensor, lengths: Tensor) -> Tensor:
        """Marks the sentences in which no live hypothesis can beat the best of these endings."""
        best = (totals + self.reward * lengths.minimum(self.bound)).amax(1, keepdim=True)
        reachable = live_totals.amax(1, keepdim=True) + self.reward * self.bound
        return self.deadline.isfinite() & (reachable < best)


def without_padded(ends: list[Finished], reward: float, bound: float) -> list[Finished]:
    """Drops the endings that outscore the best one only through their length."""
    best = max(ends, key=lambda end: end.total + reward * min(end.length, bound))
    return [end for end in ends if end.score <= best.score]
