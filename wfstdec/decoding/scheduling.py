"""Cuts lines into batches of similar length, and keeps every core busy with them."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

import torch

from wfstdec.core.threads import ThreadShare

Item = TypeVar("Item")
Output = TypeVar("Output")

# Batches of lines longer than this hold fewer lines, which bounds their memory.
_TOKENS_PER_LINE = 48
# The Python between tensor operations holds the interpreter lock, so more workers only queue.
_MAX_WORKERS = 4


def run_in_batches(
    work: Callable[[list[Item]], list[Output]],
    items: Sequence[Item],
    lengths: Sequence[int],
    batch_size: int,
    threads: int | None,
    device: torch.device,
) -> list[Output]:
    """Runs `work` on batches of similar length, and returns its outputs in the items' order."""
    indices_by_batch = batches_by_length(lengths, batch_size)
    batches = [[items[index] for index in indices] for indices in indices_by_batch]
    by_index: dict[int, Output] = {}
    for number, outputs in run_in_parallel(work, batches, threads, device):
        by_index.update(zip(indices_by_batch[number], outputs, strict=True))
    return [by_index[index] for index in range(len(items))]


def run_in_parallel(
    work: Callable[[Item], Output],
    batches: Sequence[Item],
    threads: int | None,
    device: torch.device,
) -> Iterator[tuple[int, Output]]:
    """Yields each batch's number and output as it ends.

    On a CPU, several run at once: a step's tensors are too small to share out well.
    """
    usual_threads = torch.get_num_threads()
    threads = threads or usual_threads
    workers = min(threads, len(batches), _MAX_WORKERS if device.type == "cpu" else 1)
    share = ThreadShare(threads, workers, len(batches))

    def run(number: int) -> tuple[int, Output]:
        if torch.get_num_threads() != threads // workers:
            torch.set_num_threads(threads // workers)
        with torch.inference_mode(), share.running(number):
            return number, work(batches[number])

    pool = ThreadPoolExecutor(max(workers, 1))
    is_interrupted = False
    try:
        if workers > 1:
            futures = [pool.submit(run, number) for number in range(len(batches))]
            for future in as_completed(futures):
                yield future.result()
        else:
            yield from map(run, range(len(batches)))
    except KeyboardInterrupt:
        is_interrupted = True
        raise
    finally:
        pool.shutdown(wait=not is_interrupted, cancel_futures=True)
        torch.set_num_threads(usual_threads)


def batches_by_length(lengths: Sequence[int], batch_size: int) -> list[list[int]]:
    """Returns each batch's indices. The longest go first, so that workers end close together."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    batches = []
    start = 0
    while start < len(order):
        longest = max(lengths[order[start]], _TOKENS_PER_LINE)
        max_size = max(1, batch_size * _TOKENS_PER_LINE // longest)
        # Batches are made even: with room for 64, 70 lines go as 35 and 35.
        remaining = len(order) - start
        batch_count = math.ceil(remaining / max_size)
        size = math.ceil(remaining / batch_count)
        batches.append(order[start : start + size])
        start += size
    return batches


def chunks(items: Sequence[Item], size: int) -> Iterator[list[Item]]:
    """Yields the items in order, `size` at a time."""
    for start in range(0, len(items), size):
        yield list(items[start : start + size])
