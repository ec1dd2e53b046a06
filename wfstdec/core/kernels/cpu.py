"""CPU loops compiled by Numba, for the steps between matrix products. Each has a PyTorch twin.

They release the interpreter lock, so batches in other threads run meanwhile.
Shapes: N rows, W width, H heads, D = W / H, T keys.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from wfstdec.core.kernels.vectors import add_scaled, dot

Array = NDArray[Any]
Kernel = TypeVar("Kernel", bound=Callable[..., Any])

# Sums may be reordered, but infinities keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


def compiled(function: Kernel) -> Kernel:
    """Compiles on the first call, and keeps the code on disk if there is a place to write it."""
    kernel = numba.njit(function, nogil=True, error_model="numpy", fastmath=_FAST_MATH)
    with suppress(RuntimeError):  # Numba found no folder that it may write to.
        kernel.enable_caching()
    return cast(Kernel, kernel)


@compiled
def exp(value: Any) -> Any:
    """For values up to 0. A call of the C library's `exp` would not be vectorised."""
    exponent = max(value * f32(1.4426950408889634), f32(-126))
    whole = np.floor(exponent + f32(0.5))
    rest = (exponent - whole) * f32(0.6931471805599453)
    series = f32(1 / 120) + rest * f32(1 / 720)
    series = f32(1 / 6) + rest * (f32(1 / 24) + rest * series)
    series = f32(1) + rest * (f32(1) + rest * (f32(1 / 2) + rest * series))
    return series * np.int32((np.int32(whole) + 127) << 23).view(f32)


@compiled
def ordered(bits: Any) -> Any:
    """Swaps a float's bits with an integer that sorts alike. Float maxima are not vectorised."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@compiled
def extremes(values: Array) -> tuple[Any, Any]:
    bits, low, high = values.view(np.int32), np.int32(2**31 - 1), np.int32(-(2**31))
    for index in range(len(bits)):
        key = ordered(bits[index])
        low = min(low, key)
        high = max(high, key)
    return np.int32(ordered(low)).view(f32), np.int32(ordered(high)).view(f32)


@cache
def attention(heads: int, size: int) -> Callable[..., None]:
    """The kernel for heads of one size. It reads contiguous arrays where they lie."""
    width = heads * size

    @compiled
    def attend(
        queries: Array,  # (N, W or more)
        memory: Array,  # (slots, 2W or more): keys and values are its last columns
        lists: Array,  # (lists, T): slots
        rows: Array,  # (N,): each query's list
        counts: Array,  # (N,): how much of it to read
        positions: Array,  # (N,)
        bias: Array,  # (2R + 1, H), by the key's position less the query's
        mixed: Array,  # (N, W)
    ) -> None:
        reach, stride = len(bias) // 2, memory.shape[1]
        flat = np.empty(lists.shape[1] * heads, f32)
        weights = flat.reshape(-1, heads)
        peaks, totals = np.empty(heads, f32), np.empty(heads, f32)
        for row in range(len(queries)):
            query, count = row * queries.shape[1], counts[row]
            peaks[:] = -np.inf
            for place in range(count):
                key = (lists[rows[row], place] + 1) * stride - 2 * width
                distance = min(max(place - positions[row], -reach), reach) + reach
                for head in range(heads):
                    product = dot(size, queries, query + head * size, memory, key + head * size)
                    weights[place, head] = product = product + bias[distance, head]
                    peaks[head] = max(peaks[head], product)
            for place in range(count):
                for head in range(heads):
                    weights[place, head] -= peaks[head]
            for index in range(count * heads):
                flat[index] = exp(flat[index])
            totals[:] = 0
            for place in range(count):
                for head in range(heads):
                    totals[head] += weights[place, head]
            for head in range(heads):
                totals[head] = f32(1) / totals[head]
            mixed[row] = 0
            for place in range(count):
                value = (lists[rows[row], place] + 1) * stride - width
                for head in range(heads):
                    share, offset = weights[place, head] * totals[head], head * size
                    add_scaled(size, mixed, row * width + offset, memory, value + offset, share)

    return attend


@compiled
def normalise_by_rms(states: Array, gains: Array, epsilon: float, normalised: Array) -> None:
    for row in range(len(states)):
        squares = f32(0)
        for index in range(len(gains)):
            squares += states[row, index] * states[row, index]
        scale = f32(1 / np.sqrt(squares / len(gains) + epsilon))
        for index in range(len(gains)):
            normalised[row, index] = states[row, index] * scale * gains[index]


@compiled
def quantise(states: Array, levels: int, codes: Array, grids: Array) -> None:
    """Writes each row as `lowest + step * code`. `grids` is (N, 2): the steps and the lowest."""
    for row in range(len(states)):
        lowest, highest = extremes(states[row])
        step = max((highest - lowest) / f32(levels), f32(1e-30))
        grids[row, 0], grids[row, 1] = step, lowest
        for index in range(states.shape[1]):
            codes[row, index] = np.int32((states[row, index] - lowest) / step + f32(0.5))


@compiled
def dequantise(products: Array, grids: Array, sums: Array, bias: Array, floor: float) -> None:
    least = f32(floor)
    for row in range(len(products)):
        step, lowest = grids[row, 0], grids[row, 1]
        for index in range(len(sums)):
            value = products[row, index] * step + (sums[index] * lowest + bias[index])
            products[row, index] = max(value, least)


@compiled
def log_softmax(logits: Array, normalisers: Array) -> None:
    """In place. Each row's normaliser is what was subtracted from it."""
    for row in range(len(logits)):
        values, total = logits[row], f32(0)
        _, peak = extremes(values)
        for index in range(len(values)):
            total += exp(values[index] - peak)
        normalisers[row] = normaliser = peak + np.log(total)
        for index in range(len(values)):
            values[index] -= normaliser


@compiled
def dequantise_log_softmax(
    products: Array, grids: Array, sums: Array, bias: Array, normalisers: Array
) -> None:
    """Both steps a row at a time, while that row is in the CPU's cache."""
    for row in range(len(products)):
        dequantise(products[row : row + 1], grids[row : row + 1], sums, bias, -np.inf)
        log_softmax(products[row : row + 1], normalisers[row : row + 1])
