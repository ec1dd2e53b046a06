"""A vocabulary as the printed text sees it, in tries that can be walked beside an automaton."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wfstdec.fsts.runtime.automata.scanning import joins
from wfstdec.text.vocabulary import Vocabulary

# A token is on one of two *sides*: it follows the text directly, or after a space.
DIRECT, SPACED = 0, 1


class Form(NamedTuple):
    side: int
    core: bytes
    closes: bool  # its word, so that only a space or the end can follow


class Branch:
    __slots__ = ("children", "tokens")

    def __init__(self) -> None:
        self.children: dict[int, Branch] = {}
        self.tokens: list[tuple[int, bool]] = []  # that end here, and whether they close


class Trie(Branch):
    """The tokens of one side. `words` has them all if each is one whole word."""

    __slots__ = ("side", "words")

    def __init__(self, side: int, forms: Iterable[tuple[int, Form]]) -> None:
        super().__init__()
        own = [(token, form) for token, form in forms if form.side == side]
        are_words = all(form.closes and b" " not in form.core for _, form in own)
        words = {form.core: token for token, form in own} if are_words else {}
        self.side, self.words = side, words if len(words) == len(own) else None
        for token, form in own:
            branch: Branch = self
            for byte in form.core:
                branch = branch.children.get(byte) or branch.children.setdefault(byte, Branch())
            branch.tokens.append((token, form.closes))


class TokenTries:
    """For the tokens from id `first` on. One that spells nothing has no form."""

    def __init__(self, spellings: Iterable[bytes], first: int, whole_words: bool) -> None:
        self.forms = [_form(own, whole_words) if own else None for own in spellings]
        listed = [(token, form) for token, form in enumerate(self.forms, first) if form]
        self.tries = Trie(DIRECT, listed), Trie(SPACED, listed)
        self.most_bytes = max((len(form.core) for _, form in listed), default=0)
        self.most_closings = max((f.core.count(b" ") + f.closes for _, f in listed), default=0)
        self.breaks_word = np.array(
            [bool(form) and _breaks_word(form) for form in self.forms], bool
        )


@lru_cache(maxsize=4)
def tries_of(vocabulary: Vocabulary) -> TokenTries:
    return TokenTries(vocabulary.spellings, 0, has_whole_words(vocabulary))


def has_whole_words(vocabulary: Vocabulary) -> bool:
    return all(own.startswith(b" ") for own in vocabulary.spellings if own)


def _form(spelling: bytes, whole_words: bool) -> Form:
    core = b" ".join(spelling.split())
    closes = bool(core) and (whole_words or spelling[-1:].isspace())
    return Form(SPACED if spelling[:1].isspace() else DIRECT, core, closes)


def _breaks_word(form: Form | None) -> bool:
    assert form is not None
    return form.side == SPACED or not joins(form.core.decode(errors="ignore")[:1] or "a")
