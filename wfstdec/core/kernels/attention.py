"""Attention from rows to lists of slots in a memory of keys and values.

A list is a source sentence or an output prefix, and several rows may read one list.
Shapes: N rows, G lists in use, Q rows for each, T keys, W width, H heads, D = W / H.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from wfstdec.core.kernels.backends import kernels_for
from wfstdec.core.tensors import places_in_groups

# Takes queries, which are a matrix's first W columns, and a memory, which ends in 2W columns.
Attend = Callable[[Tensor, Tensor], Tensor]


class BlockTable(NamedTuple):
    lists: Tensor  # (lists, T): slots
    rows: Tensor  # (N,): each row's list
    counts: Tensor  # (N,): the list's length
    positions: Tensor  # (N,)


def attention(table: BlockTable, heads: int, size: int, bias: Tensor | None) -> Attend:
    """Prepares what all layers share. Queries are scaled already.

    `bias` is (2R + 1, H), by the key's position less the query's, from -R to R.
    """
    if not (kernels := kernels_for(table.rows.device)):
        return _Gathered(table, heads, size, bias)
    kernel = kernels.attention(heads, size)
    shifts = torch.zeros(1, heads) if bias is None else bias
    arrays = [each.contiguous().numpy() for each in (*table, shifts)]

    def attend(queries: Tensor, memory: Tensor) -> Tensor:
        mixed = torch.empty(len(queries), heads * size)
        kernel(queries.numpy(), memory.numpy(), *arrays, mixed.numpy())
        return mixed

    return attend


class _Gathered:
    """Lays rows out by list, as query positions, so that a list is copied once."""

    def __init__(self, table: BlockTable, heads: int, size: int, bias: Tensor | None) -> None:
        self._heads, self._width = heads, heads * size
        lists, order = table.rows.sort(stable=True)
        ranks = places_in_groups(lists)
        places = torch.empty_like(order).index_copy_(0, order, ranks)
        groups = torch.empty_like(order).index_copy_(0, order, (ranks == 0).cumsum(0) - 1)
        # All three sizes come from the device in one wait.
        last_group, last_place, length = (
            torch.stack([groups, places, table.counts]).amax(1).tolist()
        )
        self._grid = last_group + 1, last_place + 1
        self._cells = groups * self._grid[1] + places
        present = groups.new_empty(self._grid[0]).scatter_(0, groups, table.rows)
        keys = torch.arange(length, device=groups.device)
        padding = keys >= torch.empty_like(present).scatter_(0, groups, table.counts)[:, None]
        slots = table.lists[present, : len(keys)]
        # Padding repeats a real slot: an unwritten one could hold NaN, which no mask hides.
        self._slots = torch.where(padding, slots[:, :1], slots).flatten()
        self._mask = torch.where(padding, -torch.inf, 0.0)[:, None, None]  # (G, 1, 1, T)
        if bias is not None:
            reach = len(bias) // 2
            distances = keys - self._laid_out(table.positions[:, None])  # (G, Q, T)
            shifts = bias[distances.clamp(-reach, reach) + reach].permute(0, 3, 1, 2)
            self._mask = (self._mask + shifts).contiguous()

    def __call__(self, queries: Tensor, memory: Tensor) -> Tensor:
        query = self._laid_out(queries[:, : self._width]).unflatten(2, (self._heads, -1))
        gathered = memory.index_select(0, self._slots)[:, -2 * self._width :]
        listed = gathered.view(self._grid[0], -1, 2, *query.shape[2:])
        key, value = listed.permute(2, 0, 3, 1, 4).unbind()  # (G, H, T, D)
        mixed = F.scaled_dot_product_attention(
            query.transpose(1, 2), key, value, self._mask, scale=1.0
        )
        return mixed.transpose(1, 2).reshape(-1, self._width).index_select(0, self._cells)

    def _laid_out(self, rows: Tensor) -> Tensor:
        grid = rows.new_zeros(self._grid[0] * self._grid[1], rows.shape[1])
        return grid.index_copy_(0, self._cells, rows).unflatten(0, self._grid)
