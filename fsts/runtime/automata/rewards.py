"""The automaton of `boost`, and the index by which rewards are offered before they are paid."""

import codecs
from bisect import bisect_left
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wfstdec.fsts.runtime.automata.base import Automaton
from wfstdec.fsts.runtime.automata.scanning import joins

_CACHED_PREFIXES = 2**16


class PhrasePrefix(NamedTuple):
    """What is known of the phrases that start with some bytes."""

    offer: float  # the most that a phrase has earned, if it is paid evenly by the byte
    best: bytes  # that phrase
    next_bytes: frozenset[int]


class PhraseIndex:
    """A sorted list serves as a trie, so that a long list takes no time to build."""

    def __init__(self, rewards: Mapping[bytes, float]) -> None:
        self._phrases = sorted(rewards)
        self._rates = np.array([rewards[phrase] / len(phrase) for phrase in self._phrases])
        self._cache: dict[bytes, PhrasePrefix | None] = {}

    def look_up(self, prefix: bytes) -> PhrasePrefix | None:
        if len(self._cache) > _CACHED_PREFIXES:
            self._cache = {}
        # Another thread may replace the attribute between these lines.
        cache = self._cache
        if prefix not in cache:
            cache[prefix] = self._find(prefix)
        return cache[prefix]

    def _find(self, prefix: bytes) -> PhrasePrefix | None:
        phrases = self._phrases
        # No UTF-8 has the byte 0xFF.
        start = bisect_left(phrases, prefix)
        end = bisect_left(phrases, prefix + b"\xff", start)
        if start == end:
            return None
        best = start + int(self._rates[start:end].argmax()) if end - start > 1 else start
        next_bytes = []
        index = start + 1 if phrases[start] == prefix else start
        while index < end:
            longer = phrases[index][: len(prefix) + 1]
            next_bytes.append(longer[-1])
            index = bisect_left(phrases, longer + b"\xff", index, end)
        offer = max(float(self._rates[best]), 0.0) * len(prefix)
        return PhrasePrefix(offer, phrases[best], frozenset(next_bytes))


class _Scan(NamedTuple):
    in_word: bool = False
    partial: bytes = b""  # the first bytes of the next character
    begun: tuple[bytes, ...] = ()  # the suffixes of the text that start a phrase
    whole: tuple[bytes, ...] = ()  # phrases that count unless the next character joins them


_Key = tuple[_Scan, frozenset[bytes]]  # with the phrases that are paid


class Boost(Automaton):
    """Pays for each phrase that the text holds as whole words, once.

    A phrase under way has an offer, which guides the search and is in no score. It lapses if the
    phrase is left, as it would by a failure arc.
    """

    only_scores = only_rewards = True

    def __init__(self, rewards: Mapping[str, float]) -> None:
        self._rewards = {phrase.encode(): reward for phrase, reward in rewards.items()}
        self._index = PhraseIndex(self._rewards)
        # These phrases may follow a letter directly.
        self._gapless = PhraseIndex({text.encode(): 0 for text in rewards if not joins(text[0])})
        self.start_key = _Scan(), frozenset()
        self.has_rewards = True
        # One byte may end several phrases, each a suffix of the last.
        max_matches = max(map(_max_word_boundaries, rewards), default=0)
        values = [0.0, *rewards.values()]
        self.space_range = self.byte_range = max_matches * min(values), max_matches * max(values)

    def move(self, key: _Key, byte: int) -> tuple[_Key, float]:
        scan, paid = key
        text = bytes([byte])
        longer = [start + text for start in scan.begun]
        if not scan.partial and self._may_start(scan, text):
            longer.append(text)
        begun = tuple(start for start in longer if self._index.look_up(start))
        partial = scan.partial + text
        character = _character(partial)
        if not character:
            return (_Scan(scan.in_word, partial, begun, scan.whole), paid), 0.0

        in_word = joins(character)
        if in_word and scan.in_word:
            # A phrase that started with this character is inside a word after all.
            begun = tuple(start for start in begun if start != partial)
        ended = tuple(start for start in begun if start in self._rewards)
        if in_word:
            return (_Scan(True, b"", begun, ended), paid), 0.0
        matches = {*scan.whole, *ended} - paid
        reward = sum(self._rewards[phrase] for phrase in matches)
        if matches:
            paid = paid | matches
        return (_Scan(False, b"", begun), paid), reward

    def final(self, key: _Key) -> float:
        scan, paid = key
        return sum(self._rewards[phrase] for phrase in scan.whole if phrase not in paid)

    def offer(self, key: _Key) -> float:
        scan, paid = key
        prefixes = filter(None, map(self._index.look_up, scan.begun))
        return max((prefix.offer for prefix in prefixes if prefix.best not in paid), default=0.0)

    def advancing(self, key: _Key) -> frozenset[int]:
        scan, _ = key
        prefixes = [self._index.look_up(start) for start in scan.begun]
        if not scan.partial and not scan.begun:
            index = self._gapless if scan.in_word else self._index
            prefixes.append(index.look_up(b""))
        return frozenset().union(*(prefix.next_bytes for prefix in prefixes if prefix))

    def split_for_advancing(self, key: _Key) -> list[_Key]:
        """The many tokens that start a phrase are found once, apart from those that go on."""
        scan, _ = key
        continuing = _Scan(scan.in_word, scan.partial, scan.begun)
        starting = _Scan(scan.in_word, scan.partial)
        scans = [continuing, starting] if scan.begun else [starting]
        return [(simpler, frozenset()) for simpler in scans]

    def _may_start(self, scan: _Scan, first: bytes) -> bool:
        return not scan.in_word or self._gapless.look_up(first) is not None


def _max_word_boundaries(phrase: str) -> int:
    return len(phrase.split()) + 1 if phrase.isascii() else len(phrase)


@lru_cache(maxsize=2**14)
def _character(partial: bytes) -> str:
    """Decodes a character, or returns an empty string if it still lacks bytes."""
    return codecs.getincrementaldecoder("utf-8")("replace").decode(partial)[-1:]
