"""Matrix products on x86, with the norm before them and the bias, ReLU and residual after them.

Weights are packed once into panels (see `tiles`), which a product reads from first to last.
Each output is summed in one order, so a row's result depends on neither its batch nor the threads.
Shapes: N rows, I inputs, O outputs.
"""

import ctypes
import math
from contextlib import suppress
from functools import cache
from typing import Any, Protocol

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import types
from numba.core.ccallback import CFunc
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from torch import Tensor

from wfstdec.core.kernels.cpu import Array, compiled, normalise_row, quantise_row
from wfstdec.core.kernels.tiles import CACHE_LINE, INSTRUCTION_SETS, Job, multiply_tile

_JOB = np.dtype(Job)
_STORAGES = {torch.float32: "float32", torch.bfloat16: "bfloat16", torch.int8: "int8"}
_FASTER_FEATURES = {torch.int8: "amx-int8", torch.bfloat16: "avx512bf16"}
_TALL, _SHORT = 6, 4
# This many rows pass over a panel before the next one is read. They should fit the cache.
_BLOCK_ROWS = 192
# A product with fewer multiplications than this is over before a second thread is of use.
_MIN_SHARED = 2**19


class Normalisation(Protocol):
    @property
    def gains(self) -> Tensor: ...
    @property
    def bias(self) -> Tensor | None: ...
    @property
    def epsilon(self) -> float: ...


def suits(dtype: torch.dtype, outputs: int) -> bool:
    """False where these kernels cannot run, or oneDNN has a faster instruction than they use."""
    if dtype not in _STORAGES or not instruction_sets() or _parallel() is None:
        return False
    if _FASTER_FEATURES.get(dtype) in _features():
        return False
    return outputs >= INSTRUCTION_SETS[instruction_sets()[0]].panel_width


def instruction_sets() -> list[str]:
    """Those that this CPU has, best first."""
    return [name for name in INSTRUCTION_SETS if {name, "fma"} <= _features()]


@cache
def _features() -> set[str]:
    """Of the CPU that Numba compiles for."""
    *_, listed = cpu_target.target_context.codegen().magic_tuple()
    return {name[1:] for name in listed.split(",") if name.startswith("+")}


class Panels:
    """An (O, I) matrix of at least a panel's outputs. An int8 one has (O,) `scales`.

    The last panel overlaps the one before it, so that no tile has a ragged edge.
    """

    def __init__(
        self, instructions: str, weight: Tensor, bias: Tensor | None, scales: Tensor | None = None
    ) -> None:
        self.outputs, self.inputs = weight.shape
        self.levels = INSTRUCTION_SETS[instructions].levels
        self._dtype = weight.dtype
        self._kernel = _kernel(instructions, _STORAGES[weight.dtype])
        self._width = INSTRUCTION_SETS[instructions].panel_width
        if missing := -self.inputs % (4 // weight.itemsize):
            weight = torch.nn.functional.pad(weight, (0, missing))
        words = weight.contiguous().view(torch.int32)
        whole = self.outputs // self._width
        self._panels = _allocate(math.ceil(self.outputs / self._width), words.shape[1], self._width)
        self._panels[:whole] = words[: whole * self._width].unflatten(0, (whole, -1)).mT
        self._panels[whole:] = words[-self._width :].T
        sums = None
        if scales is not None:
            # PyTorch would first copy the whole matrix to 32 bits.
            sums = torch.from_numpy(weight.numpy().sum(1, dtype=np.int32)) * scales
        # The job has only their addresses, so they are kept here.
        self._vectors = torch.zeros(self.outputs) if bias is None else bias, scales, sums
        sizes = words.shape[1], self.inputs, self.outputs
        self._job = Job(self._panels.data_ptr(), *sizes, *map(_address, self._vectors))

    def multiply(
        self,
        states: Tensor,
        relu: bool = False,
        norm: Normalisation | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        """`residual + relu(norm(states) @ weight.T + bias)`, all in float32."""
        count = states.shape[0]
        states = _checked(states, count, self.inputs)
        products = torch.empty(count, self.outputs, dtype=torch.float32)
        job = Job.from_buffer_copy(self._job)
        job.count = count
        job.states = states.data_ptr()
        job.products = products.data_ptr()
        job.floor = 0.0 if relu else -math.inf
        if residual is not None:
            residual = _checked(residual, count, self.outputs)
            job.residual = residual.data_ptr()
        if norm:
            gains = _checked(norm.gains, self.inputs)
            bias = None if norm.bias is None else _checked(norm.bias, self.inputs)
            job.norm_gains = gains.data_ptr()
            job.norm_bias = _address(bias)
            job.norm_epsilon = norm.epsilon
        threads = torch.get_num_threads()
        if not count:
            return products
        if threads > 1 and count * self.inputs * self.outputs >= _MIN_SHARED:
            job.shares = threads
            _parallel()(self._kernel.address, ctypes.addressof(job), threads, 0)
        else:
            job.shares = 1
            self._kernel.ctypes(ctypes.addressof(job))
        return products

    def rows(self, outputs: Tensor) -> Tensor:
        """The (N, I) weights of (N,) outputs, as they were given."""
        words = torch.empty(len(outputs), self._panels.shape[1], dtype=torch.int32)
        _unpack(
            self._panels.numpy(), self.outputs, outputs.long().contiguous().numpy(), words.numpy()
        )
        return words.view(self._dtype)[:, : self.inputs]


@cache
def _parallel() -> Any:
    """Runs a function on PyTorch's own threads, which spin between calls and so start at once.

    None where PyTorch is not built with GNU OpenMP or a library that stands in for it.
    """
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if function is not None:
        function.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
        function.restype = None
    return function


def _allocate(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.int32)


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _checked(tensor: Tensor, *shape: int) -> Tensor:
    """The kernel sees only an address, and would read past the end of anything smaller."""
    if tensor.shape != shape or not tensor.is_cpu:
        found = f"{tuple(tensor.shape)} on {tensor.device}"
        raise ValueError(f"expected shape {shape} on the CPU, not {found}")
    return (tensor if tensor.dtype is torch.float32 else tensor.float()).contiguous()


@compiled
def _unpack(panels: Array, count: int, outputs: Array, words: Array) -> None:
    width = panels.shape[2]
    for row, output in enumerate(outputs):
        if not 0 <= output < count:
            raise IndexError("index out of range")
        panel = output // width
        column = output - min(panel * width, count - width)
        for index in range(panels.shape[1]):
            words[row, index] = panels[panel, index, column]


@intrinsic
def _floats_at(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(types.int64), generate


@intrinsic
def _take_share(typing: Any, job: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter = ir.IntType(64)
        fields = builder.bitcast(arguments[0], counter.as_pointer())
        taken = builder.gep(fields, [counter(Job.shares_taken.offset // 8)])
        return builder.atomic_rmw("add", taken, counter(1), "monotonic")

    return types.int64(job), generate


@cache
def _kernel(instructions: str, storage: str) -> Any:
    """A C function of a job's address. Each thread calls it, and takes shares of the job."""
    width = INSTRUCTION_SETS[instructions].panel_width
    is_integer = storage == "int8"
    is_narrow = storage == "bfloat16"
    widened_storage = "float32" if is_narrow else storage
    words_per_depth = 2 if is_narrow else 1
    levels = INSTRUCTION_SETS[instructions].levels

    def work(address: Any) -> None:
        job = numba.carray(address, 1, _JOB)[0]
        states = numba.carray(_floats_at(job.states), (job.count, job.inputs))
        gains = numba.carray(_floats_at(job.norm_gains), job.inputs if job.norm_gains else 0)
        bias = numba.carray(_floats_at(job.norm_bias), job.inputs if job.norm_bias else 0)
        panels = (job.outputs + width - 1) // width
        panel_bytes = 4 * width * job.depth
        blocks = (job.count + _BLOCK_ROWS - 1) // _BLOCK_ROWS
        tiles = (job.count + blocks * _TALL - 1) // (blocks * _TALL)
        block_rows = tiles * _TALL
        # After a block's rows there is room for a widened panel, which starts a cache line.
        spare_rows = _TALL + (width + CACHE_LINE if is_narrow else 0)
        rows = np.empty((block_rows + spare_rows, words_per_depth * job.depth), np.float32)
        widened = np.int64(rows[block_rows + _TALL].ctypes.data + CACHE_LINE) & -CACHE_LINE
        grids = np.empty((block_rows + _TALL, 2), np.float32)
        normalised = np.empty(job.inputs, np.float32)
        # The tiles of one panel fetch the next between them.
        stride = min(4 * width // tiles, CACHE_LINE)
        prepared_block = -1
        share = _take_share(job)
        while share < job.shares:
            tasks = blocks * panels
            for task in range(tasks * share // job.shares, tasks * (share + 1) // job.shares):
                block = task // panels
                panel = job.panels + task % panels * panel_bytes
                column = min(task % panels * width, job.outputs - width)
                first = block * block_rows
                count = min(block_rows, job.count - first)
                upcoming = panel + panel_bytes
                is_widened = False
                top = 0
                while top < count:
                    left = count - top
                    is_tall = left > 2 * _SHORT or _SHORT < left <= _TALL
                    bottom = top + (_TALL if is_tall else _SHORT)
                    for row in range(top, bottom if block != prepared_block else top):
                        # A tile that overhangs the last row repeats it.
                        state = states[first + min(row, count - 1)]
                        target = normalised if is_integer else rows[row]
                        if is_narrow:
                            # An odd last input has half a word to itself.
                            target[-1] = 0
                        normalise_row(state, gains, bias, job.norm_epsilon, target)
                        if is_integer:
                            quantise_row(normalised, levels, rows[row].view(np.uint8), grids[row])
                    source = widened if is_widened else panel
                    tile = (
                        job,
                        rows,
                        grids,
                        (top, first + top, column),
                        (source, widened, upcoming, stride),
                    )
                    if is_narrow and not is_widened:
                        if is_tall:
                            multiply_tile(instructions, storage, _TALL, tile)
                        else:
                            multiply_tile(instructions, storage, _SHORT, tile)
                        is_widened = is_tall
                    elif is_tall:
                        multiply_tile(instructions, widened_storage, _TALL, tile)
                    else:
                        multiply_tile(instructions, widened_storage, _SHORT, tile)
                    upcoming += stride * job.depth
                    top = bottom
                prepared_block = block
            share = _take_share(job)

    kernel = CFunc(work, ((types.voidptr,), types.void), {}, {"error_model": "numpy"})
    with suppress(RuntimeError):  # Numba found no folder that it may write to.
        kernel.enable_caching()
    kernel.compile()
    return kernel
