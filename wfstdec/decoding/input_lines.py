"""Checks each input line, and sets the limits of its search.

`TaskMaker` turns a line into a `Task`, or into a `Skipped` if it is blank or bad. When a task's
batch is searched, it gets its automata and becomes a `BatchLine`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, Self

from wfstdec.core.protocol import UNLIMITED, Source
from wfstdec.decoding.constraints import Constraints, LineAutomata, flattened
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
_MAX_CHARACTERS_PER_TOKEN = 100
# An output may be this many times as long as `--max-source-length`.
_MAX_LENGTH_RATIO = 4

# None stands for a line of a job that has no source.
Input = str | Sentence | None


class Task(NamedTuple):
    """A line to decode or, if it has a target, to score."""

    source: Source
    source_length: int
    target: Target | None
    # Constraints may raise the source's `max_length` up to this.
    hard_max_length: int = 0
    # A line that is split has a task for each sentence, and the text before, between and after.
    sentences: tuple["Task", ...] = ()
    gaps: Sequence[str] = ()
    # Only a sentence of a split line has these: its share of the line's automata.
    automata: LineAutomata | None = None


class BatchLine(NamedTuple):
    """A task with its number in a batch, and its automata."""

    number: int
    task: Task
    automata: LineAutomata

    @classmethod
    def with_room(cls, number: int, task: Task, automata: LineAutomata) -> Self:
        """Raises the default length limit, so that it never cuts off what a constraint asks for."""
        room = sum(automaton.room for automaton in flattened(automata))
        if room and task.target is None:
            max_length = min(task.source.max_length + room, task.hard_max_length)
            task = task._replace(source=replace(task.source, max_length=max_length))
        return cls(number, task, automata)

    @property
    def source(self) -> Source:
        return self.task.source

    @property
    def every_automaton(self) -> Automata:
        return flattened(self.automata)

    @property
    def is_constrained(self) -> bool:
        return any(self.automata.values())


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
        self,
        system: System,
        constraints: Constraints,
        target_scorer: TargetScorer,
        options: Options,
    ) -> None:
        self._system = system
        self._constraints = constraints
        self._target_scorer = target_scorer
        self._options = options
        # A model cannot know where a symbol that it cannot read belongs, and is often misled by it.
        # So an emoji that starts or ends a sentence is left out of the search, and put back there.
        texts = constraints.members
        self._sets_symbols_aside = (
            any(member.source.copies_unknown for member in texts)
            and not system.describes_whole_lines(texts)
            and not (options.lattice or options.tree)
        )

    def make(
        self, number: int, line: Input, target: str | None, form: TargetForm
    ) -> Task | Skipped:
        """A fault of this line alone gives a `Skipped`. A fault of the whole job is raised."""
        self._require_readable(line)
        source = source_of(line, number, self._options.max_nonterminals)
        if isinstance(line, Sentence) and line.error:
            return Skipped(number, line.error)
        all_text = source.text + (target or "")
        if not is_valid_text(all_text):
            return Skipped(number, "not valid UTF-8")
        if line is not None and not all_text.strip():
            names = self._constraints.refusing_blank(source)
            if names:
                return Skipped(number, f"the source is blank, and {names[0]} asks for some text")
            return Skipped(number, None)
        may_split = self._options.split_sentences or self._sets_symbols_aside
        try:
            if target is not None:
                return self._scoring_task(source, target, form)
            if may_split and isinstance(line, str):
                return self._split_task(source)
            return self._decoding_task(source, has_source=line is not None)
        except WfstdecError as error:
            return Skipped(number, str(error))

    def _require_readable(self, line: Input) -> None:
        if not isinstance(line, Input):
            raise WfstdecError(f"a line is a string or a Sentence, not {type(line).__name__}")
        if isinstance(line, str):
            self._system.check_bare_text()
        if line is None:
            readers = self._system.source_readers(self._constraints.members)
            if readers:
                raise WfstdecError(f"{readers[0]} reads the source, and there is none")

    def _split_task(self, source: Source) -> Task:
        LINE_LENGTH.check(len(source.text), "the line")
        if self._options.split_sentences:
            split = split_sentences(source.text.strip(), self._options.split_sentences)
        else:
            split = Split([source.text.strip()], ["", ""])
        if self._sets_symbols_aside:
            split = without_edge_symbols(split, self._symbol_test(source))
        if len(split.sentences) < 2 and not any(split.gaps):
            return self._decoding_task(source)
        tasks = tuple(self._decoding_task(replace(source, text=text)) for text in split.sentences)
        length = sum(task.source_length for task in tasks)
        return Task(source, length, None, sentences=tasks, gaps=split.gaps)

    def _symbol_test(self, source: Source) -> Callable[[str], bool]:
        """Returns a test of whether a symbol of this line may be set aside.

        One that a term or a ban names must stay in the search.
        """

        # Most lines have no unknown symbol, and then need no automata yet.
        @cache
        def named_characters() -> set[str]:
            automata = self._constraints.automata(source)
            named: set[str] = set()
            for member in self._constraints.members:
                if not member.source.copies_unknown:
                    for automaton in automata[member.name]:
                        named.update(automaton.characters)
            return named

        def may_set_aside(symbol: str) -> bool:
            is_unknown = self._system.has_unknown_characters(symbol)
            return is_unknown and symbol[0] not in named_characters()

        return may_set_aside

    def _decoding_task(self, source: Source, has_source: bool = True) -> Task:
        options = self._options
        self._check_characters(len(source.text))
        token_counts, model_limit = self._measure(source)
        source_length = self._checked_length(source, token_counts)
        if options.max_length:
            max_length = min(options.max_length, model_limit)
            hard_max_length = max_length
        else:
            has_input = has_source or bool(token_counts)
            default = 3 * source_length + 10 if has_input else _LENGTH_WITH_NO_SOURCE
            default = max(default, options.min_length + 10)
            max_length = min(default, model_limit)
            longest_output = _MAX_LENGTH_RATIO * options.max_source_length
            hard_max_length = min(max(default, longest_output), model_limit)
        source = replace(source, min_length=options.min_length, max_length=max_length)
        return Task(source, source_length, None, hard_max_length)

    def _scoring_task(self, source: Source, target_line: str, form: TargetForm) -> Task:
        self._check_characters(max(len(source.text), len(target_line) // _MAX_LENGTH_RATIO))
        token_counts, _ = self._measure(source)
        source_length = self._checked_length(source, token_counts)
        target = self._target_scorer.read(target_line, form)
        self._target_scorer.require_room(source, target)
        target_length = max(len(forced.ids) for forced in target.groups)
        limit = self._options.max_source_length
        if target_length > _MAX_LENGTH_RATIO * limit:
            raise WfstdecError(
                f"the target has {target_length} tokens, "
                f"over {_MAX_LENGTH_RATIO} times --max-source-length ({limit})"
            )
        return Task(source, source_length, target)

    def _check_characters(self, count: int) -> None:
        """Refuses a huge line before any tokenizer spends its time and memory on it."""
        limit = self._options.max_source_length
        if count > _MAX_CHARACTERS_PER_TOKEN * limit:
            raise WfstdecError(
                f"the line has over {_MAX_CHARACTERS_PER_TOKEN} characters for each of the "
                f"{limit} tokens of --max-source-length"
            )

    def _measure(self, source: Source) -> tuple[list[int], int]:
        """Returns the source's length for each predictor that reads it, and the longest output.

        Only the external predictors limit the output, since its length counts their tokens.
        """
        external_count = len(self._system.groups[0].ensemble.members)
        token_counts = []
        max_length = UNLIMITED
        for number, member in enumerate(self._system.members):
            with blaming(member.name):
                count = member.predictor.source_length(source)
                if count is not None:
                    token_counts.append(count)
                if number < external_count:
                    max_length = min(max_length, member.predictor.max_length(source))
        return token_counts, max_length

    def _checked_length(self, source: Source, token_counts: list[int]) -> int:
        """Returns the first predictor's count, or the number of words if none reads the source."""
        lengths = token_counts or [len(source.text.split())]
        limit = self._options.max_source_length
        if max(lengths) > limit:
            raise WfstdecError(
                f"the source has {max(lengths)} tokens, and --max-source-length is {limit}"
            )
        return lengths[0]
