"""The GPU's kernels for `logits.reduce_rows`, which read each value once.

A row is cut into chunks with a program each, so that a batch of a few rows still fills the GPU.
A second kernel joins the chunks' normalisers. Shapes: N rows, V tokens, B blocks, C chunks.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from wfstdec.core.kernels.logits import BLOCK

_BLOCKS_IN_CHUNK = 32
_CHUNKS_AT_ONCE = 32


@triton.jit
def _finite_or_zero(peak: tl.tensor) -> tl.tensor:
    """Returns what to subtract before `exp`. Minus infinity less itself would be NaN."""
    return tl.where(peak == -float("inf"), 0.0, peak)


@triton.jit
def _load(row: tl.tensor, columns: tl.tensor, tokens: tl.tensor) -> tl.tensor:
    is_token = columns < tokens
    values = tl.load(row + columns, mask=is_token, other=0.0).to(tl.float32)
    return tl.where(is_token, values, -float("inf"))


@triton.jit
def _allowed(
    values: tl.tensor, mask: tl.tensor, columns: tl.tensor, tokens: tl.tensor
) -> tl.tensor:
    forbidden = tl.load(mask + columns, mask=columns < tokens, other=0)
    return tl.where(forbidden != 0, -float("inf"), values)


# Triton would compile again whenever one of these became 1, or a multiple of 16.
@triton.jit(do_not_specialize=["values", "value_stride", "masks", "mask_ids", "tokens"])
def chunk_kernel(
    values: tl.tensor,  # (N, V)
    value_stride: tl.tensor,
    masks: tl.tensor,  # (M, V) bytes, or None
    mask_ids: tl.tensor,  # (N,), or None
    tokens: tl.tensor,
    maxima: tl.tensor,  # (N, B)
    chunk_normalisers: tl.tensor,  # (N, C), or None
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    block_count = tl.cdiv(tokens, BLOCK)
    chunk_count = tl.cdiv(block_count, BLOCKS)
    # Offsets are 64-bit, since a batch may hold more than 2 ** 31 values.
    row = (tl.program_id(0) // chunk_count).to(tl.int64)
    blocks = tl.program_id(0) % chunk_count * BLOCKS + tl.arange(0, BLOCKS)
    # Half a block is as wide as a warp, so taking a block's maximum involves no other warp.
    left_columns = blocks[:, None] * BLOCK + tl.arange(0, BLOCK // 2)[None, :]
    right_columns = left_columns + BLOCK // 2
    left = _load(values + row * value_stride, left_columns, tokens)
    right = _load(values + row * value_stride, right_columns, tokens)

    if chunk_normalisers is not None:
        shift = _finite_or_zero(tl.max(tl.max(tl.maximum(left, right), axis=0), axis=0))
        total = tl.sum(tl.sum(tl.exp(left - shift) + tl.exp(right - shift), axis=0), axis=0)
        tl.store(chunk_normalisers + tl.program_id(0), shift + tl.log(total))
    if masks is not None:
        mask = masks + tl.load(mask_ids + row) * tokens
        left = _allowed(left, mask, left_columns, tokens)
        right = _allowed(right, mask, right_columns, tokens)
    highest = tl.max(tl.maximum(left, right), axis=1)
    tl.store(maxima + row * block_count + blocks, highest, mask=blocks < block_count)


@triton.jit(do_not_specialize=["chunk_count"])
def join_kernel(
    chunk_normalisers: tl.tensor,  # (N, C)
    chunk_count: tl.tensor,
    normalisers: tl.tensor,  # (N,)
    CHUNKS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    peak = -float("inf")
    total = 0.0
    start = 0
    while start < chunk_count:
        chunks = start + tl.arange(0, CHUNKS)
        parts = _load(chunk_normalisers + row * chunk_count, chunks, chunk_count)
        new_peak = tl.maximum(peak, tl.max(parts, axis=0))
        shift = _finite_or_zero(new_peak)
        total = total * tl.exp(peak - shift) + tl.sum(tl.exp(parts - shift), axis=0)
        peak = new_peak
        start += CHUNKS
    tl.store(normalisers + row, peak + tl.log(total))


def reduce_rows(
    values: Tensor, masks: Tensor | None, mask_ids: Tensor | None, normalise: bool
) -> tuple[Tensor, Tensor]:
    """Each row of `values` is contiguous, and so are the other two tensors."""
    rows, tokens = values.shape
    block_count = triton.cdiv(tokens, BLOCK)
    chunk_count = triton.cdiv(block_count, _BLOCKS_IN_CHUNK)
    maxima = values.new_empty(rows, block_count, dtype=torch.float32)
    chunk_normalisers = maxima.new_empty(rows, chunk_count) if normalise else None
    # Only a grid's first axis may be longer than 65,535. Triton launches on the current device.
    with torch.cuda.device_of(values):
        chunk_kernel[(rows * chunk_count,)](
            values,
            values.stride(0),
            None if masks is None else masks.view(torch.uint8),
            mask_ids,
            tokens,
            maxima,
            chunk_normalisers,
            BLOCK=BLOCK,
            BLOCKS=_BLOCKS_IN_CHUNK,
            num_warps=4,
        )
        if not normalise:
            return maxima, maxima.new_zeros(rows)
        normalisers = maxima.new_empty(rows)
        join_kernel[(rows,)](
            chunk_normalisers, chunk_count, normalisers, CHUNKS=_CHUNKS_AT_ONCE, num_warps=1
        )
    return maxima, normalisers
