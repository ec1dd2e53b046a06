"""Makes the automata of terms, as they are written or with all their forms."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self

import pynini
import regex
from pydantic import ConfigDict, model_validator

from wfstdec.core.specs import path_of
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.mappings import UserMapping
from wfstdec.fsts.build.user_morphology import UserMorphology
from wfstdec.fsts.io.files import read_fst, standard
from wfstdec.fsts.runtime.automata.inflected import InflectedTerm
from wfstdec.fsts.runtime.automata.phrases import Term
from wfstdec.fsts.runtime.phrase_tables import Forms
from wfstdec.limits import TERMS
from wfstdec.predictors.text.phrases import checked_phrases
from wfstdec.predictors.text.source import Automata
from wfstdec.text.languages import base_language, language_tag
from wfstdec.text.morphology import Morphology, morphology_of
from wfstdec.text.settings import Settings
from wfstdec.text.spellings import capitalised, equivalents, folded, lowered

# Each word of a phrase may inflect, so its forms multiply. Past this many bytes of them, the forms
# that differ most from the written words are left out.
_MAX_BYTES = 4000
# A shorter term would be found inside words that have nothing to do with it.
_SHORTEST_IN_COMPOUND = 3
_WORD = regex.compile(r"([\p{L}\p{M}]+)")


class TermKeys(Settings):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    match: Literal["exact", "inflected"] = "exact"
    source_lang: str | None = None
    target_lang: str | None = None
    target_morphology: Path | pynini.Fst | None = None
    compounds: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, values: Any) -> Any:
        return {**values, "match": str(values.get("match", "exact")).lower()}

    @model_validator(mode="after")
    def _can_inflect(self) -> Self:
        if self.match == "exact" and (self.target_morphology is not None or self.compounds):
            raise ValueError("target_morphology and compounds need match=inflected")
        return self

    def morphology(self, side: Literal["source", "target"]) -> Morphology:
        """Returns the user's transducer for that side, or else the built-in one of its language."""
        language = getattr(self, f"{side}_lang")
        transducer = getattr(self, f"{side}_morphology")
        if isinstance(transducer, Path):
            name = str(transducer)
            return UserMorphology(UserMapping(name, read_fst(path_of(name))))
        if transducer is not None:
            return UserMorphology(UserMapping("the morphology", standard(transducer.copy())))
        if language is None:
            raise WfstdecError(f"match=inflected needs the key {side}_lang, such as de")
        return morphology_of(language)


class TermMaker:
    def __init__(self, keys: TermKeys) -> None:
        self._morphology = keys.morphology("target") if keys.match == "inflected" else None
        self._compounds = keys.compounds
        self._language = base_language(language_tag(keys.target_lang)) if keys.target_lang else ""
        self._forms = lru_cache(maxsize=4096)(self._all_forms)

    def required(self, terms: Iterable[Iterable[str]]) -> Automata:
        """Each term is a set of alternatives. One that is given twice must occur twice."""
        counts = Counter(frozenset(checked_phrases(alternatives)) for alternatives in terms)
        del counts[frozenset()]
        TERMS.check(counts.total(), f"a count of {counts.total():,} terms")
        if self._morphology is None:
            return [Term(phrases, count) for phrases, count in counts.items()]
        return [InflectedTerm(self._forms(phrases), count) for phrases, count in counts.items()]

    def whole_forms(self, phrase: str) -> set[str]:
        """Returns the phrase's forms as whole words, in both cases of its first letter."""
        forms = self._inflected(phrase) if self._morphology else {phrase}
        return forms | _union(capitalised, forms)

    def _all_forms(self, phrases: frozenset[str]) -> Forms:
        assert self._morphology
        written = {*phrases, *map(folded, phrases)} - {""}
        suggested = written | _union(self._inflected, written)
        suggested |= _union(self._capitalised, suggested)
        whole = _union(equivalents, suggested)
        if self._morphology.has_particles:
            return Forms(frozenset(suggested), whole, stems=whole)
        has_compounds = self._compounds
        if has_compounds is None:
            has_compounds = self._morphology.has_compounds
        if not has_compounds:
            return Forms(frozenset(suggested), whole)

        long = {phrase for phrase in written if len(phrase) >= _SHORTEST_IN_COMPOUND}
        # Inside a compound a noun loses its capital, and at its start a verb gains one.
        heads = map(_lower_first, _union(self._inflected, long))
        modifiers = long | _union(self._capitalised, long)
        return Forms(
            frozenset(suggested),
            whole,
            heads=_union(equivalents, heads),
            modifiers=_union(equivalents, modifiers),
            middles=_union(equivalents, map(_lower_first, long)),
        )

    def _inflected(self, phrase: str) -> set[str]:
        assert self._morphology
        # Every second part is a word, and the others are what stands between.
        parts = _WORD.split(folded(phrase))
        choices = [[part] for part in parts]
        for index in range(1, len(parts), 2):
            word = parts[index]
            others = self._morphology.forms(word) - {word}
            choices[index] += sorted(others, key=lambda form: _unlikeness(form, word))
        max_forms = max(1, _MAX_BYTES // len(phrase.encode()))
        while math.prod(map(len, choices)) > max_forms:
            max(choices, key=len).pop()
        forms = {"".join(words) for words in itertools.product(*choices)}
        # A user's transducer may list whole phrases.
        if isinstance(self._morphology, UserMorphology):
            forms |= self._morphology.forms(phrase)
        return checked_phrases(forms)

    def _capitalised(self, form: str) -> set[str]:
        """A name such as `iPhone` keeps its small letter."""
        first_word = form.split(" ")[0]
        return capitalised(form, self._language) if first_word == lowered(first_word) else set()


def _unlikeness(form: str, word: str) -> tuple[bool, int, str]:
    """A sort key that puts first the forms that start like the word and are near its length."""
    return form[:2] != word[:2], abs(len(form) - len(word)), form


def _lower_first(phrase: str) -> str:
    return lowered(phrase[0]) + phrase[1:]


def _union(variants: Callable[[str], Iterable[str]], phrases: Iterable[str]) -> frozenset[str]:
    """Returns all the variants of all the phrases."""
    return frozenset(itertools.chain.from_iterable(map(variants, phrases)))
