"""The usual policy of beam search: the K best candidates go on, as in transformers.

Shapes: B open sentences, K slots in the beam, V tokens.
"""

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.search.candidates import NextScores
from wfstdec.search.policy import Beam, Policy, Selection
from wfstdec.search.shortlist import best_candidates


class PlainPolicy(Policy):
    takes_the_best = True
    reads_logits = True

    def select(self, beam: Beam, scores: NextScores) -> Selection:
        width = self.settings.width
        # Each hypothesis has one ending, so among 2K candidates there are K that go on.
        total, parent, token = self._candidates(beam, scores)
        ends = (token == self._eos) & (total > FORBIDDEN)
        # An ending counts only if it ranks among the K best candidates.
        score = self._record(beam, ends[:, :width], parent[:, :width], total[:, :width])
        finished = torch.cat([beam.finished, score], 1).topk(width).values
        order = ends.byte().argsort(stable=True)[:, :width]
        total = total.masked_fill(ends, FORBIDDEN).gather(1, order)
        return Selection(total, parent.gather(1, order), token.gather(1, order), finished)

    def goes_on(self, beam: Beam) -> Tensor:
        if self.settings.stop == "first":
            return (beam.finished[:, :1] == FORBIDDEN) & beam.is_live[:, :1]
        if self.settings.stop == "safe":
            reachable = self._upper_bounds(beam)
        else:
            reachable = self._normalised(beam.total, beam.length.clamp(min=1))
        return reachable.amax(1, keepdim=True) > beam.finished[:, -1:]

    def _candidates(self, beam: Beam, scores: NextScores) -> tuple[Tensor, Tensor, Tensor]:
        """The totals, parents and tokens of the 2K candidates that rank highest."""
        rules = self.settings.rules
        size = len(rules.is_nonterminal)
        credit = self._text_credit(beam)
        if credit is None:
            total, chosen = self._ranked(beam, beam.total, scores)
            return total, chosen // size, chosen % size

        scores.penalise(rules.nonterminals, credit)
        rank, chosen = self._ranked(beam, beam.total + credit * beam.length, scores)
        parent, token = chosen // size, chosen % size
        earned = beam.length.gather(1, parent) - rules.is_nonterminal[token].long()
        return rank - credit * earned, parent, token

    def _text_credit(self, beam: Beam) -> Tensor | None:
        """The (B, 1) nats that a token of text earns in a candidate's rank, if it earns any.

        With non-terminals, hypotheses differ in how much text they have paid for, and those that
        put off a hard word would crowd out the rest. So each token of text earns back what one has
        cost so far, which is how the length penalty will compare them.
        """
        has_nonterminals = len(self.settings.rules.nonterminals)
        if not (self._length_share and self.settings.width > 1 and has_nonterminals):
            return None
        return self._mean_cost(beam)

    def _mean_cost(self, beam: Beam) -> Tensor:
        """Of a token so far, as far as the length penalty gives it back. It is 0 once done."""
        mean_score = (beam.total / (beam.length + 1)).amax(1, keepdim=True)
        return -self._length_share * mean_score.clamp(max=0).nan_to_num(neginf=0)

    def _ranked(self, beam: Beam, totals: Tensor, scores: NextScores) -> tuple[Tensor, Tensor]:
        """The 2K best sums of a total and a score, and their candidates."""
        if self.scorer.ensemble.costly:
            return best_candidates(self.scorer, beam.state, totals, scores.dense())
        return scores.top(totals, 2 * self.settings.width)

    def _record(self, beam: Beam, ends: Tensor, parent: Tensor, total: Tensor) -> Tensor:
        """Records the candidates that end. Returns their scores, and minus infinity elsewhere."""
        length = beam.length.gather(1, parent) + 1
        score = self._normalised(total, length).masked_fill_(~ends, FORBIDDEN)
        self.endings.add(
            ends,
            sentence=beam.sentence,
            state=beam.state.gather(1, parent),
            truncated=length >= beam.max_length,
            length=length,
            score=score,
            total=total,
        )
        return score

    def _upper_bounds(self, beam: Beam) -> Tensor:
        """A bound on the final score of anything that grows from each hypothesis."""
        total = beam.total
        highest_step = self.scorer.ensemble.step_range[1]
        if highest_step > 0:
            steps = self._steps_to_write(beam.max_length - beam.length, beam)
            total = torch.where(beam.is_live, total + highest_step * steps, total)
        ending_now = self._normalised(total, beam.length + 1)
        ending_last = self._normalised(total, beam.max_length)
        return ending_now.maximum(ending_last)

    @property
    def _length_share(self) -> float:
        """How much of a token's mean cost the length penalty gives back."""
        return min(max(self.settings.length_penalty, 0), 1)
