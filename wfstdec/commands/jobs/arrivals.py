"""Cuts the input into windows. From a pipe or a terminal, a window holds what has arrived."""

import io
import itertools
import os
import queue
import stat
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

Item = TypeVar("Item")

# A window ends after this long a silence, or once its first line has waited this long.
_SILENCE_SECONDS = 0.03
_MAX_WAIT_SECONDS = 1.0


def is_live(path: Path | None) -> bool:
    """Tells whether a read may have to wait for a writer. None is standard input."""
    try:
        status = path.stat() if path else os.fstat(sys.stdin.fileno())
    except (OSError, io.UnsupportedOperation):
        return False
    return not stat.S_ISREG(status.st_mode)


def full_windows(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    items = iter(items)
    while window := list(itertools.islice(items, size)):
        yield window


def arrived_windows(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yields the items that have arrived, without waiting for a window to fill.

    No window spans two of `full_windows`, so a pause changes the batches only near it.
    """
    arrived: queue.Queue[Any] = queue.Queue(size)
    # Python aborts at its exit if it frees standard input while a thread is reading it.
    threading.Thread(target=_read, args=(items, arrived, sys.stdin), daemon=True).start()
    count = 0
    while True:
        window: list[Item] = []
        item = arrived.get()
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        while not isinstance(item, Exception):
            window.append(item)
            count += 1
            if count % size == 0 or (arrived.empty() and time.monotonic() > deadline):
                break
            try:
                item = arrived.get(timeout=_SILENCE_SECONDS)
            except queue.Empty:
                break
        if window:
            yield window
        if isinstance(item, StopIteration):
            return
        if isinstance(item, Exception):
            raise item


def _read(items: Iterable[Any], arrived: queue.Queue[Any], kept_alive: object) -> None:
    """Queues the items, and then the exception that ended them. A clean end is `StopIteration`."""
    try:
        for item in items:
            arrived.put(item)
        arrived.put(StopIteration())
    except Exception as error:
        arrived.put(error)
