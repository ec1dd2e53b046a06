"""Captures the steps of a search as CUDA graphs, and replays them.

A graph holds the addresses of its tensors. So that one graph can serve many batches, each batch
moves its tensors into the buffers that the last batch used.
"""

import logging
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from wfstdec.core.capture import Capacity, Capturable, Run, all_parts, power_of_two, run_eagerly
from wfstdec.core.devices import is_out_of_memory

_log = logging.getLogger("wfstdec")

Step = Callable[[], list[Tensor]]


class Recorder:
    """Records a step's kernels with CUDA."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        # Graphs may share their scratch memory, since a replay's outputs are copied at once.
        self._memory = torch.cuda.graph_pool_handle()

    @contextmanager
    def recording(self) -> Iterator[None]:
        """CUDA cannot capture the default stream, and libraries must warm up on the other one."""
        torch.cuda.synchronize(self._stream.device)
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.synchronize(self._stream.device)

    def record(self, step: Step) -> Step:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self._memory, capture_error_mode="thread_local")
        try:
            outputs = step()
        finally:
            graph.capture_end()

        def replay() -> list[Tensor]:
            graph.replay()
            return outputs

        return replay


class _Graph(NamedTuple):
    replay: Step
    inputs: list[Tensor]
    output_structure: pytree.TreeSpec


class GraphCache:
    """The graphs of one decoder, which serve one batch at a time."""

    def __init__(self, make_recorder: Callable[[], Recorder] | None) -> None:
        self._make_recorder = make_recorder
        self._lock = threading.Lock()
        self._graphs: _GraphSet | None = None

    @classmethod
    def for_device(cls, device: torch.device) -> Self:
        has_graphs = device.type == "cuda" and os.environ.get("WFSTDEC_PORTABLE") != "1"
        return cls(partial(Recorder, device) if has_graphs else None)

    @contextmanager
    def serving(self, batch: Capturable, kind: Hashable) -> Iterator[Run]:
        """Yields the function that runs the batch's steps. Batches of one `kind` share graphs.

        Once the block ends, the next batch may overwrite this one's tensors.
        """
        make_recorder = self._make_recorder
        if make_recorder is None or not batch.is_fixed:
            yield run_eagerly
            return
        with self._lock:
            if self._graphs is None or self._graphs.kind != kind:
                self._graphs = _GraphSet(kind, make_recorder)
            graphs = self._graphs
            # If the batch fails, the graphs go with it, so that a smaller one has their memory.
            self._graphs = None
            yield lambda function, *inputs: graphs.run(batch, function, inputs)
            if graphs.have_failed:
                self._make_recorder = None
            else:
                self._graphs = graphs


class _GraphSet:
    """A graph for each function and shape of its inputs, all over one set of buffers."""

    def __init__(self, kind: Hashable, make_recorder: Callable[[], Recorder]) -> None:
        self.kind = kind
        self.have_failed = False
        self._make_recorder = make_recorder
        self._recorder = make_recorder()
        self._buffers: list[Tensor] = []
        self._graphs: dict[Hashable, _Graph] = {}
        # How much of each capacity a call uses. A replay runs no Python, so it cannot count that.
        self._usage: dict[Hashable, list[int]] = {}

    def run(self, batch: Capturable, function: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        """Runs a call eagerly the first time, captures it the second time, and then replays it."""
        if self.have_failed:
            return function(*inputs)
        tensors, structure = pytree.tree_flatten(inputs)
        key = (function.__qualname__, *(tensor.shape for tensor in tensors))
        capacities = [part for part in all_parts(batch) if isinstance(part, Capacity)]
        if key not in self._usage:
            before = [capacity.used for capacity in capacities]
            result = function(*inputs)
            self._usage[key] = [
                capacity.used - used for capacity, used in zip(capacities, before, strict=True)
            ]
            return result

        for capacity, usage in zip(capacities, self._usage[key], strict=True):
            capacity.reserve(usage)
        self._move_into_buffers([part for part in all_parts(batch) if isinstance(part, Tensor)])
        if key not in self._graphs:
            graph = self._try_to_capture(function, tensors, structure, capacities)
            if graph is None:
                return function(*inputs)
            self._graphs[key] = graph

        graph = self._graphs[key]
        _copy(graph.inputs, tensors)
        outputs = [output.clone() for output in graph.replay()]
        for capacity, usage in zip(capacities, self._usage[key], strict=True):
            capacity.used += usage
        return pytree.tree_unflatten(outputs, graph.output_structure)

    def _move_into_buffers(self, tensors: list[Tensor]) -> None:
        """Copies each tensor into its buffer, and makes it a view of that buffer.

        A buffer that must grow gets another address, so the graphs are dropped.
        """
        if not self._buffers:
            self._buffers = [tensor.new_empty(0) for tensor in tensors]
        for index, (tensor, buffer) in enumerate(zip(tensors, self._buffers, strict=True)):
            if tensor.data_ptr() == buffer.data_ptr():
                continue
            shape = _shape_to_hold(tensor, buffer)
            if shape != buffer.shape:
                self._forget_graphs()
                buffer = tensor.new_empty(shape)
                self._buffers[index] = buffer
            buffer.zero_()
            buffer[tuple(map(slice, tensor.shape))] = tensor
            tensor.set_(buffer.untyped_storage(), 0, buffer.shape, buffer.stride())

    def _forget_graphs(self) -> None:
        if self._graphs:
            self._graphs = {}
            # PyTorch cannot use a pool of memory again once its last graph has gone.
            self._recorder = self._make_recorder()

    def _try_to_capture(
        self,
        function: Callable[..., Any],
        tensors: list[Tensor],
        structure: pytree.TreeSpec,
        capacities: list[Capacity],
    ) -> _Graph | None:
        """Captures a call and checks a replay of it. The batch is left as it was."""
        inputs = [tensor.clone() for tensor in tensors]
        saved = [buffer.clone() for buffer in self._buffers]
        used = [capacity.used for capacity in capacities]

        def call() -> Any:
            return function(*pytree.tree_unflatten(inputs, structure))

        def undo() -> None:
            _copy(inputs, tensors)
            _copy(self._buffers, saved)
            for capacity, count in zip(capacities, used, strict=True):
                capacity.used = count

        try:
            with self._recorder.recording():
                outputs, output_structure = pytree.tree_flatten(call())
                expected = [output.clone() for output in outputs]
                undo()
                replay = self._recorder.record(lambda: pytree.tree_leaves(call()))
                undo()
                if not _all_close(replay(), expected):
                    raise RuntimeError("its first replay differs from the step itself")
            return _Graph(replay, inputs, output_structure)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            reason = str(error).partition("\n")[0]
            _log.warning(f"warning: decoding goes on without CUDA graphs, and is slower: {reason}")
            self.have_failed = True
            return None
        finally:
            undo()


def _shape_to_hold(tensor: Tensor, buffer: Tensor) -> torch.Size:
    """An axis that has outgrown its buffer is rounded up, so that it seldom does so again."""
    if not buffer.numel():
        return tensor.shape
    sizes = zip(tensor.shape, buffer.shape, strict=True)
    return torch.Size(held if needed <= held else power_of_two(needed) for needed, held in sizes)


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def _all_close(actual: list[Tensor], expected: list[Tensor]) -> bool:
    matches = [
        torch.isclose(one, other, atol=1e-4) if one.is_floating_point() else one == other
        for one, other in zip(actual, expected, strict=True)
    ]
    return bool(torch.stack([match.all() for match in matches]).all())
