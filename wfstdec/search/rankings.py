"""Shares a beam out between candidates that owe different amounts of text.

A hypothesis that has put off a required term has paid less than one that has written it, so totals
alone would starve the second. Candidates are therefore ranked several times, with different
penalties for each byte that they still owe, and the beam takes from the rankings in turn. Where
none owes more than another, that is the usual beam. These penalties never enter a score.

Shapes: B sentences, R rankings, C candidates.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.capture import upload
from wfstdec.core.guide import BYTE_PRICE
from wfstdec.core.protocol import FORBIDDEN

# In nats a byte, for the rankings in their turn. They were chosen on two language pairs' dev sets.
_REMAINING_BYTE_PENALTIES = (0.0, BYTE_PRICE, 0.7, 1.4)
# A beam of one has a single ranking.
_GREEDY_PENALTY = 0.5
# With this penalty, the candidate that is nearest to an end wins at any score.
_FORCE_FINISH_PENALTY = 1e3


class Urgency(NamedTuple):
    distance: Tensor  # (B, C)
    is_overdue: Tensor  # (B, C): the models would have ended before it, with text still owed
    must_hurry: Tensor  # (B, 1)


class Rankings:
    """Under a grammar, a beam of one owes all of its text, and so takes no penalty."""

    def __init__(self, width: int, is_grammar: bool, device: torch.device) -> None:
        is_greedy = width == 1 and not is_grammar
        penalties = (_GREEDY_PENALTY,) if is_greedy else _REMAINING_BYTE_PENALTIES[:width]
        self._penalties = upload(torch.tensor(penalties), device)[:, None]
        self._turns = torch.arange(len(penalties), device=device)[:, None]

    def places(self, rank: Tensor, debt: Tensor, urgency: Urgency) -> Tensor:
        """When each candidate's turn comes. One whose rank is minus infinity has none."""
        is_absent = rank == FORBIDDEN
        least_debt = debt.masked_fill(is_absent, torch.inf).amin(1, keepdim=True)
        debts_differ = ((debt > least_debt) & ~is_absent).any(1, keepdim=True)
        lateness = _FORCE_FINISH_PENALTY * urgency.distance
        is_late = urgency.is_overdue & (debts_differ | urgency.must_hurry)
        costs = (lateness * is_late - rank)[:, None] + self._penalties * debt[:, None]
        # In a hurry the second ranking, or the only one, looks at the distance to an end alone.
        hurrying = min(1, len(self._turns) - 1)
        costs[:, hurrying] = (lateness - rank).where(urgency.must_hurry, costs[:, hurrying])

        order = costs.argsort(dim=2, stable=True)
        turns = torch.arange(order.shape[2], device=order.device) * len(self._turns) + self._turns
        places = order.scatter(2, order, turns.expand_as(order)).amin(1)
        return places.float().masked_fill_(is_absent, torch.inf)
