"""Beam search over a batch of sentences. Each has its own limits, and stops on its own.

Shapes: B open sentences, K places in the beam, N live hypotheses, V tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.protocol import FORBIDDEN, Source
from wfstdec.core.tensors import where
from wfstdec.search.shortlist import best_candidates
from wfstdec.search.token_rules import TokenRules

StopRule = Literal["transformers", "safe", "first"]

_RETAIN_EVERY = 4


class Finished(NamedTuple):
    score: float
    state: int  # before the end of sentence
    truncated: bool
    total: float = 0.0  # before the length penalty


class Visits(NamedTuple):
    sentence: Tensor  # (N,), as are the rest
    state: Tensor
    total: Tensor


class _Beams(NamedTuple):
    sentence: Tensor  # (B,)
    limits: Tensor  # (B, 3): min_length, max_length, max_nonterminals
    pool: Tensor  # (B, K): the best finished scores, best first
    state: Tensor  # (B, K), as are the rest
    total: Tensor  # minus infinity at an empty place
    length: Tensor  # tokens that spell text
    run: Tensor  # non-terminals since the last of those
    phase: Tensor  # of the token rules


@dataclass(frozen=True)
class BeamSearch:
    rules: TokenRules
    beam: int = 4
    length_penalty: float = 1.0
    stop: StopRule = "transformers"

    def run(
        self, scorer: EnsembleScorer, sources: Sequence[Source], trail: list[Visits] | None = None
    ) -> list[list[Finished]]:
        """All that finished for each sentence, best first. `trail` gains each step's beams."""
        finished: list[list[Finished]] = [[] for _ in sources]
        beams = self._start(scorer, sources)
        steps = 0
        while len(beams.sentence):
            beams = self._step(scorer, beams, finished)
            if trail is not None:
                live = beams.total > FORBIDDEN
                sentence = beams.sentence[:, None].expand_as(live)
                trail.append(Visits(sentence[live], beams.state[live], beams.total[live]))
            if not (is_open := self._is_open(beams, scorer)).all():
                beams = _Beams(*(column[is_open] for column in beams))
            if (steps := steps + 1) % _RETAIN_EVERY == 0 or scorer.ensemble.costly:
                ended = beams.state.new_tensor([end.state for ends in finished for end in ends])
                scorer.retain(torch.cat([beams.state[beams.total > FORBIDDEN], ended]))
        return [sorted(ends, key=lambda end: -end.score) for ends in finished]

    def _start(self, scorer: EnsembleScorer, sources: Sequence[Source]) -> _Beams:
        state = scorer.roots[:, None].repeat(1, self.beam)
        limits = state.new_tensor(
            [(s.min_length, s.max_length, s.max_nonterminals) for s in sources]
        )
        pool = torch.full(state.shape, FORBIDDEN, device=state.device)
        total = pool.clone()
        total[:, 0] = 0
        zeros = torch.zeros_like(state)
        sentence = torch.arange(len(sources), device=state.device)
        return _Beams(sentence, limits, pool, state, total, zeros, zeros, zeros)

    def _step(
        self, scorer: EnsembleScorer, beams: _Beams, finished: list[list[Finished]]
    ) -> _Beams:
        scores = self._cheap_scores(scorer, beams)
        _, total, place, token = self._candidates(scorer, beams, scores)  # (B, 2K)
        ends = (token == scorer.ensemble.vocabulary.eos) & (total > FORBIDDEN)
        pool = beams.pool
        # As in transformers, an ending counts only if it ranks among the K best candidates.
        if (counted := ends[:, : self.beam]).any():
            pool = self._finish(beams, counted, place[:, : self.beam], total, finished)

        order = ends.byte().argsort(stable=True)[:, : self.beam]
        total = total.masked_fill(ends, FORBIDDEN).gather(1, order)
        place, token = place.gather(1, order), token.gather(1, order)
        is_nonterminal = self.rules.is_nonterminal[token]
        state, live = beams.state.gather(1, place), (total > FORBIDDEN).nonzero().unbind(1)
        state[live] = scorer.extend(state[live], token[live])
        return beams._replace(
            pool=pool,
            state=state,
            total=total,
            length=beams.length.gather(1, place) + ~is_nonterminal,
            run=(beams.run.gather(1, place) + 1) * is_nonterminal,
            phase=self.rules.next_phase[beams.phase.gather(1, place), token].clamp_(min=0),
        )

    def _candidates(
        self, scorer: EnsembleScorer, beams: _Beams, scores: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The best candidates' ranks, totals, places and tokens.

        With non-terminals, hypotheses differ in how much text they have paid for, and those that
        put off a hard word would crowd out the rest. So in their rank, each token of text earns
        back what one has cost so far, which is how the length penalty will compare them.
        """
        size, share = scores.shape[2], self._length_share
        if not (share and self.beam > 1 and len(self.rules.nonterminals)):
            total, chosen = self._best(scorer, beams, beams.total, scores)
            return total, total, chosen // size, chosen % size
        credit = -share * (beams.total / (beams.length + 1)).amax(1, keepdim=True).clamp(max=0)
        scores[:, :, self.rules.nonterminals] -= credit[:, :, None]
        ranks = beams.total + credit * beams.length
        rank, chosen = self._best(scorer, beams, ranks, scores)
        place, token = chosen // size, chosen % size
        earned = beams.length.gather(1, place) - self.rules.is_nonterminal[token].long()
        return rank, rank - credit * earned, place, token

    def _best(
        self, scorer: EnsembleScorer, beams: _Beams, totals: Tensor, scores: Tensor
    ) -> tuple[Tensor, Tensor]:
        return best_candidates(scorer, beams.state, totals, scores)

    def _cheap_scores(self, scorer: EnsembleScorer, beams: _Beams) -> Tensor:
        """The (B, K, V) scores of the next tokens, without the costly predictors."""
        live = where(beams.total.flatten() > FORBIDDEN)
        scores = scorer.score(beams.state.flatten()[live], cheap_only=True)  # (N, V)
        length, run = beams.length.flatten()[live], beams.run.flatten()[live]
        min_length, max_length, max_run = beams.limits[live // self.beam].unbind(1)
        self.rules.forbid(
            scores,
            beams.phase.flatten()[live],
            may_end=length >= min_length,
            text_left=max_length - 1 - length,
            nonterminals_left=max_run - run,
        )
        if len(live) < beams.total.numel():
            padded = scores.new_full((beams.total.numel(), scores.shape[1]), FORBIDDEN)
            scores = padded.index_copy_(0, live, scores)
        return scores.view(*beams.total.shape, -1)

    def _finish(
        self,
        beams: _Beams,
        ends: Tensor,
        place: Tensor,
        total: Tensor,
        finished: list[list[Finished]],
    ) -> Tensor:
        """Records the candidates that end, and returns the new pool."""
        length = beams.length.gather(1, place) + 1
        scores = self._normalised(total[:, : self.beam], length).masked_fill_(~ends, FORBIDDEN)
        columns = (
            beams.sentence[:, None].expand_as(ends),
            scores,
            beams.state.gather(1, place),
            length >= beams.limits[:, 1, None],
            total[:, : self.beam],
        )
        chosen = ends.nonzero().unbind(1)
        for sentence, *end in zip(*(column[chosen].tolist() for column in columns), strict=True):
            finished[sentence].append(Finished(*end))
        return torch.cat([beams.pool, scores], 1).topk(self.beam).values

    def _is_open(self, beams: _Beams, scorer: EnsembleScorer) -> Tensor:
        if self.stop == "first":
            return (beams.pool[:, 0] == FORBIDDEN) & (beams.total[:, 0] > FORBIDDEN)
        if self.stop == "safe":
            hopes = self._best_possible(beams, scorer.ensemble.step_range[1])
        else:
            hopes = self._normalised(beams.total, beams.length.clamp(min=1))
        return hopes.amax(1) > beams.pool[:, -1]

    def _best_possible(self, beams: _Beams, highest_step: float) -> Tensor:
        """A bound on the final score of anything that grows from each hypothesis."""
        _, max_length, max_run = beams.limits[:, :, None].unbind(1)
        total = beams.total
        if highest_step > 0:
            steps = (max_length - beams.length) * (1 + max_run * self.rules.is_nonterminal.any())
            total = torch.where(total > FORBIDDEN, total + highest_step * steps, total)
        return self._normalised(total, beams.length + 1).maximum(
            self._normalised(total, max_length)
        )

    @property
    def _length_share(self) -> float:
        """How much of a token's mean cost the length penalty gives back."""
        return min(max(self.length_penalty, 0), 1)

    def _normalised(self, total: Tensor, length: Tensor) -> Tensor:
        return total / length.float() ** self.length_penalty
