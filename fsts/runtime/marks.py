"""Marks the last byte of each character with that character's part in word boundaries.

A table then needs no states of its own for UTF-8 or for Unicode's classes. A *symbol* is
`256 * mark + byte`, and a *context* is a state of the transducer from bytes to symbols.
"""

import sys
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime.automata.base import SPACE
from wfstdec.fsts.runtime.automata.scanning import ASSIGNED, is_spaced, joins

# A word may follow a character that OPENS with no space between, as it does a bracket. One that
# BREAKS also ends a word, and a QUOTE opens only where it follows an opening itself.
INCOMPLETE, JOINS, BREAKS, OPENS, QUOTE = MARKS = range(5)
SYMBOLS = 256 * len(MARKS)
# It stands for a space that is not printed: the text's first, or the second in a row.
UNPRINTED = -1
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
    """The transducer. Both are (contexts, 256)."""

    symbols: Array
    contexts: Array


@cache
def universal_marker() -> Marker:
    """For tokens that may be parts of characters, and so may spell any."""
    return marker(chr(code) for plane in ASSIGNED for code in plane if chr(code).isprintable())


def marker(characters: Iterable[str]) -> Marker:
    """Knows ASCII and these characters. Any other breaks a word."""
    marks = np.full(sys.maxunicode + 1, BREAKS, np.uint8)
    for character in {*characters, *map(chr, range(0x80))}:
        marks[ord(character)] = _mark(character)

    # A context says what each continuation byte gives: a mark, or a further context.
    contexts: dict[tuple[bool, bytes], int] = {}

    def numbered(rows: Array, is_last: bool) -> Array:
        keys = ((is_last, row.tobytes()) for row in rows.astype(np.int32).reshape(-1, 64))
        return np.array([contexts.setdefault(key, len(contexts) + 2) for key in keys])

    owes_one = numbered(marks, is_last=True)
    owes_two = numbered(owes_one, is_last=False)
    owes_three = numbered(np.pad(owes_two, (0, -len(owes_two) % 64), "edge"), is_last=False)

    byte_marks = np.full((len(contexts) + 2, 256), INCOMPLETE, np.int32)
    following = np.full_like(byte_marks, IN_TEXT)
    byte_marks[:, :0x80] = marks[:0x80]
    following[:, SPACE] = AFTER_SPACE
    following[:, 0xC0:0xF5] = np.concatenate([owes_one[:32], owes_two[:16], owes_three[:5]])
    for (is_last, row), context in contexts.items():
        (byte_marks if is_last else following)[context, 0x80:0xC0] = np.frombuffer(row, np.int32)
    symbols = 256 * byte_marks + np.arange(256, dtype=np.int32)
    symbols[AFTER_SPACE, SPACE] = UNPRINTED
    return Marker(symbols, following)
