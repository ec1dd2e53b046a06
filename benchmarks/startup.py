"""Measures the wait for a first translation from the shell, against `import torch` alone."""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

import click
from measuring import device, device_option, print_header, print_row


class Times(NamedTuple):
    """The seconds until the first line of output and until the exit, and the CPU seconds."""

    output: float
    exit: float
    cpu: float


def timed(arguments: list[str], variables: dict[str, str]) -> Times:
    command = [sys.executable, *arguments]
    environment = os.environ | variables
    # An installed package has its bytecode.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    start = time.perf_counter()
    cpu = _children_cpu()
    with subprocess.Popen(command, env=environment, **pipes) as process:
        process.stdin.write("彼は医者です。\n".encode())
        process.stdin.close()
        process.stdout.readline()
        output = time.perf_counter() - start
        process.stdout.read()
    if process.returncode:
        raise click.ClickException(f"{' '.join(command)} failed")
    return Times(output, time.perf_counter() - start, _children_cpu() - cpu)


def median_times(runs: Sequence[Times]) -> Times:
    return Times(*map(statistics.median, zip(*runs, strict=True)))


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@click.command(help=__doc__)
@click.option("--repeats", default=7, help="The median of this many times counts.")
@device_option
def main(repeats: int) -> None:
    decode = ["-m", "wfstdec", "decode", "--predictors", "nmt:demo-plain", "--device", device()]
    default_name = "`decode`, with Numba" if find_spec("numba") else "`decode`"
    commands = {
        "`import torch`": (["-c", "import torch; print(flush=True)"], {}),
        default_name: (decode, {}),
        "`decode`, portable": (decode, {"WFSTDEC_PORTABLE": "1"}),
    }
    # This fills the caches of files, bytecode and kernels.
    timed(decode, {})
    # The commands take turns, so that a slow spell of the machine hits them alike.
    rounds = [[timed(*command) for command in commands.values()] for _ in range(repeats)]
    medians = [median_times(runs) for runs in zip(*rounds, strict=True)]
    print_header("Command", "Seconds to output", "More", "To exit", "More", "CPU seconds", "More")
    for name, times in zip(commands, medians, strict=True):
        cells = []
        for seconds, baseline in zip(times, medians[0], strict=True):
            cells += [seconds, seconds - baseline]
        print_row(name, *cells)


if __name__ == "__main__":
    main()
