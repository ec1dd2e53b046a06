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

from wfstdec.fsts.build.arcs import any_byte, any_of, composed
from wfstdec.fsts.build.mappings import UserMapping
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
_FEWEST_TELLING_TOKENS = 20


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
    marks = [(c.encode(),) * 2 for c in _characters() if unicodedata.category(c)[0] in "PS"]
    mark = any_of([*marks, *((old.encode(), new.encode()) for old, new in _ESCAPES.items())])
    mark.optimize()
    joined = any_of([(b" ", b"")])
    negation = any_of((text.encode(),) * 2 for text in ("n't", "n’t", "N'T"))
    parts = any_byte(), joined.ques + mark + joined.ques, joined + negation
    return pynini.union(*parts).closure().optimize()


STYLES = {"lowercase": lowercase, "tokenised": tokenised}


def evident_styles(vocabulary: Vocabulary) -> dict[str, bool]:
    """Whether the vocabulary is in each style, where its tokens tell."""
    spellings = vocabulary.spellings
    # A token for a single byte may be a fallback that the model never writes.
    texts = [own.decode(errors="ignore") for own in spellings if len(own) > 1]
    if sum(text != text.upper() for text in texts) < _FEWEST_TELLING_TOKENS:
        return {}
    has_capital = any(text != text.lower() for text in texts)
    letters = {letter.encode() for letter in string.ascii_uppercase} & set(spellings)
    found = {"lowercase": not has_capital and (not letters or b"\x80" in spellings)}
    # Tokenizers number their tokens roughly by frequency.
    alone, attached = (spellings.index(s) if s in spellings else sys.maxsize for s in (b" .", b"."))
    if min(alone, attached) < sys.maxsize:
        is_early = alone < max(100, len(spellings) // 50) or attached == sys.maxsize
        found["tokenised"] = vocabulary.splits_punctuation or (alone < attached and is_early)
    return found


def _characters() -> Iterator[str]:
    """Those of the two planes that have case or punctuation."""
    return (chr(code) for code in range(0x20000) if not 0xD800 <= code < 0xE000)


def _any_character() -> pynini.Fst:
    def between(low: int, high: int) -> pynini.Fst:
        return any_of((bytes([byte]),) * 2 for byte in range(low, high))

    rest, firsts = between(0x80, 0xC0), [(0, 0x80), (0xC2, 0xE0), (0xE0, 0xF0), (0xF0, 0xF5)]
    lengths = [
        between(*first) + rest**count if count else between(*first)
        for count, first in enumerate(firsts)
    ]
    return pynini.union(*lengths).optimize()
