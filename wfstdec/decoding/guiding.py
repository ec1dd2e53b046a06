"""Joins the text predictors to the others. Their automata differ by line, so by batch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wfstdec.core.capture import upload
from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.core.guide import GuidingPredictor
from wfstdec.core.protocol import Predictor
from wfstdec.decoding.system import System
from wfstdec.decoding.tasks import Problem
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime.automata.base import Automaton
from wfstdec.fsts.runtime.automata.phrases import Ban
from wfstdec.fsts.runtime.tabulating import table_of
from wfstdec.predictors.bridge.spelled import Spelled
from wfstdec.predictors.text import stand_ins
from wfstdec.predictors.text.lattice import Lattice, step_range
from wfstdec.predictors.text.own_splits import OwnSplits
from wfstdec.predictors.text.source import TextMember
from wfstdec.predictors.text.stand_ins import Tokens
from wfstdec.predictors.text.tabulated import Tabulated
from wfstdec.predictors.text.token_tries import tries_of
from wfstdec.predictors.wc import WordCount
from wfstdec.search.token_rules import TokenRules, token_rules
from wfstdec.text.vocabulary import Vocabulary


class Constrained(NamedTuple):
    ensemble: Ensemble
    rules: TokenRules
    usable: Tensor | None  # with no model, the (B, V) tokens of each line


class Kind(NamedTuple):
    """How a line is searched. Only lines of one kind share a search, so none affects another."""

    tabulated: frozenset[str] = frozenset()  # the predictors that run on tables
    is_lattice: bool = False
    is_dense: bool = False
    has_offers: bool = False
    prescribes_text: bool = False
    requires_text: bool = False


def by_kind(system: System, lines: Sequence[Problem]) -> dict[Kind, list[Problem]]:
    kinds: dict[Kind, list[Problem]] = {}
    free = []
    for line in lines:
        if line.every_automaton:
            kinds.setdefault(_kind(system, line), []).append(line)
        else:
            free.append(line)
    if free:
        # Any search of the usual width gives a line with no constraints the same result.
        usual = (kind for kind in kinds if not (kind.is_lattice or kind.has_offers))
        kinds.setdefault(next(usual, None) or _kind(system, free[0]), []).extend(free)
    return kinds


def _kind(system: System, line: Problem) -> Kind:
    every = line.every_automaton
    tabulated = frozenset(
        name
        for name, automata in line.automata.items()
        if system.has_model and all(_has_table(system.vocabulary, each) for each in automata)
    )
    return Kind(
        tabulated,
        is_lattice=any(each.is_finite_language for each in every),
        is_dense=any(each.is_finite_language and each.is_dense for each in every),
        has_offers=any(each.has_offers for each in every),
        prescribes_text=any(each.prescribes_text for each in every),
        requires_text=any(each.requires_text for each in every),
    )


def _has_table(vocabulary: Vocabulary, automaton: Automaton) -> bool:
    """A grammar's table cannot take back the space that a token has after its word."""
    if automaton.prescribes_text and tries_of(vocabulary).has_closers:
        return False
    return table_of(automaton) is not None


def has_stand_ins(system: System, line: Problem) -> bool:
    return not system.has_model or bool(
        stand_ins.alphabet(system.vocabulary).lacking(line.every_automaton)
    )


def join(
    system: System,
    models: Ensemble,
    texts: Sequence[TextMember],
    lines: Sequence[Problem],
    kind: Kind,
) -> Constrained:
    lacking = stand_ins.words_of
    if system.has_model:
        lacking = stand_ins.alphabet(system.vocabulary).lacking
    lacked = {number: lacking(line.every_automaton) for number, line in enumerate(lines)}
    spellings = tuple(sorted(set().union(*lacked.values())))
    tokens = stand_ins.tokens_of(system.vocabulary, spellings, not system.has_model, system.device)
    named = {number: tokens.named(own) for number, own in lacked.items()}

    members = list(models.members)
    if spellings:
        members = [replace(each, predictor=_widened(each.predictor, tokens)) for each in members]
    own_splits = _own_splits(system, kind)
    for text in texts:
        guide = _guide(text, lines, kind, tokens, named, own_splits)
        members.append(Member(text.name, guide, text.weight))
    usable = None if system.has_model else _usable(tokens, list(named.values()))
    rules = token_rules(tokens.vocabulary, system.device)
    return Constrained(Ensemble(members, system.device), rules, usable)


def _own_splits(system: System, kind: Kind) -> OwnSplits | None:
    """A dense lattice has too many words to split, and a word that is closed has no next one."""
    if not system.has_model or not kind.is_lattice or kind.is_dense:
        return None
    if tries_of(system.vocabulary).has_closers:
        return None
    return OwnSplits(system.members[0].predictor.encode)


def _guide(
    text: TextMember,
    lines: Sequence[Problem],
    kind: Kind,
    tokens: Tokens,
    named: dict[int, Array],
    own_splits: OwnSplits | None,
) -> GuidingPredictor:
    automata = {number: line.automata[text.name] for number, line in enumerate(lines)}
    predictor: GuidingPredictor
    if text.name in kind.tabulated:
        tables = {number: [*filter(None, map(table_of, own))] for number, own in automata.items()}
        # A grammar may have no place for a term but straight after punctuation.
        predictor = Tabulated(tables, tokens, text.weight, named, may_glue=kind.prescribes_text)
        predictor.step_range = step_range(automata.values(), tokens)
    else:
        predictor = Lattice(automata, tokens, text.weight, named, own_splits)
    every = [automaton for own in automata.values() for automaton in own]
    predictor.has_offers = text.weight > 0 and any(each.has_offers for each in every)
    predictor.requires_text = any(each.requires_text for each in every)
    predictor.bans = any(isinstance(each, Ban) for each in every)
    return predictor


def _widened(predictor: Predictor, tokens: Tokens) -> Predictor:
    """A predictor that reads text sees what a stand-in prints, and any other its unknown token."""
    if isinstance(predictor, Spelled | WordCount):
        return predictor.over(tokens.vocabulary)
    return stand_ins.WithStandIns(predictor, tokens.vocabulary, tokens.device)


def _usable(tokens: Tokens, named: list[Array]) -> Tensor:
    """A line is searched by words where it has them, and else by bytes."""
    words = torch.from_numpy(np.stack(named))
    usable = torch.cat([~words.any(1, keepdim=True).expand(-1, tokens.first_stand_in), words], 1)
    usable[:, tokens.vocabulary.eos] = True
    return upload(usable, tokens.device)
