"""The GPU's kernel for `attention.attention`. It reads the memory in place, through the table.

One program serves one head of one row, and takes its keys a tile at a time, with a running
softmax. Shapes: N rows, W width, H heads, D = W / H, K keys in a tile.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from wfstdec.core.kernels.portable_attention import BlockTable

_KEYS_IN_TILE = 32


# Triton would compile again whenever one of these became 1, or a multiple of 16.
@triton.jit(
    do_not_specialize=[
        *("queries", "query_stride", "lists", "list_stride"),
        *("rows", "counts", "positions", "bias", "reach"),
    ]
)
def attention_kernel(
    queries: tl.tensor,  # (N, W)
    query_stride: tl.tensor,
    memory: tl.tensor,  # (slots, 2W): keys, then values
    lists: tl.tensor,
    list_stride: tl.tensor,
    rows: tl.tensor,
    counts: tl.tensor,
    positions: tl.tensor,
    bias: tl.tensor,  # (2 * reach + 1, H), or None
    reach: tl.tensor,
    mixed: tl.tensor,  # (N, W)
    MEMORY_STRIDE: tl.constexpr,
    HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    # Offsets are 64-bit, since a pool may hold more than 2 ** 31 numbers.
    row = (tl.program_id(0) // HEADS).to(tl.int64)
    head = tl.program_id(0) % HEADS
    in_head = tl.arange(0, PADDED_SIZE) < SIZE
    columns = head * SIZE + tl.arange(0, PADDED_SIZE)
    query = tl.load(queries + row * query_stride + columns, mask=in_head, other=0.0)
    query = query.to(tl.float32)
    slot_list = lists + tl.load(rows + row) * list_stride
    count = tl.load(counts + row).to(tl.int32)
    position = tl.load(positions + row).to(tl.int32)

    peak = -float("inf")
    total = 0.0
    weighted = tl.zeros([PADDED_SIZE], tl.float32)
    start = 0
    while start < count:
        key_positions = start + tl.arange(0, KEYS)
        in_list = key_positions < count
        slots = tl.load(slot_list + key_positions, mask=in_list, other=0).to(tl.int64)
        tile = memory + slots[:, None] * MEMORY_STRIDE + columns[None, :]  # (K, D)
        # Slots past the count are never read, since they could hold NaN.
        in_tile = in_list[:, None] & in_head[None, :]
        keys = tl.load(tile, mask=in_tile, other=0.0).to(tl.float32)
        values = tl.load(tile + HEADS * SIZE, mask=in_tile, other=0.0).to(tl.float32)

        scores = tl.sum(keys * query[None, :], axis=1)  # (K,)
        if bias is not None:
            distances = tl.minimum(tl.maximum(key_positions - position, -reach), reach)
            scores += tl.load(bias + (distances + reach) * HEADS + head)
        scores = tl.where(in_list, scores, -float("inf"))

        new_peak = tl.maximum(peak, tl.max(scores, axis=0))
        decay = tl.exp(peak - new_peak)
        weights = tl.exp(scores - new_peak)
        total = total * decay + tl.sum(weights, axis=0)
        weighted = weighted * decay + tl.sum(values * weights[:, None], axis=0)
        peak = new_peak
        start += KEYS

    result = (weighted / total).to(mixed.dtype.element_ty)
    tl.store(mixed + row * (HEADS * SIZE) + columns, result, mask=in_head)


def attend(
    table: BlockTable, heads: int, size: int, bias: Tensor | None, queries: Tensor, memory: Tensor
) -> Tensor:
    """Takes tensors in the layouts that `attention.py` gives them, and does not check those."""
    mixed = queries.new_empty(len(queries), heads * size)
    padded_size = triton.next_power_of_2(size)
    options: dict[str, Any] = {
        "MEMORY_STRIDE": memory.stride(0),
        "HEADS": heads,
        "SIZE": size,
        "PADDED_SIZE": padded_size,
        "KEYS": _KEYS_IN_TILE,
        # Each thread then holds 32 numbers of a tile, which fit in its registers.
        "num_warps": min(max(padded_size // 32, 1), 8),
    }
    # Only a grid's first axis may be longer than 65,535. Triton launches on the current device.
    with torch.cuda.device_of(queries):
        attention_kernel[(len(queries) * heads,)](
            queries,
            queries.stride(0),
            memory,
            table.lists,
            table.lists.stride(0),
            table.rows,
            table.counts,
            table.positions,
            bias,
            0 if bias is None else len(bias) // 2,
            mixed,
            **options,
        )
    return mixed
