"""The policy of beam search under text constraints.

It adds the constraints' scores, gathers candidates that make progress beside the best ones, and
has `Rankings` order them. Shapes: B open sentences, K slots in the beam, V tokens.
A candidate is `slot * V + token`.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.guide import ConstraintProgress
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.tensors import where
from wfstdec.search.candidates import NextScores
from wfstdec.search.endings import Finished
from wfstdec.search.length_reward import BoundedLengthReward
from wfstdec.search.plain import PlainPolicy
from wfstdec.search.policy import Beam, BeamSettings, Selection
from wfstdec.search.rankings import REMAINING_BYTE_PENALTIES, Candidate, Rankings
from wfstdec.search.shortlist import best_candidates

# A hypothesis sets its sentence's length reward only if it is within this many nats of the best.
_REWARD_MARGIN = 3.0


class _Offers(NamedTuple):
    """Some allowed candidates of the whole batch."""

    row: Tensor
    candidate: Tensor
    total: Tensor

    @classmethod
    def allowed(cls, totals: Tensor, candidates: Tensor) -> "_Offers":
        is_allowed = totals > FORBIDDEN
        return cls(is_allowed.nonzero()[:, 0], candidates[is_allowed], totals[is_allowed])


class ConstrainedPolicy(PlainPolicy):
    """`usable` marks each sentence's own tokens, (sentences, V), if stand-ins are all it has."""

    takes_the_best = False

    def __init__(
        self, scorer: EnsembleScorer, settings: BeamSettings, usable: Tensor | None = None
    ) -> None:
        super().__init__(scorer, settings)
        self._usable = usable
        self._guides = [guide for guide, _ in scorer.guides(scorer.roots[:0])]
        self._rankings = {
            sentence: Rankings(settings.width, any(g.requires_text[sentence] for g in self._guides))
            for sentence in range(len(scorer.roots))
            if any(guide.is_active[sentence] for guide in self._guides)
        }
        self._rewards: dict[int, BoundedLengthReward] = {}  # by sentence
        # By state. A text holds its non-terminals too, so that different trees do not merge.
        self._texts: dict[int, bytes] = {}
        self._lengths: dict[int, int] = {}  # by state, were it to end there
        # The states after which the models would have ended, with something still owed.
        self._overdue: set[int] = set()

    def select(self, beam: Beam, scores: NextScores) -> Selection:
        dense = scores.dense()
        self._note(beam, dense.flatten(0, 1))
        self._constrain(beam, dense)
        return super().select(beam, NextScores.of_dense(dense))

    def goes_on(self, beam: Beam) -> Tensor:
        goes_on = super().goes_on(beam)
        if not (self._rewards and self._drops_padding) or self.scorer.ensemble.step_range[1] > 0:
            return goes_on
        best_totals = zip(beam.sentence[:, 0].tolist(), beam.total.amax(1).tolist(), strict=True)
        is_settled = [
            [sentence in self._rewards and self._rewards[sentence].is_settled(total)]
            for sentence, total in best_totals
        ]
        has_enough = beam.finished[:, -1:] > FORBIDDEN
        return goes_on & ~(goes_on.new_tensor(is_settled) & has_enough)

    def results(self) -> list[list[Finished]]:
        results = super().results()
        if self._drops_padding:
            for sentence, reward in self._rewards.items():
                for end in results[sentence]:
                    reward.note(end, self._lengths[end.state])
                results[sentence] = reward.unpadded(results[sentence])
        return results

    @property
    def _drops_padding(self) -> bool:
        """The safe rule promises the best score, padded or not."""
        return self.settings.stop == "transformers" and self.settings.length_penalty > 0

    def _note(self, beam: Beam, scores: Tensor) -> None:
        """Takes note of the new states. `scores` are the models' own, (B * K, V)."""
        slots = where(beam.is_live.flatten())
        states = beam.state.flatten()[slots]
        progresses = self._progress(states)
        is_owing = any(progress.debt >= 1 for progress in progresses)
        would_end = _rows_whose_best_is(self._eos, scores) if is_owing else set()
        columns = slots, states, *self.scorer.last_steps(states), beam.length.flatten()[slots]
        for slot, state, parent, token, length, progress in zip(
            *(column.tolist() for column in columns), progresses, strict=True
        ):
            self._texts[state] = b"" if parent < 0 else self._text(parent, token)
            self._lengths[state] = length + 1
            if progress.debt >= 1 and (parent in self._overdue or slot in would_end):
                self._overdue.add(state)
                row, column = divmod(slot, self.settings.width)
                self._set_reward(beam, row, column, progress.distance)

    def _set_reward(self, beam: Beam, row: int, slot: int, bytes_owed: float) -> None:
        sentence = int(beam.sentence[row])
        if sentence in self._rewards or any(g.is_finite_language[sentence] for g in self._guides):
            return
        total = float(beam.total[row, slot])
        if total >= float(beam.total[row].max()) - _REWARD_MARGIN:
            length = int(beam.length[row, slot]) + 1
            self._rewards[sentence] = BoundedLengthReward.of_free_ending(
                total, length, bytes_owed, self._length_share
            )

    def _constrain(self, beam: Beam, scores: Tensor) -> None:
        rows = scores.flatten(0, 1)
        # An empty slot repeats a live state, and stays forbidden.
        states = beam.state.where(beam.is_live, beam.state[beam.is_live][0]).flatten()
        wanted = [guide.constrain(at, rows) for guide, at in self.scorer.guides(states)]
        stand_ins = wanted[0].shape[1]
        if self._usable is not None:
            scores.masked_fill_(~self._usable[beam.sentence], FORBIDDEN)
        elif stand_ins:
            rows[:, -stand_ins:].masked_fill_(~torch.stack(wanted).any(0), FORBIDDEN)

    def _ranked(self, beam: Beam, totals: Tensor, scores: NextScores) -> tuple[Tensor, Tensor]:
        """The first 2K candidates in the order that the rankings give."""
        dense = scores.dense()
        progress = totals.new_zeros(*totals.shape, len(ConstraintProgress._fields))
        progress[beam.is_live] = totals.new_tensor(self._progress(beam.state[beam.is_live]))
        distance, debt, _ = progress.unbind(2)
        must_hurry = self._must_hurry(beam, distance)

        offers = [_Offers.allowed(*best_candidates(self.scorer, beam.state, totals, dense))]
        debts_differ = (debt.where(beam.is_live, debt[:, :1]) != debt[:, :1]).any(1, keepdim=True)
        if debts_differ.any():
            offers.append(self._best_of_each(beam, totals.where(debts_differ, FORBIDDEN), dense))
        needs_progress = beam.is_live & (debt > 0) | must_hurry
        if needs_progress.any():
            offers.append(self._suggested(beam, totals, dense, needs_progress))
        joined = _Offers(*map(torch.cat, zip(*offers, strict=True)))

        count = min(2 * self.settings.width, dense[0].numel())
        best, chosen = [], []
        for sentence, candidates, hurries in zip(
            beam.sentence[:, 0].tolist(),
            self._described(beam, joined, dense.shape[2]),
            must_hurry.any(1).tolist(),
            strict=True,
        ):
            if sentence in self._rankings:
                candidates = self._rankings[sentence].ordered(candidates, hurries)
            missing = count - len(candidates)
            best.append([each.total for each in candidates[:count]] + [FORBIDDEN] * missing)
            chosen.append([each.number for each in candidates[:count]] + [0] * missing)
        return totals.new_tensor(best), beam.state.new_tensor(chosen)

    def _must_hurry(self, beam: Beam, distance: Tensor) -> Tensor:
        """The hypotheses that cannot end yet, and are late or short of room."""
        rewards = map(self._rewards.get, beam.sentence[:, 0].tolist())
        deadlines = [[reward.deadline if reward else math.inf] for reward in rewards]
        is_late = beam.length + 1 >= distance.new_tensor(deadlines)
        is_short = beam.max_length - 1 - beam.length <= distance
        return beam.is_live & (distance > 0) & (is_late | is_short)

    def _best_of_each(self, beam: Beam, totals: Tensor, scores: Tensor) -> _Offers:
        """Without these, a hypothesis that has paid more would have no way on."""
        width, size = scores.shape[1:]
        alone = beam.state.reshape(-1, 1), totals.reshape(-1, 1), scores.view(-1, 1, size)
        slots, tokens, sums = _Offers.allowed(*best_candidates(self.scorer, *alone))
        return _Offers(slots // width, slots % width * size + tokens, sums)

    def _suggested(self, beam: Beam, totals: Tensor, scores: Tensor, asked: Tensor) -> _Offers:
        """The tokens by which the constraints would bring the `asked` slots nearer to an end."""
        slots = asked.nonzero().tolist()
        on_host = scores.cpu().numpy()
        slot_scores = [on_host[row, slot] for row, slot in slots]
        suggested: set[tuple[int, int, int]] = set()
        for guide, states in self.scorer.guides(beam.state[asked]):
            suggestions = guide.suggestions(states, slot_scores, REMAINING_BYTE_PENALTIES[-1])
            for (row, slot), tokens in zip(slots, suggestions, strict=True):
                suggested.update((row, slot, token) for token in tokens)

        rows, parents, chosen = beam.state.new_tensor(sorted(suggested)).view(-1, 3).unbind(1)
        sums = totals[rows, parents] + scores[rows, parents, chosen]
        allowed = where(sums > FORBIDDEN)
        if len(allowed):
            floors = torch.full_like(sums[allowed], FORBIDDEN)
            states = beam.state[rows, parents][allowed]
            sums[allowed] += self.scorer.costly_scores(states, chosen[allowed], floors)
        allowed = where(sums > FORBIDDEN)
        return _Offers(rows[allowed], (parents * scores.shape[2] + chosen)[allowed], sums[allowed])

    def _described(self, beam: Beam, offers: _Offers, size: int) -> list[list[Candidate]]:
        """Each row's distinct candidates, best first."""
        states = beam.state[offers.row, offers.candidate // size]
        tokens = offers.candidate % size
        by_row: list[dict[int, Candidate]] = [{} for _ in range(len(beam.state))]
        columns = (column.tolist() for column in (*offers, states, tokens))
        for row, number, total, state, token, progress in zip(
            *columns, self._progress(states, tokens), strict=True
        ):
            text = self._text(state, token)
            by_row[row][number] = Candidate(number, total, progress, text, state in self._overdue)
        return [sorted(row.values(), key=lambda c: (-c.total, c.number)) for row in by_row]

    def _finish(self, beam: Beam, ends: Tensor, parent: Tensor, total: Tensor) -> Tensor:
        """Of the ways to write one text, that with the best total stands."""
        finished = super()._finish(beam, ends, parent, total)
        by_sentence = self.endings.read()
        width = self.settings.width
        for row in where(ends.any(1)).tolist():
            sentence = int(beam.sentence[row])
            endings = by_sentence[sentence]
            if sentence in self._rewards:
                for end in endings:
                    self._rewards[sentence].note(end, self._lengths[end.state])
            worst_first = sorted(endings, key=lambda end: end.total)
            by_text = {self._texts[end.state]: end for end in worst_first}
            if len(by_text) < len(endings):
                endings[:] = by_text.values()
                scores = sorted((end.score for end in endings), reverse=True) + [FORBIDDEN] * width
                finished[row] = finished.new_tensor(scores[:width])
        return finished

    def _progress(self, states: Tensor, tokens: Tensor | None = None) -> list[ConstraintProgress]:
        by_guide = [guide.progress_of(at, tokens) for guide, at in self.scorer.guides(states)]
        if len(by_guide) == 1:
            return by_guide[0]
        return list(map(ConstraintProgress.joint, zip(*by_guide, strict=True)))

    def _text(self, state: int, token: int) -> bytes:
        # No UTF-8 has the byte that marks a token which spells nothing.
        spelling = self.scorer.ensemble.vocabulary.spellings[token] or b"\xff%d\xff" % token
        return (self._texts[state] + spelling).lstrip()


def _rows_whose_best_is(token: int, scores: Tensor) -> set[int]:
    """A tie does not count, since with no model all tokens tie."""
    token_scores = scores[:, token].clone()
    scores[:, token] = FORBIDDEN
    others = scores.amax(1)
    scores[:, token] = token_scores
    return set(where(token_scores > others).tolist())
