"""Measures long jobs from the shell: growth with the input, two processes, and a large corpus."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
from measuring import device, device_option, peak_megabytes, print_header, print_row, read

TORCHRUN = ["-m", "torch.distributed.run", "--nnodes=1", "--nproc-per-node=2"]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
data_option = click.option("--data", required=True, type=Path, help="Holds enja/.")


def timed(*arguments: object, launcher: tuple[str, ...] = ()) -> tuple[float, int]:
    """Runs a wfstdec command, and returns its seconds with loading and its peak memory in MB."""
    command = [sys.executable, *launcher, "-m", "wfstdec", *arguments, "--device", device()]
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)))
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException("the command failed")
    return time.perf_counter() - start, int(peak_megabytes(usage))


def repeated(source: Path, count: int, path: Path) -> Path:
    """Writes `count` lines to `path`, going round those of `source`."""
    lines = itertools.islice(itertools.cycle(read(source)), count)
    with path.open("w", encoding="utf-8") as stream:
        stream.writelines(f"{line}\n" for line in lines)
    return path


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@data_option
@device_option
@click.option("--lines", default=100_000, help="Lines of the long job. The short one has a tenth.")
def decoding(data: Path, lines: int) -> None:
    """Decodes a short job and a long one, and the long one again in two processes."""
    command = "decode", "--predictors", "nmt:demo-plain", "--threads", 1
    runs = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count, processes in ((lines // 10, 1), (lines, 1), (lines, 2)):
            source = repeated(data / "enja/train.ja.gz", count, folder / "source")
            files = "-i", source, "-o", folder / f"{count}-{processes}"
            launcher = (*TORCHRUN, *LOOPBACK) if processes > 1 else ()
            runs[count, processes] = timed(*command, *files, launcher=launcher)
        one, two = (read(folder / f"{lines}-{processes}") for processes in (1, 2))
    print_header("Lines", "Processes", "Seconds", "Peak MB")
    for job, run in runs.items():
        print_row(*job, *run)
    print(f"\n{sum(a != b for a, b in zip(one, two, strict=True))} lines differ between 1 and 2")


@main.command()
@data_option
@device_option
@click.option("--pairs", default=10_000_000)
def corpus(data: Path, pairs: int) -> None:
    """Starts a training run, and makes ten updates. Subwords are learnt from the original text."""
    print_header("Pairs", "Seconds", "Peak MB")
    for count in (50_000, pairs):
        with tempfile.TemporaryDirectory() as name:
            enja = (data / "enja").resolve()
            keys = []
            for side, language in (("source", "ja"), ("target", "en")):
                path = repeated(enja / f"train.{language}.gz", count, Path(name) / language)
                keys += ["--set", f"{side}.train={path}"]
            run = "--data", enja, "--out", Path(name) / "run", "--max-updates", 10, "--threads", 1
            print_row(count, *timed("train", "enja/lecture-transformer", *run, *keys))


if __name__ == "__main__":
    main()
