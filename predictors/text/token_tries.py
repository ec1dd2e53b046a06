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
    """How a token prints.

    SentencePiece's `▁cat` is `(SPACED, b"cat", False)`, and its `s` is `(DIRECT, b"s", False)`.
    A token of a word vocabulary, or one that ends with a space, closes its word.
    """

    side: int
    core: bytes  # its text, without spaces at the ends
    closes: bool  # Only a space or the end can follow it.

    @property
    def printed(self) -> bytes:
        before = b" " if self.side == SPACED else b""
        after = b" " if self.closes else b""
        return before + self.core + after


class TrieNode:
    __slots__ = ("children", "tokens")

    def __init__(self) -> None:
        self.children: dict[int, TrieNode] = {}
        self.tokens: list[tuple[int, bool]] = []  # that end here, and whether they close a word


class Trie(TrieNode):
    """The cores of the tokens of one side.

    If each token is a different whole word, `words` maps the words to them. If none reaches the
    end of a word, `has_parts_of_words` is true.
    """

    __slots__ = ("_prefix_tokens", "has_parts_of_words", "side", "words")

    def __init__(self, side: int, all_forms: Iterable[tuple[int, Form]]) -> None:
        super().__init__()
        self.side = side
        forms = {token: form for token, form in all_forms if form.side == side}
        self.words = _tokens_by_word(forms)
        self.has_parts_of_words = not any(map(_word_ends, forms.values()))
        self._prefix_tokens: dict[bytes, list[int]] = {}
        for token, form in forms.items():
            node: TrieNode = self
            for byte in form.core:
                if byte not in node.children:
                    node.children[byte] = TrieNode()
                node = node.children[byte]
            node.tokens.append((token, form.closes))

    def prefix_tokens(self, word: bytes) -> list[int]:
        """Returns the tokens that the word starts with."""
        cache = self._prefix_tokens
        if word not in cache:
            if len(cache) > _CACHED_WORDS:
                # Another thread may be reading the full cache, so it is replaced and not cleared.
                cache = self._prefix_tokens = {}
            node: TrieNode = self
            prefixes = list(node.tokens)
            for byte in word:
                if byte not in node.children:
                    break
                node = node.children[byte]
                prefixes += node.tokens
            cache[word] = [token for token, _ in prefixes]
        return cache[word]


class TokenTries:
    """Describes the tokens from id `first` on. One that spells nothing has no form."""

    def __init__(self, spellings: Iterable[bytes], first: int, whole_words: bool) -> None:
        self.forms = [_form(spelling, whole_words) if spelling else None for spelling in spellings]
        self._text_tokens = [(token, form) for token, form in enumerate(self.forms, first) if form]
        forms = [form for _, form in self._text_tokens]
        self.most_bytes = max((len(form.core) for form in forms), default=0)
        self.most_word_ends = max(map(_word_ends, forms), default=0)
        self.closes_words = any(form.closes for form in forms)
        self.sides = np.array([form.side if form else -1 for form in self.forms])
        self.breaks_word = np.array([bool(form and _breaks_word(form)) for form in self.forms])
        printed = [form.printed if form else b"" for form in self.forms]
        self.printed = b"".join(printed)
        self.printed_sizes = np.array([len(text) for text in printed])
        self.prefix_tokens = lru_cache(maxsize=2**14)(self._prefix_tokens)

    @cached_property
    def tries(self) -> tuple[Trie, Trie]:
        return Trie(DIRECT, self._text_tokens), Trie(SPACED, self._text_tokens)

    @cached_property
    def characters(self) -> frozenset[str] | None:
        """The characters that the tokens spell, or None if some tokens are parts of characters."""
        try:
            return frozenset(b" ".join(form.core for _, form in self._text_tokens).decode())
        except UnicodeDecodeError:
            return None

    @cached_property
    def _by_text(self) -> dict[bytes, list[tuple[int, int]]]:
        tokens: dict[bytes, list[tuple[int, int]]] = {}
        for token, form in self._text_tokens:
            text = b" " + form.core if form.side == SPACED else form.core
            tokens.setdefault(text, []).append((token, len(form.core)))
        return tokens

    def _prefix_tokens(self, text: bytes) -> list[tuple[int, int]]:
        """Returns the tokens that `text` starts with, each with the size of its core."""
        longest = min(len(text), self.most_bytes + 1)
        pairs: list[tuple[int, int]] = []
        for size in range(1, longest + 1):
            pairs += self._by_text.get(text[:size], ())
        return pairs


@lru_cache(maxsize=4)
def tries_of(vocabulary: Vocabulary) -> TokenTries:
    return TokenTries(vocabulary.spellings, 0, has_whole_words(vocabulary))


def has_whole_words(vocabulary: Vocabulary) -> bool:
    return all(spelling.startswith(b" ") for spelling in vocabulary.spellings if spelling)


def _form(spelling: bytes, whole_words: bool) -> Form:
    core = b" ".join(spelling.split())
    closes = bool(core) and (whole_words or spelling[-1:].isspace())
    return Form(SPACED if spelling[:1].isspace() else DIRECT, core, closes)


def _word_ends(form: Form) -> int:
    return form.core.count(b" ") + form.closes


def _tokens_by_word(forms: dict[int, Form]) -> dict[bytes, int] | None:
    if not all(form.closes and b" " not in form.core for form in forms.values()):
        return None
    tokens = {form.core: token for token, form in forms.items()}
    return tokens if len(tokens) == len(forms) else None


def _breaks_word(form: Form) -> bool:
    if form.side == SPACED:
        return True
    # A token that holds no whole character counts as part of a letter.
    first_character = form.core.decode(errors="ignore")[:1] or "a"
    return not joins(first_character)
