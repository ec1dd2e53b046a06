"""Beam search under text constraints, which change how the beam is shared out.

A hypothesis that has put off a required term has paid less than one that has written it, so totals
alone would starve the second. Candidates are therefore ranked several times, at different prices
for each byte that they still owe, and the beam takes from the rankings in turn. Where none owes
more than another, that is the usual beam. Prices never enter a score.

Shapes: B open sentences, K places in the beam, V tokens. A candidate is `place * V + token`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.guide import ConstraintProgress, Guide
from wfstdec.core.protocol import FORBIDDEN, Source
from wfstdec.core.tensors import where
from wfstdec.search.beam import BeamSearch, Finished, Visits, _Beams
from wfstdec.search.pacing import Pace
from wfstdec.search.shortlist import best_candidates

# In nats a byte, for the rankings in their turn. Chosen on the dev sets of two language pairs.
PRICES = [0.0, 3.0, 0.7, 1.4]
LONE_PRICE = 0.5
_HASTE = 1e4  # at this price, the nearest to an end wins at any score
# A second way to write a text is dropped this many nats, per place in the beam, below the best.
_MARGIN_PER_PLACE = 1.0
# A hypothesis sets its sentence's pace only if it is within this many nats of the best.
_PACE_MARGIN = 3.0


class _Candidate(NamedTuple):
    number: int
    total: float
    outlook: ConstraintProgress
    text: bytes
    is_overdue: bool


@dataclass(frozen=True)
class GuidedSearch(BeamSearch):
    """One object serves one run.

    `usable` marks each sentence's own tokens, (sentences, V), if stand-ins are all it has.
    """

    usable: Tensor | None = None
    # By state. A text holds its non-terminals too, so that different trees do not merge.
    _texts: dict[int, bytes] = field(default_factory=dict)
    # The states after which the models would have ended, with something still owed.
    _overdue: set[int] = field(default_factory=set)
    _best_totals: dict[tuple[int, bytes], float] = field(default_factory=dict)
    _lengths: dict[int, int] = field(default_factory=dict)  # by state, were it to end there
    _paces: dict[int, Pace] = field(default_factory=dict)  # by sentence

    def run(
        self, scorer: EnsembleScorer, sources: Sequence[Source], trail: list[Visits] | None = None
    ) -> list[list[Finished]]:
        finished = super().run(scorer, sources, trail)
        for sentence, pace in self._paces.items() if self._drops_padding else ():
            for end in finished[sentence]:
                pace.note(end, self._lengths[end.state])
            finished[sentence] = pace.unpadded(finished[sentence])
        return finished

    @property
    def _drops_padding(self) -> bool:
        """The safe rule promises the best score, padded or not."""
        return self.stop == "transformers" and self.length_penalty > 0

    def _is_open(self, beams: _Beams, scorer: EnsembleScorer) -> Tensor:
        is_open = super()._is_open(beams, scorer)
        if self._paces and self._drops_padding and scorer.ensemble.step_range[1] <= 0:
            columns = beams.sentence.tolist(), beams.total.amax(1).tolist()
            for row, (sentence, total) in enumerate(zip(*columns, strict=True)):
                if sentence in self._paces and self._paces[sentence].is_settled(total):
                    is_open[row] &= beams.pool[row, -1] == FORBIDDEN
        return is_open

    def _cheap_scores(self, scorer: EnsembleScorer, beams: _Beams) -> Tensor:
        scores = super()._cheap_scores(scorer, beams)
        rows = scores.view(-1, scores.shape[2])
        live = where(beams.total.flatten() > FORBIDDEN)
        states = beams.state.flatten()[live]
        self._note(scorer, beams, live, rows)
        # An empty place repeats a live state, and stays forbidden.
        filled = beams.state.where(beams.total > FORBIDDEN, states[0]).flatten()
        wanted = [guide.constrain(own, rows) for guide, own in scorer.guides(filled)]
        if self.usable is not None:
            scores.masked_fill_(~self.usable[beams.sentence, None], FORBIDDEN)
        elif count := wanted[0].shape[1]:
            rows[:, -count:].masked_fill_(~torch.stack(wanted).any(0), FORBIDDEN)
        return scores

    def _note(self, scorer: EnsembleScorer, beams: _Beams, live: Tensor, rows: Tensor) -> None:
        """`rows` are the models' (B * K, V) scores, before any constraint."""
        eos, states = scorer.ensemble.vocabulary.eos, beams.state.flatten()[live]
        columns = live, states, *scorer.last_steps(states), beams.length.flatten()[live]
        progress_of = _progress_of(scorer, states)
        ending = _rows_whose_best_is(eos, rows) if any(o.debt >= 1 for o in progress_of) else set()
        for at, state, parent, token, length, outlook in zip(
            *(column.tolist() for column in columns), progress_of, strict=True
        ):
            self._texts[state] = b"" if parent < 0 else self._text(scorer, parent, token)
            self._lengths[state] = length + 1
            if outlook.debt >= 1 and (parent in self._overdue or at in ending):
                self._overdue.add(state)
                self._set_pace(scorer, beams, at // self.beam, at % self.beam, outlook.distance)

    def _set_pace(
        self, scorer: EnsembleScorer, beams: _Beams, row: int, place: int, owed: float
    ) -> None:
        if (sentence := int(beams.sentence[row])) in self._paces:
            return
        total, length = float(beams.total[row, place]), int(beams.length[row, place]) + 1
        is_finite_language = any(guide.is_finite_language[sentence] for guide in _guides(scorer))
        if not is_finite_language and total >= float(beams.total[row].max()) - _PACE_MARGIN:
            self._paces[sentence] = Pace.of_free_ending(total, length, owed, self._length_share)

    def _best(
        self, scorer: EnsembleScorer, beams: _Beams, totals: Tensor, scores: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The first 2K candidates in the order that the rankings give."""
        size, kept = scores.shape[2], min(2 * self.beam, self.beam * scores.shape[2])
        live = totals > FORBIDDEN
        now = totals.new_zeros(*totals.shape, len(ConstraintProgress._fields))
        now[live] = totals.new_tensor(_progress_of(scorer, beams.state[live]))
        distance, debt, _ = now.unbind(2)
        paces = map(self._paces.get, beams.sentence.tolist())
        deadlines = totals.new_tensor([pace.deadline if pace else math.inf for pace in paces])
        is_late = beams.length + 1 >= deadlines[:, None]
        is_short = beams.limits[:, 1, None] - 1 - beams.length <= distance
        is_tight = live & (distance > 0) & (is_late | is_short)
        parts = [_listed(*best_candidates(scorer, beams.state, totals, scores))]
        differ = (debt.where(live, debt[:, :1]) != debt[:, :1]).any(1, keepdim=True)
        if differ.any():
            parts.append(self._best_of_each(scorer, beams, totals.where(differ, FORBIDDEN), scores))
        if (asked := live & (debt > 0) | is_tight).any():
            parts.append(self._suggested(scorer, beams, totals, scores, asked))
        rows, indices, sums = map(torch.cat, zip(*parts, strict=True))

        states, tokens = beams.state[rows, indices // size], indices % size
        found: list[dict[int, _Candidate]] = [{} for _ in range(len(totals))]
        columns = (column.tolist() for column in (rows, indices, sums, states, tokens))
        for row, index, total, state, token, outlook in zip(
            *columns, _progress_of(scorer, states, tokens), strict=True
        ):
            text = self._text(scorer, state, token)
            found[row][index] = _Candidate(index, total, outlook, text, state in self._overdue)
        ordered = [
            self._ordered(scorer, sentence, list(own.values()), tight)[:kept]
            for sentence, own, tight in zip(
                beams.sentence.tolist(), found, is_tight.any(1).tolist(), strict=True
            )
        ]
        padded = [[c[:2] for c in own] + [(0, FORBIDDEN)] * (kept - len(own)) for own in ordered]
        chosen, best = ([[pair[n] for pair in own] for own in padded] for n in range(2))
        return totals.new_tensor(best), beams.state.new_tensor(chosen)

    def _best_of_each(
        self, scorer: EnsembleScorer, beams: _Beams, totals: Tensor, scores: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Without these, a hypothesis that has paid more would have no way on."""
        size = scores.shape[2]
        alone = beams.state.reshape(-1, 1), totals.reshape(-1, 1), scores.view(-1, 1, size)
        places, tokens, sums = _listed(*best_candidates(scorer, *alone))
        return places // self.beam, places % self.beam * size + tokens, sums

    def _suggested(
        self, scorer: EnsembleScorer, beams: _Beams, totals: Tensor, scores: Tensor, asked: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        places = asked.nonzero().tolist()
        on_host = scores.cpu().numpy()
        own_scores = [on_host[row, place] for row, place in places]
        triples = {
            (*place, token)
            for guide, own in scorer.guides(beams.state[asked])
            for place, tokens in zip(
                places, guide.suggestions(own, own_scores, PRICES[-1]), strict=True
            )
            for token in tokens
        }
        rows, place, tokens = beams.state.new_tensor(sorted(triples)).view(-1, 3).unbind(1)
        sums = totals[rows, place] + scores[rows, place, tokens]
        if len(legal := where(sums > FORBIDDEN)):
            floors = torch.full_like(sums[legal], FORBIDDEN)
            sums[legal] += scorer.costly_scores(
                beams.state[rows, place][legal], tokens[legal], floors
            )
        legal = where(sums > FORBIDDEN)
        return rows[legal], (place * scores.shape[2] + tokens)[legal], sums[legal]

    def _ordered(
        self, scorer: EnsembleScorer, sentence: int, candidates: list[_Candidate], is_tight: bool
    ) -> list[_Candidate]:
        candidates.sort(key=lambda candidate: (-candidate.total, candidate.number))
        guides = _guides(scorer)
        if not any(guide.is_active[sentence] for guide in guides):
            return candidates
        firsts: dict[bytes, _Candidate] = {}
        seconds = []
        for each in candidates:
            rival = firsts[each.text].total if each.text in firsts else FORBIDDEN
            rival = max(rival, self._best_totals.get((sentence, each.text), FORBIDDEN))
            if each.total > rival:
                firsts[each.text] = each
            elif each.total >= rival - _MARGIN_PER_PLACE * self.beam:
                seconds.append(each)
        prices = PRICES[: self.beam]
        if self.beam == 1 and any(guide.requires_text[sentence] for guide in guides):
            prices = [LONE_PRICE]
        ordered = _in_turn(list(firsts.values()), prices, is_tight)
        for each in ordered[: self.beam]:
            self._best_totals[sentence, each.text] = each.total
        return ordered + seconds

    def _finish(
        self,
        beams: _Beams,
        ends: Tensor,
        place: Tensor,
        total: Tensor,
        finished: list[list[Finished]],
    ) -> Tensor:
        """Of the ways to write one text, that with the best total stands."""
        pool = super()._finish(beams, ends, place, total, finished)
        for row in where(ends.any(1)).tolist():
            own = finished[sentence := int(beams.sentence[row])]
            for end in own if sentence in self._paces else ():
                self._paces[sentence].note(end, self._lengths[end.state])
            best = {self._texts[end.state]: end for end in sorted(own, key=lambda end: end.total)}
            if len(best) < len(own):
                own[:] = best.values()
                scores = sorted((end.score for end in own), reverse=True) + [FORBIDDEN] * self.beam
                pool[row] = pool.new_tensor(scores[: self.beam])
        return pool

    def _text(self, scorer: EnsembleScorer, state: int, token: int) -> bytes:
        # No UTF-8 has the byte that marks a token which spells nothing.
        spelling = scorer.ensemble.vocabulary.spellings[token] or b"\xff%d\xff" % token
        return (self._texts[state] + spelling).lstrip()


def _in_turn(candidates: list[_Candidate], prices: list[float], is_tight: bool) -> list[_Candidate]:
    """`candidates` come best first. Short of room or late, one ranking looks at distance alone."""
    if not is_tight and len({each.outlook.debt for each in candidates}) < 2:
        return candidates

    def ranked(turn: int, price: float) -> list[_Candidate]:
        def cost(each: _Candidate) -> float:
            if is_tight and turn == min(1, len(prices) - 1):
                return _HASTE * each.outlook.distance - each.total
            penalty = _HASTE * each.outlook.distance if each.is_overdue else 0.0
            return penalty + price * each.outlook.debt - each.total

        return sorted(candidates, key=cost)

    turns = zip(*map(ranked, range(len(prices)), prices), strict=True)
    return list({each.number: each for turn in turns for each in turn}.values())


def _progress_of(
    scorer: EnsembleScorer, states: Tensor, tokens: Tensor | None = None
) -> list[ConstraintProgress]:
    every = [guide.progress_of(own, tokens) for guide, own in scorer.guides(states)]
    if len(every) == 1:
        return every[0]
    return list(map(ConstraintProgress.joint, zip(*every, strict=True)))


def _guides(scorer: EnsembleScorer) -> list[Guide]:
    return [guide for guide, _ in scorer.guides(scorer.roots[:0])]


def _listed(totals: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The row, candidate and total of each that is allowed."""
    allowed = totals > FORBIDDEN
    return allowed.nonzero()[:, 0], candidates[allowed], totals[allowed]


def _rows_whose_best_is(token: int, scores: Tensor) -> set[int]:
    """Strictly, since with no model all tokens tie."""
    own = scores[:, token].clone()
    scores[:, token] = FORBIDDEN
    others = scores.amax(1)
    scores[:, token] = own
    return set(where(own > others).tolist())
