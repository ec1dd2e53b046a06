"""Reduces rows of logits to what a beam needs, without writing their log-probabilities.

The k best tokens of a row lie in its k best blocks, so a search reads only those again.
Shapes: N rows, V tokens, M masks, B = ceil(V / BLOCK) blocks.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

BLOCK = 64


def reduce_rows(
    values: Tensor,
    masks: Tensor | None = None,
    mask_ids: Tensor | None = None,
    *,
    normalise: bool,
) -> tuple[Tensor, Tensor]:
    """The (N, B) highest allowed value of each block, and the (N,) log-sum-exp of each row.

    `masks` is (M, V), true where a token is forbidden, and `mask_ids` picks one for each row.
    Masks do not change the normalisers, which are zeros unless `normalise` is set.
    Both results are float32.
    """
    return portable_reduce_rows(values, masks, mask_ids, normalise)


def portable_reduce_rows(
    values: Tensor, masks: Tensor | None, mask_ids: Tensor | None, normalise: bool
) -> tuple[Tensor, Tensor]:
    values = values.float()
    normalisers = values.logsumexp(1) if normalise else values.new_zeros(len(values))
    if masks is not None and mask_ids is not None:
        values = values.masked_fill(masks.index_select(0, mask_ids), -torch.inf)
    padded = F.pad(values, (0, -values.shape[1] % BLOCK), value=-torch.inf)
    return padded.unflatten(1, (-1, BLOCK)).amax(2), normalisers
