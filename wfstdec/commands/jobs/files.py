"""Decodes or scores files, straight to a stream or through a journal."""

import itertools
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import reduce
from pathlib import Path

from wfstdec.commands.jobs.identity import (
    Identity,
    chain_checksum,
    checksum,
    identify,
    predictor_files,
)
from wfstdec.commands.jobs.inputs import Inputs, can_reread
from wfstdec.commands.jobs.journal import Journal
from wfstdec.commands.jobs.outputs import Entry, Output, opened_output
from wfstdec.core import processes
from wfstdec.core.processes import Team
from wfstdec.core.results import Result
from wfstdec.decoding.batching import Line
from wfstdec.decoding.decoder import Decoder
from wfstdec.decoding.targets import TargetForm
from wfstdec.errors import WfstdecError
from wfstdec.options import Job
from wfstdec.text.files import require_writable

# With this many windows for each process, they take whole windows in turn. With fewer, they take
# the batches of each window in turn.
_MIN_WINDOWS_PER_PROCESS = 32


def decode_file(job: Job, config: Path | None, resume: bool) -> int:
    """Decodes the job's input, and returns the number of lines that failed."""
    return _run(job, config, resume, [], "plain")


def score_file(
    job: Job, config: Path | None, resume: bool, target: Path | None, form: TargetForm
) -> int:
    """Scores the translations in `target`, and returns the number of lines that failed."""
    if job.format == "lattice":
        raise WfstdecError("only decode writes lattices")
    if job.input is None and target is None and not job.no_source:
        raise WfstdecError("the input and the target cannot both be standard input")
    return _run(job, config, resume, [target], form)


def _run(
    job: Job, config: Path | None, resume: bool, targets: list[Path | None], form: TargetForm
) -> int:
    """`targets` is empty for `decode`. For `score` it has one path, or None for standard input."""
    output = job.output
    # A pipe or a device cannot be written again, so only a file has a journal.
    journal = Journal(output) if output and (output.is_file() or not output.exists()) else None
    if resume and not journal:
        raise WfstdecError("--resume needs a file to go on with: add -o FILE")
    with processes.joined() as team:
        resume = resume or team.is_restarted
        inputs = targets if job.no_source else [job.input, *targets]
        if team.size > 1 and not (journal and all(map(can_reread, inputs))):
            raise WfstdecError("several processes need files to share: give -i FILE and -o FILE")
        if journal and not resume:
            team.on_leader(journal.require_no_work)
        run = _Run(job, config, targets, form)
        if not journal:
            failures = run.to_stream()
        else:
            try:
                failures = run.through_journal(journal, team, resume)
            except OSError as error:
                advice = "; the finished lines are kept for --resume" if journal.has_work() else ""
                raise WfstdecError(f"cannot write {output}: {error.strerror}{advice}") from None
        run.print_summaries()
        return failures


class _Run:
    """A job whose predictors are loaded. Both ways to run it return the number of failed lines."""

    def __init__(
        self, job: Job, config: Path | None, targets: list[Path | None], form: TargetForm
    ) -> None:
        self._job = job
        self._decoder = Decoder(job.predictors, **job.options())
        self._inputs = Inputs(job, self._decoder, targets)
        self._batcher = self._decoder._batcher(form, {}, job.range[0])
        self._format = job.format or ("nbest" if targets else "text")
        if job.token_scores or job.alignment:
            self._format = "jsonl"
        self._description = f"{self._format}, scoring {form}" if targets else self._format
        self._decoder_files = self._decoder._files()
        self._files_read = [
            config,
            *self._inputs.paths,
            *self._decoder_files,
            *predictor_files(job),
        ]

    def print_summaries(self) -> None:
        for summary in self._decoder._summaries():
            print(summary, file=sys.stderr)

    def to_stream(self) -> int:
        with self._open_output() as output:
            for window in self._inputs.windows(self._batcher.size):
                for entry in self._entries(self._batcher.in_order(window), window):
                    output.write(entry)
        return output.failures

    def through_journal(self, journal: Journal, team: Team, resume: bool) -> int:
        """Every process adds to the journal. The leader copies it to the output, up to any gap.

        Only the leader counts the failures.
        """
        with ExitStack() as stack:
            identity: Identity = {}

            def begin() -> int | None:
                if self._format != "lattice" or "%d" not in str(self._job.output):
                    require_writable(self._job.output, self._files_read)
                stack.enter_context(journal.locked())
                paths = [path if can_reread(path) else None for path in self._inputs.paths]
                identity.update(identify(self._job, self._description, paths, self._decoder_files))
                return journal.begin(identity, resume, self._input_checksum)

            earlier_failures = team.on_leader(begin)
            if not team.is_leader:
                if earlier_failures is None:
                    self._decode_share(journal, team, None)
                return 0
            if earlier_failures is not None:
                print(f"{self._job.output} is already finished", file=sys.stderr)
                return earlier_failures
            with self._open_output() as output:
                end = self._decode_share(journal, team, output)
                if output.next_id < end:
                    raise WfstdecError(
                        f"line {output.next_id + 1} is not in {journal.folder}: "
                        "all processes must see the same folder; add --resume to go on"
                    )
                if journal.has_lines_from(end):
                    raise journal.refusal("the input")
            journal.finish(identity, output.failures, output.checksum)
        return output.failures

    def _open_output(self) -> AbstractContextManager[Output]:
        return opened_output(self._job, self._format, self._files_read, self._inputs.total)

    def _input_checksum(self) -> int:
        lines = itertools.chain.from_iterable(self._inputs.windows(self._batcher.size))
        return reduce(chain_checksum, map(checksum, lines), 0)

    def _decode_share(self, journal: Journal, team: Team, output: Output | None) -> int:
        """Does this process's part, and waits for the others. Returns the id after the last."""
        end = self._job.range[0]
        for number, window in enumerate(self._inputs.windows(self._batcher.size)):
            self._decode_window(journal, team, number, window)
            end = window[-1].id + 1
            _copy_to_output(journal, output, end)
        team.sum(0)  # a barrier
        _copy_to_output(journal, output, end)
        return end

    def _decode_window(self, journal: Journal, team: Team, number: int, window: list[Line]) -> None:
        """Decodes this process's batches of a window, except the lines that the journal has."""
        min_lines = _MIN_WINDOWS_PER_PROCESS * team.size * self._batcher.size
        takes_whole_windows = (self._inputs.total or 0) >= min_lines
        if takes_whole_windows and number % team.size != team.rank:
            return
        done = journal.entries(window[0].id, window[-1].id)
        if any(done[line.id].checksum != checksum(line) for line in window if line.id in done):
            raise journal.refusal("the input")
        if all(line.id in done for line in window):
            return

        def is_mine(batch: int) -> bool:
            return takes_whole_windows or (number + batch) % team.size == team.rank

        for results in self._batcher.batches(window, done, is_mine):
            journal.add(list(self._entries(results, window)), team.rank)

    def _entries(self, results: Iterable[Result], window: list[Line]) -> Iterator[Entry]:
        for result in results:
            line = window[result.id - window[0].id]
            yield Entry.of(result, checksum(line), self._format, self._job.tree)


def _copy_to_output(journal: Journal, output: Output | None, end: int) -> None:
    """Writes the entries that come next, up to id `end`. Only the leader has an output."""
    if output:
        for entry in itertools.islice(journal.in_order(output.next_id), end - output.next_id):
            output.write(entry)
