"""Tokens for text that a constraint names and the external model cannot spell.

A stand-in prints that text, and the model reads and scores its own unknown token in its place.
With no model at all, the stand-ins are the words of the lattices.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from wfstdec.core.ensemble import Ensemble, EnsembleScorer, InnerItems, Member
from wfstdec.core.protocol import FORBIDDEN, Predictor, Scorer, Source
from wfstdec.core.results import PredictorScore
from wfstdec.fsts.io.labels import piece_symbol
from wfstdec.fsts.runtime.automata.base import Automaton
from wfstdec.predictors.text.token_tries import TokenTries, has_whole_words, tries_of
from wfstdec.text.vocabulary import Vocabulary


class Alphabet:
    """What a vocabulary cannot spell, by the rule of `fsts.build.spelling`."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._known = known = set(vocabulary.spellings)
        self._lacks_nothing = vocabulary.unk is None or b"\x80" in known
        self._has_words = has_whole_words(vocabulary)
        trails = any(own.endswith(b" ") and own.strip() for own in known)
        self._frames = ["{}"] if b" " in known else ["{}", "{} " if trails else " {}"]

    def lacking(self, automata: Iterable[Automaton]) -> set[bytes]:
        if self._lacks_nothing:
            return set()
        if self._has_words:
            texts = {f" {word}" for automaton in automata for word in automaton.words or ()}
        else:
            characters = {character for own in automata for character in own.characters}
            texts = {frame.format(character) for character in characters for frame in self._frames}
        return {text.encode() for text in texts} - self._known


alphabet = lru_cache(maxsize=4)(Alphabet)


def words_of(automata: Iterable[Automaton]) -> set[bytes]:
    """The words of the first automaton that prescribes all the text and can list its words."""
    listed = (own.words for own in automata if own.prescribes_text)
    return {f" {word}".encode() for word in next(filter(None, listed), ())}


class Tokens:
    """The external tokens of one batch. `lacking` has the stand-ins' spellings by line."""

    def __init__(self, base: Vocabulary, lacking: Mapping[int, set[bytes]], as_words: bool) -> None:
        self.stand_ins = tuple(sorted(set().union(*lacking.values())))
        self.first_stand_in = len(base)
        self.named = {
            line: np.array([spelling in own for spelling in self.stand_ins], bool)
            for line, own in lacking.items()
        }
        self.vocabulary, parts = base, [tries_of(base)]
        if self.stand_ins:
            as_words = as_words or has_whole_words(base)
            self.vocabulary, added = _extended(base, self.stand_ins, as_words)
            parts.append(added)
        self.forms = [form for part in parts for form in part.forms]
        self.tries = [trie for part in parts for trie in part.tries]
        self.trie_numbers = [
            2 * number + form.side if form else len(self.tries)
            for number, part in enumerate(parts)
            for form in part.forms
        ]
        self.trie_array = np.array(self.trie_numbers)
        self.formless = np.flatnonzero(self.trie_array == len(self.tries))
        breaks_word = np.concatenate([part.breaks_word for part in parts])
        self.boundary_mask = np.where(breaks_word, 0, FORBIDDEN).astype(np.float32)
        self.most_bytes = max(part.most_bytes for part in parts)
        self.most_closings = max(part.most_closings for part in parts)


@lru_cache(maxsize=8)
def _extended(
    base: Vocabulary, spellings: tuple[bytes, ...], as_words: bool
) -> tuple[Vocabulary, TokenTries]:
    names = []
    for name in map(piece_symbol, spellings):
        while name in base.ids:
            name = f"\0{name}"
        names.append(name)
    longer = replace(base, tokens=(*base.tokens, *names), spellings=base.spellings + spellings)
    return longer, TokenTries(spellings, len(base), as_words)


class WithStandIns(Predictor):
    def __init__(self, predictor: Predictor, vocabulary: Vocabulary, device: torch.device) -> None:
        self.vocabulary, self.step_range = vocabulary, predictor.step_range
        self.costly = predictor.costly
        # The ensemble reports the predictor's own tokens.
        self.inner = Ensemble([Member("", predictor)], device)

    def start(self, sources: Sequence[Source]) -> Scorer:
        return _StandInScorer(self.inner.start(sources), self.inner.vocabulary, self.vocabulary)


class _StandInScorer(Scorer):
    def __init__(self, inner: EnsembleScorer, own: Vocabulary, longer: Vocabulary) -> None:
        assert own.unk is not None
        self._inner, self.roots = inner, inner.roots
        self._size, self._unk, self._added = len(own), own.unk, len(longer) - len(own)

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        return self._inner.extend(states, self._own(tokens))

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        if candidates is not None:
            return self._inner.score(states, self._own(candidates))
        scores = self._inner.score(states)
        return torch.cat([scores, scores[:, self._unk, None].expand(-1, self._added)], 1)

    def retain(self, states: Tensor) -> None:
        self._inner.retain(states)

    def inner_scores(self, states: Tensor) -> list[dict[str, PredictorScore]] | None:
        return self._inner.inner_scores(states)

    def inner_items(self, states: Tensor) -> InnerItems | None:
        return self._inner.member_items(states)[0]

    def _own(self, tokens: Tensor) -> Tensor:
        return tokens.masked_fill(tokens >= self._size, self._unk)
