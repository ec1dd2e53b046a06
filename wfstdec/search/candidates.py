"""Picks each sentence's best next tokens.

Shapes: B sentences, K places in the beam, V tokens. A candidate is `place * V + token`.
"""

import torch
from torch import Tensor

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.protocol import FORBIDDEN

_BLOCK = 64


def add_costly_scores(
    scorer: EnsembleScorer, states: Tensor, scores: Tensor, floors: Tensor
) -> None:
    """Completes (N, V) cheap scores in place. Any below its row's floor may become forbidden."""
    if scorer.ensemble.costly:
        needed = floors[:, None] - scores
        asked = (scores > FORBIDDEN) & (needed <= scorer.ensemble.highest_costly_step)
        rows, tokens = asked.nonzero().unbind(1)
        scores.masked_fill_(~asked, FORBIDDEN)
        scores[asked] += scorer.costly_scores(states[rows], tokens, needed[asked].float())


def top(totals: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The best sums of a place's total and a token's score, and their candidates.

    It reads the scores once: the best lie in the blocks of tokens that have the best maxima.
    """
    rows, places, size = scores.shape
    blocks = size // _BLOCK
    if blocks * places < 4 * count:
        return (scores + totals[:, :, None]).flatten(1).topk(count)
    whole = blocks * _BLOCK
    maxima = scores[:, :, :whole].unflatten(2, (blocks, _BLOCK)).amax(3).add_(totals[:, :, None])
    best = maxima.flatten(1).topk(count, sorted=False).indices
    starts = best * _BLOCK + best // blocks * (size - whole)
    within = torch.arange(max(_BLOCK, places), device=scores.device)
    remainders = (within[:places, None] * size + whole + within[: size - whole]).flatten()
    columns = (starts[:, :, None] + within[:_BLOCK]).flatten(1)
    columns = torch.cat([columns, remainders.expand(rows, -1)], 1)
    sums = scores.flatten(1).gather(1, columns).add_(totals.gather(1, columns // size))
    values, order = sums.topk(count)
    return values, columns.gather(1, order)
