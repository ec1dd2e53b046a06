"""Weights packed for the kernel in `products`, and the calls of that kernel.

Shapes: N rows, I inputs, O outputs.
"""

import math
from functools import cache
from typing import Protocol

import numpy as np
import torch
from numba.core.registry import cpu_target
from torch import Tensor

from wfstdec.core.kernels import jobs
from wfstdec.core.kernels.cpu import Array, compiled
from wfstdec.core.kernels.jobs import checked
from wfstdec.core.kernels.products import product_kernel
from wfstdec.core.kernels.tiles import INSTRUCTION_SETS, ProductJob

_STORAGES = {torch.float32: "float32", torch.bfloat16: "bfloat16", torch.int8: "int8"}
_FASTER_FEATURES = {torch.int8: "amx-int8", torch.bfloat16: "avx512bf16"}


class Normalisation(Protocol):
    @property
    def gains(self) -> Tensor: ...
    @property
    def bias(self) -> Tensor | None: ...
    @property
    def epsilon(self) -> float: ...


def suits(dtype: torch.dtype, outputs: int) -> bool:
    """Whether these kernels can run the product, and oneDNN has no faster instruction for it."""
    if dtype not in _STORAGES or not instruction_sets() or not jobs.openmp():
        return False
    if _FASTER_FEATURES.get(dtype) in _features():
        return False
    return outputs >= INSTRUCTION_SETS[instruction_sets()[0]].panel_width


def instruction_sets() -> list[str]:
    """Lists the instruction sets that this CPU has, best first."""
    return [name for name in INSTRUCTION_SETS if {name, "fma"} <= _features()]


@cache
def _features() -> set[str]:
    """Returns the features of the CPU that Numba compiles for."""
    *_, listed = cpu_target.target_context.codegen().magic_tuple()
    return {name[1:] for name in listed.split(",") if name.startswith("+")}


class Panels:
    """An (O, I) matrix, cut along O into panels, whose layout `tiles` describes.

    O is at least the width of a panel. The last panel overlaps the one before it, so that no tile
    has a ragged edge. An int8 matrix has (O,) `scales`.
    """

    def __init__(
        self, instructions: str, weight: Tensor, bias: Tensor | None, scales: Tensor | None = None
    ) -> None:
        self.outputs, self.inputs = weight.shape
        self.levels = INSTRUCTION_SETS[instructions].levels
        self._dtype = weight.dtype
        self._width = INSTRUCTION_SETS[instructions].panel_width
        weights_per_word = 4 // weight.itemsize
        missing = -self.inputs % weights_per_word
        if missing:
            weight = torch.nn.functional.pad(weight, (0, missing))
        words = weight.contiguous().view(torch.int32)
        panel_count = math.ceil(self.outputs / self._width)
        self._panels = torch.empty(panel_count, words.shape[1], self._width, dtype=torch.int32)
        full_panels = self.outputs // self._width
        by_panel = words[: full_panels * self._width].unflatten(0, (full_panels, -1))
        self._panels[:full_panels] = by_panel.mT
        self._panels[full_panels:] = words[-self._width :].T
        bias = torch.zeros(self.outputs, dtype=torch.float32) if bias is None else bias
        sums = None
        if scales is not None:
            # PyTorch would first copy the whole matrix to 32 bits.
            sums = torch.from_numpy(weight.numpy().sum(1, dtype=np.int32)) * scales
        # The job has only their addresses, so they are kept here.
        self._vectors = {"bias": bias, "scales": scales, "sums": sums}
        self._job = ProductJob(
            kernel=product_kernel(instructions, _STORAGES[weight.dtype]).address,
            row_cost=self.inputs * self.outputs,
            panels=self._panels.data_ptr(),
            depth=words.shape[1],
            inputs=self.inputs,
            outputs=self.outputs,
        )
        for name, vector in self._vectors.items():
            setattr(self._job, name, _vector_address(vector, self.outputs))

    def job(self, relu: bool = False, norm: Normalisation | None = None) -> ProductJob:
        """Returns a job that lacks only its rows. The norm must be float32, and must outlive it."""
        job = ProductJob.from_buffer_copy(self._job)
        job.floor = 0.0 if relu else -math.inf
        if norm:
            job.norm_gains = _vector_address(norm.gains, self.inputs)
            job.norm_bias = _vector_address(norm.bias, self.inputs)
            job.norm_epsilon = norm.epsilon
        return job

    def multiply(
        self,
        states: Tensor,
        relu: bool = False,
        norm: Normalisation | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        """Computes `residual + relu(norm(states) @ weight.T + bias)`, in float32."""
        count = states.shape[0]
        states = checked(states, count, self.inputs)
        products = torch.empty(count, self.outputs, dtype=torch.float32)
        job = self.job(relu, norm)
        job.count = count
        job.states = states.data_ptr()
        job.products = products.data_ptr()
        if residual is not None:
            residual = checked(residual, count, self.outputs)
            job.residual = residual.data_ptr()
        jobs.run(job)
        return products

    def rows(self, outputs: Tensor) -> Tensor:
        """Unpacks the (N, I) weights of (N,) outputs, in the dtype that they were given in."""
        words = torch.empty(len(outputs), self._panels.shape[1], dtype=torch.int32)
        _unpack(
            self._panels.numpy(), self.outputs, outputs.long().contiguous().numpy(), words.numpy()
        )
        return words.view(self._dtype)[:, : self.inputs]


def _vector_address(vector: Tensor | None, size: int) -> int:
    if vector is None:
        return 0
    if checked(vector, size) is not vector:
        raise ValueError(f"expected a contiguous float32 vector, not one of {vector.dtype}")
    return vector.data_ptr()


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
