"""Relates a parser's words to the text as it is printed.

A word is *attached* if no space stands before it, as with the `n't` and the `.` of "I don't."
"""

import re
from collections.abc import Collection, Sequence

from wfstdec.syntax.trees import unescape

# Two words that are written as one, and that a subword could straddle: ("do", "n't").
Contraction = tuple[str, str]


def attached_words(words: Sequence[str], text: str) -> list[bool] | None:
    """Says for each word whether it is attached. Returns None unless the words spell the text."""
    attached = _attached_words(words, text)
    # A bracketed tree gives "(" for a word that the text spells "-LRB-".
    return _attached_words(words, unescape(text)) if attached is None else attached


def _attached_words(words: Sequence[str], text: str) -> list[bool] | None:
    text = " ".join(text.split())
    attached = []
    offset = 0
    for word in words:
        has_space = text.startswith(" ", offset)
        attached.append(offset > 0 and not has_space)
        if has_space:
            offset += 1
        spelling = " ".join(word.split())
        if not spelling or not text.startswith(spelling, offset):
            return None
        offset += len(spelling)
    return attached if offset == len(text) else None


def joined(words: Sequence[str], attached: Sequence[bool], joint: str = "") -> str:
    """Prints the words, with `joint` before those that are attached and a space before the rest."""
    parts = []
    for word, is_attached in zip(words, attached, strict=True):
        parts += [joint if is_attached else " ", word]
    return "".join(parts[1:])


class ContractionSplitter:
    """Finds in raw text the word boundaries that a parser put inside contractions."""

    def __init__(self, contractions: Collection[Contraction]) -> None:
        patterns = [
            rf"{re.escape(first)}(?={re.escape(second)}(?!\w))" for first, second in contractions
        ]
        self._first_part = re.compile(rf"(?<!\w)(?:{'|'.join(patterns)})") if patterns else None

    def split(self, word: str) -> list[str]:
        """Cuts a run of characters that has no space: "(don't)" gives "(do" and "n't)"."""
        if self._first_part is None:
            return [word]
        return self._first_part.sub(r"\g<0> ", word).split(" ")
