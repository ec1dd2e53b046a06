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

# The environment carries it to the processes that are measured.
device_option = click.option(
    "--device",
    default="auto",
    expose_value=False,
    callback=lambda context, option, name: os.environ.update({_DEVICE: _resolved(name)}),
    help="auto takes a GPU if there is one.",
)


def _resolved(name: str) -> str:
    # A child's peak memory starts at its parent's, so torch is kept out of this process.
    script = "import torch; print('cuda' if torch.cuda.is_available() else 'cpu', end='')"
    return (
        subprocess.check_output([sys.executable, "-c", script], text=True)
        if name == "auto"
        else name
    )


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
    """The best time of each job, without loading. Memory is the peak so far, with loading."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_here, load, jobs, repeats).result()


def _measure_here(
    load: Callable[[], Translate], jobs: Sequence[list[Any]], repeats: int
) -> list[Run]:
    translate, runs = load(), []
    translate(jobs[0][:_WARM_UP_LINES])
    for lines in jobs:
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            outputs = translate(lines)
            times.append(time.perf_counter() - start)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        runs.append(Run(outputs, min(times), peak / (2**20 if sys.platform == "darwin" else 2**10)))
    return runs


def ours(predictors: str, **options: Any) -> Translate:
    from wfstdec import Decoder

    decoder = Decoder(predictors, device=device(), **options)
    return lambda lines: [result.text for result in decoder.stream(lines)]


def read(path: Path, count: int | None = None) -> list[str]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return content.decode().removesuffix("\n").split("\n")[:count]


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|---" + "|--:" * (len(names) - 1) + "|")


def print_row(*cells: object) -> None:
    shown = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(shown), "|", flush=True)
