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
from wfstdec.commands.jobs.identity import chain_checksum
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
            # A journal holds text.
            lines = [base64.b64encode(result.lattice.write_to_string()).decode()]
        else:
            lines = format_result(result, form, trees)
        message = result.error or _warning(result, trees)
        return cls(result.id, checksum, result.error is not None, message, lines)


class Output:
    """Takes the entries in order, from id `first` on, and passes them to `store`."""

    def __init__(self, store: Callable[[Entry], None], bar: tqdm, first: int) -> None:
        self._store = store
        self._bar = bar
        self._first = first
        self._last_report = time.monotonic()
        self.next_id = first
        self.failures = 0
        self.checksum = 0  # of the input so far

    def write(self, entry: Entry) -> None:
        if entry.message:
            tqdm.write(f"line {entry.id + 1}: {entry.message}", file=sys.stderr)
        self._store(entry)
        self.next_id = entry.id + 1
        if entry.failed:
            self.failures += 1
        self.checksum = chain_checksum(self.checksum, entry.checksum)
        self._report_progress()

    def _report_progress(self) -> None:
        """A terminal has the bar, and a log gets a line now and then."""
        self._bar.update()
        now = time.monotonic()
        if now > self._last_report + _SECONDS_BETWEEN_REPORTS and not sys.stderr.isatty():
            self._last_report = now
            total = f" of {self._bar.total:,}" if self._bar.total else ""
            print(f"{self.next_id - self._first:,}{total} lines are done", file=sys.stderr)


@contextmanager
def opened_output(
    job: Job, form: str, inputs: Sequence[Path | None], total: int | None
) -> Iterator[Output]:
    is_typed = job.input is None and not job.no_source and sys.stdin.isatty()
    shares_screen = is_typed or (job.output is None and sys.stdout.isatty())
    with ExitStack() as stack:
        if form == "lattice":
            write_lattice = stack.enter_context(lattice_writer(job.output, inputs))
        else:
            write_line = stack.enter_context(line_writer(job.output, inputs))

        def store(entry: Entry) -> None:
            for line in entry.lines:
                if form == "lattice":
                    write_lattice(entry.id + 1, pynini.Fst.read_from_string(base64.b64decode(line)))
                else:
                    write_line(line)

        # With None, tqdm shows the bar only on a terminal.
        disable = True if shares_screen else None
        bar = tqdm(total=total, unit="line", disable=disable, leave=False)
        yield Output(store, stack.enter_context(bar), job.range[0])


def _warning(result: Result, trees: bool) -> str | None:
    best = result.hypotheses[0]
    if any(hypothesis.proven is False for hypothesis in result.hypotheses):
        return "warning: unproven: the search ran out of nodes; raise --max-nodes"
    if trees and best.text and best.tree is None:
        return "warning: the output is not a valid tree; the predictor `wellformed` ensures one"
    return "warning: the output reached the length limit" if best.truncated else None
