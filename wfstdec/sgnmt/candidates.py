"""SGNMT's rule for which tokens may come next, and the normalisations that depend on it.

Both are automata whose state holds the states of all the predictors.
"""

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache, reduce

import numpy as np

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.io.arrays import Array
from wfstdec.sgnmt.automata import NO_IDS, Automaton, Lister, Listing
from wfstdec.sgnmt.flags import Flags

_States = tuple[Hashable, ...]
_ABOUT_ZERO = 1e-5


class Candidates(Lister):
    """Scores 0 for the tokens that all restrictive listings have or, with none, that any has.

    `always` is what the other predictors propose at every step. `weights` are the automata's.
    """

    def __init__(
        self, automata: Sequence[Automaton], weights: Sequence[float], always: Array, flags: Flags
    ) -> None:
        self.automata, self._weights, self._always = automata, weights, always
        self._flags = flags
        self.start = tuple(each.start for each in automata)
        self.tokens = lru_cache(2**8)(self._tokens)

    def after(self, state: _States, token: int) -> _States:
        return tuple(each.after(own, token) for each, own in self._each(state))

    def listing(self, state: _States) -> Listing:
        tokens = self.tokens(state)
        if self._flags.closed_vocabulary_normalization == "non_zero":
            totals = np.zeros(len(tokens))
            for (each, own), weight in zip(self._each(state), self._weights, strict=True):
                totals += weight * np.nan_to_num(each.scores(own, tokens), neginf=0)
            tokens = tokens[abs(totals) > _ABOUT_ZERO]
        return Listing(tokens, np.zeros(len(tokens)))

    def _tokens(self, state: _States) -> Array:
        listings = [found for each, own in self._each(state) if (found := each.listing(own))]
        if restrictive := [each.ids for each in listings if each.fallback == FORBIDDEN]:
            tokens = reduce(np.intersect1d, restrictive)
        else:
            tokens = reduce(np.union1d, [each.ids for each in listings], self._always)
        _, eos, unk = self._flags.reserved
        if not self._flags.allow_unk_in_output:
            tokens = tokens[tokens != unk]
        return tokens if len(tokens) else np.array([eos])

    def _each(self, state: _States) -> list[tuple[Automaton, Hashable]]:
        return list(zip(self.automata, state, strict=True))


class Normalised(Lister):
    """The scores of one of the automata, under `closed_vocabulary_normalization`."""

    def __init__(self, candidates: Candidates, index: int, scheme: str) -> None:
        self._candidates, self._index, self._scheme = candidates, index, scheme
        self.start = candidates.start
        self.step_range = -math.inf, candidates.automata[index].step_range[1]

    def after(self, state: _States, token: int) -> _States:
        return self._candidates.after(state, token)

    def listing(self, state: _States) -> Listing:
        automaton, own = self._candidates.automata[self._index], state[self._index]
        tokens = self._candidates.tokens(state)
        scores = automaton.scores(own, tokens)
        if self._scheme == "reduced":
            if (mass := np.logaddexp.reduce(scores)) > FORBIDDEN:
                scores = scores - mass
        elif listing := automaton.listing(own):
            unlisted = ~np.isin(tokens, listing.ids)
            if (count := int(unlisted.sum())) > 1 and self._scheme == "exact":
                scores = scores - np.logaddexp(0, math.log(count - 1) + listing.fallback)
            elif count > 1:
                scores = scores - unlisted * math.log(count)
        return Listing(tokens, scores)


def union(proposals: Sequence[Array]) -> Array:
    return reduce(np.union1d, proposals, NO_IDS)
