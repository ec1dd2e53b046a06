"""Measures long jobs from the shell: growth with the input, two processes, and large corpora."""

import filecmp
import itertools
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
from measuring import device, device_option, peak_megabytes, print_header, print_row, read

TORCHRUN = ["-m", "torch.distributed.run", "--nnodes=1", "--nproc-per-node=2"]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
data_option = click.option("--data", required=True, type=Path, help="Holds enja/ and multi30k/.")


def started(*arguments: object, launcher: tuple[str, ...] = ()) -> subprocess.Popen[bytes]:
    return subprocess.Popen([sys.executable, *launcher, "-m", "wfstdec", *map(str, arguments)])


def usage_of(process: subprocess.Popen[bytes]) -> resource.struct_rusage:
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException("the command failed")
    return usage


def timed(*arguments: object, launcher: tuple[str, ...] = ()) -> tuple[float, int]:
    """Runs a wfstdec command, and returns its seconds with loading and its peak memory in MB."""
    start = time.perf_counter()
    usage = usage_of(started(*arguments, "--device", device(), launcher=launcher))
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


@main.command()
@data_option
@click.option("--times", default=10, help="The copies of Multi30k in the large corpus.")
def annotation(data: Path, times: int) -> None:
    """Parses Multi30k's German whole, then with a kill half way, and then many times over."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def annotate(copies: int, out: str) -> subprocess.Popen[bytes]:
            files = [numbered_copies(data, language, copies, folder) for language in ("en", "de")]
            return started("annotate", *files, "--out", folder / out, "--source-parser", "none")

        usages = {1: usage_of(annotate(1, "whole"))}
        half = (folder / "whole/train.de.ptb").stat().st_size // 2
        process, growing = annotate(1, "killed"), folder / "killed/train.de.ptb"
        while process.poll() is None and not (growing.exists() and growing.stat().st_size > half):
            time.sleep(0.01)
        process.kill()
        process.wait()
        usage_of(annotate(1, "killed"))
        names = [path.name for path in (folder / "whole").glob("[!.]*")]
        same, _, _ = filecmp.cmpfiles(folder / "whole", folder / "killed", names, shallow=False)
        usages[times] = usage_of(annotate(times, "large"))

        print_header("Copies", "CPU seconds", "Peak MB")
        for copies, usage in usages.items():
            print_row(copies, round(usage.ru_utime + usage.ru_stime), int(peak_megabytes(usage)))
        print(f"\n{len(same)} of {len(names)} files are the same after a kill")
        print("{} of {} trees have their line's tokens".format(*matching_trees(folder / "whole")))


def numbered_copies(data: Path, language: str, copies: int, folder: Path) -> Path:
    """Each line of a later copy gains a word of its own, so that the vocabulary grows too."""
    lines = read(data / f"multi30k/train.{language}.gz")
    path = folder / f"raw.{language}"
    with path.open("w", encoding="utf-8") as stream:
        for copy, (number, line) in itertools.product(range(copies), enumerate(lines)):
            stream.write(f"{line} x{copy}y{number}\n" if copy else f"{line}\n")
    return path


def matching_trees(corpus: Path) -> tuple[int, int]:
    from wfstdec import read_sentences

    matches = []
    for split in ("train", "dev", "test"):
        trees = read_sentences(corpus / f"{split}.de.ptb")
        pairs = zip(trees, read(corpus / f"{split}.de.tok"), strict=True)
        matches += [" ".join(tree.words) == tokens for tree, tokens in pairs]
    return sum(matches), len(matches)


if __name__ == "__main__":
    main()
