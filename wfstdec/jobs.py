"""Decodes or scores files: reads lines, writes results, and reports the lines that fail."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from wfstdec.decoder import Decoder
from wfstdec.errors import WfstdecError
from wfstdec.forced import TargetForm
from wfstdec.formats import format_result
from wfstdec.fsts.explored import lattice_writer
from wfstdec.options import Job
from wfstdec.results import Result
from wfstdec.sentence_files import read_sentences
from wfstdec.tasks import Input
from wfstdec.textfiles import display_name, line_writer, read_lines, require_equal_lengths


def decode_file(job: Job, config: Path | None) -> int:
    """Returns the number of lines that failed, as does `score_file`."""
    decoder = Decoder(job.predictors, **job.options())
    lines: Iterable[Input] = read_sentences(job.input, job.input_format)
    if job.no_source:
        lines = [None] * decoder._system.line_count({})
    elif decoder.aligned_files:
        lines = list(lines)
        require_equal_lengths({display_name(job.input): len(lines), **decoder.aligned_files})
    is_typed = job.input is None and not job.no_source and sys.stdin.isatty()
    results = decoder.stream(
        _in_range(lines, job), first_id=job.range[0], window=1 if is_typed else None
    )
    return _write(results, job, "text", [config, *decoder._files()], is_typed)


def score_file(job: Job, config: Path | None, target: Path | None, form: TargetForm) -> int:
    if job.format == "lattice":
        raise WfstdecError("only decode writes lattices")
    if job.input is None and target is None and not job.no_source:
        raise WfstdecError("the input and the target cannot both be standard input")
    decoder = Decoder(job.predictors, **job.options())
    targets = list(read_lines(target, keep_invalid=True))
    lines: list[Input] = [None] * len(targets)
    lengths = {display_name(target): len(targets)}
    if not job.no_source:
        lines = list(read_sentences(job.input, job.input_format))
        lengths = {display_name(job.input): len(lines)} | lengths
    require_equal_lengths(lengths | decoder.aligned_files)

    def results() -> Iterator[Result]:
        parts = _in_range(lines, job), _in_range(targets, job)
        yield from decoder.score(*parts, form=form, first_id=job.range[0])

    inputs = [config, target, *decoder._files()]
    return _write(results(), job, "nbest", inputs, is_typed=False)


def _in_range(lines: Iterable[Any], job: Job) -> Iterator[Any]:
    chosen = itertools.islice(lines, *job.range)
    if first := list(itertools.islice(chosen, 1)):
        yield from first
        yield from chosen
    elif job.range[0]:
        raise WfstdecError(f"--range starts at line {job.range[0] + 1}, past the input's end")


def _write(
    results: Iterable[Result],
    job: Job,
    default_format: str,
    other_inputs: list[Path | None],
    is_typed: bool,
) -> int:
    failures = 0
    shares_screen = is_typed or (job.output is None and sys.stdout.isatty())
    with _result_writer(job, job.format or default_format, [job.input, *other_inputs]) as write:
        for result in tqdm(results, unit="line", disable=shares_screen or None, leave=False):
            failures += result.error is not None
            if note := result.error or _warning(result, job.tree):
                tqdm.write(f"line {result.id + 1}: {note}", file=sys.stderr)
            write(result)
    return failures


@contextmanager
def _result_writer(
    job: Job, form: str, inputs: list[Path | None]
) -> Iterator[Callable[[Result], None]]:
    if form == "lattice":
        with lattice_writer(job.output, inputs) as store:
            yield lambda result: store(result.id + 1, result.lattice)
        return
    with line_writer(job.output, inputs) as write_line:

        def write(result: Result) -> None:
            for line in format_result(result, form, job.tree):
                write_line(line)

        yield write


def _warning(result: Result, trees: bool) -> str | None:
    best = result.hypotheses[0]
    if any(hypothesis.proven is False for hypothesis in result.hypotheses):
        return "warning: unproven: the search ran out of nodes; raise --max-nodes"
    if trees and best.text and best.tree is None:
        return "warning: the output is not a valid tree; the predictor `wellformed` ensures one"
    return "warning: the output reached the length limit" if best.truncated else None
