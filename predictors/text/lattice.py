"""The predictor of automata that have no table. It builds their states as they are reached.

It runs on the host. Each line has a list of automata, which are intersected lazily: a state holds
a `Position` in each. `cheap_scores` tells what is known of all tokens at a position, and the
automata read only those that the search shortlists.

Shapes: N rows, V tokens, of which the last X are stand-ins.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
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
from wfstdec.predictors.text.canonical_splits import CanonicalSplits, Splits
from wfstdec.predictors.text.cheap_scores import CheapScorer, CheapScores
from wfstdec.predictors.text.positions import Position, start_position
from wfstdec.predictors.text.stand_ins import Tokens
from wfstdec.predictors.text.step_ranges import range_within_token, step_range
from wfstdec.predictors.text.token_lists import TokenList, advancing, allowed, is_open
from wfstdec.predictors.text.token_tries import SPACED, Form, Trie

# If a node refuses more than this many tokens of one shortlist, its tokens are listed after all.
# That does not pay in a finite lattice, since a search does not come back to its nodes.
_MAX_REFUSALS = 100
# In nats: about what a model will ask to finish a word that its tokenizer would not split so.
_STRAY_SPLIT_COST = 10.0
_BEGUN = ConstraintProgress._fields.index("begun")
_NO_PROGRESS = (0.0,) * FIELDS


class Lattice(GuidingPredictor):
    """Runs automata on the host: lattices, lists, rewards and n-gram models.

    `weight` is the one that the ensemble gives this predictor.

    `automata` and `stand_in_masks` are by index in the batch. A mask marks the stand-ins that its
    line may use. With `canonical_splits`, a search is steered away from other ways to split a
    lattice's words.
    """

    def __init__(
        self,
        automata: Mapping[int, Sequence[Automaton]],
        tokens: Tokens,
        weight: float,
        stand_in_masks: Mapping[int, Array],
        canonical_splits: CanonicalSplits | None = None,
    ) -> None:
        self.automata = automata
        self.tokens = tokens
        self.weight = weight
        self.stand_in_masks = stand_in_masks
        self.canonical_splits = canonical_splits
        self.vocabulary = tokens.vocabulary
        self.breaks_word = tokens.breaks_word
        self.stand_ins = len(tokens.stand_ins)
        self.step_range = step_range(automata.values(), tokens)

        all_automata = list(chain.from_iterable(automata.values()))
        self.costly = not all(automaton.only_rewards for automaton in all_automata)
        self.adds_rows = self.costly
        bounds = {automaton: self._highest_remainder(automaton) for automaton in all_automata}
        # With no bound on an automaton's remainder, no shortlist could be cut.
        self.always_listed = {automaton for automaton in bounds if bounds[automaton] == math.inf}
        self.highest_remainder = max(
            sum(bounds[automaton] for automaton in line if automaton not in self.always_listed)
            for line in automata.values()
        )

    def start(self, sources: Sequence[Source]) -> Guide:
        return _LatticeScorer(self, sources)

    def _highest_remainder(self, automaton: Automaton) -> float:
        if not self.weight or not self.costly:
            return 0.0
        return max(self.weight * bound for bound in range_within_token(automaton, self.tokens))


class _State(NamedTuple):
    line: int
    positions: tuple[Position, ...]  # one for each of the line's automata, or none if it is dead
    total: float = 0.0
    splits: Splits | None = None  # the tokenizer's ways on in this word, if they are known
    is_stray: bool = False  # This word is being split in another way.
    is_at_start: bool = False
    start_score: float = 0.0  # of pushed weights, until a first token has paid it
    is_dead: bool = False  # It follows a forbidden token.


def _root(line: int, automata: Sequence[Automaton]) -> _State:
    start_score = sum(automaton.start_score for automaton in automata)
    positions = tuple(map(start_position, automata))
    return _State(line, positions, is_at_start=True, start_score=start_score)


class _LatticeScorer(Guide):
    def __init__(self, lattice: Lattice, sources: Sequence[Source]) -> None:
        self._lattice = lattice
        self._tokens = lattice.tokens
        self._eos = lattice.vocabulary.eos
        self._nonterminals = sorted(lattice.vocabulary.nonterminals)
        self._states = [_root(line, lattice.automata[line]) for line in range(len(sources))]
        self._most_automata = max(1, *(len(root.positions) for root in self._states))
        self.roots = torch.arange(len(sources), device=lattice.tokens.device)
        self._cheap_scorer = CheapScorer(lattice.tokens, lattice.weight, lattice.always_listed)
        # `constrain` leaves these for the calls of `remainder` in the same step.
        self._cheap_scores: dict[Position, CheapScores] = {}

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        first = len(self._states)
        self._states += [self._after(*pair)[0] for pair in self._pairs(states, tokens)]
        return torch.arange(first, len(self._states), device=states.device)

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        if candidates is None:
            all_tokens = torch.arange(len(self._tokens.forms), device=states.device)
            candidates = all_tokens.expand(len(states), -1)
        pairs = self._pairs(states.repeat_interleave(candidates.shape[1]), candidates.flatten())
        scores = [self._after(*pair)[1] for pair in pairs]
        return torch.tensor(scores, device=states.device).float().view(candidates.shape)

    def peek(self, states: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        next_states = []
        scores = []
        for state, token in self._pairs(states, tokens):
            next_state, score = self._after(state, token)
            if token == self._eos:
                next_state = _State(state.line, (), state.total + score)
            next_states.append(next_state)
            scores.append(score)
        return torch.tensor(scores, device=states.device).float(), self._progress(next_states)

    def progress(self, states: Tensor) -> Tensor:
        return self._progress(self._look_up(states))

    def advancing(self, states: Tensor) -> tuple[Tensor, Tensor]:
        lists_by_row = [self._advancing(state) for state in self._look_up(states)]
        sizes = [sum(len(listed.tokens) for listed in lists) for lists in lists_by_row]
        tokens = np.full((len(sizes), max([1, *sizes])), NO_TOKEN)
        gains = np.zeros(tokens.shape, np.float32)
        for row, lists in enumerate(lists_by_row):
            start = 0
            for listed in lists:
                end = start + len(listed.tokens)
                tokens[row, start:end] = listed.tokens
                gains[row, start:end] = listed.values
                start = end
        return torch.from_numpy(tokens).to(states.device), torch.from_numpy(gains).to(states.device)

    def constrain(self, states: Tensor, scores: Tensor) -> None:
        row_states = self._look_up(states)
        rows_at: dict[Position, list[int]] = {}
        for row, state in enumerate(row_states):
            for position in state.positions:
                rows_at.setdefault(position, []).append(row)
        self._cheap_scores = {position: self._cheap_scorer.at(position) for position in rows_at}
        for position, rows in rows_at.items():
            dense = self._cheap_scorer.dense(self._cheap_scores[position])
            if dense is not None:
                addend = torch.from_numpy(dense).to(scores.device)
                for row in rows:
                    scores[row].add_(addend)

        # Non-terminals and the end of sentence spell nothing, so the tries have left them out.
        for row, state in enumerate(row_states):
            if state.start_score:
                scores[row, self._nonterminals] += self._lattice.weight * state.start_score
        end_scores = [self._after(state, self._eos)[1] for state in row_states]
        weighted = self._cheap_scorer.weighted(np.array(end_scores, np.float32))
        scores[:, self._eos] += torch.from_numpy(weighted).to(scores.device)

    def remainder(self, states: Tensor, tokens: Tensor) -> Tensor:
        remainders: dict[tuple[Position, int], float] = {}
        refusals = Counter[tuple[Node, Trie]]()
        totals = [0.0] * len(states)
        for row, (state, token) in enumerate(self._pairs(states, tokens)):
            form = self._tokens.forms[token]
            if form is None:
                continue
            trie_number = self._tokens.trie_numbers[token]
            for position in state.positions:
                entry = position.entries[form.side]
                if entry is None or not self._cheap_scores[position].is_unread[trie_number]:
                    continue
                if (position, token) not in remainders:
                    node, entry_score = entry
                    _, score = position.after(form)
                    remainders[position, token] = score - entry_score
                    if score == FORBIDDEN:
                        refusals[node, self._tokens.tries[trie_number]] += 1
                totals[row] += remainders[position, token]
        for (node, trie), count in refusals.items():
            if count > _MAX_REFUSALS and not node.automaton.is_finite_language:
                allowed(node, trie, at_any_cost=True)  # The node keeps the list for later steps.
        return torch.tensor(totals, device=states.device).float()

    def wanted_stand_ins(self, states: Tensor) -> Tensor:
        row_states = self._look_up(states)
        wanted = np.zeros((len(row_states), len(self._tokens.stand_ins)), bool)
        if wanted.size:
            for row, state in enumerate(row_states):
                self._mark_wanted_stand_ins(state, wanted[row])
        return torch.from_numpy(wanted).to(states.device)

    def _look_up(self, states: Tensor) -> list[_State]:
        return [self._states[state] for state in states.tolist()]

    def _pairs(self, states: Tensor, tokens: Tensor) -> list[tuple[_State, int]]:
        return list(zip(self._look_up(states), tokens.tolist(), strict=True))

    def _after(self, state: _State, token: int) -> tuple[_State, float]:
        """Returns the next state, and the token's score."""
        if state.is_dead:
            return state, FORBIDDEN
        form = self._tokens.forms[token]
        if form is None:
            if token == self._eos:
                return state, sum(position.end_score for position in state.positions)
            return self._after_nonterminal(state), state.start_score

        positions = []
        token_score = 0.0
        for position in state.positions:
            next_position, score = position.after(form)
            if next_position is None:
                return _State(state.line, (), FORBIDDEN, is_dead=True), FORBIDDEN
            positions.append(next_position)
            token_score += score
        splits = self._splits_before(state, form)
        is_stray = splits is not None and token not in splits
        next_splits = None if splits is None else splits.get(token, {})
        total = state.total + token_score
        return _State(state.line, tuple(positions), total, next_splits, is_stray), token_score

    def _after_nonterminal(self, state: _State) -> _State:
        """A first token of any kind pays the start score.

        If only text did, a reward would rank every path with text above those that are still
        writing non-terminals.
        """
        if not state.start_score:
            return state
        automata = self._lattice.automata[state.line]
        positions = tuple(start_position(automaton, is_paid=True) for automaton in automata)
        return state._replace(positions=positions, total=state.start_score, start_score=0.0)

    def _splits_before(self, state: _State, form: Form) -> Splits | None:
        """Returns the tokenizer's splits of the word that this token starts or goes on with."""
        canonical_splits = self._lattice.canonical_splits
        starts_word = form.side == SPACED or state.is_at_start
        if canonical_splits is None or not starts_word:
            return state.splits
        for position in state.positions:
            entry = position.entries[form.side]
            if entry and position.node.automaton.is_finite_language:
                node, _ = entry
                return canonical_splits.of_next_word(node, state.is_at_start)
        return None

    def _mark_wanted_stand_ins(self, state: _State, wanted: Array) -> None:
        """Where any text may follow, a stand-in is wanted only if it leads towards an end."""
        for position in state.positions:
            for trie in self._tokens.stand_in_tries:
                if entry := position.entries[trie.side]:
                    node, _ = entry
                    listed = None if is_open(node) else allowed(node, trie, at_any_cost=True)
                    if listed is None:
                        listed = advancing(node, trie)
                    wanted[listed.tokens - self._tokens.first_stand_in] = True
        wanted &= self._lattice.stand_in_masks[state.line]

    def _advancing(self, state: _State) -> list[TokenList]:
        """Lists the tokens that make progress in any automaton, with the bytes that they gain."""
        begun = [position.progress[_BEGUN] for position in state.positions]
        lists = []
        for position, begun_here in zip(state.positions, begun, strict=True):
            if not (position.bytes_to_goal or position.node.automaton.has_rewards):
                continue
            # To get on with one phrase is to give up any other that is further along.
            before = position.bytes_to_goal + begun_here - max(begun)
            for trie in self._tokens.tries:
                if entry := position.entries[trie.side]:
                    node, _ = entry
                    tokens, after = advancing(node, trie)
                    lists.append(TokenList(tokens, before - after))
        return lists

    def _progress(self, states: list[_State]) -> Tensor:
        fields: list[float] = []
        for state in states:
            for position in state.positions:
                fields += position.progress
            fields += _NO_PROGRESS * (self._most_automata - len(state.positions))
        by_automaton = torch.tensor(fields).view(len(states), self._most_automata, FIELDS)
        stacked = joint_progress(by_automaton)
        progress = ConstraintProgress.of(stacked)
        progress.score.copy_(torch.tensor([state.total for state in states]))
        if self._lattice.canonical_splits:
            is_stray = torch.tensor([state.is_stray for state in states])
            progress.offer.sub_(_STRAY_SPLIT_COST * is_stray)
        return stacked.to(self.roots.device)
