"""The usual policy of beam search: the K best candidates go on, as in transformers.

Shapes: B open sentences, K slots in the beam.
"""

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.search.candidates import NextScores
from wfstdec.search.policy import Beam, Policy, Selection
from wfstdec.search.shortlist import best_candidates


class PlainPolicy(Policy):
    """Selects the K best candidates that do not end.

    `Beam.finished_scores` has the K best scores of finished hypotheses, best first.
    """

    selects_top_k = True
    reads_logits = True
    uses_shortlist = True

    def select(self, beam: Beam, scores: NextScores) -> Selection:
        width = self.settings.width
        # Each hypothesis has one ending, so among 2K candidates there are K that go on.
        total, parent, token = self._candidates(beam, scores)
        is_end = (token == self.eos) & (total > FORBIDDEN)

        # An ending counts only if it ranks among the K best candidates.
        score = self.record_endings(beam, is_end[:, :width], parent[:, :width], total[:, :width])
        finished_scores = torch.cat([beam.finished_scores, score], 1).topk(width).values

        # The sort is stable, so this takes the K best that do not end, and keeps them in order.
        chosen = is_end.byte().argsort(stable=True)[:, :width]
        total = total.masked_fill(is_end, FORBIDDEN).gather(1, chosen)
        return Selection(total, parent.gather(1, chosen), token.gather(1, chosen), finished_scores)

    def should_continue(self, beam: Beam) -> Tensor:
        """Applies the stop rule.

        `first` stops when any hypothesis has finished. The other two stop when no live hypothesis
        can beat the Kth best finished one. `safe` proves that by an upper bound, and
        `transformers` goes by the score that a hypothesis has at its present length.
        """
        if self.settings.stop == "first":
            return (beam.finished_scores[:, :1] == FORBIDDEN) & beam.is_live[:, :1]
        if self.settings.stop == "safe":
            reachable = self._upper_bounds(beam)
        else:
            reachable = self.normalised(beam.total, beam.length.clamp(min=1))
        return reachable.amax(1, keepdim=True) > beam.finished_scores[:, -1:]

    def _candidates(self, beam: Beam, scores: NextScores) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the totals, parents and tokens of the 2K best candidates, best first."""
        credit = self._text_credit(beam)
        if credit is None:
            return self._top_2k(beam, beam.total, scores)

        # The credit is for each token of text, the new one included. Only differences matter, so
        # it is enough to take it off the few non-terminals, and not add it to all other tokens.
        rules = self.settings.rules
        scores.penalise(rules.nonterminals, credit)
        credited, parent, token = self._top_2k(beam, beam.total + credit * beam.length, scores)
        times_credited = beam.length.gather(1, parent) - rules.is_nonterminal[token].long()
        return credited - credit * times_credited, parent, token

    def _top_2k(
        self, beam: Beam, totals: Tensor, scores: NextScores
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the 2K best sums of a total and a score, with their parents and tokens."""
        if self.uses_shortlist and self.scorer.ensemble.costly:
            sums, candidates = best_candidates(self.scorer, beam.state, totals, scores.dense())
        else:
            sums, candidates = scores.top(totals, 2 * self.settings.width)
        parent, token = scores.slots_and_tokens(candidates)
        return sums, parent, token

    def _text_credit(self, beam: Beam) -> Tensor | None:
        """Returns the (B, 1) nats that a token of text earns when candidates are ranked, if any.

        With non-terminals, hypotheses differ in how much text they have paid for, and those that
        put off a hard word would crowd out the rest. So each token of text earns back what one has
        cost so far, which is how the length penalty will compare them. No total includes this.
        """
        settings = self.settings
        if self._credit_share and settings.width > 1 and settings.rules.has_nonterminals:
            return self._credit_per_token(beam)
        return None

    def _credit_per_token(self, beam: Beam) -> Tensor:
        """Returns the (B, 1) nats that the length penalty gives back for one more token.

        That is a share of the best hypothesis's mean cost per token, or 0 if no slot is live.
        """
        mean_score = (beam.total / (beam.length + 1)).amax(1, keepdim=True)
        return -self._credit_share * mean_score.clamp(max=0).nan_to_num(neginf=0)

    @property
    def _credit_share(self) -> float:
        """The share of a token's mean cost that the length penalty gives back."""
        return min(max(self.settings.length_penalty, 0), 1)

    def _upper_bounds(self, beam: Beam) -> Tensor:
        """Returns a bound on the final score of anything that grows from each hypothesis."""
        total = beam.total
        highest_step = self.scorer.ensemble.step_range[1]
        if highest_step > 0:
            steps = self.max_steps(beam.max_length - beam.length, beam)
            total = torch.where(beam.is_live, total + highest_step * steps, total)
        # The signs of the total and of the penalty decide which of these is higher.
        if_shortest = self.normalised(total, beam.length + 1)
        if_longest = self.normalised(total, beam.max_length)
        return if_shortest.maximum(if_longest)
