"""Attention from rows to lists of slots in a memory of keys and values: paged attention.

A list is a source sentence or an output prefix, and several rows may read one list.
This module chooses the kernel. Shapes: N rows, W width, H heads, D = W / H.
"""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from wfstdec.core.kernels.backends import kernels_for
from wfstdec.core.kernels.portable_attention import BlockTable, GatherByList, GatherByRow
from wfstdec.core.kernels.triton_trials import Trials, has_triton

__all__ = ["Attend", "BlockTable", "attention"]

# It takes queries and a memory. The queries are the first W columns of their matrix, and the keys
# and values are the last 2W columns of the memory.
Attend = Callable[[Tensor, Tensor], Tensor]


def attention(
    table: BlockTable, heads: int, size: int, bias: Tensor | None, fixed_shape: bool = False
) -> Attend:
    """Returns a function that attends through the table, and that all layers can share.

    Its queries must be scaled already, and its result has their dtype. `size` is D. `bias` is
    (2R + 1, H), with a row for each position of a key relative to its query, from -R to R.
    With `fixed_shape` nothing waits for the device, so the calls can be captured in a graph.
    """
    gather = GatherByRow if fixed_shape else GatherByList
    prepare_twin: Callable[[], Attend] = partial(gather, table, heads, size, bias)
    if has_triton(table.rows.device):
        return _by_triton(table, heads, size, bias, cache(prepare_twin))
    if not kernels_for(table.rows.device):
        return prepare_twin()
    # Numba is optional.
    from wfstdec.core.kernels.cpu_attention import Attention

    kernel = Attention(table, heads, size, bias)

    def attend(queries: Tensor, memory: Tensor) -> Tensor:
        if queries.dtype != torch.float32 or memory.dtype != torch.float32:
            # Numba has no 16-bit floats.
            return prepare_twin()(queries, memory)
        return kernel(queries, memory)

    return attend


def _by_triton(
    table: BlockTable, heads: int, size: int, bias: Tensor | None, twin: Callable[[], Attend]
) -> Attend:
    """Brings each tensor to the one layout that the trials cover. Usually none is copied."""
    lists = table.lists if table.lists.stride(1) == 1 else table.lists.contiguous()
    table = BlockTable(lists, *(column.long().contiguous() for column in table[1:]))
    bias = None if bias is None else bias.float().contiguous()

    def attend(queries: Tensor, memory: Tensor) -> Tensor:
        if queries.stride(1) != 1:
            queries = queries.contiguous()
        memory = memory[:, -2 * heads * size :]
        # The kernel loads 16 bytes at a time.
        if memory.data_ptr() % 16 or memory.stride(1) != 1 or memory.stride(0) < memory.shape[1]:
            memory = memory.clone(memory_format=torch.contiguous_format)
        dtypes = (queries.dtype, memory.dtype, lists.dtype)
        variant = (heads, size, bias is not None, memory.stride(0), *dtypes)
        if not _TRIALS.passes(queries.device, *variant):
            return twin()(queries, memory)
        return _launch(table, heads, size, bias, queries, memory)

    return attend


def _launch(
    table: BlockTable, heads: int, size: int, bias: Tensor | None, queries: Tensor, memory: Tensor
) -> Tensor:
    # Triton is optional.
    from wfstdec.core.kernels import triton_attention

    return triton_attention.attend(table, heads, size, bias, queries, memory)


def _compare_with_twin(
    device: torch.device,
    heads: int,
    size: int,
    has_bias: bool,
    memory_stride: int,
    query_dtype: torch.dtype,
    memory_dtype: torch.dtype,
    list_dtype: torch.dtype,
) -> None:
    generator = torch.Generator().manual_seed(0)
    width = heads * size
    queries = (torch.randn(3, width, generator=generator) / size**0.5).to(query_dtype)
    memory = torch.randn(40, memory_stride, generator=generator).to(memory_dtype)
    bias = torch.randn(9, heads, generator=generator) if has_bias else None
    # One list is longer than a tile of keys, and the other is padded with an unwritten slot.
    lists = torch.randint(1, 40, (2, 37), generator=generator, dtype=list_dtype)
    lists[1, 3:] = 0
    memory[0] = torch.nan
    table = BlockTable(
        lists,
        rows=torch.tensor([1, 0, 1]),
        counts=torch.tensor([3, 37, 3]),
        positions=torch.tensor([2, 20, 0]),
    )
    expected = GatherByRow(table, heads, size, bias)(queries, memory[:, : 2 * width])

    table = BlockTable(*(column.to(device) for column in table))
    bias = None if bias is None else bias.to(device)
    memory = memory.to(device)[:, : 2 * width]
    actual = _launch(table, heads, size, bias, queries.to(device), memory)
    tolerance = max(1e-4, 2 * torch.finfo(query_dtype).eps)
    torch.testing.assert_close(actual.cpu(), expected, atol=tolerance, rtol=tolerance)


_TRIALS = Trials("attention", _compare_with_twin)
