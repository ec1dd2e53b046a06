"""Beam search by SGNMT's convention: a finished hypothesis keeps competing for its place.

A place is live where `total` is finite, and finished where `pool` is.
Shapes: B open sentences, K places in the beam, C candidates, V tokens.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.protocol import FORBIDDEN, Source
from wfstdec.core.tensors import best_of_equals, where
from wfstdec.search.beam import BeamSearch, Finished, Visits, _Beams
from wfstdec.search.candidates import add_costly_scores
from wfstdec.search.shortlist import best_candidates


@dataclass(frozen=True)
class SlotKeepingSearch(BeamSearch):
    """Places go by total score, and the length penalty ranks only the results.

    No ending is forced at the length limit. If nothing has finished by then, the results are the
    live hypotheses, which are `truncated` and have no end of sentence.
    """

    early_stopping: bool = True  # once no live hypothesis can beat a finished one
    children: int | None = None  # the most that one hypothesis offers
    # Of hypotheses whose states give equal columns here, only the best is kept.
    signature: Callable[[Tensor], Sequence[Tensor]] | None = None

    def run(
        self, scorer: EnsembleScorer, sources: Sequence[Source], trail: list[Visits] | None = None
    ) -> list[list[Finished]]:
        # The token rules keep a place for the end of sentence, which is not wanted here.
        roomier = [replace(source, max_length=source.max_length + 1) for source in sources]
        return [list(dict.fromkeys(ends)) for ends in super().run(scorer, roomier, trail)]

    def _step(
        self, scorer: EnsembleScorer, beams: _Beams, finished: list[list[Finished]]
    ) -> _Beams:
        eos = scorer.ensemble.vocabulary.eos
        total, place, token = self._offers(scorer, beams)  # (B, C)
        own = torch.arange(self.beam, device=place.device).expand_as(beams.state)
        total, place = torch.cat([beams.pool, total], 1), torch.cat([own, place], 1)
        token = torch.cat([torch.full_like(own, eos), token], 1)
        if self.signature:
            flat = total.view(-1)
            rows = where(flat > FORBIDDEN)
            after = scorer.extend(beams.state.gather(1, place).view(-1)[rows], token.view(-1)[rows])
            columns = [rows // total.shape[1], token.view(-1)[rows] == eos, *self.signature(after)]
            kept = rows[best_of_equals([column.long() for column in columns], flat[rows])]
            total = torch.full_like(flat, FORBIDDEN).index_copy(0, kept, flat[kept]).view_as(total)
        order = total.argsort(dim=1, descending=True, stable=True)[:, : self.beam]
        total, place, token = (column.gather(1, order) for column in (total, place, token))

        ends, is_nonterminal = token == eos, self.rules.is_nonterminal[token]
        state, live = beams.state.gather(1, place), ~ends & (total > FORBIDDEN)
        state[live] = scorer.extend(state[live], token[live])
        beams = beams._replace(
            pool=total.masked_fill(~ends, FORBIDDEN),
            state=state,
            total=total.masked_fill(ends, FORBIDDEN),
            length=beams.length.gather(1, place) + (live & ~is_nonterminal),
            run=(beams.run.gather(1, place) + 1) * is_nonterminal,
            phase=self.rules.next_phase[beams.phase.gather(1, place), token].clamp_(min=0),
        )
        return self._settle(beams, scorer.ensemble.step_range[1], finished)

    def _offers(self, scorer: EnsembleScorer, beams: _Beams) -> tuple[Tensor, Tensor, Tensor]:
        """The totals, places and tokens of the live hypotheses' best children."""
        scores = self._cheap_scores(scorer, beams)
        size = scores.shape[2]
        if not self.signature and (self.children or self.beam) >= self.beam:
            total, chosen = best_candidates(scorer, beams.state, beams.total, scores)
            return total, chosen // size, chosen % size
        floors = torch.full_like(beams.total, FORBIDDEN).flatten()
        add_costly_scores(scorer, beams.state.flatten(), scores.view(-1, size), floors)
        best, token = scores.topk(min(self.children or self.beam, size))
        place = torch.arange(self.beam, device=token.device)[:, None].expand_as(token)
        return (best + beams.total[:, :, None]).flatten(1), place.flatten(1), token.flatten(1)

    def _settle(self, beams: _Beams, highest_step: float, finished: list[list[Finished]]) -> _Beams:
        """Records the results of the sentences that are done, and empties their live places."""
        live, ended = beams.total > FORBIDDEN, beams.pool > FORBIDDEN
        left = beams.limits[:, 1, None] - 1 - beams.length
        has_hope = live & (left > 0)
        leads = torch.zeros_like(ended[:, :1])
        if self.early_stopping:
            steps = left * (1 + beams.limits[:, 2, None] * self.rules.is_nonterminal.any())
            hopes = beams.total + max(highest_step, 0) * steps
            has_hope &= hopes > beams.pool.amax(1, keepdim=True)
            # Rewards may prolong the search, which must not lose what it would have stopped with.
            leads = ended[:, :1]
        done = ~has_hope.any(1, keepdim=True)
        self._record(beams, ended & (done | leads), beams.pool, beams.length + 1, finished)
        has_none = done.new_tensor([[not finished[each]] for each in beams.sentence.tolist()])
        self._record(beams, live & done & has_none, beams.total, beams.length, finished)
        return beams._replace(total=beams.total.masked_fill(done, FORBIDDEN))

    def _record(
        self,
        beams: _Beams,
        chosen: Tensor,
        total: Tensor,
        length: Tensor,
        finished: list[list[Finished]],
    ) -> None:
        sentences = beams.sentence[:, None].expand_as(chosen)
        truncated = beams.total > FORBIDDEN
        columns = sentences, self._normalised(total, length), beams.state, truncated, total
        for sentence, *end in zip(*(column[chosen].tolist() for column in columns), strict=True):
            finished[sentence].append(Finished(*end))

    def _is_open(self, beams: _Beams, scorer: EnsembleScorer) -> Tensor:
        return (beams.total > FORBIDDEN).any(1)
