"""SGNMT's policy of beam search: a finished hypothesis keeps competing for its slot.

A slot is live where `Beam.total` is finite. It is finished where `Beam.finished_scores` is, which
here holds totals with no length penalty.

Shapes: B open sentences, K slots in the beam, C candidates, V tokens.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.tensors import best_of_equals, true_indices
from wfstdec.search.candidates import NextScores, add_costly_scores
from wfstdec.search.endings import Finished
from wfstdec.search.policy import Beam, BeamSettings, Policy, Selection
from wfstdec.search.shortlist import best_candidates


class SlotKeepingPolicy(Policy):
    """Leaves a finished hypothesis in the beam.

    Slots go by total score, and the length penalty ranks only the results.

    If nothing has finished at the length limit, the results are the live hypotheses, which are
    `truncated` and have no end of sentence.

    With `early_stopping`, a sentence is done once no live hypothesis can beat a finished one. One
    hypothesis has at most `children` candidates. Of the hypotheses whose states give equal columns
    in `signature`, only the best is kept.
    """

    forces_ending = False
    uses_shortlist = True

    def __init__(
        self,
        scorer: EnsembleScorer,
        settings: BeamSettings,
        *,
        early_stopping: bool = True,
        children: int | None = None,
        signature: Callable[[Tensor], Sequence[Tensor]] | None = None,
    ) -> None:
        super().__init__(scorer, settings)
        self._early_stopping = early_stopping
        self._children = children or settings.width
        self._signature = signature

    def select(self, beam: Beam, scores: NextScores) -> Selection:
        total, parent, token = self._candidates(beam, scores.dense())  # (B, C)
        # A finished hypothesis is a candidate again.
        slots = torch.arange(self.settings.width, device=parent.device).expand_as(beam.state)
        total = torch.cat([beam.finished_scores, total], 1)
        parent = torch.cat([slots, parent], 1)
        token = torch.cat([torch.full_like(slots, self.eos), token], 1)
        total = self._recombined(total, beam.state.gather(1, parent), token)

        order = total.argsort(dim=1, descending=True, stable=True)[:, : self.settings.width]
        total, parent, token = (column.gather(1, order) for column in (total, parent, token))
        is_end = token == self.eos
        finished_totals = total.masked_fill(~is_end, FORBIDDEN)
        return Selection(total.masked_fill(is_end, FORBIDDEN), parent, token, finished_totals)

    def should_continue(self, beam: Beam) -> Tensor:
        """Also records the results of the sentences that are done."""
        has_ended = beam.finished_scores > FORBIDDEN
        tokens_left = beam.max_length - 1 - beam.length
        may_win = beam.is_live & (tokens_left > 0)
        if self._early_stopping:
            highest_step = max(self.scorer.ensemble.step_range[1], 0)
            upper_bounds = beam.total + highest_step * self.max_steps(tokens_left, beam)
            may_win &= upper_bounds > beam.finished_scores.amax(1, keepdim=True)
        is_done = ~may_win.any(1, keepdim=True)

        # Rewards may prolong the search, which must not lose what it would have stopped with.
        would_stop = is_done
        if self._early_stopping:
            would_stop = is_done | has_ended[:, :1]
        self._record_slots(beam, has_ended & would_stop, beam.finished_scores, beam.length + 1)
        endings = self.endings.read()
        sentences = beam.sentence.tolist()
        has_no_ending = is_done.new_tensor([[not endings[sentence]] for (sentence,) in sentences])
        self._record_slots(beam, beam.is_live & is_done & has_no_ending, beam.total, beam.length)
        return ~is_done

    def results(self) -> list[list[Finished]]:
        """A finished hypothesis may have been recorded at several steps, and is listed once."""
        return [list(dict.fromkeys(ends)) for ends in super().results()]

    def _candidates(self, beam: Beam, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the totals, parents and tokens of the live hypotheses' best children."""
        size = scores.shape[2]
        if not self._signature and self._children >= self.settings.width:
            total, chosen = best_candidates(self.scorer, beam.state, beam.total, scores)
            return total, chosen // size, chosen % size
        floors = torch.full_like(beam.total, FORBIDDEN).flatten()
        add_costly_scores(self.scorer, beam.state.flatten(), scores.view(-1, size), floors)
        best, token = scores.topk(min(self._children, size))
        parent = torch.arange(self.settings.width, device=token.device)[:, None].expand_as(token)
        return (best + beam.total[:, :, None]).flatten(1), parent.flatten(1), token.flatten(1)

    def _recombined(self, total: Tensor, states: Tensor, tokens: Tensor) -> Tensor:
        """Sets to minus infinity the (B, C) totals that a better one with its signature beats."""
        if not self._signature:
            return total
        totals = total.flatten()
        rows = true_indices(totals > FORBIDDEN)
        tokens = tokens.flatten()[rows]
        children = self.scorer.extend(states.flatten()[rows], tokens)
        sentences = rows // total.shape[1]
        columns = [sentences, tokens == self.eos, *self._signature(children)]
        kept = rows[best_of_equals([column.long() for column in columns], totals[rows])]
        return torch.full_like(totals, FORBIDDEN).index_copy(0, kept, totals[kept]).view_as(total)

    def _record_slots(self, beam: Beam, chosen: Tensor, total: Tensor, length: Tensor) -> None:
        self.endings.add(
            chosen,
            sentence=beam.sentence,
            state=beam.state,
            truncated=beam.is_live,
            length=length.expand_as(chosen),
            score=self.normalised(total, length),
            total=total,
        )
