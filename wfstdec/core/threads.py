"""Lets a batch's compiled kernels take over the cores of batches that have ended.

Their results do not depend on the number of threads, so timing changes no score.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch


class ThreadShare:
    """Shares `threads` between batches, of which at most `workers` run at once."""

    def __init__(self, threads: int, workers: int, batches: int) -> None:
        self._threads = threads
        self._workers = workers
        self._unfinished = set(range(batches))

    @property
    def per_batch(self) -> int:
        return self._threads // min(self._workers, len(self._unfinished))

    @contextmanager
    def running(self, batch: int) -> Iterator[None]:
        previous = _share.set(self)
        try:
            yield
        finally:
            _share.reset(previous)
            self._unfinished.remove(batch)


_share: ContextVar[ThreadShare | None] = ContextVar("share", default=None)


def kernel_threads() -> int:
    """How many threads the current batch may give to a kernel."""
    share = _share.get()
    return share.per_batch if share else torch.get_num_threads()
