"""Finds where tokens stand in a text that they spell only roughly."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

# In no UTF-8. It stands for a token whose text is unknown.
UNKNOWN = b"\xff"

Span = tuple[int, int]


def bare_spans(spellings: Sequence[bytes], text: str) -> list[Span]:
    """Each token's, in bytes of the text without its spaces, on which all tokenizers agree."""
    pieces = [b"".join(spelling.split()) for spelling in spellings]
    offsets = _offsets(b"".join(pieces), b"".join(text.encode().split()))
    ends = accumulate(map(len, pieces), initial=0)
    return [(offsets[start], offsets[end]) for start, end in pairwise(ends)]


def character_spans(spellings: Sequence[bytes], text: str) -> list[Span | None]:
    """The same in characters of the text itself, or None for a token that spells none of it."""
    owners = [at for at, character in enumerate(text) for _ in character.encode().strip()]
    spans = bare_spans(spellings, text)
    return [(owners[start], owners[end - 1] + 1) if start < end else None for start, end in spans]


def _offsets(own: bytes, bare: bytes) -> Sequence[int]:
    """Where each offset of `own` falls in `bare`: a model may write the text its own way."""
    if own.lower() == bare.lower():
        return range(len(own) + 1)
    offsets = [len(bare)] * (len(own) + 1)
    matcher = SequenceMatcher(None, own.lower(), bare.lower(), autojunk=False)
    for kind, start, end, target, _ in matcher.get_opcodes():
        for at in range(start, end):
            offsets[at] = target + (at - start) * (kind == "equal")
    return offsets
