"""`wc`, `ngramc`, `kenlm` and `bracket`: predictors that mostly score what others propose."""

import itertools
import math
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import Array
from wfstdec.models.ngram import load_kenlm
from wfstdec.sgnmt.automata import Automaton, Loader, Posterior, SparseAutomaton
from wfstdec.sgnmt.flags import Flags
from wfstdec.sgnmt.ids import (
    IdSet,
    id_array,
    located_lines,
    parse_ids,
    parse_number,
    per_sentence,
    required_path,
    required_value,
)

_Tokens = tuple[int, ...]
# A state of `ngramc` has the last tokens and, under a discount, each use of an n-gram so far.
_History = tuple[_Tokens, tuple[_Tokens, ...]]


def word_count(flags: Flags, kind: str) -> Loader:
    return _shared(_WordCount(flags))


def ngram_rewards(flags: Flags, kind: str) -> Loader:
    pattern = required_value(flags, "ngramc_path", kind)
    return per_sentence(pattern, lambda path: _NgramRewards(path, flags))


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
            self._counted = IdSet(above=-1, exceptions=frozenset([eos]))
            fallback = self._value
        self._posterior = Posterior.of({eos: 0.0}, fallback)
        self.ids = self._posterior.ids
        self.step_range = min(self._value, 0), max(self._value, 0)

    def next_state(self, state: None, token: int) -> None:
        return None

    def posterior(self, state: None) -> Posterior:
        return self._posterior

    def scores(self, state: None, tokens: Array) -> Array:
        return np.where(self._counted.contains(tokens), self._value, 0.0)


def _read_ngrams(path: Path, flags: Flags) -> dict[_Tokens, dict[int, float]]:
    """Returns the values of the n-grams that count, by their context and then their last token."""
    values: dict[_Tokens, dict[int, float]] = defaultdict(dict)
    for location, line in located_lines(path):
        ngram_text, colon, value_text = line.partition(":")
        if not (colon and ngram_text.strip()):
            raise WfstdecError(f"{location}: expected `ids : value`")
        ngram = parse_ids(ngram_text, location)
        value = parse_number(value_text, location)
        is_counted = flags.ngramc_order <= 0 or len(ngram) == flags.ngramc_order
        if is_counted and ngram[-1] != flags.reserved.bos:
            values[ngram[:-1]][ngram[-1]] = value
    return values


class _NgramRewards(SparseAutomaton):
    """A token earns the values of all listed n-grams that end with it.

    A discount of 0 or more multiplies an n-gram's value after each use.
    """

    def __init__(self, path: Path, flags: Flags) -> None:
        self._discount = flags.ngramc_discount_factor
        self._values = _read_ngrams(path, flags)
        self._longest_context = max(map(len, self._values), default=0)
        self.start = self._last_tokens((flags.reserved.bos,)), ()
        self.ids = id_array(itertools.chain.from_iterable(self._values.values()))
        self.step_range = self._step_range()

    def next_state(self, state: _History, token: int) -> _History:
        history, used = state
        if self._discount >= 0:
            contexts = self._contexts(history)
            matched = [(*context, token) for context in contexts if token in self._values[context]]
            used = tuple(sorted([*used, *matched]))
        return self._last_tokens((*history, token)), used

    def posterior(self, state: _History) -> Posterior:
        history, used = state
        uses = Counter(used)
        scores: dict[int, float] = defaultdict(float)
        for context in self._contexts(history):
            for token, value in self._values[context].items():
                discount = self._discount ** uses[*context, token] if uses else 1
                scores[token] += value * discount
        return Posterior.of(scores, 0.0)

    def _step_range(self) -> tuple[float, float]:
        if self._discount > 1:
            return -math.inf, math.inf
        # A step matches at most one n-gram of each order.
        by_order: dict[int, list[float]] = defaultdict(lambda: [0.0])
        for context, values in self._values.items():
            by_order[len(context)] += values.values()
        return sum(map(min, by_order.values())), sum(map(max, by_order.values()))

    def _last_tokens(self, tokens: _Tokens) -> _Tokens:
        return tokens[max(0, len(tokens) - self._longest_context) :]

    def _contexts(self, history: _Tokens) -> list[_Tokens]:
        """Returns the suffixes of the history that are the context of some n-gram."""
        suffixes = (history[start:] for start in range(len(history) + 1))
        return [suffix for suffix in suffixes if suffix in self._values]


class _LanguageModel(Automaton):
    """Its words are the ids in decimal, and its scores stay base-10 logarithms."""

    step_range = (-math.inf, 0.0)

    def __init__(self, path: Path, eos: int) -> None:
        self._eos = eos
        self._model = load_kenlm(path)
        # `load_kenlm` comes first, since it explains a missing package.
        import kenlm

        self._new_state = kenlm.State
        self.start = kenlm.State()
        self._model.BeginSentenceWrite(self.start)

    def next_state(self, state: Any, token: int) -> Any:
        following = self._new_state()
        self._model.BaseScore(state, self._word(token), following)
        return following

    def scores(self, state: Any, tokens: Array) -> Array:
        score = self._model.BaseScore
        unused = self._new_state()
        return np.array([score(state, self._word(token), unused) for token in tokens.tolist()])

    def _word(self, token: int) -> str:
        return "</s>" if token == self._eos else str(token)


class _Brackets(Automaton):
    """A state is the number of open brackets, or None before the first."""

    start = None

    def __init__(self, flags: Flags) -> None:
        self._eos = flags.reserved.eos
        self._closers = flags.syntax_pop_id
        self._last_terminal = flags.syntax_max_terminal_id
        self._max_depth = flags.syntax_max_depth

    def next_state(self, depth: int | None, token: int) -> int | None:
        if token in self._closers:
            return depth - 1 if depth else depth
        if token > self._last_terminal:
            return 1 if depth is None else depth + 1
        return depth

    def scores(self, depth: int | None, tokens: Array) -> Array:
        is_closer = np.isin(tokens, self._closers)
        is_eos = tokens == self._eos
        if depth is None:
            banned = is_closer | is_eos
        elif depth == 0:
            banned = ~is_eos
        elif depth < self._max_depth:
            banned = is_eos
        else:
            is_opener = (tokens > self._last_terminal) & ~is_closer
            banned = is_eos | is_opener
        return np.where(banned, FORBIDDEN, 0.0)
