"""Finds where tokens stand in a text that they spell only roughly."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

# This byte is in no UTF-8 text. It is the spelling of a token whose text is unknown.
UNKNOWN = b"\xff"

Span = tuple[int, int]


def bare_spans(spellings: Sequence[bytes], text: str) -> list[Span]:
    """Returns each token's span, in bytes of the text with its spaces removed.

    All tokenizers agree on those offsets, however they treat spaces.
    """
    pieces = [b"".join(spelling.split()) for spelling in spellings]
    offsets = _aligned_offsets(b"".join(pieces), b"".join(text.encode().split()))
    ends = accumulate(map(len, pieces), initial=0)
    return [(offsets[start], offsets[end]) for start, end in pairwise(ends)]


def character_spans(spellings: Sequence[bytes], text: str) -> list[Span | None]:
    """Returns each token's span in characters of the text, or None if it spells none of it."""
    character_of_byte: list[int] = []
    for index, character in enumerate(text):
        character_of_byte += [index] * len(character.encode().strip())
    return [
        (character_of_byte[start], character_of_byte[end - 1] + 1) if start < end else None
        for start, end in bare_spans(spellings, text)
    ]


def _aligned_offsets(spelled: bytes, text: bytes) -> Sequence[int]:
    """Maps each offset in `spelled` to one in `text`, which a tokenizer may have normalised."""
    if spelled.lower() == text.lower():
        return range(len(spelled) + 1)
    offsets = [len(text)] * (len(spelled) + 1)
    matcher = SequenceMatcher(None, spelled.lower(), text.lower(), autojunk=False)
    for operation, start, end, text_start, _ in matcher.get_opcodes():
        for offset in range(start, end):
            # All the bytes of a stretch that differs go to its start.
            offsets[offset] = text_start + (offset - start if operation == "equal" else 0)
    return offsets
