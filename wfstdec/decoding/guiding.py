"""Joins the text predictors to the others. Their automata differ by line, so by batch."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wfstdec.core.capture import upload
from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.core.guide import GuidingPredictor
from wfstdec.decoding.input_lines import BatchLine
from wfstdec.decoding.system import System
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime.automata.base import Automaton
from wfstdec.fsts.runtime.automata.phrases import Ban
from wfstdec.fsts.runtime.tabulating import table_of
from wfstdec.predictors.bridge.spelled import Spelled
from wfstdec.predictors.text import stand_ins
from wfstdec.predictors.text.canonical_splits import CanonicalSplits
from wfstdec.predictors.text.lattice import Lattice
from wfstdec.predictors.text.source import TextMember
from wfstdec.predictors.text.stand_ins import Tokens
from wfstdec.predictors.text.step_ranges import step_range
from wfstdec.predictors.text.tabulated import Tabulated
from wfstdec.predictors.text.token_tries import tries_of
from wfstdec.predictors.wc import WordCount
from wfstdec.search.token_rules import TokenRules, token_rules
from wfstdec.text.vocabulary import Vocabulary


class Constrained(NamedTuple):
    """What a batch is searched with."""

    ensemble: Ensemble
    rules: TokenRules
    usable: Tensor | None  # with no model, the (B, V) tokens of each line


class Kind(NamedTuple):
    """How a line is searched. Only lines of one kind share a search, so none affects another."""

    tabulated: frozenset[str] = frozenset()  # the predictors that run on tables
    # Each of the rest says that some automaton of the line has that property.
    is_lattice: bool = False
    is_dense: bool = False
    has_rewards: bool = False
    prescribes_text: bool = False
    requires_text: bool = False


def by_kind(system: System, lines: Sequence[BatchLine]) -> dict[Kind, list[BatchLine]]:
    kinds: dict[Kind, list[BatchLine]] = {}
    free = []
    for line in lines:
        if line.every_automaton:
            kinds.setdefault(_kind(system, line), []).append(line)
        else:
            free.append(line)
    if free:
        # Any search of the usual width gives a line with no constraints the same result.
        usual_kinds = [kind for kind in kinds if not (kind.is_lattice or kind.has_rewards)]
        free_kind = usual_kinds[0] if usual_kinds else _kind(system, free[0])
        kinds.setdefault(free_kind, []).extend(free)
    return kinds


def _kind(system: System, line: BatchLine) -> Kind:
    tabulated = set()
    if system.has_model:
        for name, automata in line.automata.items():
            if all(_has_table(system.vocabulary, automaton) for automaton in automata):
                tabulated.add(name)
    all_automata = line.every_automaton
    lattices = [automaton for automaton in all_automata if automaton.is_finite_language]
    return Kind(
        frozenset(tabulated),
        is_lattice=bool(lattices),
        is_dense=any(lattice.is_dense for lattice in lattices),
        has_rewards=any(automaton.has_rewards for automaton in all_automata),
        prescribes_text=any(automaton.prescribes_text for automaton in all_automata),
        requires_text=any(automaton.requires_text for automaton in all_automata),
    )


def _has_table(vocabulary: Vocabulary, automaton: Automaton) -> bool:
    """A grammar's table cannot take back the space that a token has after its word."""
    if automaton.prescribes_text and tries_of(vocabulary).closes_words:
        return False
    return table_of(automaton) is not None


def has_stand_ins(system: System, line: BatchLine) -> bool:
    return not system.has_model or bool(_needed_stand_ins(system, line))


def _needed_stand_ins(system: System, line: BatchLine) -> set[bytes]:
    if system.has_model:
        return stand_ins.alphabet(system.vocabulary).lacking(line.every_automaton)
    return stand_ins.words_of(line.every_automaton)


def join(
    system: System,
    models: Ensemble,
    texts: Sequence[TextMember],
    lines: Sequence[BatchLine],
    kind: Kind,
) -> Constrained:
    """Adds a guide for each text predictor to the models, and any stand-ins to their vocabulary."""
    needed = [_needed_stand_ins(system, line) for line in lines]
    spellings = tuple(sorted(set().union(*needed)))
    as_words = not system.has_model
    tokens = stand_ins.tokens_of(system.vocabulary, spellings, as_words, system.device)
    stand_in_masks = dict(enumerate(map(tokens.stand_in_mask, needed)))

    members = list(models.members)
    if spellings:
        members = [_with_stand_ins(member, tokens) for member in members]
    canonical_splits = _canonical_splits(system, kind)
    for text in texts:
        guide = _guide(text, lines, kind, tokens, stand_in_masks, canonical_splits)
        members.append(Member(text.name, guide, text.weight))
    usable = None if system.has_model else _usable(tokens, list(stand_in_masks.values()))
    rules = token_rules(tokens.vocabulary, system.device)
    return Constrained(Ensemble(members, system.device), rules, usable)


def _canonical_splits(system: System, kind: Kind) -> CanonicalSplits | None:
    """A dense lattice has too many words to split, and a word that is closed has no next one."""
    if not system.has_model or not kind.is_lattice or kind.is_dense:
        return None
    if tries_of(system.vocabulary).closes_words:
        return None
    return CanonicalSplits(system.members[0].predictor.encode)


def _guide(
    text: TextMember,
    lines: Sequence[BatchLine],
    kind: Kind,
    tokens: Tokens,
    stand_in_masks: dict[int, Array],
    canonical_splits: CanonicalSplits | None,
) -> GuidingPredictor:
    automata = {number: line.automata[text.name] for number, line in enumerate(lines)}
    predictor: GuidingPredictor
    if text.name in kind.tabulated:
        tables = {}
        for number, line_automata in automata.items():
            tables[number] = [table for table in map(table_of, line_automata) if table]
        # A grammar may have no room for a term but straight after punctuation.
        may_glue = kind.prescribes_text
        predictor = Tabulated(tables, tokens, text.weight, stand_in_masks, may_glue)
        predictor.step_range = step_range(automata.values(), tokens)
    else:
        predictor = Lattice(automata, tokens, text.weight, stand_in_masks, canonical_splits)
    all_automata = list(chain.from_iterable(automata.values()))
    has_rewards = any(automaton.has_rewards for automaton in all_automata)
    predictor.has_rewards = has_rewards and text.weight > 0
    predictor.requires_text = any(automaton.requires_text for automaton in all_automata)
    predictor.has_bans = any(isinstance(automaton, Ban) for automaton in all_automata)
    return predictor


def _with_stand_ins(member: Member, tokens: Tokens) -> Member:
    """A predictor that reads text sees what a stand-in prints, and any other its unknown token."""
    if isinstance(member.predictor, Spelled | WordCount):
        return replace(member, predictor=member.predictor.over(tokens.vocabulary))
    wrapped = stand_ins.WithStandIns(member.predictor, tokens.vocabulary, tokens.device)
    return replace(member, predictor=wrapped)


def _usable(tokens: Tokens, stand_in_masks: list[Array]) -> Tensor:
    """A line is searched by words where it has them, and else by bytes."""
    words = torch.from_numpy(np.stack(stand_in_masks))
    uses_bytes = ~words.any(1, keepdim=True)
    usable = torch.cat([uses_bytes.expand(-1, tokens.first_stand_in), words], 1)
    usable[:, tokens.vocabulary.eos] = True
    return upload(usable, tokens.device)
