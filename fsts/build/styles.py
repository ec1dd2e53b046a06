"""Styles of text that some models write: lower case, and tokenised.

Each has a transducer on bytes, from text in that style to every ordinary text that it may stand
for. The search's other predictors choose among those.
"""

import string
import sys
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import pynini

from wfstdec.fsts.build.arcs import any_byte, any_of, composed, one_byte_of
from wfstdec.fsts.build.mappings import UserMapping
from wfstdec.text.utf8 import CONTINUATION_BYTES, FIRST_BYTES
from wfstdec.text.vocabulary import Vocabulary

# What the Moses and Penn Treebank tokenizers write, and for what.
_ESCAPES = {
    "&amp;": "&",
    "&apos;": "'",
    "&quot;": '"',
    "&lt;": "<",
    "&gt;": ">",
    "&#124;": "|",
    "&#91;": "[",
    "&#93;": "]",
    "@-@": "-",
    "``": '"',
    "''": '"',
}
# A vocabulary with fewer tokens that have a lower-case letter shows no style.
_MIN_CASED_TOKENS = 20


class Restyling(NamedTuple):
    """The styles of the inner text and of the outer text, unless a user maps one to the other."""

    inner: frozenset[str] = frozenset()
    outer: frozenset[str] = frozenset()
    mapping: UserMapping | None = None

    def after(self, to_inner_text: pynini.Fst) -> pynini.Fst:
        """Carries a transducer's output on to the outer text."""
        if self.mapping:
            # Text that it deletes would leave cycles that neither read nor write.
            return composed(to_inner_text, self.mapping.of_bytes).rmepsilon()
        steps = [STYLES[name]() for name in sorted(self.inner - self.outer, reverse=True)]
        steps += [STYLES[name]().invert() for name in sorted(self.outer - self.inner)]
        for step in steps:
            to_inner_text = composed(to_inner_text, step)
        return to_inner_text


def lowercase() -> pynini.Fst:
    """Maps a text to those whose characters, lower-cased one by one, give it."""
    pairs = [(c.lower().encode(), c.encode()) for c in _characters() if c.lower() != c]
    pairs.append(("ς".encode(), "Σ".encode()))
    capitals = any_of((upper, upper) for _, upper in pairs)
    unchanged = pynini.difference(_any_character(), capitals.optimize())
    return (unchanged | any_of(pairs)).closure().optimize()


def tokenised() -> pynini.Fst:
    """May delete a space beside punctuation or a symbol or before `n't`, and undo escapes."""
    marks = [c.encode() for c in _characters() if unicodedata.category(c)[0] in "PS"]
    pairs = [(text, text) for text in marks]
    pairs += [(escape.encode(), text.encode()) for escape, text in _ESCAPES.items()]
    mark = any_of(pairs).optimize()
    delete_space = any_of([(b" ", b"")])
    negation = any_of((text.encode(), text.encode()) for text in ("n't", "n’t", "N'T"))
    parts = any_byte(), delete_space.ques + mark + delete_space.ques, delete_space + negation
    return pynini.union(*parts).closure().optimize()


STYLES = {"lowercase": lowercase, "tokenised": tokenised}


def evident_styles(vocabulary: Vocabulary) -> dict[str, bool]:
    """Whether the vocabulary is in each style, where its tokens tell."""
    spellings = vocabulary.spellings
    # A token for a single byte may be a fallback that the model never writes.
    texts = [spelling.decode(errors="ignore") for spelling in spellings if len(spelling) > 1]
    if sum(text != text.upper() for text in texts) < _MIN_CASED_TOKENS:
        return {}
    has_capital = any(text != text.lower() for text in texts)
    lone_capitals = {letter.encode() for letter in string.ascii_uppercase} & set(spellings)
    has_byte_tokens = b"\x80" in spellings
    styles = {"lowercase": not has_capital and (not lone_capitals or has_byte_tokens)}

    # Tokenizers number their tokens roughly by frequency, so an id says how usual a spelling is.
    def rank(spelling: bytes) -> int:
        return spellings.index(spelling) if spelling in spellings else sys.maxsize

    alone = rank(b" .")
    attached = rank(b".")
    if min(alone, attached) < sys.maxsize:
        is_usual = alone < max(100, len(spellings) // 50) or attached == sys.maxsize
        styles["tokenised"] = vocabulary.splits_punctuation or (alone < attached and is_usual)
    return styles


def _characters() -> Iterator[str]:
    """Yields the first two planes. No later one has case or punctuation."""
    return (chr(code) for code in range(0x20000) if not 0xD800 <= code < 0xE000)


def _any_character() -> pynini.Fst:
    continuation = one_byte_of(CONTINUATION_BYTES)
    # In pynini, the power zero is the Kleene star, and not the empty string.
    by_size = [
        one_byte_of(first_bytes) + continuation**count if count else one_byte_of(first_bytes)
        for count, first_bytes in enumerate(FIRST_BYTES)
    ]
    return pynini.union(*by_size).optimize()
