"""Rounds weights and their inputs to 8 bits. Shapes: N rows, I inputs, O outputs."""

import torch
from torch import Tensor

from wfstdec.core.kernels.backends import kernels_for

# Weights are rounded this many at a time, so that loading makes no float32 copy of a matrix.
_CHUNK = 2**18


def quantise_weights(weight: Tensor, is_head: bool) -> tuple[Tensor, Tensor, Tensor | None]:
    """Returns symmetric (O, I) codes, their (O,) scales, and (I,) gains for a head's inputs.

    A head loses its mean row, which shifts all logits alike. Its largest inputs meet its smallest
    weights, and would make most of the model's error, so its columns are also evened out.
    """
    rows = max(1, _CHUNK // weight.shape[1])
    chunks = weight.split(rows)
    gains = None
    if is_head:
        mean = weight.mean(0)
        squares = torch.stack([(chunk - mean).square_().sum(0) for chunk in chunks])
        gains = squares.sum(0).sqrt_().clamp_(min=1e-20)
    codes = torch.empty_like(weight, dtype=torch.int8)
    scales = weight.new_empty(len(weight))
    for chunk, chunk_codes, chunk_scales in zip(
        chunks, codes.split(rows), scales.split(rows), strict=True
    ):
        evened = chunk if gains is None else (chunk - mean).div_(gains)
        chunk_scales.copy_(evened.abs().amax(1).clamp_(min=1e-30) / 127)
        chunk_codes.copy_((evened / chunk_scales[:, None]).round_())
    return codes, scales, gains


def quantise_rows(states: Tensor, levels: int) -> tuple[Tensor, Tensor]:
    """Returns (N, I) codes from 0 to `levels`, and (N, 2) grids: each row's step and lowest value.

    Each row is spread over the codes from its own lowest value to its highest, so it does not
    depend on its batch, and a row that follows a ReLU wastes no code on negative values.
    """
    if kernels := kernels_for(states.device):
        codes = torch.empty(states.shape, dtype=torch.uint8)
        grids = torch.empty(len(states), 2)
        kernels.quantise(states.contiguous().numpy(), levels, codes.numpy(), grids.numpy())
        return codes, grids
    lowest = states.amin(1, keepdim=True)
    step = ((states.amax(1, keepdim=True) - lowest) / levels).clamp_(min=1e-30)
    codes = (states - lowest).div_(step).round_().to(torch.uint8)
    return codes, torch.cat([step, lowest], 1)
