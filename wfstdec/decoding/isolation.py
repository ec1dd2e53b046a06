"""Keeps a batch's failure to the lines that cause it."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from wfstdec.core.devices import is_out_of_memory
from wfstdec.errors import WfstdecError

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_WITNESSES = 3


class Isolating(Generic[Item, Answer]):
    """Halves a batch that raises, down to single lines, which are then `failed`.

    A line is blamed only if another still works. Otherwise the fault lies in a predictor or the
    device, and would fail every line, so it is raised.
    """

    def __init__(
        self, work: Callable[[list[Item]], list[Answer]], failed: Callable[[Item, str], Answer]
    ) -> None:
        self._work, self._failed = work, failed
        self._sound: list[Item] = []

    def answer(self, batch: list[Item], others: Sequence[Item]) -> list[Answer]:
        """`others` may be tried, if no line has worked yet."""
        try:
            answers = self._work(batch)
            self._sound = batch[-1:]
            return answers
        except Exception as error:
            if len(batch) == 1:
                return [self._blamed(batch[0], error, others)]
        # Outside the handler, since the traceback holds the batch's memory.
        half = len(batch) // 2
        return self.answer(batch[:half], others) + self.answer(batch[half:], others)

    def _blamed(self, item: Item, error: Exception, others: Sequence[Item]) -> Answer:
        if is_out_of_memory(error):
            return self._failed(
                item, "out of memory, even on its own: lower --beam or --max-length"
            )
        spread = others[:: max(1, len(others) // _WITNESSES)]
        if not any(self._works(each) for each in self._sound or spread if each is not item):
            raise error
        kind = "" if isinstance(error, WfstdecError) else f"{type(error).__name__}: "
        return self._failed(item, " ".join(f"{kind}{error}".split()))

    def _works(self, item: Item) -> bool:
        try:
            self._work([item])
        except Exception:
            return False
        self._sound = [item]
        return True
