"""The CPU's kernel for attention, which reads keys and values where they lie.

Shapes: N rows, W width, H heads, D = W / H, T keys.
"""

import ctypes
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor

from wfstdec.core.kernels import jobs
from wfstdec.core.kernels.cpu import Array, exp
from wfstdec.core.kernels.jobs import checked, pointer, take_share
from wfstdec.core.kernels.portable_attention import BlockTable
from wfstdec.core.kernels.vectors import add_scaled, dots

# Each float of a key takes about as long as this many multiplications in a matrix product.
_KEY_FLOAT_COST = 16


class AttentionJob(ctypes.Structure):
    """The arguments of one call of the kernel. An array is given by its address."""

    _fields_ = (
        *jobs.HEADER,
        ("lists", ctypes.c_int64),  # (lists, T), in 32 bits
        ("list_count", ctypes.c_int64),
        ("longest", ctypes.c_int64),  # T
        ("rows", ctypes.c_int64),  # (N,), as are the next two: see `BlockTable`
        ("counts", ctypes.c_int64),
        ("positions", ctypes.c_int64),
        ("bias", ctypes.c_int64),  # (2 * reach + 1, H), or 0
        ("reach", ctypes.c_int64),
        ("queries", ctypes.c_int64),  # the first W of each row's `query_stride` floats
        ("query_stride", ctypes.c_int64),
        ("memory", ctypes.c_int64),  # keys and values end each slot's `memory_stride` floats
        ("memory_stride", ctypes.c_int64),
        ("mixed", ctypes.c_int64),  # (N, W)
    )


ATTENTION_JOB = np.dtype(AttentionJob)


class Attention:
    """Holds a job that all layers can share, and keeps alive the tensors that it points to."""

    def __init__(self, table: BlockTable, heads: int, size: int, bias: Tensor | None) -> None:
        count = table.rows.shape[0]
        self._width = heads * size
        self._lists = checked(table.lists, *table.lists.shape, dtype=torch.int32)
        self._columns = [checked(column, count, dtype=torch.long) for column in table[1:]]
        job = AttentionJob(kernel=_kernel(heads, size).address, count=count)
        self.job = job
        job.lists = self._lists.data_ptr()
        job.list_count, job.longest = self._lists.shape
        job.row_cost = _KEY_FLOAT_COST * self._width * job.longest
        job.rows, job.counts, job.positions = (column.data_ptr() for column in self._columns)
        if bias is not None:
            job.reach = bias.shape[0] // 2
            self._bias = checked(bias, 2 * job.reach + 1, heads)
            job.bias = self._bias.data_ptr()

    def __call__(self, queries: Tensor, memory: Tensor) -> Tensor:
        job = self.job
        queries = checked(queries, job.count, max(queries.shape[1], self._width))
        memory = checked(memory, memory.shape[0], max(memory.shape[1], 2 * self._width))
        mixed = torch.empty(job.count, self._width, dtype=torch.float32)
        job.queries = queries.data_ptr()
        job.query_stride = queries.shape[1]
        job.memory = memory.data_ptr()
        job.memory_stride = memory.shape[1]
        job.mixed = mixed.data_ptr()
        jobs.run(job)
        return mixed


@cache
def _kernel(heads: int, size: int) -> Any:
    """Compiles the kernel for one shape of heads, which its loops then have as constants."""
    width = heads * size
    head_bytes = 4 * size
    key_bytes = 4 * width

    def work(address: Any) -> None:
        job = numba.carray(pointer(address), 1, ATTENTION_JOB)[0]
        lists = numba.carray(pointer(job.lists), (job.list_count, job.longest), np.int32)
        rows = numba.carray(pointer(job.rows), job.count, np.int64)
        counts = numba.carray(pointer(job.counts), job.count, np.int64)
        positions = numba.carray(pointer(job.positions), job.count, np.int64)
        bias = numba.carray(pointer(job.bias), (2 * job.reach + 1, heads), f32)
        mixed = numba.carray(pointer(job.mixed), (job.count, width), f32)
        slot_bytes = 4 * job.memory_stride
        first_key = job.memory + slot_bytes - 2 * key_bytes
        # These are the addresses of a row's keys. They are read four at a time, so a list is padded
        # with its last key, at a weight of 0.
        keys = np.empty(job.longest + 3, np.int64)
        weights = np.empty((job.longest + 3, heads), f32)
        peaks = np.empty(heads, f32)
        totals = np.empty(heads, f32)
        first, end = take_share(address, job.count)
        while first >= 0:
            for row in range(first, end):
                count = counts[row]
                for position in range(count + 3):
                    slot = lists[rows[row], min(position, count - 1)]
                    keys[position] = first_key + slot * slot_bytes
                query = job.queries + 4 * row * job.query_stride
                for position in range(0, count, 4):
                    four_keys = _four(keys, position)
                    for head in range(heads):
                        scores = dots(size, query, four_keys, head * head_bytes)
                        for step in range(4):
                            weights[position + step, head] = scores[step]
                if job.bias:
                    for position in range(count):
                        distance = min(max(position - positions[row], -job.reach), job.reach)
                        for head in range(heads):
                            weights[position, head] += bias[job.reach + distance, head]
                _exponentiate(weights, count, heads, peaks, totals)
                for index in range(width):
                    mixed[row, index] = 0
                for position in range(0, count, 4):
                    four_keys = _four(keys, position)
                    for head in range(heads):
                        sums = job.mixed + row * key_bytes + head * head_bytes
                        # A value follows its key.
                        offset = key_bytes + head * head_bytes
                        four_weights = _four(weights[:, head], position)
                        add_scaled(size, sums, four_keys, offset, four_weights)
                for head in range(heads):
                    scale = f32(1) / totals[head]
                    for index in range(size):
                        mixed[row, head * size + index] *= scale
            first, end = take_share(address, job.count)

    return jobs.compile_kernel(work)


@numba.njit(inline="always")
def _four(values: Array, start: int) -> tuple[Any, ...]:
    return values[start], values[start + 1], values[start + 2], values[start + 3]


@numba.njit(inline="always")
def _exponentiate(scores: Array, count: int, heads: int, peaks: Array, totals: Array) -> None:
    """Takes a softmax down each column, in place, but leaves the division by `totals` undone.

    The three rows of padding after the first `count` become 0.
    """
    for head in range(heads):
        peaks[head] = -np.inf
        totals[head] = 0
    for position in range(count):
        for head in range(heads):
            peaks[head] = max(peaks[head], scores[position, head])
    for position in range(count):
        for head in range(heads):
            scores[position, head] -= peaks[head]
    flat = numba.carray(pointer(np.int64(scores.ctypes.data)), (count + 3) * heads, f32)
    for index in range(count * heads):
        flat[index] = exp(flat[index])
    for index in range(3 * heads):
        flat[count * heads + index] = 0
    for position in range(count):
        for head in range(heads):
            totals[head] += scores[position, head]
