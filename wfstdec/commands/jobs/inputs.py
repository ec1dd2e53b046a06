"""A job's lines. Files that must be aligned are counted before any work."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from wfstdec.commands.jobs.arrivals import arrived_windows, full_windows, is_live
from wfstdec.decoding.batching import Line
from wfstdec.decoding.decoder import Decoder
from wfstdec.errors import WfstdecError
from wfstdec.options import Job
from wfstdec.syntax.sentence_files import InputFormat, format_of, read_sentences, records
from wfstdec.text.files import display_name, require_equal_lengths


def can_reread(path: Path | None) -> bool:
    return path is not None and not is_live(path)


class Inputs:
    """The lines that a job reads.

    `targets` has the file of translations, if the job scores. None is standard input.
    """

    def __init__(self, job: Job, decoder: Decoder, targets: list[Path | None]) -> None:
        self._range = job.range
        self.paths = list(targets) if job.no_source else [job.input, *targets]
        # Aligned inputs are all counted first, even if that means holding a stream in memory.
        self._must_count = bool(decoder.aligned_files) or len(self.paths) > 1
        self._is_live = False
        self._lengths: dict[str, int] = {}
        sources: Iterable[Any] = itertools.repeat(None)
        if not job.no_source:
            sources = self._open(job.input, job.input_format or format_of(job.input))
        self._columns = [sources, *(self._open(path, "text") for path in targets)]
        require_equal_lengths(self._lengths | decoder.aligned_files)
        count = max(self._lengths.values(), default=None)
        if not self.paths:
            count = decoder._system.line_count({})
            self._columns = [[None] * count]
        # The number of lines in the range is unknown for a stream.
        self.total = None if count is None else len(range(count)[slice(*job.range)])

    def windows(self, size: int) -> Iterator[list[Line]]:
        if self._is_live:
            return arrived_windows(self._lines(), size)
        return full_windows(self._lines(), size)

    def _open(self, path: Path | None, form: InputFormat) -> Iterable[Any]:
        """Returns an input's sentences, and notes its length if that can or must be known."""
        sentences: Iterable[Any] = read_sentences(path, form)
        if can_reread(path):
            self._lengths[display_name(path)] = sum(1 for _ in records(path, form))
        elif self._must_count:
            sentences = list(sentences)
            self._lengths[display_name(path)] = len(sentences)
        else:
            self._is_live = is_live(path)
        return sentences

    def _lines(self) -> Iterator[Line]:
        start, end = self._range
        rows = enumerate(zip(*self._columns, strict=False))
        is_empty = True
        for number, row in itertools.islice(rows, start, end):
            is_empty = False
            yield Line(number, *row)
        if is_empty and start:
            raise WfstdecError(f"--range starts at line {start + 1}, past the input's end")
