"""Builds each line's automata, from the text predictors' files or from values given in Python."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pynini

from wfstdec.core.protocol import FORBIDDEN, Source
from wfstdec.core.results import Result
from wfstdec.decoding.system import System
from wfstdec.errors import WfstdecError
from wfstdec.fsts.runtime.automata.acceptor import Acceptor
from wfstdec.fsts.runtime.cascade import Cascade, Stage
from wfstdec.fsts.runtime.exporting import constraint_fst
from wfstdec.predictors.bridge.unfolding.assembly import refusal
from wfstdec.predictors.text.source import Automata, TextMember, cascades

# A line's automata, by the name of their predictor.
LineAutomata = dict[str, Automata]


def flattened(by_name: LineAutomata) -> Automata:
    return [automaton for automata in by_name.values() for automaton in automata]


class Constraints:
    """The text predictors of one call of a decoder.

    `given` maps a predictor's name to a value for each line, starting at line `first_id`.
    """

    def __init__(self, system: System, given: Mapping[str, Sequence[Any]], first_id: int) -> None:
        self._given = given
        self._first_id = first_id
        members = system.text_members(given)
        self._cascades = cascades(members)
        # A cascade's automaton has all its stages' weights in it, and goes by its last name.
        last_stages = [stages[-1].name for stages in self._cascades]
        self.members = [
            member._replace(weight=1.0) if member.name in last_stages else member
            for member in members
        ]
        for member in self.members:
            if member.source.for_line is None and member.name not in given:
                raise WfstdecError(
                    f"{member.name} needs an argument, such as a file; in Python, "
                    f"decode also takes {member.name}=[...] with a value for each line"
                )

    def automata(self, source: Source) -> LineAutomata:
        automata = {member.name: self._automata(member, source) for member in self.members}
        for first, *later in self._cascades:
            inputs = automata[first.name]
            if len(inputs) != 1 or not isinstance(inputs[0], Acceptor):
                raise WfstdecError(
                    f"{later[0].name} has nothing to read: {first.name} gives no FST"
                )
            stages = [(member.name, self._stage(member, source), member.weight) for member in later]
            automata[first.name] = []
            automata[later[-1].name] = [Cascade((first.name, inputs[0], first.weight), stages)]
        return automata

    def fst(self, source: Source) -> pynini.Fst:
        """Returns the intersection of the line's automata, leaving out those that only score."""
        automata = self.automata(source)
        weighted = []
        for member in self.members:
            for automaton in automata[member.name]:
                if not automaton.only_scores:
                    weighted.append((automaton, member.weight))
        return constraint_fst(weighted)

    def require_no_gains(self, automata: LineAutomata) -> None:
        """Refuses automata that can raise a score, since exact search needs scores to fall."""
        for member in self.members:
            bounds: list[float] = []
            for automaton in automata[member.name]:
                bounds += [*automaton.space_range, *automaton.byte_range, automaton.start_score]
            if member.weight < 0 and any(bounds):
                raise refusal(member.name, "has a negative weight")
            if member.weight > 0 and max(bounds, default=0) > 0:
                raise refusal(member.name, "has rewards or negative costs")

    def refusing_blank(self, source: Source) -> list[str]:
        """Returns the names of the predictors whose data for this line asks for some text."""
        names = []
        for member in self.members:
            differs_by_line = member.source.lines or member.name in self._given
            if member.source.reads_source or not differs_by_line:
                continue
            try:
                automata = self._automata(member, source)
            except WfstdecError:
                continue
            if any(automaton.score("") == FORBIDDEN for automaton in automata):
                names.append(member.name)
        return names

    def _automata(self, member: TextMember, source: Source) -> Automata:
        if member.source.input is not None:
            return []  # It is a later stage of a cascade.
        with _blaming(member.name):
            if member.name in self._given:
                value = self._given_value(member.name, source)
                return [] if value is None else member.source.build(value, source.text)
            return member.source.for_line(source) if member.source.for_line else []

    def _stage(self, member: TextMember, source: Source) -> Stage:
        assert member.source.stage
        with _blaming(member.name):
            value = self._given_value(member.name, source) if member.name in self._given else None
            if value is None and member.source.for_line is None:
                raise WfstdecError("a stage of a cascade needs a transducer for each line")
            return member.source.stage(value, source)

    def _given_value(self, name: str, source: Source) -> Any:
        values = self._given[name]
        index = source.line - self._first_id
        if index >= len(values):
            raise WfstdecError(f"it has {len(values)} values, and the input has more lines")
        return values[index]


def with_stage_scores(result: Result, automata: LineAutomata) -> Result:
    """A search knows a cascade by its sum. This gives each stage its own score."""
    for automaton in flattened(automata):
        if isinstance(automaton, Cascade):
            hypotheses = []
            for hypothesis in result.hypotheses:
                scores = hypothesis.predictors | automaton.stage_scores(hypothesis.text)
                hypotheses.append(replace(hypothesis, predictors=scores))
            result = replace(result, hypotheses=hypotheses)
    return result


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except WfstdecError as error:
        raise WfstdecError(f"{name}: {error}") from error
