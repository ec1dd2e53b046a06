"""The CPU's kernel for `logits.reduce_rows`, which reads each row once.

LLVM does not vectorise a maximum of floats, so a block is handled as one of its vector values.
Shapes: N rows, V tokens, M masks, B blocks.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy import float32 as f32

from wfstdec.core.kernels.cpu import Array, compiled
from wfstdec.core.kernels.logits import BLOCK
from wfstdec.core.kernels.vectors import broadcast, call, prefetch

_FLOATS = ir.VectorType(ir.FloatType(), BLOCK)
_INTEGERS = ir.VectorType(ir.IntType(32), BLOCK)
_BYTES = ir.VectorType(ir.IntType(8), BLOCK)
_ADDRESS = ir.IntType(64)
_CACHE_LINE = 64
# Asking this far ahead lets the exponentials be worked out while memory is read.
_BLOCKS_AHEAD = 16
# Lower powers of two add nothing to a sum of at least 1, and subnormal numbers are slow.
_LOWEST_EXPONENT = -100.0
# Taylor's series of 2 ** x, highest power first. Between -0.5 and 0.5 it is off by under 2e-7.
_SERIES = [math.log(2) ** power / math.factorial(power) for power in range(6, -1, -1)]


def _block_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, block: Any, block_type: Any
) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, block_type.as_pointer()), [block])


def _maximum(builder: Any, vector: Any) -> Any:
    signature = ir.FunctionType(ir.FloatType(), [_FLOATS])
    name = f"llvm.vector.reduce.fmax.v{BLOCK}f32"
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, [vector], fastmath=("nnan",))


def _exp(builder: Any, vector: Any) -> Any:
    """Computes `exp` of values up to 0, as a whole power of two times a series for the rest."""
    exponent = builder.fmul(vector, _FLOATS(math.log2(math.e)))
    lowest = _FLOATS(_LOWEST_EXPONENT)
    exponent = builder.select(builder.fcmp_ordered("<", exponent, lowest), lowest, exponent)
    whole = call(builder, f"llvm.rint.v{BLOCK}f32", _FLOATS, exponent)
    rest = builder.fsub(exponent, whole)
    series = _FLOATS(_SERIES[0])
    for coefficient in _SERIES[1:]:
        series = builder.fadd(builder.fmul(series, rest), _FLOATS(coefficient))
    # A float keeps its exponent, plus 127, above 23 bits of fraction.
    biased = builder.add(builder.fptosi(whole, _INTEGERS), _INTEGERS(127))
    power_bits = builder.shl(biased, _INTEGERS(23))
    return builder.fmul(series, builder.bitcast(power_bits, _FLOATS))


@intrinsic
def _prefetch(typing: Any, values: Any, block: Any) -> Any:
    """Starts to load a block into the cache. One that lies past the array's end does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = _block_pointer(context, builder, values, arguments[0], arguments[1], _FLOATS)
        address = builder.ptrtoint(start, _ADDRESS)
        for offset in range(0, 4 * BLOCK, _CACHE_LINE):
            prefetch(builder, builder.add(address, _ADDRESS(offset)), cache_level=1)
        return context.get_dummy_value()

    return types.void(values, types.intp), generate


@intrinsic
def _block_maximum(typing: Any, values: Any, block: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _block_pointer(context, builder, values, arguments[0], arguments[1], _FLOATS)
        return _maximum(builder, builder.load(pointer, align=4))

    return types.float32(values, types.intp), generate


@intrinsic
def _allowed_maximum(typing: Any, values: Any, mask: Any, block: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats = _block_pointer(context, builder, values, arguments[0], arguments[2], _FLOATS)
        flags = _block_pointer(context, builder, mask, arguments[1], arguments[2], _BYTES)
        allowed = builder.icmp_unsigned("==", builder.load(flags, align=1), _BYTES(0))
        kept = builder.select(allowed, builder.load(floats, align=4), _FLOATS(-math.inf))
        return _maximum(builder, kept)

    return types.float32(values, mask, types.intp), generate


@intrinsic
def _add_exponentials(typing: Any, sums: Any, values: Any, block: Any, peak: Any) -> Any:
    """Adds `exp(value - peak)` for each value of a block to its one of `BLOCK` sums."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero = ir.IntType(32)(0)
        totals = _block_pointer(context, builder, sums, arguments[0], zero, _FLOATS)
        floats = _block_pointer(context, builder, values, arguments[1], arguments[2], _FLOATS)
        peaks = broadcast(builder, arguments[3], BLOCK)
        terms = _exp(builder, builder.fsub(builder.load(floats, align=4), peaks))
        added = builder.fadd(builder.load(totals, align=4), terms)
        builder.store(added, totals, align=4)
        return context.get_dummy_value()

    return types.void(sums, values, types.intp, types.float32), generate


@partial(compiled, fast_math={"contract"})
def _reduce_blocks(
    values: Array, mask: Array, normalise: bool, maxima: Array, sums: Array, peak: Any
) -> Any:
    """Fills `maxima`. `sums` are relative to the highest value so far, which is returned."""
    for block in range(len(maxima)):
        _prefetch(values, block + _BLOCKS_AHEAD)
        highest = _block_maximum(values, block)
        maxima[block] = _allowed_maximum(values, mask, block) if len(mask) else highest
        if not normalise or highest == -np.inf:
            continue
        if highest > peak:
            scale = math.exp(peak - highest)
            for lane in range(BLOCK):
                sums[lane] *= scale
            peak = highest
        _add_exponentials(sums, values, block, peak)
    return peak


@compiled
def reduce_rows(
    values: Array,  # (N, V)
    masks: Array,  # (M, V), or (1, 0) where nothing is forbidden
    mask_ids: Array,  # (N,)
    normalise: bool,
    maxima: Array,  # (N, B)
    normalisers: Array,  # (N,)
) -> None:
    whole_blocks = values.shape[1] // BLOCK
    split = whole_blocks * BLOCK
    sums = np.empty(BLOCK, f32)
    # A row's last block may be short, so it is copied into one that is padded.
    last_values = np.full(BLOCK, -np.inf, f32)
    last_mask = np.zeros(BLOCK if masks.shape[1] else 0, np.bool_)
    for row in range(len(values)):
        mask = masks[mask_ids[row]]
        for token in range(split, values.shape[1]):
            last_values[token - split] = values[row, token]
        for token in range(split, len(mask)):
            last_mask[token - split] = mask[token]
        for lane in range(BLOCK):
            sums[lane] = 0
        peak = f32(-np.inf)
        peak = _reduce_blocks(values[row], mask, normalise, maxima[row, :whole_blocks], sums, peak)
        last_maxima = maxima[row, whole_blocks:]
        peak = _reduce_blocks(last_values, last_mask, normalise, last_maxima, sums, peak)
        total = 0.0
        for lane in range(BLOCK):
            total += sums[lane]
        normalisers[row] = peak + math.log(total) if normalise else 0


@compiled
def _insert(best: Array, indices: Array, value: Any, index: int) -> None:
    """Inserts a value into a list that is sorted best first, and drops the last entry."""
    rank = len(best) - 1
    while rank and best[rank - 1] < value:
        best[rank] = best[rank - 1]
        indices[rank] = indices[rank - 1]
        rank -= 1
    best[rank] = value
    indices[rank] = index


@compiled
def top_of_rows(
    values: Array,  # (N, V)
    masks: Array,  # as for `reduce_rows`
    mask_ids: Array,
    maxima: Array,  # (N, B)
    best: Array,  # (N, C), full of minus infinity
    tokens: Array,  # (N, C)
) -> None:
    """Fills `best` and `tokens` with each row's C best allowed tokens, from its C best blocks."""
    count = best.shape[1]
    best_maxima = np.empty(count, f32)
    blocks = np.zeros(count, np.int64)
    for row in range(len(values)):
        mask = masks[mask_ids[row]]
        row_best = best[row]
        row_tokens = tokens[row]
        best_maxima[:] = -np.inf
        for block, maximum in enumerate(maxima[row]):
            if maximum > best_maxima[-1]:
                _insert(best_maxima, blocks, maximum, block)
        # Each of the best blocks has a token that is at least as good as this.
        floor = best_maxima[-1]
        for rank in range(count):
            if best_maxima[rank] <= row_best[-1]:
                break
            first = blocks[rank] * BLOCK
            for token in range(first, min(first + BLOCK, values.shape[1])):
                value = values[row, token]
                if value >= floor and value > row_best[-1] and not (len(mask) and mask[token]):
                    _insert(row_best, row_tokens, value, token)
