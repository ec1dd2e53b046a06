"""Joins the text predictors to the others. Their automata differ by line, so by batch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.core.protocol import Predictor, Source
from wfstdec.decoding.system import System
from wfstdec.errors import WfstdecError
from wfstdec.predictors.bridge.spelled import Spelled
from wfstdec.predictors.bridge.unfolding.assembly import refusal
from wfstdec.predictors.text import stand_ins
from wfstdec.predictors.text.lattice import Lattice
from wfstdec.predictors.text.source import Automata, TextMember
from wfstdec.predictors.wc import WordCount
from wfstdec.search.token_rules import TokenRules
from wfstdec.text.vocabulary import Vocabulary

# A line's automata, by the name of their predictor.
LineAutomata = dict[str, Automata]


class Constrained(NamedTuple):
    ensemble: Ensemble
    rules: TokenRules
    usable: Tensor | None  # with no model, the (B, V) tokens of each line


class Constraints:
    """The text predictors of one call. `given` has values by name, from line `first_id` on."""

    def __init__(self, system: System, given: Mapping[str, Sequence[Any]], first_id: int) -> None:
        self._system, self._given, self._first_id = system, given, first_id
        self.members = system.text_members(given)
        for member in self.members:
            if member.source.for_line is None and member.name not in given:
                raise WfstdecError(
                    f"{member.name} needs an argument, such as a file; in Python, "
                    f"decode also takes {member.name}=[...] with a value for each line"
                )

    def automata(self, source: Source) -> LineAutomata:
        return {member.name: self._automata(member, source) for member in self.members}

    def _automata(self, member: TextMember, source: Source) -> Automata:
        (name, own, _), at = member, source.line - self._first_id
        try:
            if name not in self._given:
                return own.for_line(source) if own.for_line else []
            if at >= len(values := self._given[name]):
                raise WfstdecError(f"it has {len(values)} values, and the input has more lines")
            return [] if values[at] is None else own.build(values[at], source.text)
        except WfstdecError as error:
            raise WfstdecError(f"{name}: {error}") from error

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
                names += [member.name] * any(each.score("") == -torch.inf for each in own)
        return names

    def join(self, models: Ensemble, lines: Mapping[int, LineAutomata]) -> Constrained:
        system, every = self._system, {n: [*chain(*own.values())] for n, own in lines.items()}
        lacking = (
            stand_ins.alphabet(system.vocabulary).lacking
            if system.has_model
            else stand_ins.words_of
        )
        tokens = stand_ins.Tokens(
            system.vocabulary, {n: lacking(own) for n, own in every.items()}, not system.has_model
        )
        members = list(models.members)
        if tokens.stand_ins:
            members = [
                replace(m, predictor=_widened(m.predictor, tokens.vocabulary, system.device))
                for m in members
            ]
        for name, _, weight in self.members:
            own = {line: automata[name] for line, automata in lines.items()}
            members.append(Member(name, Lattice(own, tokens, weight, system.device), weight))
        usable = None if system.has_model else _usable(tokens, system.device)
        return Constrained(
            Ensemble(members, system.device), _rules(tokens.vocabulary, system.device), usable
        )


def _widened(predictor: Predictor, vocabulary: Vocabulary, device: torch.device) -> Predictor:
    """A predictor that reads text sees what a stand-in prints, and any other its unknown token."""
    if isinstance(predictor, Spelled | WordCount):
        return predictor.over(vocabulary)
    return stand_ins.WithStandIns(predictor, vocabulary, device)


def _usable(tokens: stand_ins.Tokens, device: torch.device) -> Tensor:
    """A line is searched by words where it has them, and else by bytes."""
    words = torch.stack([torch.from_numpy(named) for named in tokens.named.values()])
    usable = torch.cat([~words.any(1, keepdim=True).expand(-1, tokens.first_stand_in), words], 1)
    usable[:, tokens.vocabulary.eos] = True
    return usable.to(device)


_rules = lru_cache(maxsize=8)(TokenRules)
