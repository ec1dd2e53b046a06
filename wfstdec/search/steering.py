"""One step of sampling under text constraints.

A pattern only forbids tokens. A term forbids nothing but the end, so left alone a draw would run
on to the length limit. It is therefore pulled towards the term, and made to write it once the
models would end. Shapes: N rows, D draws, V tokens, C tokens that are looked at closely.
"""

import torch
from torch import Tensor

from wfstdec.core.guide import NO_TOKEN, ConstraintProgress, GuidingPredictor
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.search import noise
from wfstdec.search.candidates import NextScores
from wfstdec.search.expansion import Expansion
from wfstdec.search.policy import Beam, Policy

# A token gains a nat for each byte of a term that is written with it, up to this many.
_STRONGEST_PULL = 6.0


class Steering:
    """`weights` are the (N, V) scores to draw by. Only at the (N, C) `tokens` do they include
    what is costly to know."""

    def __init__(
        self, policy: Policy, beam: Beam, scores: NextScores, usable: Tensor | None, hurries: bool
    ) -> None:
        self._expansion = expansion = Expansion(policy, beam, scores, usable, None)
        self._eos = eos = policy.scorer.ensemble.vocabulary.eos
        predictors = (member.predictor for member in policy.scorer.ensemble.members)
        has_terms = any(isinstance(p, GuidingPredictor) and p.requires_text for p in predictors)
        distance = expansion.progress.distance.take(scores.slots)
        room = (beam.max_length - 2 - beam.length).take(scores.slots)
        self._is_owing = (distance > 0) & has_terms
        self._is_short = (distance > room) & (has_terms or hurries)

        ends = torch.full_like(scores.slots[:, None], eos)
        tokens = torch.cat([ends, expansion.advancing_tokens(), expansion.boundary_tokens()], 1)
        self.tokens = tokens.masked_fill_(tokens == NO_TOKEN, eos)
        rows = torch.arange(len(tokens), device=tokens.device)
        steps, stacked = expansion.exact(rows[:, None].expand_as(tokens), tokens)
        after = ConstraintProgress.of(stacked)
        self._ways_on = steps.where(after.distance < distance[:, None], FORBIDDEN)
        self._must_go_on = self._is_owing & (steps[:, 0] == FORBIDDEN)

        pulled = steps + after.offer + after.begun.clamp(max=_STRONGEST_PULL) * has_terms
        self.weights = expansion.guided.by_row().scatter(1, tokens, pulled)
        # Where a term forbids the end, drawing the end stands for writing the term now.
        has_way_on = (self._ways_on > FORBIDDEN).any(1)
        wish_to_end = scores.at(rows, ends[:, 0])
        self.weights[:, eos] = wish_to_end.where(self._must_go_on & has_way_on, steps[:, 0])

    def settle(
        self, rows: Tensor, tokens: Tensor, keys: Tensor, was_overdue: Tensor, is_dead_end: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The (D,) tokens that stand, their exact scores, and which draws are overdue."""
        would_end = (tokens == self._eos) & self._must_go_on[rows]
        is_overdue = self._is_owing[rows] & (was_overdue | would_end)
        candidates = self.tokens[rows]
        noisy = self._ways_on[rows] + noise.gumbel(keys[:, None], candidates)
        best, chosen = noisy.max(1, keepdim=True)
        hurries = (is_overdue | self._is_short[rows] | is_dead_end) & (best[:, 0] > FORBIDDEN)
        tokens = candidates.gather(1, chosen)[:, 0].where(hurries, tokens)
        steps, _ = self._expansion.exact(rows, tokens)
        return tokens, steps.masked_fill_(is_dead_end & ~hurries, FORBIDDEN), is_overdue
