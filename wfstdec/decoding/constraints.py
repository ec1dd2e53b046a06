"""Gives each line its automata."""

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


class Constraints:
    """The text predictors of one call. `given` has values by name, from line `first_id` on."""

    def __init__(self, system: System, given: Mapping[str, Sequence[Any]], first_id: int) -> None:
        self._system, self._given, self._first_id = system, given, first_id
        self.members = system.text_members(given)
        self._cascades = cascades(self.members)
        # A cascade's automaton has all its stages' weights in it, and goes by its last name.
        lasts = [stages[-1].name for stages in self._cascades]
        self.members = [m._replace(weight=1.0) if m.name in lasts else m for m in self.members]
        for member in self.members:
            if member.source.for_line is None and member.name not in given:
                raise WfstdecError(
                    f"{member.name} needs an argument, such as a file; in Python, "
                    f"decode also takes {member.name}=[...] with a value for each line"
                )

    def automata(self, source: Source) -> LineAutomata:
        automata = {member.name: self._automata(member, source) for member in self.members}
        for first, *later in self._cascades:
            texts = automata[first.name]
            if len(texts) != 1 or not isinstance(texts[0], Acceptor):
                raise WfstdecError(
                    f"{later[0].name} has nothing to read: {first.name} gives no FST"
                )
            stages = [(each.name, self._stage(each, source), each.weight) for each in later]
            automata[first.name] = []
            automata[later[-1].name] = [Cascade((first.name, texts[0], first.weight), stages)]
        return automata

    def fst(self, source: Source) -> pynini.Fst:
        """Of the predictors that can refuse a text."""
        automata = self.automata(source)
        weighted = [(each, weight) for name, _, weight in self.members for each in automata[name]]
        return constraint_fst([pair for pair in weighted if not pair[0].only_scores])

    def _automata(self, member: TextMember, source: Source) -> Automata:
        name, own, _ = member
        if own.input is not None:
            return []
        with _blaming(name):
            if name not in self._given:
                return own.for_line(source) if own.for_line else []
            value = self._value(name, source)
            return [] if value is None else own.build(value, source.text)

    def _stage(self, member: TextMember, source: Source) -> Stage:
        name, own, _ = member
        assert own.stage
        with _blaming(name):
            value = self._value(name, source) if name in self._given else None
            if value is None and own.for_line is None:
                raise WfstdecError("a stage of a cascade needs a transducer for each line")
            return own.stage(value, source)

    def _value(self, name: str, source: Source) -> Any:
        values = self._given[name]
        if source.line - self._first_id >= len(values):
            raise WfstdecError(f"it has {len(values)} values, and the input has more lines")
        return values[source.line - self._first_id]

    def require_no_gains(self, automata: LineAutomata) -> None:
        for name, _, weight in self.members:
            ends = [
                end
                for own in automata[name]
                for end in (*own.space_range, *own.byte_range, own.start_score)
            ]
            if weight < 0 and any(ends):
                raise refusal(name, "has a negative weight")
            if weight > 0 and max(ends, default=0) > 0:
                raise refusal(name, "has rewards or negative costs")

    def refusing_blank(self, source: Source) -> list[str]:
        """The predictors whose data for this line asks for some text."""
        names = []
        for member in self.members:
            if not member.source.reads_source and (
                member.source.lines or member.name in self._given
            ):
                try:
                    own = self._automata(member, source)
                except WfstdecError:
                    continue
                names += [member.name] * any(each.score("") == FORBIDDEN for each in own)
        return names


def with_stage_scores(result: Result, automata: LineAutomata) -> Result:
    """A search knows a cascade by its sum. This gives each stage its own score."""
    chains = [each for own in automata.values() for each in own if isinstance(each, Cascade)]
    hypotheses = result.hypotheses
    for chain in chains:
        hypotheses = [
            replace(each, predictors=each.predictors | chain.stage_scores(each.text))
            for each in hypotheses
        ]
    return replace(result, hypotheses=hypotheses) if chains else result


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except WfstdecError as error:
        raise WfstdecError(f"{name}: {error}") from error
