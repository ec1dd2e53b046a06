"""Shares a beam out between candidates that have different amounts of required text pending.

A hypothesis that has put off a term has paid less than one that has written it, so totals alone
would starve the second. Candidates are therefore ranked several times, with different penalties for
each pending byte, and the beam takes from the rankings in turn: the first of each, then the second
of each, and so on. Where all have as much pending, that is the usual beam. These penalties never
enter a score.

Shapes: B sentences, R rankings, C candidates.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.capture import upload
from wfstdec.core.guide import NATS_PER_BYTE
from wfstdec.core.protocol import FORBIDDEN

# In nats a byte, for the rankings in their turn. They were chosen on two language pairs' dev sets.
_PENDING_BYTE_PENALTIES = (0.0, NATS_PER_BYTE, 0.7, 1.4)
# A beam of one has a single ranking, which has to lead it to the terms.
_GREEDY_PENALTY = 0.5
# With this penalty, the candidate that is nearest to an end wins at any score.
_FORCE_FINISH_PENALTY = 1e3


class Urgency(NamedTuple):
    """What makes the distance to an end count for more than the score."""

    distance: Tensor  # (B, C): in bytes
    is_overdue: Tensor  # (B, C): the models would have ended before it, with text still pending
    must_finish: Tensor  # (B, 1): the sentence is late, or near its length limit


class Rankings:
    def __init__(self, width: int, has_terms: bool, device: torch.device) -> None:
        penalties: tuple[float, ...] = _PENDING_BYTE_PENALTIES[:width]
        # Under a pattern all of the text is pending, so a penalty would only shorten the output.
        if width == 1 and has_terms:
            penalties = (_GREEDY_PENALTY,)
        self._penalties = upload(torch.tensor(penalties), device)[:, None]  # (R, 1)
        self._first_turns = torch.arange(len(penalties), device=device)[:, None]  # (R, 1)

    def turns(self, priority: Tensor, pending: Tensor, urgency: Urgency) -> Tensor:
        """Returns the (B, C) turn at which each candidate is first taken.

        That is infinite where the priority is minus infinity.
        """
        is_absent = priority == FORBIDDEN
        # An overdue candidate goes behind the rest, unless all have as much text pending.
        least_pending = pending.masked_fill(is_absent, torch.inf).amin(1, keepdim=True)
        pending_differs = ((pending > least_pending) & ~is_absent).any(1, keepdim=True)
        is_demoted = urgency.is_overdue & (pending_differs | urgency.must_finish)
        finish_cost = _FORCE_FINISH_PENALTY * urgency.distance
        base_cost = finish_cost * is_demoted - priority
        costs = base_cost[:, None] + self._penalties * pending[:, None]  # (B, R, C)

        # If the sentence must finish, the second ranking, or the only one, goes by distance.
        rankings = len(self._penalties)
        forced = min(1, rankings - 1)
        costs[:, forced] = (finish_cost - priority).where(urgency.must_finish, costs[:, forced])

        order = costs.argsort(dim=2, stable=True)
        ranks = torch.arange(order.shape[2], device=order.device)
        turn_of_rank = ranks * rankings + self._first_turns  # (R, C)
        turns = order.scatter(2, order, turn_of_rank.expand_as(order)).amin(1)
        return turns.float().masked_fill_(is_absent, torch.inf)
