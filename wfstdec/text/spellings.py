"""Spellings that a reader takes for the same text, such as the two forms of an accented letter."""

import itertools
import unicodedata

# The first of each group is the plain character, which stands for the rest.
_APOSTROPHES = "'’ʼ"
_HYPHENS = "-‐‑"
_SPACES = " \u00a0\u202f"
_SOFT_HYPHEN = "\u00ad"
_PLAIN = {ord(each): group[0] for group in (_APOSTROPHES, _HYPHENS, _SPACES) for each in group}
# These are the full-width letters and the half-width kana.
_PLAIN |= {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFF01, 0xFFEF)}
_PLAIN[ord(_SOFT_HYPHEN)] = ""


def folded(text: str) -> str:
    """One spelling for all that are equivalent. Case is kept."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_PLAIN))
    return " ".join(text.split())


def equivalents(phrase: str) -> set[str]:
    """The phrase, and each spelling of it that is consistent in its accents and its punctuation."""
    if phrase.isascii() and phrase.isalnum():
        return {phrase}
    plain = folded(phrase)
    groups = [group for group in (_APOSTROPHES, _HYPHENS, _SPACES) if group[0] in plain]
    plain_characters = "".join(group[0] for group in groups)
    found = {phrase}
    for choice in itertools.product(*groups):
        spelled = plain.translate(str.maketrans(plain_characters, "".join(choice)))
        found |= {spelled, unicodedata.normalize("NFD", spelled)}
    return found - {""}


def lowered(text: str) -> str:
    """Python's own `lower` leaves the dot of a Turkish capital as a second character."""
    return text.replace("İ", "i").lower()


def lower_cases(word: str) -> set[str]:
    """What a word may be in lower case, in any language."""
    found = {lowered(word), lowered(word.replace("I", "ı"))}
    if word.isupper():
        found.add(lowered(word).replace("ss", "ß"))
    return found


def capitalised(phrase: str, language: str | None = None) -> set[str]:
    """As it may stand at the start of a sentence, in that language or else in any."""
    firsts = [phrase[:1].title()]
    if phrase.startswith("i"):
        firsts = ["I", "İ"] if language is None else ["İ" if language in ("tr", "az") else "I"]
    return {first + phrase[1:] for first in firsts}
