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
from itertools import chain, pairwise
from typing import NamedTuple

from wfstdec.fsts.runtime.automata.scanning import is_boundary
from wfstdec.text.markup import markup_spans
from wfstdec.text.morphology import Morphology, recased
from wfstdec.text.spellings import folded, lower_cases, lowered

_Readings = frozenset[str]
# It matches at each sign of a name such as `C#` or `C++`.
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
        """Yields the longest match at each point, from left to right, with no overlap."""
        units = _units(folded(text))
        readings = list(map(self._readings, units))
        exact = [unit_exact for unit_exact, _ in readings]
        caseless = [unit_caseless for _, unit_caseless in readings]
        start = 0
        while start < len(units):
            matches = [Match(*pair, False) for pair in self._exact.matches(exact, start)]
            matches += [Match(*pair, True) for pair in self._caseless.matches(caseless, start)]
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
        """Returns the unit's readings for the exact phrases, and those for the caseless ones."""
        lemmas = self._morphology.lemmas(unit) if unit[0].isalpha() else set()
        exact = frozenset({unit, *(recased(unit, lemma) for lemma in lemmas)})
        return exact, frozenset(chain.from_iterable(map(lower_cases, exact)))


class _PhraseIndex:
    """Holds the phrases in sorted order.

    Where the words of a phrase agree with each other, they all change with its form. So such a
    phrase is also listed as its lemmas.
    """

    def __init__(self, phrases: Iterable[str], morphology: Morphology) -> None:
        listed = dict.fromkeys(phrases)
        self._phrase_of_lemmas: dict[str, str] = {}
        if morphology.has_agreement:
            lemma = cache(morphology.listed_lemma)
            for phrase in sorted(phrase for phrase in listed if " " in phrase):
                lemmas = " ".join(map(lemma, phrase.split(" ")))
                if lemmas not in listed:
                    self._phrase_of_lemmas.setdefault(lemmas, phrase)
        self._sorted = sorted([*listed, *self._phrase_of_lemmas])

    def matches(self, readings: Sequence[_Readings], start: int) -> Iterator[tuple[int, str]]:
        """Yields the end and the text of each phrase that the units from `start` on can spell."""
        entries = self._sorted
        prefixes = {""}
        for unit in range(start, len(readings)):
            longer = {prefix + reading for prefix in prefixes for reading in readings[unit]}
            prefixes = set()
            for text in longer:
                index = bisect_left(entries, text)
                if index < len(entries) and entries[index].startswith(text):
                    prefixes.add(text)
                    if entries[index] == text:
                        yield unit + 1, self._phrase_of_lemmas.get(text, text)
            if not prefixes:
                return


def _units(text: str) -> list[str]:
    # A placeholder is one unit, so the `user` of `{user}` is no word of the text.
    in_markup = {offset for span in markup_spans(text) for offset in span[1:]}
    offsets = (offset for offset in range(len(text) + 1) if offset not in in_markup)
    boundaries = [offset for offset in offsets if _ends_unit(text, offset)]
    return [text[start:end] for start, end in pairwise(boundaries)]


def _ends_unit(text: str, offset: int) -> bool:
    """A mark belongs to the letter before it, and so do the signs of a name such as `C#`."""
    if not 0 < offset < len(text):
        return True
    is_mark = unicodedata.category(text[offset]).startswith("M")
    is_sign = text[offset] in "#+" and bool(_SIGNS.match(text, offset))
    return is_boundary(text, offset) and not (is_mark or is_sign)
