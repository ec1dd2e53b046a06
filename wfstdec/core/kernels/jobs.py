"""Runs a compiled kernel on several threads.

A kernel is a C function of one address, that of a job: a structure that holds its arguments.
Every thread calls it with the same job, and takes shares of the work while any are left.
"""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import types
from numba.core.ccallback import CFunc
from numba.extending import intrinsic
from torch import Tensor

from wfstdec.core.kernels.cpu import compiled
from wfstdec.core.threads import kernel_threads

# Every job starts with these fields.
HEADER = (
    ("shares_taken", ctypes.c_int64),
    ("shares", ctypes.c_int64),
    ("kernel", ctypes.c_int64),  # an address
    ("count", ctypes.c_int64),  # of rows
    ("row_cost", ctypes.c_int64),  # in multiplications
)
_HEADER = np.dtype(list(HEADER))
# A job that costs less than this is over before a second thread is of use.
_MIN_SHARED_COST = 2**19
_ADDRESS = ir.IntType(64)
_COUNT = ir.IntType(32)


def compile_kernel(work: Callable[[Any], None]) -> Any:
    """Compiles a C function. The result's `address` is valid for as long as the result is kept."""
    kernel = CFunc(work, ((types.int64,), types.void), {}, {"error_model": "numpy"})
    with suppress(RuntimeError):  # Numba found no folder that it may write to.
        kernel.enable_caching()
    kernel.compile()
    return kernel


def run(job: ctypes.Structure) -> None:
    launch(ctypes.addressof(job), kernel_threads(), openmp())


@cache
def openmp() -> int:
    """The address of `GOMP_parallel` in PyTorch's OpenMP library, or 0 if it has none.

    Those threads are the ones that PyTorch uses. They spin between calls, and so start at once.
    """
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if function is None:
        return 0
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def checked(tensor: Tensor, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Returns the tensor as a contiguous one of that dtype, and raises if its shape differs.

    A kernel sees only an address, and would read past the end of anything smaller.
    """
    if tensor.shape != shape or not tensor.is_cpu:
        actual = f"{tuple(tensor.shape)} on {tensor.device}"
        raise ValueError(f"expected shape {shape} on the CPU, not {actual}")
    return (tensor if tensor.dtype is dtype else tensor.to(dtype)).contiguous()


@compiled
def launch(address: int, threads: int, parallel: int) -> None:
    """Runs the job at `address`. `parallel` is the result of `openmp`."""
    job = numba.carray(pointer(address), 1, _HEADER)[0]
    is_shared = threads > 1 and parallel != 0 and job.count * job.row_cost >= _MIN_SHARED_COST
    job.shares = threads if is_shared else 1
    job.shares_taken = 0
    if is_shared:
        _call_in_parallel(parallel, job.kernel, address, threads)
    elif job.count:
        _call(job.kernel, address)


@numba.njit(inline="always")
def take_share(address: int, tasks: int) -> tuple[int, int]:
    """Claims a range of tasks, and returns its start and end. The start is -1 if none is left."""
    shares = numba.carray(pointer(address), 1, _HEADER)[0].shares
    share = _fetch_and_increment(address)
    start = tasks * share // shares if share < shares else -1
    return start, tasks * (share + 1) // shares


@intrinsic
def pointer(typing: Any, address: Any) -> Any:
    """Casts an address to the pointer that `numba.carray` takes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


@intrinsic
def _fetch_and_increment(typing: Any, address: Any) -> Any:
    """Adds 1 atomically, and gives the value before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter = builder.inttoptr(arguments[0], _ADDRESS.as_pointer())
        return builder.atomic_rmw("add", counter, _ADDRESS(1), "monotonic")

    return types.int64(types.int64), generate


@intrinsic
def _call(typing: Any, kernel: Any, job: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _call_address(builder, *arguments)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64), generate


@intrinsic
def _call_in_parallel(typing: Any, parallel: Any, kernel: Any, job: Any, threads: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        no_flags = _COUNT(0)
        _call_address(builder, *arguments, no_flags)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64, types.int32), generate


def _call_address(builder: Any, address: Any, *arguments: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)
