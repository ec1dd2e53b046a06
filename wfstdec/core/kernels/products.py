"""The kernel of a matrix product on x86: norm, product, bias, ReLU and residual in one call.

It passes a block of rows over one panel of weights after another, a tile at a time (see `tiles`).
Each output is summed in one order, so a row's result depends on neither its batch nor the threads.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
from numpy import float32 as f32

from wfstdec.core.kernels.cpu import Array, normalise_row, quantise_row
from wfstdec.core.kernels.jobs import compile_kernel, pointer, take_share
from wfstdec.core.kernels.tiles import (
    CACHE_LINE,
    INSTRUCTION_SETS,
    SHORT,
    TALL,
    ProductJob,
    Tile,
    multiply_tile,
)

PRODUCT_JOB = np.dtype(ProductJob)
# At most this many rows pass over a panel before the next one is read, so that they stay cached.
_BLOCK_ROWS = 192


@cache
def product_kernel(instructions: str, storage: str) -> Any:
    """Compiles the kernel for one instruction set and one dtype of weights.

    A task is one block of rows times one panel. In bfloat16, a task's first tall tile also writes
    the panel out in float32, and the later tiles read that copy.
    """
    width = INSTRUCTION_SETS[instructions].panel_width
    levels = INSTRUCTION_SETS[instructions].levels if storage == "int8" else 0
    is_bfloat16 = storage == "bfloat16"
    wide_storage = "float32" if is_bfloat16 else storage

    def work(address: Any) -> None:
        job = numba.carray(pointer(address), 1, PRODUCT_JOB)[0]
        panels = (job.outputs + width - 1) // width
        panel_bytes = 4 * width * job.depth
        blocks = (job.count + _BLOCK_ROWS - 1) // _BLOCK_ROWS
        tiles = (job.count + blocks * TALL - 1) // (blocks * TALL)
        block_rows = tiles * TALL
        # A last tile may overhang its block. After that there is room for a widened panel.
        row_capacity = block_rows + TALL
        row_words = 2 * job.depth if is_bfloat16 else job.depth
        panel_rows = width + CACHE_LINE if is_bfloat16 else 0
        rows = np.empty((row_capacity + panel_rows, row_words), f32)
        # The mask aligns the address to a cache line.
        widened = (_address(rows, row_capacity) + CACHE_LINE) & -CACHE_LINE
        grids = np.empty((row_capacity, 2), f32)
        normalised = np.empty(job.inputs, f32)
        # Each tile of a panel prefetches a part of the next panel.
        stride = min(4 * width // tiles, CACHE_LINE)
        prepared_block = -1
        start, end = take_share(address, blocks * panels)
        while start >= 0:
            for task in range(start, end):
                block = task // panels
                first_row = block * block_rows
                count = min(block_rows, job.count - first_row)
                panel = job.panels + task % panels * panel_bytes
                column = min(task % panels * width, job.outputs - width)
                upcoming = panel + panel_bytes
                top = 0
                while top < count:
                    height = _tile_height(count - top)
                    if block != prepared_block:
                        for row in range(top, top + height):
                            source = first_row + min(row, count - 1)
                            _prepare(job, source, levels, rows[row], grids[row], normalised)
                    tile = Tile(
                        job=address,
                        first_row=first_row + top,
                        first_column=column,
                        rows=_address(rows, top),
                        row_bytes=4 * row_words,
                        grids=_address(grids, top),
                        panel=panel,
                        widened=widened,
                        upcoming=upcoming,
                        upcoming_stride=stride,
                    )
                    # A tile's height must be a literal, so each height has a call of its own.
                    if is_bfloat16 and panel != widened:
                        if height == TALL:
                            multiply_tile(instructions, storage, TALL, tile)
                            panel = widened
                        else:
                            multiply_tile(instructions, storage, SHORT, tile)
                    elif height == TALL:
                        multiply_tile(instructions, wide_storage, TALL, tile)
                    else:
                        multiply_tile(instructions, wide_storage, SHORT, tile)
                    upcoming += stride * job.depth
                    top += height
                prepared_block = block
            start, end = take_share(address, blocks * panels)

    return compile_kernel(work)


@numba.njit(inline="always")
def _tile_height(rows_left: int) -> int:
    """Chooses the next tile. Seven or eight rows take two tiles anyway, so both are short."""
    return TALL if rows_left > 2 * SHORT or SHORT < rows_left <= TALL else SHORT


@numba.njit(inline="always")
def _address(matrix: Array, row: int) -> Any:
    return np.int64(matrix.ctypes.data) + row * matrix.strides[0]


@numba.njit(inline="always")
def _prepare(job: Any, source: int, levels: int, row: Array, grid: Array, scratch: Array) -> None:
    """Copies a state into `row`, through the job's norm, and as codes if there are `levels`."""
    state = numba.carray(pointer(job.states + 4 * source * job.inputs), job.inputs, f32)
    gains = numba.carray(pointer(job.norm_gains), job.inputs if job.norm_gains else 0, f32)
    bias = numba.carray(pointer(job.norm_bias), job.inputs if job.norm_bias else 0, f32)
    # An odd number of inputs leaves half a word of bfloat16 over.
    row[-1] = 0
    normalise_row(state, gains, bias, job.norm_epsilon, scratch if levels else row)
    if levels:
        quantise_row(scratch, levels, row.view(np.uint8), grid)
