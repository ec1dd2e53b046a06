"""Answers a window of lines at a time, which it sorts into batches."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

import torch

from wfstdec.core.results import Result
from wfstdec.decoding.advice import Coverage
from wfstdec.decoding.constraints import Constraints
from wfstdec.decoding.isolation import Isolating
from wfstdec.decoding.losses import LossWarnings
from wfstdec.decoding.scheduling import batches_by_length, side_by_side
from wfstdec.decoding.sentences import SentenceSolver
from wfstdec.decoding.solver import Solver
from wfstdec.decoding.targets import TargetForm
from wfstdec.decoding.tasks import Input, Skipped, Task, TaskMaker
from wfstdec.options import Options

_LINES, _BATCHES = 1024, 16


class Line(NamedTuple):
    id: int
    source: Input
    target: str | None = None


class Windows:
    """Does one call's work. `size` is the usual number of lines in a window."""

    def __init__(
        self,
        maker: TaskMaker,
        solver: Solver,
        constraints: Constraints,
        coverage: Coverage,
        losses: LossWarnings,
        form: TargetForm,
        options: Options,
        device: torch.device,
    ) -> None:
        self._maker, self._solver, self._constraints = maker, solver, constraints
        self._coverage, self._form, self._options, self._device = coverage, form, options, device
        self._losses = losses
        self._isolating = Isolating[Task, Result](
            SentenceSolver(solver, constraints, options).solve,
            lambda task, error: solver.unsearched(Skipped(task.source.line, error), constraints),
        )
        self.size = _LINES * math.ceil(options.batch_size * _BATCHES / _LINES)

    def in_order(self, window: Sequence[Line]) -> list[Result]:
        return sorted((each for own in self.batches(window) for each in own), key=lambda r: r.id)

    def batches(
        self,
        window: Sequence[Line],
        done: Container[int] = (),
        takes: Callable[[int], bool] = lambda batch: True,
    ) -> Iterator[list[Result]]:
        """The results of the batches that it `takes`, by their numbers, as each ends.

        The lines that are `done` still shape the batches, so the rest are rounded as if none were.
        """
        options = self._options
        prepared = [self._maker.make(*line, self._form) for line in window]
        skipped = [own for own in prepared if isinstance(own, Skipped) and own.line not in done]
        if skipped and takes(0):
            yield [self._solver.unsearched(each, self._constraints) for each in skipped]
        tasks = [each for each in prepared if isinstance(each, Task)]
        self._losses.check(tasks, self._constraints.members)
        cut = batches_by_length([task.source_length for task in tasks], options.batch_size)
        left = [
            [tasks[index] for index in batch if tasks[index].source.line not in done]
            for number, batch in enumerate(cut)
            if takes(number)
        ]
        found: list[Result] = []
        for _, results in side_by_side(
            lambda batch: self._isolating.answer(batch, tasks),
            list(filter(None, left)),
            options.threads,
            self._device,
        ):
            found += results
            yield results
        self._coverage.check(found)
