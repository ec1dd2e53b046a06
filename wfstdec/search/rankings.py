"""Shares a beam out between candidates that owe different amounts of text.

A hypothesis that has put off a required term has paid less than one that has written it, so totals
alone would starve the second. Candidates are therefore ranked several times, with different
penalties for each byte that they still owe, and the beam takes from the rankings in turn. Where
none owes more than another, that is the usual beam. These penalties never enter a score.
"""

from collections.abc import Sequence
from typing import NamedTuple

from wfstdec.core.guide import ConstraintProgress
from wfstdec.core.protocol import FORBIDDEN

# In nats a byte, for the rankings in their turn. They were chosen on two language pairs' dev sets.
REMAINING_BYTE_PENALTIES = (0.0, 3.0, 0.7, 1.4)
# A beam of one has a single ranking.
_GREEDY_PENALTY = 0.5
# With this penalty, the candidate that is nearest to an end wins at any score.
_FORCE_FINISH_PENALTY = 1e4
# A second way to write a text is dropped this many nats, per slot in the beam, below the best.
_MARGIN_PER_SLOT = 1.0


class Candidate(NamedTuple):
    number: int  # slot * V + token
    total: float
    progress: ConstraintProgress
    text: bytes
    is_overdue: bool  # the models would have ended before it, with text still owed


class Rankings:
    """Orders the candidates of one sentence, step after step."""

    def __init__(self, width: int, requires_text: bool) -> None:
        self._width = width
        is_greedy = width == 1 and requires_text
        self._penalties = [_GREEDY_PENALTY] if is_greedy else REMAINING_BYTE_PENALTIES[:width]
        self._best_totals: dict[bytes, float] = {}  # of each text that has been in the beam

    def ordered(self, candidates: Sequence[Candidate], must_hurry: bool) -> list[Candidate]:
        """`candidates` come best first. A second way to write a text goes behind all the rest."""
        firsts: dict[bytes, Candidate] = {}
        seconds = []
        for candidate in candidates:
            rival = self._best_totals.get(candidate.text, FORBIDDEN)
            if candidate.text in firsts:
                rival = max(rival, firsts[candidate.text].total)
            if candidate.total > rival:
                firsts[candidate.text] = candidate
            elif candidate.total >= rival - _MARGIN_PER_SLOT * self._width:
                seconds.append(candidate)
        ordered = self._in_turn(list(firsts.values()), must_hurry)
        for candidate in ordered[: self._width]:
            self._best_totals[candidate.text] = candidate.total
        return ordered + seconds

    def _in_turn(self, candidates: list[Candidate], must_hurry: bool) -> list[Candidate]:
        if not must_hurry and len({candidate.progress.debt for candidate in candidates}) < 2:
            return candidates
        rankings = [_ranked(candidates, penalty) for penalty in self._penalties]
        if must_hurry:
            # The second ranking, or the only one, then looks at the distance to an end alone.
            rankings[min(1, len(rankings) - 1)] = sorted(candidates, key=_cost_in_a_hurry)
        in_turn = (candidate for turn in zip(*rankings, strict=True) for candidate in turn)
        return list({candidate.number: candidate for candidate in in_turn}.values())


def _ranked(candidates: list[Candidate], penalty: float) -> list[Candidate]:
    def cost(candidate: Candidate) -> float:
        progress = candidate.progress
        lateness = _FORCE_FINISH_PENALTY * progress.distance if candidate.is_overdue else 0.0
        return lateness + penalty * progress.debt - candidate.total

    return sorted(candidates, key=cost)


def _cost_in_a_hurry(candidate: Candidate) -> float:
    return _FORCE_FINISH_PENALTY * candidate.progress.distance - candidate.total
