"""Keeps a constrained sentence near the length that the models would have given it.

A term that the models dislike costs many nats, and a score that is divided by the length would
gain from any padding. So once they would have ended a sentence that still owes text, its endings
are compared with a bounded reward for length instead (Huang et al., 2017).
"""

from dataclasses import dataclass
from typing import Self

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.search.endings import Finished

_TOKENS_PER_BYTE_OWED = 0.5
_SPARE_TOKENS = 1


@dataclass
class BoundedLengthReward:
    reward: float  # for each token, up to the bound
    deadline: float  # the length from which the search hurries
    bound: float
    best: float = FORBIDDEN  # of the endings so far, with their reward
    best_score: float = FORBIDDEN  # that ending's own score

    @classmethod
    def of_free_ending(cls, total: float, length: int, bytes_owed: float, share: float) -> Self:
        """A token earns what one of the ending's cost, times the length penalty's `share`."""
        reward = share * max(-total, 0) / length
        deadline = length + _SPARE_TOKENS
        return cls(reward, deadline, bound=deadline + bytes_owed * _TOKENS_PER_BYTE_OWED)

    def note(self, end: Finished, length: int) -> None:
        rewarded = end.total + self.reward * min(length, self.bound)
        if rewarded > self.best:
            self.best = rewarded
            self.best_score = end.score

    def is_settled(self, best_open_total: float) -> bool:
        return best_open_total + self.reward * self.bound < self.best

    def unpadded(self, ends: list[Finished]) -> list[Finished]:
        """Without those that beat the best ending only through their length."""
        return [end for end in ends if end.score <= self.best_score]
