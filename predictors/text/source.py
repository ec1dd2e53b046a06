"""Where a text predictor's automata come from: its SPEC, or data given for each line."""

import glob
import itertools
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from wfstdec.core.protocol import Source
from wfstdec.core.specs import path_of
from wfstdec.errors import WfstdecError
from wfstdec.fsts.runtime.automata.base import Automaton
from wfstdec.fsts.runtime.cascade import Stage
from wfstdec.limits import LARGEST_SCORE
from wfstdec.text.files import naming, read_lines
from wfstdec.text.spreadsheets import QUOTED_LINES_WARNING, seems_quoted

Automata = list[Automaton]
# Makes a line's automata from its value, as Python gives it, and its source text.
Build = Callable[[Any, str], Automata]
_log = logging.getLogger("wfstdec")


@dataclass(frozen=True)
class TextSource:
    """A loaded text predictor, which makes the automata of each line."""

    build: Build
    # It makes the automata that the SPEC's argument gives a line. For a SPEC with no argument,
    # this is None, and there are only the values that `decode` is given.
    for_line: Callable[[Source], Automata] | None = None
    reads_source: bool = False
    lines: int | None = None  # how many lines its files cover, if they differ by line
    aligned_files: Mapping[str, int] = field(default_factory=dict)  # line counts, by file name
    files: Sequence[Path] = ()  # all that it reads
    # It returns how many of some words it does not know, and how many it reads.
    count_unknown: Callable[[list[str]], tuple[int, int]] | None = None
    # It returns a line on how much the predictor was used, for the end of a job.
    summary: Callable[[], str] | None = None
    # It returns what is left of a source without the text that is copied to the output.
    uncopied: Callable[[str], str] | None = None
    copies_unknown: bool = False
    # For a stage of a cascade: the predictor whose outputs it reads, and its transducer for a
    # line, which is made of the value that the line is given, if any.
    input: str | None = None
    stage: Callable[[Any, Source], Stage] | None = None


class TextMember(NamedTuple):
    name: str
    source: TextSource
    weight: float


def cascades(members: Sequence[TextMember]) -> list[list[TextMember]]:
    """Returns the chains of predictors in which each reads the one before it."""
    # A chain is known by the name of its last member.
    chains = {member.name: [member] for member in members if member.source.input is None}
    waiting = [member for member in members if member.source.input is not None]
    while waiting:
        ready = next((member for member in waiting if member.source.input in chains), None)
        if ready is None:
            name, source, _ = waiting[0]
            raise WfstdecError(
                f"{name}.input is {source.input!r}: name another FST predictor, whose outputs no "
                f"other stage reads; there are {', '.join(chains) or 'none'}"
            )
        chains[ready.name] = [*chains.pop(ready.source.input or ""), ready]
        waiting.remove(ready)
    with_stages = [chain for chain in chains.values() if len(chain) > 1]
    for member in itertools.chain.from_iterable(with_stages):
        if member.weight < 0:
            raise WfstdecError(
                f"{member.name} is a stage of a cascade: its weight must be 0 or more"
            )
    return with_stages


def shared(build: Build, automata: Automata, files: Sequence[Path] = ()) -> TextSource:
    """All lines take the same automata."""
    for automaton in automata:
        automaton.is_shared = True
    return TextSource(build, lambda source: automata, files=files)


def aligned(build: Build, path: Path, values: Sequence[Any] | None = None) -> TextSource:
    """Line n takes value n, which is line n of the file unless `values` are given."""
    by_line = _sentences(path) if values is None else values

    def for_line(source: Source) -> Automata:
        if source.line >= len(by_line):
            raise WfstdecError(f"{path} has {len(by_line)} lines, and the input has more")
        with naming(path):
            return build(by_line[source.line], source.text)

    count = len(by_line)
    return TextSource(build, for_line, lines=count, aligned_files={str(path): count}, files=[path])


def _sentences(path: Path) -> list[str]:
    lines = list(read_lines(path))
    if seems_quoted(lines):
        _log.warning(f"warning: {path} {QUOTED_LINES_WARNING}")
    return lines


def shared_or_numbered(build: Build, argument: str) -> TextSource:
    """A SPEC's argument names one file for all lines, or with `%d` a file for each, or none."""
    if not argument:
        return TextSource(build)
    path = path_of(argument)
    if "%d" in argument:
        return numbered(build, path)
    return shared(build, build(path, ""), [path])


def numbered(build: Build, pattern: Path) -> TextSource:
    """Line n takes the file whose name has n for `%d`."""
    parts = str(pattern).split("%d")
    numbered_name = re.compile(r"([1-9]\d*)".join(map(re.escape, parts)))
    wildcard = "*".join(map(glob.escape, parts))
    files = {}
    for name in glob.glob(wildcard):  # noqa: PTH207
        if match := numbered_name.fullmatch(name):
            files[int(match[1])] = Path(name)
    if not files:
        raise WfstdecError(f"no file matches {pattern}, in which %d is the line's number from 1")

    def for_line(source: Source) -> Automata:
        return build(Path(str(source.line + 1).join(parts)), source.text)

    return TextSource(build, for_line, lines=max(files), files=list(files.values()))


def text_of(value: Any) -> str:
    if not isinstance(value, str):
        raise WfstdecError(f"expected a string, not {type(value).__name__}")
    return value


def is_score(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < LARGEST_SCORE


def list_of(value: Any) -> list[Any]:
    if not isinstance(value, list | tuple | set | frozenset):
        raise WfstdecError(f"expected a list, not {type(value).__name__}")
    return list(value)
