"""SGNMT's rule for which tokens may come next, and the normalisations that depend on it.

Both are automata whose state holds the states of all the predictors.
"""

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache, reduce

import numpy as np

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.io.arrays import Array
from wfstdec.sgnmt.automata import Automaton, Posterior, SparseAutomaton
from wfstdec.sgnmt.flags import Flags

_States = tuple[Hashable, ...]
_ABOUT_ZERO = 1e-5


class Candidates(SparseAutomaton):
    """Gives 0 to each candidate, and forbids every other token.

    The candidates are the intersection of the restrictive posteriors. If none is restrictive, they
    are the union of all posteriors and of `always_proposed`, which comes from the wrappers and the
    neural models. If that leaves nothing, EOS is the only candidate.
    """

    def __init__(
        self,
        automata: Sequence[Automaton],
        weights: Sequence[float],
        always_proposed: Array,
        flags: Flags,
    ) -> None:
        self.automata = automata
        self._weights = weights
        self._always_proposed = always_proposed
        self._flags = flags
        self.start = tuple(automaton.start for automaton in automata)
        self.tokens = lru_cache(2**8)(self._tokens)

    def next_state(self, states: _States, token: int) -> _States:
        pairs = zip(self.automata, states, strict=True)
        return tuple(automaton.next_state(state, token) for automaton, state in pairs)

    def posterior(self, states: _States) -> Posterior:
        tokens = self.tokens(states)
        if self._flags.closed_vocabulary_normalization == "non_zero":
            totals = np.zeros(len(tokens))
            for automaton, state, weight in zip(self.automata, states, self._weights, strict=True):
                totals += weight * np.nan_to_num(automaton.scores(state, tokens), neginf=0)
            tokens = tokens[abs(totals) > _ABOUT_ZERO]
        return Posterior(tokens, np.zeros(len(tokens)))

    def _tokens(self, states: _States) -> Array:
        restrictive = []
        permissive = []
        for automaton, state in zip(self.automata, states, strict=True):
            posterior = automaton.posterior(state)
            if posterior is None:
                continue
            if posterior.fallback == FORBIDDEN:
                restrictive.append(posterior.ids)
            else:
                permissive.append(posterior.ids)
        if restrictive:
            tokens = reduce(np.intersect1d, restrictive)
        else:
            tokens = reduce(np.union1d, permissive, self._always_proposed)
        _, eos, unk = self._flags.reserved
        if not self._flags.allow_unk_in_output:
            tokens = tokens[tokens != unk]
        return tokens if len(tokens) else np.array([eos])


class Normalised(SparseAutomaton):
    """Gives the scores of one of the automata under `closed_vocabulary_normalization`.

    `reduced` renormalises them over the candidates. The other schemes matter where n > 1 candidates
    take the fallback u: `exact` subtracts log(1 + (n - 1) exp(u)) from every score, and
    `rescale_unk` subtracts log n from those n.
    """

    def __init__(self, candidates: Candidates, index: int, scheme: str) -> None:
        self._candidates = candidates
        self._index = index
        self._scheme = scheme
        self.start = candidates.start
        self.step_range = -math.inf, candidates.automata[index].step_range[1]

    def next_state(self, states: _States, token: int) -> _States:
        return self._candidates.next_state(states, token)

    def posterior(self, states: _States) -> Posterior:
        automaton = self._candidates.automata[self._index]
        state = states[self._index]
        tokens = self._candidates.tokens(states)
        scores = automaton.scores(state, tokens)
        if self._scheme == "reduced":
            log_mass = np.logaddexp.reduce(scores)
            if log_mass > FORBIDDEN:
                scores = scores - log_mass
        elif posterior := automaton.posterior(state):
            takes_fallback = ~np.isin(tokens, posterior.ids)
            count = int(takes_fallback.sum())
            if count > 1 and self._scheme == "exact":
                scores = scores - np.logaddexp(0, math.log(count - 1) + posterior.fallback)
            elif count > 1:
                scores = np.where(takes_fallback, scores - math.log(count), scores)
        return Posterior(tokens, scores)
