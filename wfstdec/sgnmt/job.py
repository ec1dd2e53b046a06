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
from wfstdec.sgnmt.models import ModelContext
from wfstdec.sgnmt.outputs import Outputs
from wfstdec.sgnmt.searching import EXACT_DECODERS, Outcome, Searcher, Task
from wfstdec.sgnmt.wordmaps import SourceLine, SourceReader, target_spelling
from wfstdec.text.files import is_valid_text, read_lines

_DUMMY_SOURCE = "0"


def run_job(flags: Flags) -> int:
    """Decodes the input, and returns the number of lines that failed."""
    if flags.single_cpu_thread:
        torch.set_num_threads(1)
    elif flags.n_cpu_threads > 0:
        torch.set_num_threads(flags.n_cpu_threads)
    lines = _numbered_lines(flags)
    job = _Job(flags)
    # Whoever writes to standard input may be waiting for each answer.
    window_size = 1 if flags.input_method == "stdin" else WINDOW
    failures = 0
    with ExitStack() as stack, torch.no_grad():
        outputs = Outputs(flags, job.spelling, job.combination.weights, stack)
        while window := list(itertools.islice(lines, window_size)):
            for line, (translations, message) in sorted(job.decode(window).items()):
                outputs.write(line, translations)
                if message and translations:
                    print(f"warning: line {line + 1}: {message}", file=sys.stderr)
                elif message:
                    failures += 1
                    print(f"line {line + 1}: {message}", file=sys.stderr)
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
        self._input_name = flags.src_test if flags.input_method == "file" else "standard input"
        self._sources: dict[int, SourceLine] = {}
        self._lower_bounds = None
        if flags.score_lower_bounds_file and flags.decoder in EXACT_DECODERS:
            self._lower_bounds = AlignedFile(Path(flags.score_lower_bounds_file), parse_number)
        self.spelling = target_spelling(flags)
        tokenisations = []
        if flags.decoder == "multisegbeam":
            tokenisations = multiseg.read_tokenisations(flags)
            self.spelling = multiseg.searched_words(self.spelling, tokenisations, flags)
        context = ModelContext(self._sources.__getitem__, self.spelling)
        self.combination = Combination(assemble(flags, context, tokenisations), flags)
        self._searcher = Searcher(self.combination, flags)

    def decode(self, window: list[tuple[int, str]]) -> dict[int, Outcome]:
        """Returns the outcomes by line. A blank line has a blank output, and is no failure."""
        self._sources.clear()
        outcomes = {}
        tasks = []
        for line, text in window:
            if not text.strip():
                outcomes[line] = Outcome([])
                continue
            try:
                tasks.append(self._task(line, text))
            except WfstdecError as error:
                outcomes[line] = Outcome([], str(error))
        return outcomes | self._searcher.run(tasks)

    def _task(self, line: int, text: str) -> Task:
        if not is_valid_text(text):
            raise WfstdecError("not valid UTF-8")
        source = self._reader.read(text, f"{self._input_name}, line {line + 1}")
        self._sources[line] = source
        lower_bound = self._lower_bounds[line] if self._lower_bounds else FORBIDDEN
        return Task(line, len(source.ids), self.combination.ensemble_key(line), lower_bound)
