"""Writes results in order, and reports progress and the lines that fail."""

import base64
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import pynini
from tqdm import tqdm

from wfstdec.commands.formats import format_result
from wfstdec.commands.jobs.identity import chained
from wfstdec.core.results import Result
from wfstdec.fsts.build.explored import lattice_writer
from wfstdec.options import Job
from wfstdec.text.files import line_writer

_SECONDS_BETWEEN_REPORTS = 60


class Entry(NamedTuple):
    """A result as it is written. `checksum` is that of its input."""

    id: int
    checksum: int
    failed: bool
    message: str | None
    lines: list[str]

    @classmethod
    def of(cls, result: Result, checksum: int, form: str, trees: bool) -> "Entry":
        if form == "lattice":
            lines = [base64.b64encode(result.lattice.write_to_string()).decode()]
        else:
            lines = format_result(result, form, trees)
        message = result.error or _warning(result, trees)
        return cls(result.id, checksum, result.error is not None, message, lines)


class Output:
    def __init__(self, store: Callable[[Entry], None], bar: tqdm, first: int) -> None:
        self._store, self._bar, self._first = store, bar, first
        self._reported = time.monotonic()
        self.next_id, self.failures, self.checksum = first, 0, 0

    def write(self, entry: Entry) -> None:
        if entry.message:
            tqdm.write(f"line {entry.id + 1}: {entry.message}", file=sys.stderr)
        self._store(entry)
        self.next_id, self.failures = entry.id + 1, self.failures + entry.failed
        self.checksum = chained(self.checksum, entry.checksum)
        self._bar.update()
        if time.monotonic() > self._reported + _SECONDS_BETWEEN_REPORTS and not sys.stderr.isatty():
            self._reported = time.monotonic()
            total = f" of {self._bar.total:,}" if self._bar.total else ""
            print(f"{self.next_id - self._first:,}{total} lines are done", file=sys.stderr)


@contextmanager
def opened_output(
    job: Job, form: str, inputs: Sequence[Path | None], total: int | None
) -> Iterator[Output]:
    is_typed = job.input is None and not job.no_source and sys.stdin.isatty()
    shares_screen = is_typed or (job.output is None and sys.stdout.isatty())
    with ExitStack() as closing:
        if form == "lattice":
            add = closing.enter_context(lattice_writer(job.output, inputs))
        else:
            write = closing.enter_context(line_writer(job.output, inputs))

        def store(entry: Entry) -> None:
            for line in entry.lines:
                if form == "lattice":
                    add(entry.id + 1, pynini.Fst.read_from_string(base64.b64decode(line)))
                else:
                    write(line)

        bar = tqdm(total=total, unit="line", disable=shares_screen or None, leave=False)
        yield Output(store, closing.enter_context(bar), job.range[0])


def _warning(result: Result, trees: bool) -> str | None:
    best = result.hypotheses[0]
    if any(hypothesis.proven is False for hypothesis in result.hypotheses):
        return "warning: unproven: the search ran out of nodes; raise --max-nodes"
    if trees and best.text and best.tree is None:
        return "warning: the output is not a valid tree; the predictor `wellformed` ensures one"
    return "warning: the output reached the length limit" if best.truncated else None
