"""Asks costly predictors only about the candidates that could enter the beam.

Shapes: B sentences, K places in the beam, V tokens. A candidate is `place * V + token`.
"""

import torch
from torch import Tensor

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.tensors import where
from wfstdec.search.candidates import top

_SHORTLIST_GROWTH = 12


def best_candidates(
    scorer: EnsembleScorer, states: Tensor, totals: Tensor, scores: Tensor
) -> tuple[Tensor, Tensor]:
    """The (B, 2K) best totals and their candidates, given cheap predictors' (B, K, V) scores.

    Costly predictors score a shortlist, which grows while an unscored candidate could still be
    among the K best that do not end the sentence. Down to there, the result is that of scoring
    everything.
    """
    sentences, places, size = scores.shape
    kept = min(2 * places, places * size)
    if not scorer.ensemble.costly:
        return top(totals, scores, kept)

    best = totals.new_full((sentences, kept), FORBIDDEN)
    chosen = torch.zeros_like(best, dtype=torch.long)
    floors = best[:, :1].clone()
    rows = torch.arange(sentences, device=totals.device)
    width, hidden = places + 1, []
    while len(rows):
        cheap, candidates = top(totals[rows], scores, min(width, places * size))
        hopes = torch.where(cheap > FORBIDDEN, cheap + scorer.ensemble.highest_costly_step, cheap)
        row, column = (hopes > floors).nonzero().unbind(1)
        asked = candidates[row, column]
        needed = floors[row, 0] - cheap[row, column]
        costly = scorer.costly_scores(states[rows[row], asked // size], asked % size, needed)
        whole = torch.full_like(cheap, FORBIDDEN)
        whole[row, column] = cheap[row, column] + costly

        merged, order = torch.cat([best[rows], whole], 1).topk(kept)
        merged_candidates = torch.cat([chosen[rows], candidates], 1).gather(1, order)
        best[rows], chosen[rows] = merged, merged_candidates
        ends = merged_candidates % size == scorer.ensemble.vocabulary.eos
        floors = merged.masked_fill(ends, FORBIDDEN).topk(places).values[:, -1:]

        open_rows = where(hopes[:, -1] > floors[:, 0])
        rows, floors = rows[open_rows], floors[open_rows]
        candidates, is_whole = candidates[open_rows], len(rows) == len(scores)
        scores = scores if is_whole else scores.index_select(0, open_rows)
        flat = scores.view(len(scores), places * size)
        if len(rows) == sentences:  # these are still the caller's scores
            hidden.append((flat, candidates, flat.gather(1, candidates)))
        flat.scatter_(1, candidates, FORBIDDEN)
        width *= _SHORTLIST_GROWTH
    for flat, candidates, values in reversed(hidden):
        flat.scatter_(1, candidates, values)
    return best, chosen
