"""Spellings that a reader takes for the same text, such as the two forms of an accented letter."""

import itertools
import unicodedata

# The first of each group is the plain character, which stands for the rest.
_APOSTROPHES = "'’ʼ"
_HYPHENS = "-‐‑"
_SPACES = " \u00a0\u202f"
_GROUPS = (_APOSTROPHES, _HYPHENS, _SPACES)
_SOFT_HYPHEN = "\u00ad"
# This is a table for `str.translate`.
_PLAIN = {ord(variant): group[0] for group in _GROUPS for variant in group}
# These are the full-width letters and the half-width kana.
_PLAIN |= {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFF01, 0xFFEF)}
_PLAIN[ord(_SOFT_HYPHEN)] = ""


def folded(text: str) -> str:
    """Returns one spelling for all that are equivalent. Case is kept."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_PLAIN))
    return " ".join(text.split())


def equivalents(phrase: str) -> set[str]:
    """Returns the phrase, and each spelling that is consistent in its accents and punctuation."""
    if phrase.isascii() and phrase.isalnum():
        return {phrase}
    plain = folded(phrase)
    groups = [group for group in _GROUPS if group[0] in plain]
    plain_characters = "".join(group[0] for group in groups)
    spellings = {phrase}
    for choice in itertools.product(*groups):
        spelled = plain.translate(str.maketrans(plain_characters, "".join(choice)))
        spellings |= {spelled, unicodedata.normalize("NFD", spelled)}
    return spellings - {""}


def lowered(text: str) -> str:
    """Python's own `lower` leaves the dot of a Turkish capital as a second character."""
    return text.replace("İ", "i").lower()


def lower_cases(word: str) -> set[str]:
    """Returns what the word may be in lower case, in any language."""
    spellings = {lowered(word), lowered(word.replace("I", "ı"))}
    if word.isupper():
        spellings.add(lowered(word).replace("ss", "ß"))
    return spellings


def capitalised(phrase: str, language: str | None = None) -> set[str]:
    """Returns the phrase as it may start a sentence, in that language or else in any."""
    if not phrase.startswith("i"):
        capitals = [phrase[:1].title()]
    elif language is None:
        capitals = ["I", "İ"]
    else:
        capitals = ["İ" if language in ("tr", "az") else "I"]
    return {capital + phrase[1:] for capital in capitals}
