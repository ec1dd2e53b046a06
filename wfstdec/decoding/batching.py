"""Takes a window of input lines, sorts it into batches by length, and runs the batches."""

import itertools
import math
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch

from wfstdec.core.results import Result
from wfstdec.decoding.batch_errors import BatchBisector
from wfstdec.decoding.batch_search import BatchSearcher
from wfstdec.decoding.constraints import Constraints
from wfstdec.decoding.input_lines import Input, Skipped, Task, TaskMaker
from wfstdec.decoding.scheduling import batches_by_length, run_in_parallel
from wfstdec.decoding.split_lines import SplitLineSearcher
from wfstdec.decoding.targets import TargetForm
from wfstdec.decoding.text_warnings import LostTextWarnings, UnknownTokenWarnings
from wfstdec.options import Options

# A window holds this many batches, rounded up to a multiple of so many lines.
_BATCHES_PER_WINDOW = 16
_WINDOW_MULTIPLE = 1024


class Line(NamedTuple):
    id: int
    source: Input
    target: str | None = None


class Batcher:
    """Does the work of one call of a decoder. `size` is the usual number of lines in a window."""

    def __init__(
        self,
        task_maker: TaskMaker,
        searcher: BatchSearcher,
        constraints: Constraints,
        unknown_token_warnings: UnknownTokenWarnings,
        lost_text_warnings: LostTextWarnings,
        form: TargetForm,
        options: Options,
        device: torch.device,
    ) -> None:
        self._task_maker = task_maker
        self._searcher = searcher
        self._constraints = constraints
        self._unknown_token_warnings = unknown_token_warnings
        self._lost_text_warnings = lost_text_warnings
        self._form = form
        self._options = options
        self._device = device
        split_line_searcher = SplitLineSearcher(searcher, constraints, options)
        self._bisector = BatchBisector(split_line_searcher.solve, self._error_result)
        min_lines = options.batch_size * _BATCHES_PER_WINDOW
        self.size = _WINDOW_MULTIPLE * math.ceil(min_lines / _WINDOW_MULTIPLE)

    def stream(self, lines: Iterator[Line], window_size: int | None = None) -> Iterator[Result]:
        """Yields the results in order, and reads only one window ahead."""
        while window := list(itertools.islice(lines, window_size or self.size)):
            yield from self.in_order(window)

    def in_order(self, window: Sequence[Line]) -> list[Result]:
        results = itertools.chain.from_iterable(self.batches(window))
        return sorted(results, key=lambda result: result.id)

    def batches(
        self,
        window: Sequence[Line],
        done: Container[int] = (),
        is_assigned: Callable[[int], bool] = lambda batch: True,
    ) -> Iterator[list[Result]]:
        """Yields each batch's results as it ends.

        `is_assigned` tells by a batch's number whether this process is to run it. The lines whose
        ids are `done` are left out only after the batches are cut, so that a job that is resumed
        groups the other lines as the first run would have.
        """
        options = self._options
        prepared = [self._task_maker.make(*line, self._form) for line in window]
        skipped = [item for item in prepared if isinstance(item, Skipped) and item.line not in done]
        if skipped and is_assigned(0):
            yield [self._searcher.skipped_result(item, self._constraints) for item in skipped]
        tasks = [item for item in prepared if isinstance(item, Task)]
        self._lost_text_warnings.check(tasks, self._constraints.members)

        lengths = [task.source_length for task in tasks]
        batches = []
        for number, indices in enumerate(batches_by_length(lengths, options.batch_size)):
            batch = [tasks[index] for index in indices if tasks[index].source.line not in done]
            if batch and is_assigned(number):
                batches.append(batch)

        run_batch = partial(self._bisector.run, window=tasks)
        all_results: list[Result] = []
        for _, results in run_in_parallel(run_batch, batches, options.threads, self._device):
            all_results += results
            yield results
        self._unknown_token_warnings.check(all_results)

    def _error_result(self, task: Task, error: str) -> Result:
        return self._searcher.skipped_result(Skipped(task.source.line, error), self._constraints)
