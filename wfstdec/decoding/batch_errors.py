"""Bisects a batch that raises an exception, so that only the lines which cause it fail."""

from collections.abc import Callable, Sequence

from wfstdec.core.devices import is_out_of_memory
from wfstdec.core.results import Result
from wfstdec.decoding.input_lines import Task
from wfstdec.errors import WfstdecError

# About this many other lines are tried, to tell a bad line from a bad predictor.
_CONTROL_LINES = 3


class BatchBisector:
    """Halves a batch that raises, down to single lines, which get an `error_result`.

    A line is blamed only if another still works. Otherwise the fault lies in a predictor or the
    device, and would fail every line, so it is raised.
    """

    def __init__(
        self,
        solve: Callable[[list[Task]], list[Result]],
        error_result: Callable[[Task, str], Result],
    ) -> None:
        self._solve = solve
        self._error_result = error_result
        self._last_working: Task | None = None

    def run(self, batch: list[Task], window: Sequence[Task]) -> list[Result]:
        """If no line has worked yet, others of the batch's `window` serve as controls."""
        try:
            results = self._solve(batch)
            self._last_working = batch[-1]
            return results
        except Exception as error:
            if len(batch) == 1:
                return [self._blame_or_raise(batch[0], error, window)]
        # This is outside the handler, since the traceback holds the batch's memory.
        half = len(batch) // 2
        return self.run(batch[:half], window) + self.run(batch[half:], window)

    def _blame_or_raise(self, task: Task, error: Exception, window: Sequence[Task]) -> Result:
        if is_out_of_memory(error):
            message = "out of memory, even on its own: lower --beam or --max-length"
            return self._error_result(task, message)
        if self._last_working is None:
            controls = window[:: max(1, len(window) // _CONTROL_LINES)]
        else:
            controls = [self._last_working]
        if not any(self._works(control) for control in controls if control is not task):
            raise error
        message = str(error)
        if not isinstance(error, WfstdecError):
            message = f"{type(error).__name__}: {message}"
        return self._error_result(task, " ".join(message.split()))

    def _works(self, task: Task) -> bool:
        try:
            self._solve([task])
        except Exception:
            return False
        self._last_working = task
        return True
