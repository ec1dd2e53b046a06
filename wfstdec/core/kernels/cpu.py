"""CPU loops compiled by Numba, for the steps between matrix products. Each has a PyTorch twin.

They release the interpreter lock, so batches in other threads run meanwhile.
"""

from collections.abc import Callable, Set
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

Array = NDArray[Any]
Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_LOG2_E = 1.4426950408889634
_LN_2 = 0.6931471805599453


def compiled(function: Kernel, fast_math: Set[str] = frozenset()) -> Kernel:
    """Compiles on the first call, and keeps the code on disk if there is a place to write it.

    Where LLVM may reorder arithmetic, code that was just compiled can round otherwise than code
    from the disk. A resumed job would then differ from an unbroken one.
    """
    kernel = numba.njit(function, nogil=True, error_model="numpy", fastmath=set(fast_math))
    with suppress(RuntimeError):  # Numba found no folder that it may write to.
        kernel.enable_caching()
    return cast(Kernel, kernel)


# These may add in any order, and so in vectors. They sum in float64, where the order changes only
# digits that float32 then drops.
_summing = partial(compiled, fast_math={"reassoc"})


@_summing
def _sum(values: Array) -> Any:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return f32(total)


@_summing
def _sum_of_squares(values: Array) -> Any:
    total = 0.0
    for index in range(len(values)):
        value = np.float64(values[index])
        total += value * value
    return f32(total)


@partial(compiled, fast_math={"contract"})
def exp(value: Any) -> Any:
    """Computes `exp` of a value up to 0, as a whole power of two times a series for the rest.

    A call of the C library's `exp` would not be vectorised.
    """
    exponent = max(value * f32(_LOG2_E), f32(-126))
    whole = np.floor(exponent + f32(0.5))
    rest = (exponent - whole) * f32(_LN_2)
    series = f32(1 / 120) + rest * f32(1 / 720)
    series = f32(1 / 6) + rest * (f32(1 / 24) + rest * series)
    series = f32(1) + rest * (f32(1) + rest * (f32(1 / 2) + rest * series))
    # A float keeps its exponent, plus 127, above 23 bits of fraction.
    return series * np.int32((np.int32(whole) + 127) << 23).view(f32)


@compiled
def _sort_key(bits: Any) -> Any:
    """Maps a float's bits to an integer that sorts as the float does. It is its own inverse."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@compiled
def _min_and_max(values: Array) -> tuple[Any, Any]:
    """Compares the floats as integers, since LLVM does not vectorise a maximum of floats."""
    bits = values.view(np.int32)
    low = np.int32(2**31 - 1)
    high = np.int32(-(2**31))
    for index in range(len(bits)):
        key = _sort_key(bits[index])
        low = min(low, key)
        high = max(high, key)
    return np.int32(_sort_key(low)).view(f32), np.int32(_sort_key(high)).view(f32)


@compiled
def normalise_row(state: Array, gains: Array, bias: Array, epsilon: Any, normalised: Array) -> None:
    """Applies layer normalisation, or RMS norm if `bias` is empty. Empty `gains` make it a copy."""
    width = len(state)
    if not len(gains):
        for index in range(width):
            normalised[index] = state[index]
        return
    mean = _sum(state) / f32(width) if len(bias) else f32(0)
    for index in range(width):
        normalised[index] = state[index] - mean
    scale = f32(1) / np.sqrt(_sum_of_squares(normalised[:width]) / f32(width) + epsilon)
    for index in range(width):
        normalised[index] *= scale * gains[index]
    for index in range(len(bias)):
        normalised[index] += bias[index]


@compiled
def normalise_by_rms(states: Array, gains: Array, epsilon: float, normalised: Array) -> None:
    for row in range(len(states)):
        normalise_row(states[row], gains, gains[:0], f32(epsilon), normalised[row])


@compiled
def quantise_row(state: Array, levels: int, codes: Array, grid: Array) -> None:
    """Writes a row as `lowest + step * code`. `grid` gets the step and the lowest."""
    lowest, highest = _min_and_max(state)
    step = max((highest - lowest) / f32(levels), f32(1e-30))
    grid[0] = step
    grid[1] = lowest
    inverse = f32(1) / step
    for index in range(len(state)):
        codes[index] = np.int32((state[index] - lowest) * inverse + f32(0.5))


@compiled
def quantise(states: Array, levels: int, codes: Array, grids: Array) -> None:
    for row in range(len(states)):
        quantise_row(states[row], levels, codes[row], grids[row])


@compiled
def dequantise(products: Array, grids: Array, sums: Array, bias: Array, floor: float) -> None:
    """Turns products of codes into those of the values, in place, and clamps them at `floor`."""
    least = f32(floor)
    for row in range(len(products)):
        step = grids[row, 0]
        lowest = grids[row, 1]
        for index in range(len(sums)):
            value = products[row, index] * step + (sums[index] * lowest + bias[index])
            products[row, index] = max(value, least)


@compiled
def log_softmax(logits: Array, normalisers: Array) -> None:
    """Subtracts each row's log-sum-exp from it in place, and writes that to `normalisers`."""
    exponentials = np.empty(logits.shape[1], f32)
    for row in range(len(logits)):
        values = logits[row]
        _, peak = _min_and_max(values)
        for index in range(len(values)):
            exponentials[index] = exp(values[index] - peak)
        normaliser = peak + np.log(_sum(exponentials))
        normalisers[row] = normaliser
        for index in range(len(values)):
            values[index] -= normaliser


@compiled
def walk(
    starts: Array,
    text: Array,
    symbols: Array,
    contexts: Array,
    tables: Array,
    classes: Array,
    targets: Array,
    arc_scores: Array,
    states: Array,
    tokens: Array,
    scores: Array,
) -> None:
    """Does the work of `walking.walk`, and changes `states` and `scores` in place."""
    for row, token in enumerate(tokens):
        for offset in range(starts[token], starts[token + 1]):
            symbol = symbols[states[row, 0], text[offset]]
            states[row, 0] = contexts[states[row, 0], text[offset]]
            if symbol < 0:
                continue
            for column in range(1, states.shape[1]):
                state = states[row, column]
                symbol_class = classes[tables[state], symbol]
                states[row, column] = targets[state, symbol_class]
                if len(arc_scores):
                    scores[row] += arc_scores[state, symbol_class]
