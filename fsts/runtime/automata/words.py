"""Automata that act on the words between spaces: a bag, n-gram rewards and an n-gram model."""

import math
import re
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.runtime.automata.base import SPACE, Automaton
from wfstdec.fsts.runtime.automata.rewards import PhraseIndex, Prefix

_BagKey = tuple[int, bytes, int]  # a bit for each word left, the start of one, the bytes owed
_TOKEN = re.compile(r"\w+(?=n['’]t\b)|n['’]t\b|['’]\w+|\w+(?:[-.,]\d\w*|-\w+)*|\S")


class Bag(Automaton):
    """The text is these words, in any order."""

    is_finite_language = prescribes_text = is_rescored = True

    def __init__(self, words: Sequence[str]) -> None:
        self._words = words
        # For each start of a word and each next byte, the words that go on so.
        self._branches: dict[bytes, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        for number, word in enumerate(map(str.encode, words)):
            for at, byte in enumerate(word + b" "):
                self._branches[word[:at]][byte] |= 1 << number
        self.room = len(" ".join(words).encode())
        self.start_key = (1 << len(words)) - 1, b"", self.room

    def move(self, key: _BagKey, byte: int) -> tuple[_BagKey, float] | None:
        left, begun, owed = key
        if not (owed and (matching := self._branches[begun].get(byte, 0) & left)):
            return None
        if byte != SPACE:
            return (left, begun + bytes([byte]), owed - 1), 0.0
        # Of equal words the first goes, so that one state stands for each remainder.
        return (left - (matching & -matching), b"", owed - 1), 0.0

    def final(self, key: _BagKey) -> float:
        return FORBIDDEN if key[2] else 0.0

    def distance(self, key: _BagKey) -> float:
        return key[2]

    def remaining(self, key: _BagKey) -> float:
        return key[2]

    def next_bytes(self, key: _BagKey) -> Collection[int]:
        left, begun, owed = key
        return [byte for byte, words in self._branches[begun].items() if owed and words & left]

    def advancing(self, key: _BagKey) -> Collection[int]:
        return self.next_bytes(key)

    @property
    def words(self) -> Collection[str]:
        return self._words


class _WordScores(Automaton):
    """Pays for a word where it ends. A state is a history, and the start of a word."""

    is_flat = only_scores = True

    @abstractmethod
    def _after(self, history: Any, word: str | None) -> tuple[Hashable, float]:
        """None is the end of sentence."""

    def move(self, key: tuple[Hashable, bytes], byte: int) -> tuple[tuple[Hashable, bytes], float]:
        if byte != SPACE:
            return (key[0], key[1] + bytes([byte])), 0.0
        history, score = self._ended(key)
        return (history, b""), score

    def final(self, key: tuple[Hashable, bytes]) -> float:
        history, score = self._ended(key)
        return score + self._after(history, None)[1]

    def _ended(self, key: tuple[Hashable, bytes]) -> tuple[Hashable, float]:
        return self._after(key[0], key[1].decode(errors="replace")) if key[1] else (key[0], 0.0)


class NGramRewards(_WordScores):
    """Each use of an n-gram earns its value. `<s>` and `</s>` stand for the ends."""

    def __init__(self, values: Mapping[tuple[str, ...], float]) -> None:
        self._values = values
        self._starts = {ngram[:size] for ngram in values for size in range(len(ngram))}
        self.start_key = ("<s>",), b""
        lowest, highest = Counter[int](), Counter[int]()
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
        self.has_offers = bool(self._rewarded)

    def offer(self, key: tuple[tuple[str, ...], bytes]) -> float:
        """A word is paid for when it ends, and one of several pieces would not last until then."""
        return sum(prefix.offer for prefix in self._prefixes(*key))

    def advancing(self, key: tuple[tuple[str, ...], bytes]) -> Collection[int]:
        return {byte for prefix in self._prefixes(*key) for byte in prefix.next_bytes}

    def _prefixes(self, history: tuple[str, ...], begun: bytes) -> Iterator[Prefix]:
        for context in (history[at:] for at in range(len(history) + 1)):
            if context in self._rewarded:
                if context not in self._indices:
                    self._indices[context] = PhraseIndex(self._rewarded[context])
                if prefix := self._indices[context].look_up(begun):
                    yield prefix

    def _after(self, history: tuple[str, ...], word: str | None) -> tuple[Hashable, float]:
        longer = *history, "</s>" if word is None else word
        endings = [longer[at:] for at in range(len(longer))]
        kept = next((ending for ending in endings if ending in self._starts), ())
        return kept, sum(self._values.get(ending, 0.0) for ending in endings)


class NGramModel(_WordScores):
    """A `kenlm.Model`, in natural logarithms. `styles` are those of the text that it knows."""

    space_range = (-math.inf, 0.0)

    def __init__(self, model: Any, styles: Collection[str], unknown_score: float) -> None:
        import kenlm

        self._model, self._new_state = model, kenlm.State
        self._styles, self._unknown_score = styles, unknown_score
        self.start_key = kenlm.State(), b""
        model.BeginSentenceWrite(self.start_key[0])

    def unknown_share(self, written: Sequence[str]) -> tuple[int, int]:
        """How many of its own words for these the model lacks, and how many there are."""
        words = [own for word in written for own in self._own_words(word)]
        return sum(word not in self._model for word in words), len(words)

    def _after(self, history: Any, word: str | None) -> tuple[Hashable, float]:
        total = 0.0
        for own in ["</s>"] if word is None else self._own_words(word):
            found = self._model.BaseFullScore(history, own, history := self._new_state())
            total += found.log_prob * math.log(10) + self._unknown_score * found.oov
        return history, total

    def _own_words(self, word: str) -> list[str]:
        if word in ("<s>", "</s>") or "\0" in word:
            return ["<unk>"]
        word = word.lower() if "lowercase" in self._styles else word
        return _TOKEN.findall(word) if "tokenised" in self._styles else [word]
