"""`wc`, `ngramc`, `kenlm` and `bracket`: predictors that mostly score what others propose."""

import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import Array
from wfstdec.models.ngram import load_kenlm
from wfstdec.sgnmt.automata import Automaton, Lister, Listing, Loader
from wfstdec.sgnmt.flags import Flags
from wfstdec.sgnmt.ids import (
    IdSet,
    id_array,
    parse_ids,
    parse_number,
    per_sentence,
    required_path,
    rows,
)

_Tokens = tuple[int, ...]
# The last tokens, and each use so far of an n-gram that is discounted.
_History = tuple[_Tokens, tuple[_Tokens, ...]]


def word_count(flags: Flags, kind: str) -> Loader:
    return _shared(_WordCount(flags))


def ngram_rewards(flags: Flags, kind: str) -> Loader:
    required_path(flags, "ngramc_path", kind)
    return per_sentence(flags.ngramc_path, lambda path: _NgramRewards(path, flags))


def language_model(flags: Flags, kind: str) -> Loader:
    return _shared(_LanguageModel(required_path(flags, "lm_path", kind), flags.reserved.eos))


def brackets(flags: Flags, kind: str) -> Loader:
    if max(flags.syntax_pop_id, default=-1) < 0:
        raise WfstdecError(f"{kind} needs --syntax_pop_id")
    return _shared(_Brackets(flags))


def _shared(automaton: Automaton) -> Loader:
    return lambda line: automaton


class _WordCount(Automaton):
    start = None

    def __init__(self, flags: Flags) -> None:
        eos = flags.reserved.eos
        self._value = -1.0 if flags.negative_wc else 1.0
        fallback = 0.0
        if flags.wc_nonterminal_penalty:
            self._counted = IdSet.of_nonterminals(flags)
        elif flags.wc_word >= 0:
            self._counted = IdSet(frozenset([flags.wc_word]))
        else:
            self._counted, fallback = IdSet(above=-1, exceptions=frozenset([eos])), self._value
        self._listing = Listing.of({eos: 0.0}, fallback)
        self.ids = self._listing.ids
        self.step_range = min(self._value, 0), max(self._value, 0)

    def after(self, state: None, token: int) -> None:
        return None

    def listing(self, state: None) -> Listing:
        return self._listing

    def scores(self, state: None, tokens: Array) -> Array:
        return np.where(self._counted.holds(tokens), self._value, 0.0)


class _NgramRewards(Lister):
    def __init__(self, path: Path, flags: Flags) -> None:
        self._discount = flags.ngramc_discount_factor
        self._values: dict[_Tokens, dict[int, float]] = defaultdict(dict)  # by context, then token
        for place, line in rows(path):
            text, colon, value = line.partition(":")
            if not (colon and text.strip()):
                raise WfstdecError(f"{place}: expected `ids : value`")
            ngram, number = parse_ids(text, place), parse_number(value, place)
            is_counted = flags.ngramc_order <= 0 or len(ngram) == flags.ngramc_order
            if is_counted and ngram[-1] != flags.reserved.bos:
                self._values[ngram[:-1]][ngram[-1]] = number
        self._longest_context = max(map(len, self._values), default=0)
        self.start = self._recent((flags.reserved.bos,)), ()
        self.ids = id_array(token for values in self._values.values() for token in values)
        by_order: dict[int, list[float]] = defaultdict(lambda: [0.0])
        for context, values in self._values.items():
            by_order[len(context)] += values.values()
        self.step_range = sum(map(min, by_order.values())), sum(map(max, by_order.values()))
        if self._discount > 1:
            self.step_range = -math.inf, math.inf

    def after(self, state: _History, token: int) -> _History:
        recent, used = state
        if self._discount >= 0:
            matched = [(*c, token) for c in self._contexts(recent) if token in self._values[c]]
            used = tuple(sorted([*used, *matched]))
        return self._recent((*recent, token)), used

    def listing(self, state: _History) -> Listing:
        scores: dict[int, float] = defaultdict(float)
        uses = Counter(state[1])
        for context in self._contexts(state[0]):
            for token, value in self._values[context].items():
                scores[token] += value * self._discount ** uses[*context, token] if uses else value
        return Listing.of(scores, 0.0)

    def _recent(self, tokens: _Tokens) -> _Tokens:
        return tokens[max(0, len(tokens) - self._longest_context) :]

    def _contexts(self, recent: _Tokens) -> list[_Tokens]:
        return [recent[at:] for at in range(len(recent) + 1) if recent[at:] in self._values]


class _LanguageModel(Automaton):
    """Its words are the ids in decimal, and its scores stay base-10 logarithms."""

    step_range = (-math.inf, 0.0)

    def __init__(self, path: Path, eos: int) -> None:
        self._model, self._eos = load_kenlm(path), eos
        import kenlm

        self._new_state = kenlm.State
        self.start = kenlm.State()
        self._model.BeginSentenceWrite(self.start)

    def after(self, state: Any, token: int) -> Any:
        following = self._new_state()
        self._model.BaseScore(state, self._word(token), following)
        return following

    def scores(self, state: Any, tokens: Array) -> Array:
        score, unused = self._model.BaseScore, self._new_state()
        return np.array([score(state, self._word(token), unused) for token in tokens.tolist()])

    def _word(self, token: int) -> str:
        return "</s>" if token == self._eos else str(token)


class _Brackets(Automaton):
    """A state is the number of open brackets, or None before the first."""

    start = None

    def __init__(self, flags: Flags) -> None:
        self._eos, self._closers = flags.reserved.eos, flags.syntax_pop_id
        self._last_terminal, self._max_depth = flags.syntax_max_terminal_id, flags.syntax_max_depth

    def after(self, state: int | None, token: int) -> int | None:
        if token in self._closers:
            return state and state - 1
        return (state or 0) + 1 if token > self._last_terminal else state

    def scores(self, state: int | None, tokens: Array) -> Array:
        closes, ends = np.isin(tokens, self._closers), tokens == self._eos
        if state is None:
            banned = closes | ends
        elif state == 0:
            banned = ~ends
        else:
            banned = ends | ((tokens > self._last_terminal) & ~closes & (state >= self._max_depth))
        return np.where(banned, FORBIDDEN, 0.0)
