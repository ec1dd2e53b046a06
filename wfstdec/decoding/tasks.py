"""Checks each input line, and sets the limits of its search."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, Self

from wfstdec.core.protocol import UNLIMITED, Source
from wfstdec.decoding.constraints import Constraints, LineAutomata
from wfstdec.decoding.system import System
from wfstdec.decoding.targets import Target, TargetForm, TargetScorer
from wfstdec.errors import WfstdecError
from wfstdec.limits import LINE_LENGTH
from wfstdec.options import Options
from wfstdec.predictors.text.source import Automata
from wfstdec.predictors.user.guarded import blaming
from wfstdec.syntax.sentences import Sentence
from wfstdec.text.files import is_valid_text
from wfstdec.text.sentences import Split, split_sentences, without_edge_symbols

_LENGTH_WITH_NO_SOURCE = 200
_MOST_CHARACTERS_PER_TOKEN = 100

# None stands for a line of a job that has no source.
Input = str | Sentence | None


class Task(NamedTuple):
    source: Source
    source_length: int
    target: Target | None
    # Constraints may raise the source's `max_length` up to this.
    most_length: int = 0
    # A line that is split has a task for each sentence, and the text before, between and after.
    sentences: tuple["Task", ...] = ()
    gaps: Sequence[str] = ()
    # A sentence has only its share of the line's automata.
    automata: LineAutomata | None = None


class Problem(NamedTuple):
    """A task with its automata."""

    number: int  # in its batch
    task: Task
    automata: LineAutomata

    @classmethod
    def with_room(cls, number: int, task: Task, automata: LineAutomata) -> Self:
        """The default length limit never cuts off what a constraint asks for."""
        room = sum(automaton.room for own in automata.values() for automaton in own)
        if room and task.target is None:
            longest = min(task.source.max_length + room, task.most_length)
            task = task._replace(source=replace(task.source, max_length=longest))
        return cls(number, task, automata)

    @property
    def every_automaton(self) -> Automata:
        return [automaton for own in self.automata.values() for automaton in own]


class Skipped(NamedTuple):
    """A line that needs no search. With no error, it is blank."""

    line: int
    error: str | None


def source_of(line: Input, number: int, max_nonterminals: int) -> Source:
    source = Source("", number, max_nonterminals=max_nonterminals)
    if isinstance(line, Sentence):
        return replace(source, text=line.text, annotation=line)
    return replace(source, text=line or "")


class TaskMaker:
    def __init__(
        self, system: System, constraints: Constraints, forced: TargetScorer, options: Options
    ) -> None:
        self._system, self._constraints = system, constraints
        self._forced, self._options = forced, options
        # A model cannot know where a symbol that it cannot read belongs, and is often misled by it.
        # At a sentence's edge the place is plain, unless something else describes the whole line.
        texts = constraints.members
        self._sets_symbols_aside = (
            any(member.source.copies_unknown for member in texts)
            and not system.describes_whole_lines(texts)
            and not (options.lattice or options.tree)
        )

    def make(
        self, number: int, line: Input, target: str | None, form: TargetForm
    ) -> Task | Skipped:
        if not isinstance(line, Input):
            raise WfstdecError(f"a line is a string or a Sentence, not {type(line).__name__}")
        if line is None and (readers := self._system.source_readers(self._constraints.members)):
            raise WfstdecError(f"{readers[0]} reads the source, and there is none")
        source = source_of(line, number, self._options.max_nonterminals)
        if isinstance(line, Sentence) and line.error:
            return Skipped(number, line.error)
        if isinstance(line, str):
            self._system.check_bare_text()
        if not is_valid_text(source.text + (target or "")):
            return Skipped(number, "not valid UTF-8")
        if line is not None and not source.text.strip() and not (target or "").strip():
            if names := self._constraints.refusing_blank(source):
                return Skipped(number, f"the source is blank, and {names[0]} asks for some text")
            return Skipped(number, None)
        try:
            may_split = self._options.split_sentences or self._sets_symbols_aside
            if may_split and isinstance(line, str) and target is None:
                return self._split(source)
            return self._task(source, line is not None, target, form)
        except WfstdecError as error:
            return Skipped(number, str(error))

    def _split(self, source: Source) -> Task:
        LINE_LENGTH.check(len(source.text), "the line")
        split = Split([source.text.strip()], ["", ""])
        if self._options.split_sentences:
            split = split_sentences(source.text.strip(), self._options.split_sentences)
        if self._sets_symbols_aside:
            split = without_edge_symbols(split, self._may_set_aside(source))
        texts, gaps = split
        if len(texts) < 2 and not any(gaps):
            return self._task(source, True, None, "plain")
        tasks = tuple(self._task(replace(source, text=text), True, None, "plain") for text in texts)
        length = sum(task.source_length for task in tasks)
        return Task(source, length, None, sentences=tasks, gaps=gaps)

    def _may_set_aside(self, source: Source) -> Callable[[str], bool]:
        """Tests this line's symbols. One that a term or a ban names must stay in the search."""

        # Most lines have no such symbol, and then need no automata yet.
        @cache
        def named_characters() -> set[str]:
            automata = self._constraints.automata(source)
            named: set[str] = set()
            for member in self._constraints.members:
                if not member.source.copies_unknown:
                    named.update(*(each.characters for each in automata[member.name]))
            return named

        return lambda symbol: self._system.lacks(symbol) and symbol[0] not in named_characters()

    def _task(self, source: Source, has_source: bool, target: str | None, form: TargetForm) -> Task:
        options, longest = self._options, max(len(source.text), len(target or "") // 4)
        # Refused before any tokenizer spends its time and memory on it.
        if longest > _MOST_CHARACTERS_PER_TOKEN * options.max_source_length:
            raise WfstdecError(
                f"the line has over {_MOST_CHARACTERS_PER_TOKEN} characters for each of the "
                f"{options.max_source_length} tokens of --max-source-length"
            )
        lengths, room = self._lengths(source)
        known = lengths or [len(source.text.split())]
        if max(known) > (limit := options.max_source_length):
            raise WfstdecError(
                f"the source has {max(known)} tokens, and --max-source-length is {limit}"
            )
        if target is None:
            usual = 3 * known[0] + 10 if has_source or lengths else _LENGTH_WITH_NO_SOURCE
            longest = min(options.max_length or max(usual, options.min_length + 10), room)
            source = replace(source, min_length=options.min_length, max_length=longest)
            most = longest if options.max_length else min(room, max(longest, 4 * limit))
            return Task(source, known[0], None, most)
        read = self._forced.read(target, form)
        self._forced.require_room(source, read)
        if (size := max(len(forced.ids) for forced in read.groups)) > 4 * limit:
            raise WfstdecError(
                f"the target has {size} tokens, over 4 times --max-source-length ({limit})"
            )
        return Task(source, known[0], read)

    def _lengths(self, source: Source) -> tuple[list[int], int]:
        """The source's lengths to those that read it, and the longest output that is allowed."""
        lengths, room = [], UNLIMITED
        for number, member in enumerate(self._system.members):
            with blaming(member.name):
                lengths.append(member.predictor.source_length(source))
                if number < len(self._system.groups[0].ensemble.members):
                    room = min(room, member.predictor.max_length(source))
        return [length for length in lengths if length is not None], room
