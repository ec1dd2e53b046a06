"""Decodes or scores files, straight to a stream or through a journal."""

import itertools
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial, reduce
from pathlib import Path

from wfstdec.commands.jobs.identity import Identity, chained, checksum, identify, predictor_files
from wfstdec.commands.jobs.inputs import Inputs, can_reread
from wfstdec.commands.jobs.journal import Journal
from wfstdec.commands.jobs.outputs import Entry, Output, opened_output
from wfstdec.core import processes as teams
from wfstdec.core.processes import Team
from wfstdec.core.results import Result
from wfstdec.decoding.decoder import Decoder
from wfstdec.decoding.targets import TargetForm
from wfstdec.decoding.windows import Line
from wfstdec.errors import WfstdecError
from wfstdec.options import Job
from wfstdec.text.files import require_writable

# With this many windows for each process, whole windows are dealt out, and not their batches.
_WINDOWS_TO_DEAL = 32


def decode_file(job: Job, config: Path | None, resume: bool) -> int:
    """Returns the number of lines that failed, as does `score_file`."""
    return _run(job, config, resume, [], "plain")


def score_file(
    job: Job, config: Path | None, resume: bool, target: Path | None, form: TargetForm
) -> int:
    if job.format == "lattice":
        raise WfstdecError("only decode writes lattices")
    if job.input is None and target is None and not job.no_source:
        raise WfstdecError("the input and the target cannot both be standard input")
    return _run(job, config, resume, [target], form)


def _run(
    job: Job, config: Path | None, resume: bool, targets: list[Path | None], form: TargetForm
) -> int:
    output = job.output
    journal = Journal(output) if output and (output.is_file() or not output.exists()) else None
    if resume and not journal:
        raise WfstdecError("--resume needs a file to go on with: add -o FILE")
    with teams.joined() as team:
        resume = resume or team.is_restarted
        read = targets if job.no_source else [job.input, *targets]
        if team.size > 1 and not (journal and all(map(can_reread, read))):
            raise WfstdecError("several processes need files to share: give -i FILE and -o FILE")
        if journal and not resume:
            team.led(journal.require_no_work)
        run = _Run(job, config, targets, form)
        if not journal:
            return run.summarised(run.streamed())
        try:
            return run.summarised(run.journalled(journal, team, resume))
        except OSError as error:
            advice = "; the finished lines are kept for --resume" * journal.has_work()
            raise WfstdecError(f"cannot write {output}: {error.strerror}{advice}") from None


class _Run:
    def __init__(
        self, job: Job, config: Path | None, targets: list[Path | None], form: TargetForm
    ) -> None:
        self._job, self._decoder = job, Decoder(job.predictors, **job.options())
        self._inputs = Inputs(job, self._decoder, targets)
        self._windows = self._decoder._windows(form, {}, job.range[0])
        self._format = job.format or ("nbest" if targets else "text")
        if job.token_scores or job.alignment:
            self._format = "jsonl"
        self._description = f"{self._format}, scoring {form}" if targets else self._format
        self._others = self._decoder._files()
        self._read = [config, *self._inputs.paths, *self._others, *predictor_files(job)]
        self._output = partial(opened_output, job, self._format, self._read, self._inputs.total)

    def summarised(self, failures: int) -> int:
        for summary in self._decoder._summaries():
            print(summary, file=sys.stderr)
        return failures

    def streamed(self) -> int:
        with self._output() as output:
            for window in self._inputs.windows(self._windows.size):
                for entry in self._entries(self._windows.in_order(window), window):
                    output.write(entry)
        return output.failures

    def journalled(self, journal: Journal, team: Team, resume: bool) -> int:
        """The leader copies the journal to the output, as far as it has no gap."""
        with ExitStack() as holding:
            identity: Identity = {}

            def begin() -> int | None:
                if self._format != "lattice" or "%d" not in str(self._job.output):
                    require_writable(self._job.output, self._read)
                holding.enter_context(journal.held())
                paths = [path if can_reread(path) else None for path in self._inputs.paths]
                identity.update(identify(self._job, self._description, paths, self._others))
                return journal.begin(identity, resume, self._checksum)

            if (failures := team.led(begin)) is not None:
                if team.leads:
                    print(f"{self._job.output} is already finished", file=sys.stderr)
                return failures * team.leads
            if not team.leads:
                self._share(journal, team, None)
                return 0
            with self._output() as output:
                end = self._share(journal, team, output)
                if output.next_id < end:
                    raise WfstdecError(
                        f"line {output.next_id + 1} is not in {journal.folder}: "
                        "all processes must see the same folder; add --resume to go on"
                    )
                if journal.reaches(end):
                    raise journal.refusal("the input")
            journal.finish(identity, output.failures, output.checksum)
        return output.failures

    def _checksum(self) -> int:
        lines = itertools.chain.from_iterable(self._inputs.windows(self._windows.size))
        return reduce(chained, map(checksum, lines), 0)

    def _share(self, journal: Journal, team: Team, output: Output | None) -> int:
        """Does this process's part, and waits for the others. Returns the id after the last."""
        end = self._job.range[0]
        for number, window in enumerate(self._inputs.windows(self._windows.size)):
            self._fill(journal, team, number, window)
            _copy(journal, output, end := window[-1].id + 1)
        team.sum(0)
        _copy(journal, output, end)
        return end

    def _fill(self, journal: Journal, team: Team, number: int, window: list[Line]) -> None:
        is_long = (self._inputs.total or 0) >= _WINDOWS_TO_DEAL * team.size * self._windows.size
        if is_long and number % team.size != team.rank:
            return
        done = journal.entries(window[0].id, window[-1].id)
        if any(done[line.id].checksum != checksum(line) for line in window if line.id in done):
            raise journal.refusal("the input")
        if any(line.id not in done for line in window):
            for results in self._windows.batches(
                window, done, lambda batch: is_long or (number + batch) % team.size == team.rank
            ):
                journal.add(list(self._entries(results, window)), team.rank)

    def _entries(self, results: Iterable[Result], window: list[Line]) -> Iterator[Entry]:
        for result in results:
            own = checksum(window[result.id - window[0].id])
            yield Entry.of(result, own, self._format, self._job.tree)


def _copy(journal: Journal, output: Output | None, end: int) -> None:
    if output:
        for entry in itertools.islice(journal.in_order(output.next_id), end - output.next_id):
            output.write(entry)
