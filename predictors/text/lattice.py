"""The one predictor behind every FST, constraint and n-gram score of the text.

Each line has a list of automata, which are intersected lazily. Where an automaton allows few
tokens, they are listed and the rest masked. Where it allows many, only those are read that the
search shortlists. Shapes: N rows, V tokens, of which the last X are stand-ins.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wfstdec.core.guide import ConstraintProgress, Guide, GuidingPredictor
from wfstdec.core.protocol import FORBIDDEN, Source
from wfstdec.core.results import PredictorScore
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime.automata.base import Automaton, Node
from wfstdec.fsts.runtime.automata.scanning import BOUNDARY
from wfstdec.predictors.text import places
from wfstdec.predictors.text.places import Place
from wfstdec.predictors.text.stand_ins import Tokens
from wfstdec.predictors.text.token_tries import Trie

# A state that refuses this many tokens of one shortlist has its tokens listed from then on,
# unless it is of a lattice, whose states a search does not come back to.
_MOST_REFUSALS = 100
# Many terms wait for the same word to end. If that counted for a byte or more, writing one byte of
# a term would look like a step away from the end.
_MOST_BOUNDARIES = 3
_DEAD_END = ConstraintProgress(math.inf, math.inf)


class Lattice(GuidingPredictor):
    """`automata` are by line number. `weight` is the one that the ensemble gives this predictor."""

    def __init__(
        self,
        automata: Mapping[int, Sequence[Automaton]],
        tokens: Tokens,
        weight: float,
        device: torch.device,
    ) -> None:
        self.automata, self.tokens, self.weight, self.device = automata, tokens, weight, device
        self.vocabulary = tokens.vocabulary
        lowest = highest = remainder = 0.0
        self.listed_whole: set[Automaton] = set()
        for own in automata.values():
            ranges = [self._ranges(automaton) for automaton in own]
            lowest = min(lowest, sum(low for low, _, _ in ranges))
            highest = max(highest, sum(high for _, high, _ in ranges))
            remainder = max(remainder, sum(left for _, _, left in ranges))
        self.step_range, self.highest_remainder = (lowest, highest), remainder

    def start(self, sources: Sequence[Source]) -> Guide:
        return _LatticeScorer(self, sources)

    def _ranges(self, automaton: Automaton) -> tuple[float, float, float]:
        """A step's lowest and highest score, and its highest weighted remainder."""
        size, closings = self.tokens.most_bytes, self.tokens.most_closings
        (low, high), start = automaton.space_range, automaton.start_score
        within = [
            byte * size + (closings and space * closings)
            for byte, space in zip(automaton.byte_range, (low, high), strict=True)
        ]
        remainder = max(self.weight * end for end in within) if self.weight else 0.0
        if remainder == math.inf:  # no shortlist could be cut
            self.listed_whole.add(automaton)
            remainder = 0.0
        # A token may get back what the one before it paid ahead.
        return within[0] + low - high + min(start, 0), within[1] + high + max(start, 0), remainder


class _State(NamedTuple):
    line: int
    places: tuple[Place, ...] | None  # None after a forbidden token
    text: bytes = b""
    total: float = 0.0


class _Plan(NamedTuple):
    """How one place scores each of the tries."""

    defaults: list[float]  # for tokens that are not listed
    rows: list[places.Row]
    unread: list[bool]  # whether the default is only the score of the way in


class _LatticeScorer(Guide):
    def __init__(self, lattice: Lattice, sources: Sequence[Source]) -> None:
        self._lattice, self._tokens = lattice, lattice.tokens
        self._eos = lattice.vocabulary.eos
        every = [lattice.automata[source.line] for source in sources]
        self._states = [
            _State(source.line, tuple(map(places.start, own)))
            for source, own in zip(sources, every, strict=True)
        ]
        self.roots = torch.arange(len(sources), device=lattice.device)
        self.is_active = list(map(bool, every))
        self.requires_text = [any(automaton.requires_text for automaton in own) for own in every]
        self.is_finite_language = [
            any(automaton.is_finite_language for automaton in own) for own in every
        ]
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

    def inner_scores(self, states: Tensor) -> list[dict[str, PredictorScore]]:
        """Its own tokens are the words of the text."""
        reports = []
        for state in (self._states[state] for state in states.tolist()):
            words = [word.decode(errors="replace") for word in state.text.split()]
            reports.append(
                {"": PredictorScore(state.total + self._after(state, self._eos)[1], words)}
            )
        return reports

    def constrain(self, states: Tensor, scores: Tensor) -> Tensor:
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
        ends = np.array([self._after(state, self._eos)[1] for state in own], np.float32)
        scores[:, self._eos] += torch.from_numpy(self._weighted(ends)).to(scores.device)
        wanted = np.zeros((len(own), len(self._tokens.stand_ins)), bool)
        for row, state in enumerate(own if wanted.size else ()):
            self._want_stand_ins(state, wanted[row])
        return torch.from_numpy(wanted).to(scores.device)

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

    def progress_of(self, states: Tensor, tokens: Tensor | None = None) -> list[ConstraintProgress]:
        if tokens is None:
            return [_progress(self._states[state]) for state in states.tolist()]
        return [
            _progress(self._after(state, token)[0], has_ended=token == self._eos)
            for state, token in self._pairs(states, tokens)
        ]

    def suggestions(self, states: Tensor, scores: Sequence[Array], price: float) -> list[list[int]]:
        return [
            self._suggested(self._states[state], row, price)
            for state, row in zip(states.tolist(), scores, strict=True)
        ]

    def _pairs(self, states: Tensor, tokens: Tensor) -> list[tuple[_State, int]]:
        return [(self._states[s], t) for s, t in zip(states.tolist(), tokens.tolist(), strict=True)]

    def _after(self, state: _State, token: int) -> tuple[_State, float]:
        if state.places is None:
            return state, FORBIDDEN
        if (form := self._tokens.forms[token]) is None:
            return state, sum(place.end for place in state.places) if token == self._eos else 0.0
        reached, total = [], 0.0
        for place in state.places:
            following, score = place.after(form)
            if following is None:
                return _State(state.line, None), FORBIDDEN
            reached.append(following)
            total += score
        text = state.text + b" " * form.side + form.core + b" " * form.closes
        return _State(state.line, tuple(reached), text, state.total + total), total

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
            dense = defaults.take(self._tokens.trie_array)
        else:
            dense = np.full(len(self._tokens.forms), defaults[0])
            dense[self._tokens.formless] = 0
        for row in plan.rows:
            dense[row.tokens] = self._weighted(row.values)
        return dense

    def _weighted(self, scores: Array) -> Array:
        if (weight := self._lattice.weight) == 1:
            return scores
        return np.multiply(scores, weight, out=scores.copy(), where=scores > FORBIDDEN)

    def _want_stand_ins(self, state: _State, wanted: Array) -> None:
        """Where any text may follow, a stand-in is wanted only if it leads towards an end."""
        first, named = self._tokens.first_stand_in, self._tokens.named[state.line]
        for place in state.places or ():
            for trie in self._tokens.tries[2:]:
                if entry := place.entries[trie.side]:
                    node = entry[0]
                    row = None if places.is_open(node) else places.allowed(node, trie, True)
                    wanted[(row or places.advancing(node, trie)).tokens - first] = True
        wanted &= named

    def _suggested(self, state: _State, scores: Array, price: float) -> list[int]:
        """The likeliest advancing token, the best at the price, and the one that gains most."""
        tokens, gains, found = [], [], list[int]()
        furthest = max((place.progress for place in state.places or ()), default=0.0)
        for place in (place for place in state.places or () if place.distance):
            for trie in self._tokens.tries:
                if entry := place.entries[trie.side]:
                    row = places.advancing(entry[0], trie)
                    tokens.append(row.tokens)
                    gains.append(place.distance + place.progress - furthest - row.values)
            if place.distance < 1 and not found:
                found.append(int((scores + self._tokens.boundary_mask).argmax()))
        if tokens and len(listed := np.concatenate(tokens)):
            own, gained = scores[listed], np.concatenate(gains)
            found += [int(listed[(own + each * gained).argmax()]) for each in (0, price, 1e3)]
        return found


def _progress(state: _State, has_ended: bool = False) -> ConstraintProgress:
    if state.places is None:
        return _DEAD_END
    parts = []
    for place in state.places:
        left, progress = (0.0, 0.0) if has_ended else (place.distance, place.progress)
        parts.append(
            ConstraintProgress(
                left, -len(state.text) if place.is_finite_language else left, progress
            )
        )
    joint = ConstraintProgress.joint(parts)
    shared = sum(place.owes_boundary for place in state.places) - _MOST_BOUNDARIES
    return joint._replace(distance=joint.distance - shared * BOUNDARY) if shared > 0 else joint
