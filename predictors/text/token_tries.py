"""A vocabulary as the printed text sees it, in tries that can be walked beside an automaton."""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from wfstdec.fsts.runtime.automata.scanning import joins
from wfstdec.text.vocabulary import Vocabulary

# A token is on one of two *sides*: it follows the text directly, or after a space.
DIRECT, SPACED = 0, 1
_CACHED_WORDS = 2**17


class Form(NamedTuple):
    side: int
    core: bytes
    closes: bool  # its word, so that only a space or the end can follow

    @property
    def printed(self) -> bytes:
        return b" " * self.side + self.core + b" " * self.closes


class Branch:
    __slots__ = ("children", "tokens")

    def __init__(self) -> None:
        self.children: dict[int, Branch] = {}
        self.tokens: list[tuple[int, bool]] = []  # that end here, and whether they close


class Trie(Branch):
    """The tokens of one side. `words` has them all if each is one whole word."""

    __slots__ = ("_starting", "has_parts_of_words", "side", "words")

    def __init__(self, side: int, forms: Iterable[tuple[int, Form]]) -> None:
        super().__init__()
        own = [(token, form) for token, form in forms if form.side == side]
        are_words = all(form.closes and b" " not in form.core for _, form in own)
        words = {form.core: token for token, form in own} if are_words else {}
        self.side, self.words = side, words if len(words) == len(own) else None
        self.has_parts_of_words = not any(form.closes or b" " in form.core for _, form in own)
        self._starting: dict[bytes, list[int]] = {}
        for token, form in own:
            branch: Branch = self
            for byte in form.core:
                branch = branch.children.get(byte) or branch.children.setdefault(byte, Branch())
            branch.tokens.append((token, form.closes))

    def starting(self, word: bytes) -> list[int]:
        """The tokens that the word starts with."""
        known = self._starting
        if word not in known:
            if len(known) > _CACHED_WORDS:
                known = self._starting = {}
            branch: Branch = self
            found = list(branch.tokens)
            for byte in word:
                if byte not in branch.children:
                    break
                branch = branch.children[byte]
                found += branch.tokens
            known[word] = [token for token, _ in found]
        return known[word]


class TokenTries:
    """For the tokens from id `first` on. One that spells nothing has no form."""

    def __init__(self, spellings: Iterable[bytes], first: int, whole_words: bool) -> None:
        self.forms = [_form(own, whole_words) if own else None for own in spellings]
        self._listed = [(token, form) for token, form in enumerate(self.forms, first) if form]
        forms = [form for _, form in self._listed]
        self.most_bytes = max((len(form.core) for form in forms), default=0)
        self.most_closings = max((form.core.count(b" ") + form.closes for form in forms), default=0)
        self.has_closers = any(form.closes for form in forms)
        self.sides = np.array([form.side if form else -1 for form in self.forms])
        self.breaks_word = np.array([bool(form and _breaks_word(form)) for form in self.forms])
        printed = [form.printed if form else b"" for form in self.forms]
        self.printed = b"".join(printed)
        self.printed_sizes = np.array([len(text) for text in printed])
        self.starting = lru_cache(maxsize=2**14)(self._starting)

    @cached_property
    def tries(self) -> tuple[Trie, Trie]:
        return Trie(DIRECT, self._listed), Trie(SPACED, self._listed)

    @cached_property
    def characters(self) -> frozenset[str] | None:
        """All that the tokens spell, or None if some are parts of characters."""
        try:
            return frozenset(b" ".join(form.core for _, form in self._listed).decode())
        except UnicodeDecodeError:
            return None

    @cached_property
    def _by_text(self) -> dict[bytes, list[tuple[int, int]]]:
        tokens: dict[bytes, list[tuple[int, int]]] = {}
        for token, form in self._listed:
            tokens.setdefault(b" " * form.side + form.core, []).append((token, len(form.core)))
        return tokens

    def _starting(self, text: bytes) -> list[tuple[int, int]]:
        sizes = range(1, min(len(text), self.most_bytes + 1) + 1)
        return [pair for size in sizes for pair in self._by_text.get(text[:size], ())]


@lru_cache(maxsize=4)
def tries_of(vocabulary: Vocabulary) -> TokenTries:
    return TokenTries(vocabulary.spellings, 0, has_whole_words(vocabulary))


def has_whole_words(vocabulary: Vocabulary) -> bool:
    return all(own.startswith(b" ") for own in vocabulary.spellings if own)


def _form(spelling: bytes, whole_words: bool) -> Form:
    core = b" ".join(spelling.split())
    closes = bool(core) and (whole_words or spelling[-1:].isspace())
    return Form(SPACED if spelling[:1].isspace() else DIRECT, core, closes)


def _breaks_word(form: Form) -> bool:
    return form.side == SPACED or not joins(form.core.decode(errors="ignore")[:1] or "a")
