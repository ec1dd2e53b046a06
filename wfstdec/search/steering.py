"""One step of sampling under text constraints.

A pattern only forbids tokens. A term forbids nothing but the end, so left alone a draw would run
on to the length limit. It is therefore pulled towards the term, and made to write it once the
models would end.

Shapes: N rows, D draws, V tokens, C tokens that the constraints score exactly.
"""

import torch
from torch import Tensor

from wfstdec.core.guide import NO_TOKEN, ConstraintProgress
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.search import noise
from wfstdec.search.candidates import NextScores
from wfstdec.search.expansion import Expansion, guiding_predictors
from wfstdec.search.policy import Beam, Policy

# A token gains a nat for each byte of a term that is written with it, up to this many.
_STRONGEST_PULL = 6.0


class Steering:
    """Gives the (N, V) `weights` to draw by, and then corrects the draws.

    The weights include the costly predictors' scores only at the (N, C) `exact_tokens`: the end
    of sentence, and the tokens that lead towards it. With `forces_finish`, a draw that is short
    of room is made to finish a pattern too, and not only a term.
    """

    def __init__(
        self,
        policy: Policy,
        beam: Beam,
        scores: NextScores,
        usable: Tensor | None,
        forces_finish: bool,
    ) -> None:
        expansion = Expansion(policy, beam, scores, usable, credit=None)
        self._expansion = expansion
        self._eos = policy.eos
        has_terms = any(guide.requires_text for guide in guiding_predictors(policy.scorer))
        distance = expansion.progress.distance.take(scores.slots)
        room = (beam.max_length - 2 - beam.length).take(scores.slots)
        self._has_pending = (distance > 0) & has_terms
        self._is_short_of_room = (distance > room) & (has_terms or forces_finish)

        eos = torch.full_like(scores.slots[:, None], self._eos)
        tokens = torch.cat([eos, expansion.advancing_tokens(), expansion.boundary_tokens()], 1)
        self.exact_tokens = tokens.masked_fill_(tokens == NO_TOKEN, self._eos)
        rows = torch.arange(len(tokens), device=tokens.device)
        exact_scores, stacked = expansion.exact(rows[:, None].expand_as(tokens), tokens)
        after = ConstraintProgress.of(stacked)
        end_score = exact_scores[:, 0]
        self._advancing_scores = exact_scores.where(after.distance < distance[:, None], FORBIDDEN)
        self._term_forbids_end = self._has_pending & (end_score == FORBIDDEN)

        pull = after.begun.clamp(max=_STRONGEST_PULL) * has_terms
        pulled_scores = exact_scores + after.offer + pull
        self.weights = expansion.proposal_scores.by_row().scatter(1, tokens, pulled_scores)
        # Where a term forbids the end, drawing the end stands for writing the term at once.
        can_advance = (self._advancing_scores > FORBIDDEN).any(1)
        end_means_term = self._term_forbids_end & can_advance
        self.weights[:, self._eos] = scores.at(rows, eos[:, 0]).where(end_means_term, end_score)

    def corrected(
        self, rows: Tensor, tokens: Tensor, keys: Tensor, was_overdue: Tensor, is_dead_end: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Draws again, among the tokens that make progress, where a draw has to finish.

        Returns the (D,) final tokens, their exact scores, and a mask of the overdue draws.
        """
        would_end = (tokens == self._eos) & self._term_forbids_end[rows]
        is_overdue = self._has_pending[rows] & (was_overdue | would_end)
        must_advance = is_overdue | self._is_short_of_room[rows] | is_dead_end

        candidates = self.exact_tokens[rows]
        noisy = self._advancing_scores[rows] + noise.gumbel(keys[:, None], candidates)
        best, chosen = noisy.max(1, keepdim=True)
        is_redrawn = must_advance & (best[:, 0] > FORBIDDEN)
        tokens = candidates.gather(1, chosen)[:, 0].where(is_redrawn, tokens)
        scores, _ = self._expansion.exact(rows, tokens)
        return tokens, scores.masked_fill_(is_dead_end & ~is_redrawn, FORBIDDEN), is_overdue
