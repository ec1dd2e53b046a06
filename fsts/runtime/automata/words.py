"""Automata that act on the words between spaces: a bag, n-gram rewards and an n-gram model."""

import math
import re
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.runtime.automata.base import SPACE, Automaton
from wfstdec.fsts.runtime.automata.rewards import PhraseIndex, PhrasePrefix

# A bag's key has a bit for each unused word, the start of the current word, and the bytes left.
_BagKey = tuple[int, bytes, int]
# The other keys are a history, and the start of the current word.
_WordKey = tuple[Hashable, bytes]
# This splits a word roughly as the Moses and Penn Treebank tokenizers do.
_TOKEN = re.compile(r"\w+(?=n['’]t\b)|n['’]t\b|['’]\w+|\w+(?:[-.,]\d\w*|-\w+)*|\S")


class Bag(Automaton):
    """The text is these words, in any order."""

    is_finite_language = prescribes_text = is_rescored = True

    def __init__(self, words: Sequence[str]) -> None:
        self._words = words
        # For each start of a word and each next byte, this has a bit for each word that fits.
        self._branches: dict[bytes, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        for index, word in enumerate(map(str.encode, words)):
            for offset, byte in enumerate(word + b" "):
                self._branches[word[:offset]][byte] |= 1 << index
        self.room = len(" ".join(words).encode())
        self.start_key = (1 << len(words)) - 1, b"", self.room

    def move(self, key: _BagKey, byte: int) -> tuple[_BagKey, float] | None:
        unused, begun, bytes_left = key
        if not bytes_left:
            return None
        matching = self._branches[begun].get(byte, 0) & unused
        if not matching:
            return None
        if byte != SPACE:
            return (unused, begun + bytes([byte]), bytes_left - 1), 0.0
        # Of equal words the first is used, so that one state stands for each remainder.
        lowest_bit = matching & -matching
        return (unused - lowest_bit, b"", bytes_left - 1), 0.0

    def final(self, key: _BagKey) -> float:
        return FORBIDDEN if self.remaining(key) else 0.0

    def distance(self, key: _BagKey) -> float:
        return self.remaining(key)

    def remaining(self, key: _BagKey) -> float:
        _, _, bytes_left = key
        return bytes_left

    def next_bytes(self, key: _BagKey) -> Collection[int]:
        unused, begun, bytes_left = key
        if not bytes_left:
            return []
        return [byte for byte, words in self._branches[begun].items() if words & unused]

    def advancing(self, key: _BagKey) -> Collection[int]:
        return self.next_bytes(key)

    @property
    def words(self) -> Collection[str]:
        return self._words


class _WordScores(Automaton):
    """Scores each word where it ends."""

    scores_only_word_ends = only_scores = True

    @abstractmethod
    def _after(self, history: Any, word: str | None) -> tuple[Hashable, float]:
        """Returns the next history and the word's score. None stands for the end of sentence."""

    def move(self, key: _WordKey, byte: int) -> tuple[_WordKey, float]:
        history, begun = key
        if byte != SPACE:
            return (history, begun + bytes([byte])), 0.0
        history, score = self._end_word(history, begun)
        return (history, b""), score

    def final(self, key: _WordKey) -> float:
        history, word_score = self._end_word(*key)
        _, end_score = self._after(history, None)
        return word_score + end_score

    def _end_word(self, history: Hashable, word: bytes) -> tuple[Hashable, float]:
        if not word:
            return history, 0.0
        return self._after(history, word.decode(errors="replace"))


class NGramRewards(_WordScores):
    """Each use of an n-gram earns its value. `<s>` and `</s>` stand for the ends."""

    def __init__(self, values: Mapping[tuple[str, ...], float]) -> None:
        self._values = values
        self._contexts: set[tuple[str, ...]] = set()
        for ngram in values:
            self._contexts.update(ngram[:size] for size in range(len(ngram)))
        self.start_key = ("<s>",), b""
        # A word ends at most one n-gram of each order.
        lowest = Counter[int]()
        highest = Counter[int]()
        for ngram, value in values.items():
            lowest[len(ngram)] = min(lowest[len(ngram)], math.floor(value))
            highest[len(ngram)] = max(highest[len(ngram)], math.ceil(value))
        # The end pays for the last word too.
        self.space_range = 2.0 * lowest.total(), 2.0 * highest.total()
        self._rewarded: dict[tuple[str, ...], dict[bytes, float]] = defaultdict(dict)
        for (*context, word), value in values.items():
            if value > 0 and word not in ("<s>", "</s>"):
                self._rewarded[tuple(context)][word.encode(errors="replace")] = value
        self._indices: dict[tuple[str, ...], PhraseIndex] = {}
        self.has_rewards = bool(self._rewarded)

    def offer(self, key: tuple[tuple[str, ...], bytes]) -> float:
        """A word earns its reward at its end, and without an offer would be pruned before that."""
        return sum(prefix.offer for prefix in self._prefixes(*key))

    def advancing(self, key: tuple[tuple[str, ...], bytes]) -> Collection[int]:
        return {byte for prefix in self._prefixes(*key) for byte in prefix.next_bytes}

    def _prefixes(self, history: tuple[str, ...], begun: bytes) -> Iterator[PhrasePrefix]:
        for start in range(len(history) + 1):
            context = history[start:]
            if context in self._rewarded:
                if context not in self._indices:
                    self._indices[context] = PhraseIndex(self._rewarded[context])
                if prefix := self._indices[context].look_up(begun):
                    yield prefix

    def _after(self, history: tuple[str, ...], word: str | None) -> tuple[Hashable, float]:
        longer = *history, "</s>" if word is None else word
        suffixes = [longer[start:] for start in range(len(longer))]
        next_history = next((suffix for suffix in suffixes if suffix in self._contexts), ())
        return next_history, sum(self._values.get(suffix, 0.0) for suffix in suffixes)


class NGramModel(_WordScores):
    """A `kenlm.Model`, in natural logarithms. `styles` are those of the text that it knows."""

    space_range = (-math.inf, 0.0)

    def __init__(self, model: Any, styles: Collection[str], unknown_score: float) -> None:
        import kenlm

        self._model = model
        self._new_state = kenlm.State
        self._styles = styles
        self._unknown_score = unknown_score
        history = kenlm.State()
        model.BeginSentenceWrite(history)
        self.start_key = history, b""

    def count_unknown(self, written: Sequence[str]) -> tuple[int, int]:
        """Splits these words as the model would, and counts the unknown parts and all parts."""
        tokens = list(chain.from_iterable(map(self._model_words, written)))
        return sum(token not in self._model for token in tokens), len(tokens)

    def _after(self, history: Any, word: str | None) -> tuple[Hashable, float]:
        total = 0.0
        tokens = ["</s>"] if word is None else self._model_words(word)
        for token in tokens:
            next_history = self._new_state()
            result = self._model.BaseFullScore(history, token, next_history)
            total += result.log_prob * math.log(10) + self._unknown_score * result.oov
            history = next_history
        return history, total

    def _model_words(self, word: str) -> list[str]:
        """Turns a printed word into words in the style of the model's text."""
        if word in ("<s>", "</s>") or "\0" in word:
            return ["<unk>"]
        word = word.lower() if "lowercase" in self._styles else word
        return _TOKEN.findall(word) if "tokenised" in self._styles else [word]
