"""Attention by a gather and PyTorch's own operator: the twin of the compiled kernels.

Shapes: N rows, G lists in use, Q rows for each, T keys, W width, H heads, D = W / H.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from wfstdec.core.tensors import ranks_in_groups


class BlockTable(NamedTuple):
    """Says which slots of a memory each row attends to."""

    lists: Tensor  # (lists, T): slots, which past a row's count may be unwritten
    rows: Tensor  # (N,): each row's list
    counts: Tensor  # (N,): the list's length, at least 1
    positions: Tensor  # (N,): each query's position, for a relative bias


class _Gather:
    """Copies G lists out of the memory, and attends to each from its Q queries."""

    def __init__(
        self,
        slots: Tensor,  # (G, T)
        counts: Tensor,  # (G,)
        positions: Tensor,  # (G, Q)
        heads: int,
        size: int,
        bias: Tensor | None,
    ) -> None:
        self._heads = heads
        self._size = size
        self._width = heads * size
        key_positions = torch.arange(slots.shape[1], device=slots.device)
        padding = key_positions >= counts[:, None]
        # Padding repeats a real slot: an unwritten one could hold NaN, which no mask hides.
        self._slots = torch.where(padding, slots[:, :1], slots)
        mask = torch.zeros_like(padding, dtype=torch.float32).masked_fill_(padding, -torch.inf)
        self._mask = mask[:, None, None]  # (G, 1, 1, T)
        if bias is not None:
            reach = len(bias) // 2
            distances = key_positions - positions[:, :, None]  # (G, Q, T)
            shifts = bias[distances.clamp(-reach, reach) + reach].permute(0, 3, 1, 2)
            self._mask = (self._mask + shifts).contiguous()  # (G, H, Q, T)

    def _attend(self, queries: Tensor, memory: Tensor) -> Tensor:
        """Takes (G, Q, W) queries, and returns (G * Q, W) results."""
        query = queries.float().unflatten(2, (self._heads, self._size)).transpose(1, 2)
        gathered = memory.index_select(0, self._slots.flatten())[:, -2 * self._width :]
        listed = gathered.float().view(*self._slots.shape, 2, self._heads, self._size)
        key, value = listed.permute(2, 0, 3, 1, 4).unbind()  # (G, H, T, D)
        mixed = F.scaled_dot_product_attention(query, key, value, self._mask, scale=1.0)
        return mixed.transpose(1, 2).reshape(-1, self._width).to(queries.dtype)


class GatherByRow(_Gather):
    """Copies a whole list for each row, so no shape depends on what the table holds."""

    def __init__(self, table: BlockTable, heads: int, size: int, bias: Tensor | None) -> None:
        slots = table.lists.index_select(0, table.rows)
        super().__init__(slots, table.counts, table.positions[:, None], heads, size, bias)

    def __call__(self, queries: Tensor, memory: Tensor) -> Tensor:
        return self._attend(queries[:, None, : self._width], memory)


class GatherByList(_Gather):
    """Lays rows out by list, as query positions, so that a list is copied once.

    An encoder needs this: a copy for each row would grow with the square of a sentence's length.
    """

    def __init__(self, table: BlockTable, heads: int, size: int, bias: Tensor | None) -> None:
        # The rows go into a (G, Q) grid. A row's group is its list among those in use, and its rank
        # is its number among the rows of that list.
        lists, order = table.rows.sort(stable=True)
        sorted_ranks = ranks_in_groups(lists)
        ranks = torch.empty_like(order).index_copy_(0, order, sorted_ranks)
        sorted_groups = (sorted_ranks == 0).cumsum(0) - 1
        groups = torch.empty_like(order).index_copy_(0, order, sorted_groups)
        # All three sizes come from the device in one wait.
        last_group, last_rank, length = torch.stack([groups, ranks, table.counts]).amax(1).tolist()
        self._grid = (last_group + 1, last_rank + 1)
        self._cells = groups * self._grid[1] + ranks
        used_lists = table.rows.new_empty(self._grid[0]).scatter_(0, groups, table.rows)
        counts = table.counts.new_empty(self._grid[0]).scatter_(0, groups, table.counts)
        positions = self._to_grid(table.positions)
        super().__init__(table.lists[used_lists, :length], counts, positions, heads, size, bias)

    def __call__(self, queries: Tensor, memory: Tensor) -> Tensor:
        mixed = self._attend(self._to_grid(queries[:, : self._width]), memory)
        return mixed.index_select(0, self._cells)

    def _to_grid(self, rows: Tensor) -> Tensor:
        grid = rows.new_zeros(self._grid[0] * self._grid[1], *rows.shape[1:])
        return grid.index_copy_(0, self._cells, rows).unflatten(0, self._grid)
