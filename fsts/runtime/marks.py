"""Marks the last byte of each character with that character's part in word boundaries.

A table then needs no states of its own for UTF-8 or for Unicode's classes. A *symbol* is
`256 * mark + byte`, and a *context* is a state of the transducer from bytes to symbols.
"""

import sys
import unicodedata
from collections.abc import Iterable
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime.automata.base import SPACE
from wfstdec.fsts.runtime.automata.scanning import ASSIGNED, is_spaced, joins

# INCOMPLETE is the mark of every byte but a character's last. A letter or digit JOINS a word, and
# any other character ends one. A word may directly follow a character that OPENS, such as a space
# or a bracket, but seldom one that BREAKS, such as a comma. A QUOTE opens only after an opening.
INCOMPLETE, JOINS, BREAKS, OPENS, QUOTE = MARKS = range(5)
SYMBOLS = 256 * len(MARKS)
# This symbol stands for a space that is not printed: the text's first, or the second in a row.
UNPRINTED = -1
# These are the contexts between characters. The others are inside one.
AFTER_SPACE, IN_TEXT = 0, 1


@cache
def symbols_of(character: str) -> tuple[int, ...]:
    *first, last = character.encode()
    return *first, 256 * _mark(character) + last


def _mark(character: str) -> int:
    if joins(character):
        return JOINS
    category = unicodedata.category(character)
    # The `>` may end a tag.
    if category == "Ps" or character in " >¿¡" or not is_spaced(character):
        return OPENS
    return QUOTE if category in ("Pi", "Pf") or character == '"' else BREAKS


class Marker(NamedTuple):
    """The transducer from bytes to symbols."""

    symbols: Array  # (contexts, 256): each arc's output
    contexts: Array  # (contexts, 256): each arc's target


@cache
def universal_marker() -> Marker:
    """Knows all characters, since tokens that are parts of characters may spell any."""
    return marker(filter(str.isprintable, map(chr, chain(*ASSIGNED))))


def marker(characters: Iterable[str]) -> Marker:
    """Knows ASCII and these characters. Any other breaks a word."""
    marks = np.full(sys.maxunicode + 1, BREAKS, np.uint8)
    for character in {*characters, *map(chr, range(0x80))}:
        marks[ord(character)] = _mark(character)

    # A context says what each continuation byte gives: a mark, or a further context.
    contexts: dict[tuple[bool, bytes], int] = {}

    def numbered(rows: Array, is_last: bool) -> Array:
        """Gives a context to each 64 entries, which share all but one continuation byte."""
        keys = ((is_last, row.tobytes()) for row in rows.astype(np.int32).reshape(-1, 64))
        return np.array([contexts.setdefault(key, len(contexts) + 2) for key in keys])

    one_left = numbered(marks, is_last=True)
    two_left = numbered(one_left, is_last=False)
    three_left = numbered(np.pad(two_left, (0, -len(two_left) % 64), "edge"), is_last=False)

    byte_marks = np.full((len(contexts) + 2, 256), INCOMPLETE, np.int32)
    next_contexts = np.full_like(byte_marks, IN_TEXT)
    byte_marks[:, :0x80] = marks[:0x80]
    next_contexts[:, SPACE] = AFTER_SPACE
    # The first bytes of characters of two, three and four bytes start at 0xC0, 0xE0 and 0xF0.
    next_contexts[:, 0xC0:0xF5] = np.concatenate([one_left[:32], two_left[:16], three_left[:5]])
    for (is_last, row), context in contexts.items():
        table = byte_marks if is_last else next_contexts
        table[context, 0x80:0xC0] = np.frombuffer(row, np.int32)
    symbols = 256 * byte_marks + np.arange(256, dtype=np.int32)
    symbols[AFTER_SPACE, SPACE] = UNPRINTED
    return Marker(symbols, next_contexts)
