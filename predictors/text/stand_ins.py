"""Tokens for text that a constraint names and the external model cannot spell.

A stand-in prints that text, and the model reads and scores its own unknown token in its place.
With no model at all, the stand-ins are the words of the lattices.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from wfstdec.core.capture import upload
from wfstdec.core.ensemble import Ensemble, EnsembleScorer, InnerItems, Member
from wfstdec.core.kernels.walking import Spellings
from wfstdec.core.protocol import Predictor, Scorer, Source
from wfstdec.core.results import PredictorScore
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.io.labels import piece_symbol
from wfstdec.fsts.runtime import marks
from wfstdec.fsts.runtime.automata.base import Automaton
from wfstdec.fsts.runtime.automata.phrases import Ban
from wfstdec.predictors.text.token_tries import TokenTries, Trie, has_whole_words, tries_of
from wfstdec.text.vocabulary import Vocabulary


class Alphabet:
    """Tells what a vocabulary cannot spell, by the rule of `fsts.build.spelling`."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._known = set(vocabulary.spellings)
        # Tokens for single bytes can spell anything, and a stand-in needs an unknown token.
        self._lacks_nothing = vocabulary.unk is None or b"\x80" in self._known
        self._has_words = has_whole_words(vocabulary)
        # Unless a bare space is a token, each character is also needed with a space attached.
        if b" " in self._known:
            self._templates = ["{}"]
        elif any(spelling.endswith(b" ") and spelling.strip() for spelling in self._known):
            self._templates = ["{}", "{} "]
        else:
            self._templates = ["{}", " {}"]

    def lacking(self, automata: Iterable[Automaton]) -> set[bytes]:
        """Returns the spellings of the stand-ins that these automata need."""
        if self._lacks_nothing:
            return set()
        texts: set[str] = set()
        for automaton in automata:
            if isinstance(automaton, Ban):
                continue  # What is only refused need never be written.
            if self._has_words:
                texts.update(f" {word}" for word in automaton.words or ())
            else:
                characters = automaton.characters
                for template in self._templates:
                    texts.update(map(template.format, characters))
        return {text.encode() for text in texts} - self._known


alphabet = lru_cache(maxsize=4)(Alphabet)


def words_of(automata: Iterable[Automaton]) -> set[bytes]:
    """Returns the words of the first automaton that prescribes all the text and can list them."""
    for automaton in automata:
        words = automaton.words if automaton.prescribes_text else None
        if words:
            return {f" {word}".encode() for word in words}
    return set()


class Tokens:
    """The external tokens of one batch: the model's, and then the stand-ins."""

    def __init__(
        self, base: Vocabulary, stand_ins: tuple[bytes, ...], as_words: bool, device: torch.device
    ) -> None:
        self.stand_ins = stand_ins
        self.first_stand_in = len(base)
        self.device = device
        self.vocabulary = base
        self._parts = [tries_of(base)]
        if stand_ins:
            self.vocabulary, added = _extended(base, stand_ins, as_words or has_whole_words(base))
            self._parts.append(added)
        parts = self._parts
        self.forms = [form for part in parts for form in part.forms]
        breaks_word = np.concatenate([part.breaks_word for part in parts])
        self.breaks_word = upload(torch.from_numpy(breaks_word), device)
        self.most_bytes = max(part.most_bytes for part in parts)
        self.most_word_ends = max(part.most_word_ends for part in parts)

    @cached_property
    def tries(self) -> list[Trie]:
        """A trie for each side of the model's tokens, and then for each side of any stand-ins."""
        return [trie for part in self._parts for trie in part.tries]

    @cached_property
    def stand_in_tries(self) -> list[Trie]:
        return self.tries[2:]

    @cached_property
    def trie_numbers(self) -> Array:
        """Each token's index in `tries`. One that spells nothing has the index after the last."""
        no_trie = 2 * len(self._parts)
        numbers = [
            np.where(part.sides < 0, no_trie, 2 * index + part.sides)
            for index, part in enumerate(self._parts)
        ]
        return np.concatenate(numbers)

    @cached_property
    def spellings(self) -> Spellings:
        """What a table reads for each token."""
        sizes = np.concatenate([[0], *(part.printed_sizes for part in self._parts)])
        text = b"".join(part.printed for part in self._parts) + b" "
        alphabets = [part.characters for part in self._parts]
        marker = marks.universal_marker() if None in alphabets else _marker(*alphabets)
        arrays = sizes.cumsum(), np.frombuffer(text, np.uint8).copy(), *marker
        starts, spelled, symbols, contexts = (
            upload(torch.from_numpy(array), self.device) for array in arrays
        )
        return Spellings(starts, spelled, symbols, contexts, int(sizes.max()))

    def prefix_tokens(self, text: bytes) -> list[tuple[int, int]]:
        """Returns the tokens that `text` starts with, and each one's bytes after any space."""
        return [pair for part in self._parts for pair in part.prefix_tokens(text)]

    def stand_in_mask(self, spellings: Collection[bytes]) -> Array:
        """Marks the stand-ins that have these spellings."""
        return np.array([spelling in spellings for spelling in self.stand_ins], bool)


tokens_of = lru_cache(maxsize=8)(Tokens)


@lru_cache(maxsize=8)
def _marker(*alphabets: frozenset[str]) -> marks.Marker:
    return marks.marker(frozenset().union(*alphabets))


def _extended(
    base: Vocabulary, spellings: tuple[bytes, ...], as_words: bool
) -> tuple[Vocabulary, TokenTries]:
    """Appends the stand-ins to a vocabulary, under names that it does not have yet."""
    names = []
    for name in map(piece_symbol, spellings):
        while name in base.ids:
            name = f"\0{name}"
        names.append(name)
    longer = replace(base, tokens=(*base.tokens, *names), spellings=base.spellings + spellings)
    return longer, TokenTries(spellings, len(base), as_words)


class WithStandIns(Predictor):
    """Wraps a predictor for a vocabulary with stand-ins, which it sees as its unknown token."""

    def __init__(self, predictor: Predictor, vocabulary: Vocabulary, device: torch.device) -> None:
        self.vocabulary = vocabulary
        self.step_range = predictor.step_range
        self.costly = predictor.costly
        # The ensemble reports the predictor's own tokens.
        self.inner = Ensemble([Member("", predictor)], device)

    def start(self, sources: Sequence[Source]) -> Scorer:
        return _StandInScorer(self.inner.start(sources), self.inner.vocabulary, self.vocabulary)


class _StandInScorer(Scorer):
    def __init__(self, inner: EnsembleScorer, base: Vocabulary, longer: Vocabulary) -> None:
        assert base.unk is not None
        self._inner = inner
        self.roots = inner.roots
        self._unk = base.unk
        self._first_stand_in = len(base)
        self._stand_ins = len(longer) - len(base)

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        return self._inner.extend(states, self._inner_tokens(tokens))

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        if candidates is not None:
            return self._inner.score(states, self._inner_tokens(candidates))
        scores = self._inner.score(states)
        return torch.cat([scores, scores[:, self._unk, None].expand(-1, self._stand_ins)], 1)

    def retain(self, states: Tensor) -> None:
        self._inner.retain(states)

    def inner_scores(self, states: Tensor) -> list[dict[str, PredictorScore]] | None:
        return self._inner.inner_scores(states)

    def inner_items(self, states: Tensor) -> InnerItems | None:
        return self._inner.member_items(states)[0]

    def _inner_tokens(self, tokens: Tensor) -> Tensor:
        return tokens.masked_fill(tokens >= self._first_stand_in, self._unk)
