"""Finds a glossary's phrases in a source, in any equivalent spelling and in any form.

A source is cut into *units* at its word boundaries. Each unit has a few readings, such as its lemma
or its lower case, and a phrase matches if some readings of consecutive units spell it. The phrases
are only sorted, so a long list loads quickly, and costs a line no more than a short one.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

from wfstdec.fsts.runtime.automata.scanning import is_boundary
from wfstdec.text.markup import markup_spans
from wfstdec.text.morphology import Morphology, recased
from wfstdec.text.spellings import folded, lower_cases, lowered

_Readings = frozenset[str]
_SIGNS = re.compile(r"(?:(?<=[A-Za-z])|(?<=[A-Za-z]\+))(?:#|\+\+?)(?![\w+#])")


class Match(NamedTuple):
    end: int  # in units
    phrase: str
    is_caseless: bool


class PhraseFinder:
    """The phrases are folded, and the `caseless` ones are in lower case."""

    def __init__(
        self, exact: Iterable[str], caseless: Iterable[str], morphology: Morphology
    ) -> None:
        self._exact = _PhraseIndex(exact, morphology)
        self._caseless = _PhraseIndex(caseless, morphology)
        self._morphology = morphology
        self._readings = lru_cache(maxsize=2**14)(self._readings_of)

    def find(self, text: str) -> Iterator[Match]:
        """From left to right, the longest first, with no overlap."""
        text = folded(text)
        # A placeholder is one unit, so the `user` of `{user}` is no word of the text.
        inside = {at for span in markup_spans(text) for at in span[1:]}
        edges = (at for at in range(len(text) + 1) if at not in inside)
        boundaries = [at for at in edges if _ends_unit(text, at)]
        units = [text[start:end] for start, end in pairwise(boundaries)]
        readings = list(map(self._readings, units))
        exact = [each for each, _ in readings]
        caseless = [each for _, each in readings]
        start = 0
        while start < len(units):
            matches = [Match(*each, False) for each in self._exact.matches(exact, start)]
            matches += [Match(*each, True) for each in self._caseless.matches(caseless, start)]
            if not matches:
                start += 1
                continue
            end = max(match.end for match in matches)
            written = lowered("".join(units[start:end]))
            # Of the longest, one that needs no lemma goes first, and then one in its own case.
            yield min(
                (match for match in matches if match.end == end),
                key=lambda match: (lowered(match.phrase) != written, match.is_caseless, match),
            )
            start = end

    def _readings_of(self, unit: str) -> tuple[_Readings, _Readings]:
        """For the exact phrases, and for the caseless ones."""
        lemmas = self._morphology.lemmas(unit) if unit[0].isalpha() else set()
        exact = frozenset({unit, *(recased(unit, lemma) for lemma in lemmas)})
        return exact, frozenset(lower for each in exact for lower in lower_cases(each))


class _PhraseIndex:
    """The phrases, each also as its lemmas, where a word of it may agree with another."""

    def __init__(self, phrases: Iterable[str], morphology: Morphology) -> None:
        listed = dict.fromkeys(phrases)
        self._phrase_of: dict[str, str] = {}
        if morphology.has_agreement:
            lemma = cache(morphology.listed_lemma)
            for phrase in sorted(each for each in listed if " " in each):
                lemmas = " ".join(map(lemma, phrase.split(" ")))
                if lemmas not in listed:
                    self._phrase_of.setdefault(lemmas, phrase)
        self._sorted = sorted([*listed, *self._phrase_of])

    def matches(self, readings: Sequence[_Readings], start: int) -> Iterator[tuple[int, str]]:
        for end, spelling in _matches(self._sorted, readings, start):
            yield end, self._phrase_of.get(spelling, spelling)


def _ends_unit(text: str, at: int) -> bool:
    """A mark belongs to the letter before it, and so do the signs of a name such as `C#`."""
    if not 0 < at < len(text):
        return True
    is_mark = unicodedata.category(text[at]).startswith("M")
    is_sign = text[at] in "#+" and bool(_SIGNS.match(text, at))
    return is_boundary(text, at) and not (is_mark or is_sign)


def _matches(
    phrases: Sequence[str], readings: Sequence[_Readings], start: int
) -> Iterator[tuple[int, str]]:
    """Each phrase that the units from `start` on can spell, after the number of its next unit."""
    begun = {""}
    for number in range(start, len(readings)):
        longer = {text + reading for text in begun for reading in readings[number]}
        begun = set()
        for text in longer:
            index = bisect_left(phrases, text)
            if index < len(phrases) and phrases[index].startswith(text):
                begun.add(text)
                if phrases[index] == text:
                    yield number + 1, text
        if not begun:
            return
