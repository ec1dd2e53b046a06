"""A job's lines. Files that must be aligned are counted before any work."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from wfstdec.commands.jobs.arrivals import arrived_windows, full_windows, is_live
from wfstdec.decoding.decoder import Decoder
from wfstdec.decoding.windows import Line
from wfstdec.errors import WfstdecError
from wfstdec.options import Job
from wfstdec.syntax.sentence_files import format_of, read_sentences, records
from wfstdec.text.files import display_name, require_equal_lengths


def can_reread(path: Path | None) -> bool:
    return path is not None and not is_live(path)


class Inputs:
    """`targets` has the file of translations, if the job scores. None is standard input."""

    def __init__(self, job: Job, decoder: Decoder, targets: list[Path | None]) -> None:
        self._range = job.range
        sources = [] if job.no_source else [job.input]
        self.paths = [*sources, *targets]
        self._columns: list[Iterable[Any]] = [] if sources else [itertools.repeat(None)]
        self._is_live, lengths = False, {}
        must_count = bool(decoder.aligned_files) or len(self.paths) > 1
        for number, path in enumerate(self.paths):
            form = (job.input_format or format_of(path)) if number < len(sources) else "text"
            column: Iterable[Any] = read_sentences(path, form)
            if can_reread(path):
                lengths[display_name(path)] = sum(1 for _ in records(path, form))
            elif must_count:
                column = list(column)
                lengths[display_name(path)] = len(column)
            else:
                self._is_live = is_live(path)
            self._columns.append(column)
        require_equal_lengths(lengths | decoder.aligned_files)
        count = max(lengths.values(), default=None)
        if not self.paths:
            self._columns = [[None] * (count := decoder._system.line_count({}))]
        self.total = None if count is None else len(range(count)[slice(*job.range)])

    def windows(self, size: int) -> Iterator[list[Line]]:
        return (arrived_windows if self._is_live else full_windows)(self._lines(), size)

    def _lines(self) -> Iterator[Line]:
        rows, line = enumerate(zip(*self._columns, strict=False)), None
        for number, row in itertools.islice(rows, *self._range):
            yield (line := Line(number, *row))
        if line is None and (start := self._range[0]):
            raise WfstdecError(f"--range starts at line {start + 1}, past the input's end")
