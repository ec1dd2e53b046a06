"""The predictor of automata that have no table. It works out their states as they are reached.

It runs on the host. Each line has a list of automata, which are intersected lazily. Where an
automaton allows few tokens, they are listed and the rest masked. Where it allows many, only those
are read that the search shortlists. Shapes: N rows, V tokens, of which the last X are stand-ins.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wfstdec.core.guide import (
    FIELDS,
    NO_TOKEN,
    ConstraintProgress,
    Guide,
    GuidingPredictor,
    joint_progress,
)
from wfstdec.core.protocol import FORBIDDEN, Source
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime.automata.base import Automaton, Node
from wfstdec.predictors.text import places
from wfstdec.predictors.text.own_splits import OwnSplits, Splits
from wfstdec.predictors.text.places import Place
from wfstdec.predictors.text.stand_ins import Tokens
from wfstdec.predictors.text.token_tries import SPACED, Form, Trie

# A state that refuses this many tokens of one shortlist has its tokens listed from then on,
# unless it is of a lattice, whose states a search does not come back to.
_MOST_REFUSALS = 100
# In nats: about what a model will ask to finish a word that its tokenizer would not split so.
_STRAY_SPLIT_COST = 10.0
_BEGUN = ConstraintProgress._fields.index("begun")
_NO_PROGRESS = (0.0,) * FIELDS


class Lattice(GuidingPredictor):
    """`weight` is the one that the ensemble gives this predictor.

    `automata` are by position in the batch, and so is `named`: which stand-ins are the line's own.
    With `own_splits`, a search is steered away from other ways to split a lattice's words.
    """

    def __init__(
        self,
        automata: Mapping[int, Sequence[Automaton]],
        tokens: Tokens,
        weight: float,
        named: Mapping[int, Array],
        own_splits: OwnSplits | None = None,
    ) -> None:
        self.own_splits = own_splits
        self.automata = automata
        self.tokens = tokens
        self.weight = weight
        self.named = named
        self.vocabulary = tokens.vocabulary
        self.breaks_word = tokens.breaks_word
        self.stand_ins = len(tokens.stand_ins)
        every = [automaton for own in automata.values() for automaton in own]
        self.costly = self.adds_rows = not all(automaton.only_rewards for automaton in every)
        self.step_range = step_range(automata.values(), tokens)
        remainders = {automaton: self._highest_remainder(automaton) for automaton in every}
        # With no bound on the remainder, no shortlist could be cut.
        self.listed_whole = {each for each, highest in remainders.items() if highest == math.inf}
        self.highest_remainder = max(
            sum(remainders[each] for each in own if each not in self.listed_whole)
            for own in automata.values()
        )

    def start(self, sources: Sequence[Source]) -> Guide:
        return _LatticeScorer(self, sources)

    def _highest_remainder(self, automaton: Automaton) -> float:
        if not self.weight or not self.costly:
            return 0.0
        return max(self.weight * end for end in _range_within_token(automaton, self.tokens))


def step_range(lines: Iterable[Sequence[Automaton]], tokens: Tokens) -> tuple[float, float]:
    """The lowest and the highest score that any line's automata give one token."""
    lowest = highest = 0.0
    for automata in lines:
        line_lowest = line_highest = 0.0
        for automaton in automata:
            low, high = _range_within_token(automaton, tokens)
            low_space, high_space = automaton.space_range
            # A token may get back what the one before it paid ahead.
            line_lowest += low + low_space - high_space + min(automaton.start_score, 0)
            line_highest += high + high_space + max(automaton.start_score, 0)
        lowest = min(lowest, line_lowest)
        highest = max(highest, line_highest)
    return lowest, highest


def _range_within_token(automaton: Automaton, tokens: Tokens) -> list[float]:
    closings = tokens.most_closings
    return [
        byte * tokens.most_bytes + (closings and space * closings)
        for byte, space in zip(automaton.byte_range, automaton.space_range, strict=True)
    ]


class _State(NamedTuple):
    line: int
    places: tuple[Place, ...] | None  # None after a forbidden token
    total: float = 0.0
    splits: Splits | None = None  # the tokenizer's own ways on in this word, if they are known
    is_stray: bool = False  # this word is being split in another way
    is_at_start: bool = False
    start_score: float = 0.0  # of pushed weights, until a first token has paid it


class _Plan(NamedTuple):
    """How one place scores each of the tries."""

    defaults: list[float]  # for tokens that are not listed
    rows: list[places.Row]
    unread: list[bool]  # whether the default is only the score of the way in


def _root(line: int, automata: Sequence[Automaton]) -> _State:
    start_score = sum(automaton.start_score for automaton in automata)
    starts = tuple(map(places.start, automata))
    return _State(line, starts, is_at_start=True, start_score=start_score)


class _LatticeScorer(Guide):
    def __init__(self, lattice: Lattice, sources: Sequence[Source]) -> None:
        self._lattice, self._tokens = lattice, lattice.tokens
        self._eos = lattice.vocabulary.eos
        every = [lattice.automata[line] for line in range(len(sources))]
        self._states = [_root(line, own) for line, own in enumerate(every)]
        self._width = max(1, *map(len, every))
        self.roots = torch.arange(len(sources), device=lattice.tokens.device)
        self._formless = np.flatnonzero(self._tokens.trie_numbers == len(self._tokens.tries))
        self._nonterminals = sorted(lattice.vocabulary.nonterminals)
        self._plans: dict[Place, _Plan] = {}

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        first = len(self._states)
        self._states += [self._after(*pair)[0] for pair in self._pairs(states, tokens)]
        return torch.arange(first, len(self._states), device=states.device)

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        if candidates is None:
            every = torch.arange(len(self._tokens.forms), device=states.device)
            candidates = every.expand(len(states), -1)
        pairs = self._pairs(states.repeat_interleave(candidates.shape[1]), candidates.flatten())
        scores = [self._after(*pair)[1] for pair in pairs]
        return torch.tensor(scores, device=states.device).float().view(candidates.shape)

    def peek(self, states: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        reached, scores = [], []
        for state, token in self._pairs(states, tokens):
            after, score = self._after(state, token)
            if token == self._eos:
                after = _State(state.line, (), state.total + score)
            reached.append(after)
            scores.append(score)
        return torch.tensor(scores, device=states.device).float(), self._progress(reached)

    def progress(self, states: Tensor) -> Tensor:
        return self._progress([self._states[state] for state in states.tolist()])

    def advancing(self, states: Tensor) -> tuple[Tensor, Tensor]:
        listed = [self._advancing(self._states[state]) for state in states.tolist()]
        width = max([1, *(sum(len(row.tokens) for row in rows) for rows in listed)])
        tokens = np.full((len(listed), width), NO_TOKEN)
        gains = np.zeros(tokens.shape, np.float32)
        for number, rows in enumerate(listed):
            start = 0
            for row in rows:
                end = start + len(row.tokens)
                tokens[number, start:end] = row.tokens
                gains[number, start:end] = row.values
                start = end
        return torch.from_numpy(tokens).to(states.device), torch.from_numpy(gains).to(states.device)

    def constrain(self, states: Tensor, scores: Tensor) -> None:
        own = [self._states[state] for state in states.tolist()]
        self._plans = {place: self._plan(place) for s in own for place in s.places or ()}
        rows_at: dict[Place, list[int]] = {}
        for row, state in enumerate(own):
            for place in state.places or ():
                rows_at.setdefault(place, []).append(row)
        for place, rows in rows_at.items():
            if (dense := self._dense(self._plans[place])) is not None:
                addend = torch.from_numpy(dense).to(scores.device)
                for row in rows:
                    scores[row].add_(addend)
        for row, state in enumerate(own):
            if state.start_score:
                scores[row, self._nonterminals] += self._lattice.weight * state.start_score
        ends = np.array([self._after(state, self._eos)[1] for state in own], np.float32)
        scores[:, self._eos] += torch.from_numpy(self._weighted(ends)).to(scores.device)

    def wanted_stand_ins(self, states: Tensor) -> Tensor:
        own = [self._states[state] for state in states.tolist()]
        wanted = np.zeros((len(own), len(self._tokens.stand_ins)), bool)
        for row, state in enumerate(own if wanted.size else ()):
            self._want_stand_ins(state, wanted[row])
        return torch.from_numpy(wanted).to(states.device)

    def remainder(self, states: Tensor, tokens: Tensor) -> Tensor:
        known: dict[tuple[Place, int], float] = {}
        refusals, totals = Counter[tuple[Node, Trie]](), []
        for state, token in self._pairs(states, tokens):
            form, number, total = self._tokens.forms[token], self._tokens.trie_numbers[token], 0.0
            for place in state.places or ():
                entry = form and self._plans[place].unread[number] and place.entries[form.side]
                if form and entry:
                    if (place, token) not in known:
                        known[place, token] = place.after(form)[1] - entry[1]
                        refusals[entry[0], self._tokens.tries[number]] += known[place, token] < -9e9
                    total += known[place, token]
            totals.append(total)
        for (node, trie), count in refusals.items():
            if count > _MOST_REFUSALS and not node.automaton.is_finite_language:
                places.allowed(node, trie, at_any_cost=True)
        return torch.tensor(totals, device=states.device).float()

    def _pairs(self, states: Tensor, tokens: Tensor) -> list[tuple[_State, int]]:
        return [(self._states[s], t) for s, t in zip(states.tolist(), tokens.tolist(), strict=True)]

    def _after(self, state: _State, token: int) -> tuple[_State, float]:
        if state.places is None:
            return state, FORBIDDEN
        if (form := self._tokens.forms[token]) is None:
            if token == self._eos:
                return state, sum(place.end for place in state.places)
            return self._after_nonterminal(state), state.start_score
        reached, total = [], 0.0
        for place in state.places:
            following, score = place.after(form)
            if following is None:
                return _State(state.line, None, FORBIDDEN), FORBIDDEN
            reached.append(following)
            total += score
        splits = self._splits_before(state, form)
        is_stray = splits is not None and token not in splits
        splits = None if splits is None else splits.get(token, {})
        return _State(state.line, tuple(reached), state.total + total, splits, is_stray), total

    def _after_nonterminal(self, state: _State) -> _State:
        """A first token of any kind pays the start score.

        If only text did, a reward on offer would rank every path with text above those that are
        still writing non-terminals.
        """
        if not state.start_score:
            return state
        automata = self._lattice.automata[state.line]
        starts = tuple(places.start(automaton, is_paid=True) for automaton in automata)
        return state._replace(places=starts, total=state.start_score, start_score=0.0)

    def _splits_before(self, state: _State, form: Form) -> Splits | None:
        own_splits = self._lattice.own_splits
        if own_splits is None or not (form.side == SPACED or state.is_at_start):
            return state.splits
        for place in state.places or ():
            if place.node.automaton.is_finite_language and (entry := place.entries[form.side]):
                return own_splits.of_next_word(entry[0], state.is_at_start)
        return None

    def _plan(self, place: Place) -> _Plan:
        plan = _Plan([], [], [])
        for trie in self._tokens.tries:
            default, is_unread = FORBIDDEN, False
            if entry := place.entries[trie.side]:
                node, score = entry
                automaton = node.automaton
                has_inner_scores = self._tokens.most_closings and any(automaton.space_range)
                if automaton.is_flat and not has_inner_scores:
                    default = score
                elif row := places.allowed(node, trie, self._lists(node, trie)):
                    plan.rows.append(row._replace(values=row.values + score) if score else row)
                else:
                    default, is_unread = score, True
            plan.defaults.append(default)
            plan.unread.append(is_unread)
        return plan

    def _lists(self, node: Node, trie: Trie) -> bool:
        """Whether to list the tokens however long that takes."""
        are_stand_ins = trie in self._tokens.tries[2:]
        return node.automaton in self._lattice.listed_whole or (
            are_stand_ins and not places.is_open(node)
        )

    def _dense(self, plan: _Plan) -> Array | None:
        """The weighted (V,) scores, or None if they are all 0."""
        if not plan.rows and not any(plan.defaults):
            return None
        defaults = self._weighted(np.array([*plan.defaults, 0], np.float32))
        if len(set(plan.defaults)) > 1:
            dense = defaults.take(self._tokens.trie_numbers)
        else:
            dense = np.full(len(self._tokens.forms), defaults[0])
            dense[self._formless] = 0
        for row in plan.rows:
            dense[row.tokens] = self._weighted(row.values)
        return dense

    def _weighted(self, scores: Array) -> Array:
        if (weight := self._lattice.weight) == 1:
            return scores
        return np.multiply(scores, weight, out=scores.copy(), where=scores > FORBIDDEN)

    def _want_stand_ins(self, state: _State, wanted: Array) -> None:
        """Where any text may follow, a stand-in is wanted only if it leads towards an end."""
        first, named = self._tokens.first_stand_in, self._lattice.named[state.line]
        for place in state.places or ():
            for trie in self._tokens.tries[2:]:
                if entry := place.entries[trie.side]:
                    node = entry[0]
                    row = None if places.is_open(node) else places.allowed(node, trie, True)
                    wanted[(row or places.advancing(node, trie)).tokens - first] = True
        wanted &= named

    def _advancing(self, state: _State) -> list[places.Row]:
        """To get on with one phrase is to give up any other that is further along."""
        begun = [place.progress[_BEGUN] for place in state.places or ()]
        rows = []
        for place, place_begun in zip(state.places or (), begun, strict=True):
            if not (place.way_ahead or place.node.automaton.has_offers):
                continue
            before = place.way_ahead + place_begun - max(begun)
            for trie in self._tokens.tries:
                if entry := place.entries[trie.side]:
                    row = places.advancing(entry[0], trie)
                    rows.append(row._replace(values=before - row.values))
        return rows

    def _progress(self, states: list[_State]) -> Tensor:
        fields: list[float] = []
        for state in states:
            for place in state.places or ():
                fields += place.progress
            fields += _NO_PROGRESS * (self._width - len(state.places or ()))
        stacked = joint_progress(torch.tensor(fields).view(len(states), self._width, FIELDS))
        progress = ConstraintProgress.of(stacked)
        progress.earned.copy_(torch.tensor([each.total for each in states]))
        if self._lattice.own_splits:
            progress.offer.sub_(_STRAY_SPLIT_COST * torch.tensor([s.is_stray for s in states]))
        return stacked.to(self.roots.device)
