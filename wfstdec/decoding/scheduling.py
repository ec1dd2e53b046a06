"""Cuts lines into batches of similar length, and keeps every core busy with them."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

import torch

from wfstdec.core.threads import ThreadShare

Item = TypeVar("Item")
Answer = TypeVar("Answer")

# Batches of lines longer than this hold fewer lines, which bounds their memory.
_TOKENS_PER_LINE = 48
# The Python between tensor operations holds the interpreter lock, so more workers only queue.
_MAX_WORKERS = 4


def run_in_batches(
    work: Callable[[list[Item]], list[Answer]],
    items: Sequence[Item],
    lengths: Sequence[int],
    batch_size: int,
    threads: int | None,
    device: torch.device,
) -> list[Answer]:
    """Answers the items in their own order."""
    batches, by_index = batches_by_length(lengths, batch_size), dict[int, Answer]()
    groups = [[items[index] for index in batch] for batch in batches]
    for number, answers in side_by_side(work, groups, threads, device):
        by_index.update(zip(batches[number], answers, strict=True))
    return [by_index[index] for index in range(len(items))]


def side_by_side(
    work: Callable[[Item], Answer],
    batches: Sequence[Item],
    threads: int | None,
    device: torch.device,
) -> Iterator[tuple[int, Answer]]:
    """Each batch's number and answer, as it ends.

    On a CPU, several run at once: a step's tensors are too small to share out well.
    """
    usual_threads = torch.get_num_threads()
    threads = threads or usual_threads
    workers = min(threads, len(batches), _MAX_WORKERS if device.type == "cpu" else 1)
    share = ThreadShare(threads, workers, len(batches))

    def answer(number: int) -> tuple[int, Answer]:
        if torch.get_num_threads() != threads // workers:
            torch.set_num_threads(threads // workers)
        with torch.inference_mode(), share.running(number):
            return number, work(batches[number])

    pool, waits = ThreadPoolExecutor(max(workers, 1)), True
    try:
        if workers > 1:
            pending = [pool.submit(answer, number) for number in range(len(batches))]
            yield from (each.result() for each in as_completed(pending))
        else:
            yield from map(answer, range(len(batches)))
    except KeyboardInterrupt:
        waits = False
        raise
    finally:
        pool.shutdown(waits, cancel_futures=True)
        torch.set_num_threads(usual_threads)


def batches_by_length(lengths: Sequence[int], batch_size: int) -> list[list[int]]:
    """Longest first, so that the workers finish close together."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    batches, start = [], 0
    while left := len(order) - start:
        most = batch_size * _TOKENS_PER_LINE // max(lengths[order[start]], _TOKENS_PER_LINE)
        size = math.ceil(left / math.ceil(left / max(most, 1)))
        batches.append(order[start : start + size])
        start += size
    return batches
