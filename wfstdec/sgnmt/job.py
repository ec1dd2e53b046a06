"""One run of `wfstdec sgnmt`: from the source lines to the output files."""

import itertools
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import torch

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.errors import WfstdecError
from wfstdec.sgnmt import multiseg
from wfstdec.sgnmt.assembly import assemble
from wfstdec.sgnmt.combination import Combination
from wfstdec.sgnmt.flags import Flags
from wfstdec.sgnmt.ids import WINDOW, AlignedFile, parse_number
from wfstdec.sgnmt.models import Surroundings
from wfstdec.sgnmt.outputs import Outputs
from wfstdec.sgnmt.searching import EXACT_DECODERS, Outcome, Searcher, Task
from wfstdec.sgnmt.wordmaps import SourceLine, SourceReader, target_spelling
from wfstdec.text.files import is_valid_text, read_lines

_DUMMY_SOURCE = "0"


def run_job(flags: Flags) -> int:
    """Returns the number of lines that failed."""
    if flags.single_cpu_thread or flags.n_cpu_threads > 0:
        torch.set_num_threads(1 if flags.single_cpu_thread else flags.n_cpu_threads)
    lines, job, failures = _numbered_lines(flags), _Job(flags), 0
    # Whoever writes to standard input may be waiting for each answer.
    size = 1 if flags.input_method == "stdin" else WINDOW
    with ExitStack() as closing, torch.no_grad():
        outputs = Outputs(flags, job.spelling, job.combination.weights, closing)
        while window := list(itertools.islice(lines, size)):
            for line, (translations, remark) in sorted(job.decode(window).items()):
                outputs.write(line, translations)
                if remark:
                    failures += not translations
                    label = "warning: " if translations else ""
                    print(f"{label}line {line + 1}: {remark}", file=sys.stderr)
    return failures


def _numbered_lines(flags: Flags) -> Iterator[tuple[int, str]]:
    first, end = flags.range or (0, None)
    if flags.input_method == "dummy":
        return ((line, _DUMMY_SOURCE) for line in range(first, end or 0))
    if flags.input_method == "stdin":
        return itertools.islice(enumerate(read_lines(None, keep_invalid=True)), first, end)
    lines = list(read_lines(Path(flags.src_test), keep_invalid=True))
    if flags.range and first >= len(lines):
        raise WfstdecError(f"--range starts at {first + 1}, and {flags.src_test} has {len(lines)}")
    return enumerate(lines[first:end], first)


class _Job:
    def __init__(self, flags: Flags) -> None:
        self._reader = SourceReader(flags)
        self._input = flags.src_test if flags.input_method == "file" else "standard input"
        self._sources: dict[int, SourceLine] = {}
        self._bounds = None
        if flags.score_lower_bounds_file and flags.decoder in EXACT_DECODERS:
            self._bounds = AlignedFile(Path(flags.score_lower_bounds_file), parse_number)
        self.spelling, tokenisations = target_spelling(flags), []
        if flags.decoder == "multisegbeam":
            tokenisations = multiseg.read_tokenisations(flags)
            self.spelling = multiseg.searched_words(self.spelling, tokenisations, flags)
        surroundings = Surroundings(self._sources.__getitem__, self.spelling)
        self.combination = Combination(assemble(flags, surroundings, tokenisations), flags)
        self._searcher = Searcher(self.combination, flags)

    def decode(self, window: list[tuple[int, str]]) -> dict[int, Outcome]:
        """The outcomes by line. A blank line has a blank output, and is no failure."""
        self._sources.clear()
        outcomes, tasks = {}, []
        for line, text in window:
            outcomes[line] = Outcome([])
            try:
                tasks += [self._task(line, text)] if text.strip() else []
            except WfstdecError as error:
                outcomes[line] = Outcome([], str(error))
        return outcomes | self._searcher.run(tasks)

    def _task(self, line: int, text: str) -> Task:
        if not is_valid_text(text):
            raise WfstdecError("not valid UTF-8")
        source = self._sources[line] = self._reader.read(text, f"{self._input}, line {line + 1}")
        bound = self._bounds[line] if self._bounds else FORBIDDEN
        return Task(line, len(source.ids), self.combination.shape(line), bound)
