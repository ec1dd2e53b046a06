"""Times a translator in a process of its own, so that its peak memory is its own."""

import gzip
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import click
import sacrebleu

Translate = Callable[[list[str]], list[Any]]
_WARM_UP_LINES = 8
_DEVICE = "WFSTDEC_BENCHMARK_DEVICE"

# The environment carries the device to the processes that are measured.
device_option = click.option(
    "--device",
    default="auto",
    expose_value=False,
    callback=lambda context, option, name: os.environ.update({_DEVICE: _resolved(name)}),
    help="auto takes a GPU if there is one.",
)


def _resolved(name: str) -> str:
    if name != "auto":
        return name
    # A child's peak memory starts at its parent's, so torch is kept out of this process.
    script = "import torch; print('cuda' if torch.cuda.is_available() else 'cpu', end='')"
    return subprocess.check_output([sys.executable, "-c", script], text=True)


def device() -> str:
    return os.environ[_DEVICE]


class Run(NamedTuple):
    outputs: list[Any]
    seconds: float
    megabytes: float

    @property
    def speed(self) -> float:
        return len(self.outputs) / self.seconds

    def bleu(self, references: Sequence[str], tokenize: str = "13a") -> float:
        wanted = [references[: len(self.outputs)]]
        return sacrebleu.corpus_bleu(self.outputs, wanted, tokenize=tokenize, force=True).score


def measure(
    load: Callable[[], Translate], jobs: Sequence[list[Any]], repeats: int = 1
) -> list[Run]:
    """Loads a translator in a new process, and returns its best run on each job's lines.

    A run's time leaves out loading. Its memory is the peak so far, which includes loading.
    """
    return in_own_process(_measure_here, load, jobs, repeats)


def in_own_process(function: Callable[..., Any], *arguments: object) -> Any:
    """Calls a function in a new process, so that this one holds none of the memory that it took."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _measure_here(
    load: Callable[[], Translate], jobs: Sequence[list[Any]], repeats: int
) -> list[Run]:
    translate = load()
    translate(jobs[0][:_WARM_UP_LINES])
    runs = []
    for lines in jobs:
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            outputs = translate(lines)
            times.append(time.perf_counter() - start)
        peak = peak_megabytes(resource.getrusage(resource.RUSAGE_SELF))
        runs.append(Run(outputs, min(times), peak))
    return runs


def peak_megabytes(usage: resource.struct_rusage) -> float:
    """macOS counts in bytes, and Linux in kilobytes."""
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def ours(predictors: str, **options: Any) -> Translate:
    """Loads a wfstdec decoder, as a translator for `measure`."""
    from wfstdec import Decoder

    decoder = Decoder(predictors, device=device(), **options)
    return lambda lines: [result.text for result in decoder.stream(lines)]


def read(path: Path, count: int | None = None) -> list[str]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return content.decode().removesuffix("\n").split("\n")[:count]


def print_header(*names: str) -> None:
    """Starts a Markdown table."""
    print()
    print_row(*names)
    print("|---" + "|--:" * (len(names) - 1) + "|")


def print_row(*cells: object) -> None:
    shown = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(shown), "|", flush=True)
