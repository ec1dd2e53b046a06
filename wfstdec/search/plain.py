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

    def select(self, beam: Beam, scores: NextScores) -> Selection:
        width = self.settings.width
        # Each hypothesis has one ending, so among 2K candidates there are K that go on.
        total, parent, token = self._candidates(beam, scores)
        ends = (token == self._eos) & (total > FORBIDDEN)
        # An ending counts only if it ranks among the K best candidates.
        finished = self._finish(beam, ends[:, :width], parent[:, :width], total[:, :width])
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
        """The totals, parents and tokens of the 2K candidates that rank highest.

        With non-terminals, hypotheses differ in how much text they have paid for, and those that
        put off a hard word would crowd out the rest. So in their rank, each token of text earns
        back what one has cost so far, which is how the length penalty will compare them.
        """
        rules = self.settings.rules
        size = len(rules.is_nonterminal)
        if not (self._length_share and self.settings.width > 1 and len(rules.nonterminals)):
            total, chosen = self._ranked(beam, beam.total, scores)
            return total, chosen // size, chosen % size

        mean_score = (beam.total / (beam.length + 1)).amax(1, keepdim=True)
        # A sentence that is done has no mean, and earns nothing.
        credit = -self._length_share * mean_score.clamp(max=0).nan_to_num(neginf=0)
        scores.penalise(rules.nonterminals, credit)
        rank, chosen = self._ranked(beam, beam.total + credit * beam.length, scores)
        parent, token = chosen // size, chosen % size
        earned = beam.length.gather(1, parent) - rules.is_nonterminal[token].long()
        return rank - credit * earned, parent, token

    def _ranked(self, beam: Beam, totals: Tensor, scores: NextScores) -> tuple[Tensor, Tensor]:
        """The 2K best sums of a total and a score, and their candidates."""
        if self.scorer.ensemble.costly:
            return best_candidates(self.scorer, beam.state, totals, scores.dense())
        return scores.top(totals, 2 * self.settings.width)

    def _finish(self, beam: Beam, ends: Tensor, parent: Tensor, total: Tensor) -> Tensor:
        """Records the candidates that end. Returns the K best finished scores, best first."""
        length = beam.length.gather(1, parent) + 1
        score = self._normalised(total, length).masked_fill_(~ends, FORBIDDEN)
        self.endings.add(
            ends,
            sentence=beam.sentence,
            state=beam.state.gather(1, parent),
            truncated=length >= beam.max_length,
            score=score,
            total=total,
        )
        return torch.cat([beam.finished, score], 1).topk(self.settings.width).values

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
