"""Reduces rows of logits to what a beam needs, without writing their log-probabilities.

The k best tokens of a row lie in its k best blocks, so a search reads only those again.
Shapes: N rows, V tokens, M masks, B = ceil(V / BLOCK) blocks.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from wfstdec.core.kernels.backends import kernels_for
from wfstdec.core.kernels.triton_trials import Trials, has_triton

BLOCK = 64
_MAX_QUICK_TOP = 32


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
    if values.stride(1) != 1:
        values = values.contiguous()
    if masks is not None and mask_ids is not None:
        masks = masks.contiguous()
        mask_ids = mask_ids.long().contiguous()
    elif masks is not None or mask_ids is not None:
        raise ValueError("masks and mask_ids must be given together")
    device = values.device
    if has_triton(device) and _TRIALS.passes(device, values.dtype, masks is not None, normalise):
        return _reduce_by_triton(values, masks, mask_ids, normalise)
    if kernels_for(device):
        return _reduce_on_cpu(values, masks, mask_ids, normalise)
    return portable_reduce_rows(values, masks, mask_ids, normalise)


def has_block_top_k(device: torch.device, count: int) -> bool:
    """Whether `block_top_k` may be called. It sorts by insertion, which suits only short lists."""
    return count <= _MAX_QUICK_TOP and kernels_for(device) is not None


def block_top_k(
    values: Tensor, masks: Tensor | None, mask_ids: Tensor | None, maxima: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """The (N, count) highest allowed values, and their tokens, given `reduce_rows`'s maxima."""
    # Numba is optional.
    from wfstdec.core.kernels import cpu_logits

    best = torch.full((len(values), count), -torch.inf)
    tokens = torch.zeros(best.shape, dtype=torch.long)
    inputs = _arrays(values, masks, mask_ids)
    cpu_logits.top_of_rows(*inputs, maxima.numpy(), best.numpy(), tokens.numpy())
    return best, tokens


def portable_reduce_rows(
    values: Tensor, masks: Tensor | None, mask_ids: Tensor | None, normalise: bool
) -> tuple[Tensor, Tensor]:
    values = values.float()
    normalisers = values.logsumexp(1) if normalise else values.new_zeros(len(values))
    if masks is not None and mask_ids is not None:
        values = values.masked_fill(masks.index_select(0, mask_ids), -torch.inf)
    padded = F.pad(values, (0, -values.shape[1] % BLOCK), value=-torch.inf)
    return padded.unflatten(1, (-1, BLOCK)).amax(2), normalisers


def _reduce_on_cpu(
    values: Tensor, masks: Tensor | None, mask_ids: Tensor | None, normalise: bool
) -> tuple[Tensor, Tensor]:
    # Numba is optional.
    from wfstdec.core.kernels import cpu_logits

    rows, tokens = values.shape
    maxima = torch.empty(rows, math.ceil(tokens / BLOCK), dtype=torch.float32)
    normalisers = torch.empty(rows, dtype=torch.float32)
    inputs = _arrays(values, masks, mask_ids)
    cpu_logits.reduce_rows(*inputs, normalise, maxima.numpy(), normalisers.numpy())
    return maxima, normalisers


def _arrays(values: Tensor, masks: Tensor | None, mask_ids: Tensor | None) -> tuple[Any, Any, Any]:
    """Converts the inputs for Numba. One mask of no tokens stands for none."""
    if masks is None or mask_ids is None:
        masks = torch.zeros(1, 0, dtype=torch.bool)
        mask_ids = torch.zeros(len(values), dtype=torch.long)
    return values.float().numpy(), masks.contiguous().numpy(), mask_ids.numpy()


def _reduce_by_triton(
    values: Tensor, masks: Tensor | None, mask_ids: Tensor | None, normalise: bool
) -> tuple[Tensor, Tensor]:
    # Triton is optional.
    from wfstdec.core.kernels import triton_logits

    return triton_logits.reduce_rows(values, masks, mask_ids, normalise)


def _compare_with_twin(
    device: torch.device, dtype: torch.dtype, is_masked: bool, normalise: bool
) -> None:
    generator = torch.Generator().manual_seed(0)
    # The rows are several chunks long, and end within a block.
    values = torch.randn(3, 5001, generator=generator).mul_(4).to(dtype)
    values[0] = -torch.inf
    values[1, :3000] = -torch.inf
    masks = torch.rand(2, 5001, generator=generator) < 0.9
    mask_ids = torch.tensor([0, 1, 0])
    if is_masked:
        expected = portable_reduce_rows(values, masks, mask_ids, normalise)
        actual = _reduce_by_triton(
            values.to(device), masks.to(device), mask_ids.to(device), normalise
        )
    else:
        expected = portable_reduce_rows(values, None, None, normalise)
        actual = _reduce_by_triton(values.to(device), None, None, normalise)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0, check_device=False)


_TRIALS = Trials("logits", _compare_with_twin)
