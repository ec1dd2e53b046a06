"""Runs all the layers of an encoder or a decoder step in one compiled call.

For one sentence, the Python between the kernels would take as long as the kernels.
Shapes: N rows, L layers, B blocks in each, W width, A = H * D the width of attention.
"""

import ctypes
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numba
import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor

from wfstdec.core.kernels.cpu import Array, compiled
from wfstdec.core.kernels.cpu_attention import ATTENTION_JOB, Attention
from wfstdec.core.kernels.jobs import checked, launch, openmp, pointer
from wfstdec.core.kernels.panels import Normalisation, Panels
from wfstdec.core.kernels.portable_attention import BlockTable
from wfstdec.core.kernels.products import PRODUCT_JOB
from wfstdec.core.threads import kernel_threads

# A norm and two products, with attention between them or, in a layer's last block, a ReLU.
Block = tuple[Normalisation, Panels, Panels]
_JOB_BYTES = PRODUCT_JOB.itemsize


class CompiledLayers:
    """A layer's blocks are self-attention, in a decoder cross-attention, and feed-forward."""

    def __init__(
        self, layers: Sequence[Sequence[Block]], heads: int, size: int, bias: Tensor | None
    ) -> None:
        # The jobs have only the addresses of the weights, so those are kept here.
        self._layers = layers
        self._heads = heads
        self._size = size
        self._bias = bias
        self._width = layers[0][0][1].inputs
        self._inner_width = max(first.outputs for _, first, _ in chain.from_iterable(layers))
        jobs = []
        for layer in layers:
            for number, (norm, first, second) in enumerate(layer):
                is_feed_forward = number == len(layer) - 1
                middle = first.outputs if is_feed_forward else heads * size
                # Self-attention projects to queries, keys and values at once.
                projected = 3 * middle if number == 0 else middle
                sizes = first.inputs, first.outputs, second.inputs, second.outputs
                if sizes != (self._width, projected, middle, self._width):
                    raise ValueError(f"the products of a block do not fit together: {sizes}")
                jobs += [first.job(relu=is_feed_forward, norm=norm), second.job()]
        self._jobs = b"".join(map(bytes, jobs))

    def encode(self, states: Tensor, table: BlockTable) -> Tensor:
        """Each row attends to the rows that the table lists for it."""
        attention = Attention(table, self._heads, self._size, self._bias)
        no_memories = [[0] for _ in self._layers]
        return self._run(states, [attention], no_memories, slots=0)

    def step(
        self,
        states: Tensor,
        prefixes: BlockTable,
        caches: Sequence[Tensor],
        sources: BlockTable,
        source_memories: Sequence[Tensor],
    ) -> Tensor:
        """Writes each row's keys and values to each layer's cache, at its slot: `prefixes.rows`."""
        attentions = [
            Attention(prefixes, self._heads, self._size, self._bias),
            Attention(sources, self._heads, self._size, None),
        ]
        memories = [
            [self._address(cache), self._address(memory)]
            for cache, memory in zip(caches, source_memories, strict=True)
        ]
        return self._run(states, attentions, memories, min(cache.shape[0] for cache in caches))

    def _address(self, memory: Tensor) -> int:
        has_width = memory.shape[1] == 2 * self._heads * self._size
        if not (has_width and memory.dtype is torch.float32 and memory.is_contiguous()):
            raise ValueError("expected contiguous keys and values in float32")
        return memory.data_ptr()

    def _run(
        self, states: Tensor, attentions: list[Attention], memories: list[list[int]], slots: int
    ) -> Tensor:
        count = attentions[0].job.count
        states = checked(states, count, self._width)
        if len(memories) != len(self._layers) or len(attentions) != len(self._layers[0]) - 1:
            raise ValueError("every attention block needs a table and a memory")
        results = torch.empty(2, count, self._width, dtype=torch.float32)
        inner = torch.empty(count, self._inner_width, dtype=torch.float32)
        mixed = torch.empty(count, self._heads * self._size, dtype=torch.float32)
        # Kernels write to their jobs, and other threads may be running these layers too.
        jobs = ctypes.create_string_buffer(self._jobs)
        last = _run_blocks(
            ctypes.addressof(jobs),
            np.array([ctypes.addressof(attention.job) for attention in attentions]),
            np.array(memories),
            slots,
            states.data_ptr(),
            results.data_ptr(),
            inner.data_ptr(),
            mixed.data_ptr(),
            kernel_threads(),
            openmp(),
        )
        return results[last]


@compiled
def _run_blocks(
    products: int,  # the address of (L, B, 2) jobs
    attentions: Array,  # (B - 1,) addresses of jobs
    memories: Array,  # (L, B - 1) addresses, or 0 where the rows attend to each other
    slots: int,  # how many a cache has
    states: int,  # (N, W)
    results: int,  # (2, N, W)
    inner: int,  # room for the outputs of a block's first product
    mixed: int,  # (N, A)
    threads: int,
    parallel: int,  # see `jobs.openmp`
) -> int:
    """Blocks write to the two `results` in turn. Returns the one that was written last."""
    count = numba.carray(pointer(attentions[0]), 1, ATTENTION_JOB)[0].count
    result_index = 1
    for layer in range(len(memories)):
        for block in range(len(attentions) + 1):
            first, second = numba.carray(pointer(products), 2, PRODUCT_JOB)
            first.count = count
            first.states = states
            first.products = inner
            launch(products, threads, parallel)
            second.states = inner
            if block < len(attentions):
                attention = numba.carray(pointer(attentions[block]), 1, ATTENTION_JOB)[0]
                memory = memories[layer, block]
                attention.queries = inner
                attention.query_stride = first.outputs
                attention.memory = memory if memory else inner
                attention.memory_stride = 2 * second.inputs if memory else first.outputs
                attention.mixed = mixed
                if memory and block == 0:
                    _write_cache(attention, slots)
                launch(attentions[block], threads, parallel)
                second.states = mixed
            result_index = 1 - result_index
            second.count = count
            second.residual = states
            second.products = results + 4 * result_index * count * second.outputs
            launch(products + _JOB_BYTES, threads, parallel)
            states = second.products
            products += 2 * _JOB_BYTES
    return result_index


@numba.njit(inline="always")
def _write_cache(job: Any, slot_count: int) -> None:
    """Copies the keys and values that follow each query into that row's slot."""
    slots = numba.carray(pointer(job.rows), job.count, np.int64)
    projected = numba.carray(pointer(job.queries), (job.count, job.query_stride), f32)
    cache = numba.carray(pointer(job.memory), (slot_count, job.memory_stride), f32)
    for row, slot in enumerate(slots):
        if not 0 <= slot < slot_count:
            raise IndexError("a slot is outside the cache")
        keys_and_values = projected[row, job.query_stride - job.memory_stride :]
        for index in range(job.memory_stride):
            cache[slot, index] = keys_and_values[index]
