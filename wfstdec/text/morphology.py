"""The lemmas and the forms of words, from simplemma's tables and, for Korean, from Kiwi.

No rule of any language is written here. What a table lacks is guessed from the table itself.
"""

import threading
from collections import Counter
from functools import cache, cached_property

import numpy as np
from rapidfuzz.distance import Prefix

from wfstdec.errors import WfstdecError
from wfstdec.text.languages import base_language, language_tag
from wfstdec.text.spellings import lowered

# The scripts of these have no spaces, so a term is found inside any word.
_UNSPACED_LANGUAGES = ("ja", "zh", "yue", "th", "lo", "km", "my", "bo")
_TABLE_NAMES = {"no": "nb", "hr": "hbs", "sr": "hbs", "bs": "hbs", "fil": "tl"}
# A word that no table has inflects like its last part, if that has at least this many letters.
_SHORTEST_PART = 4
_SAMPLE_SIZE = 4000
_MIN_SHARE_OF_ENDING = 0.02
_LONGEST_ENDING = 3
# Of long lemmas, this share splits into two words in German, Dutch, Swedish and Finnish, and a
# smaller one in English, French, Spanish and Turkish.
_MIN_SHARE_OF_COMPOUNDS = 0.4
# Lemmas are a larger share of the table than this in English, whose adjectives do not agree.
_MAX_SHARE_OF_LEMMAS = 0.36
# A paradigm of more forms than this changes an ending of two letters, as a Slavic adjective does.
_SMALL_PARADIGM = 8


class Morphology:
    """The base class, which serves as it is for a language whose words do not change."""

    # Whether words are written together to make new ones.
    has_compounds = False
    # Whether particles of any length may be attached to a form.
    has_particles = False
    # Whether a phrase's dictionary form may hold an inflected word, as "virtuelle Maschine" does.
    has_agreement = False

    def listed_lemma(self, word: str) -> str:
        """Returns the lemma that a table lists, with no guessing, or else the word itself."""
        return word

    def lemmas(self, word: str) -> set[str]:
        """Returns the dictionary forms that the word may have. They may differ from it in case."""
        return set()

    def forms(self, word: str) -> set[str]:
        """Returns the other forms of a dictionary form."""
        return set()


def morphology_of(language: str) -> Morphology:
    return _morphology(base_language(language_tag(language)))


@cache
def _morphology(language: str) -> Morphology:
    from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES

    if language in _UNSPACED_LANGUAGES:
        return Morphology()
    if language == "ko":
        return _Korean()
    name = _TABLE_NAMES.get(language, language)
    if name not in SUPPORTED_LANGUAGES:
        raise WfstdecError(
            f"there is no morphology for the language {language!r}: list each term's forms, or "
            "give an FST in the key source_morphology or target_morphology"
        )
    return _LemmaTable(name)


class _LemmaTable(Morphology):
    """Looks words up in simplemma's table, which maps each form to one lemma."""

    def __init__(self, language: str) -> None:
        from simplemma.strategies import DefaultDictionaryFactory

        self._lemma_of = DefaultDictionaryFactory().get_dictionary(language)
        self._words = list(self._lemma_of)
        self._sample = self._words[:: max(1, len(self._words) // _SAMPLE_SIZE)]

    def lemmas(self, word: str) -> set[str]:
        listed = {self._lemma_of[form] for form in self._listed_cases(word)}
        stems = {word.removesuffix(ending) for ending in self._endings}
        acronyms = {stem for stem in stems if len(stem) > 1 and stem.isupper()}
        if listed:
            return listed | acronyms
        start, last_part = self._split(word)
        guessed = {start + lowered(self._lemma_of[last_part])} if last_part else set()
        return guessed | acronyms | {stem for stem in stems if len(stem) >= 3}

    def listed_lemma(self, word: str) -> str:
        lemma = self._lemma_of.get(word) or self._lemma_of.get(lowered(word))
        return recased(word, lemma) if lemma else word

    def forms(self, word: str) -> set[str]:
        listed = self._listed_cases(word)
        start, last_part = ("", listed[0]) if listed else self._split(word)
        paradigm = self._paradigm(last_part) if last_part else []
        forms = {recased(word, start + lowered(form)) for form in paradigm}
        # The tables have gaps, such as many a plural.
        return forms | {word + ending for ending in self._endings}

    @cached_property
    def has_compounds(self) -> bool:  # type: ignore[override]
        lemmas = {self._lemma_of[word] for word in self._sample}
        long_lemmas = [lemma for lemma in lemmas if len(lemma) >= 10 and lemma.isalpha()]
        compounds = sum(map(self._is_compound, long_lemmas))
        return compounds > _MIN_SHARE_OF_COMPOUNDS * len(long_lemmas)

    @cached_property
    def has_agreement(self) -> bool:  # type: ignore[override]
        lemmas = sum(self._lemma_of[word] == word for word in self._sample)
        return lemmas < _MAX_SHARE_OF_LEMMAS * len(self._sample)

    def _paradigm(self, word: str) -> list[str]:
        lemma = self._lemma_of[word]
        rows = np.flatnonzero(self._lemma_hashes == hash(lemma))
        forms = [self._words[row] for row in rows]
        if lemma == word:
            return forms
        # A term that is listed in another form, such as a participle, was meant in that form.
        stem_length = len(word) - (2 if len(forms) > _SMALL_PARADIGM else 1)
        return [form for form in forms if _shared_start(form, word) >= stem_length]

    def _split(self, word: str) -> tuple[str, str]:
        """Splits off the longest last part that the table has. That is empty if there is none."""
        for cut in range(2, len(word) - _SHORTEST_PART + 1):
            parts = [word[cut:], word[cut:].capitalize()]
            if word[0].isupper():
                parts.reverse()
            for part in parts:
                if part in self._lemma_of:
                    return word[:cut], part
        return word, ""

    def _is_compound(self, lemma: str) -> bool:
        cuts = range(_SHORTEST_PART, len(lemma) - _SHORTEST_PART + 1)
        return any(
            self._listed_cases(lemma[:cut]) and self._listed_cases(lemma[cut:]) for cut in cuts
        )

    def _listed_cases(self, word: str) -> list[str]:
        """Returns those that the table has of the word, its lower case and its title case."""
        cases = (word, lowered(word), word.capitalize())
        return [form for form in cases if form in self._lemma_of]

    @cached_property
    def _lemma_hashes(self) -> np.ndarray:
        """Inverting the table would take several times as long, and few lemmas are asked for."""
        return np.fromiter(map(hash, self._lemma_of.values()), np.int64)

    @cached_property
    def _endings(self) -> list[str]:
        """Lists the commonest endings that forms add to their lemmas."""
        pairs = ((word, self._lemma_of[word]) for word in self._sample)
        counts = Counter(word[len(lemma) :] for word, lemma in pairs if word.startswith(lemma))
        del counts[""]
        min_count = _MIN_SHARE_OF_ENDING * counts.total()
        return [
            ending
            for ending, count in counts.items()
            if count >= min_count and len(ending) <= _LONGEST_ENDING
        ]


class _Korean(Morphology):
    has_particles = True
    # Kiwi's tags for particles, endings, suffixes and the copula, and for verbs and adjectives.
    _ATTACHED = ("J", "E", "XS", "VCP")
    _PREDICATES = ("VV", "VA", "VX", "XSV", "XSA")
    _CITATION_ENDING = "다"

    def __init__(self) -> None:
        try:
            from kiwipiepy import Kiwi
        except ImportError:
            raise WfstdecError(
                "Korean needs the korean extra: run `pip install '.[korean]'` in a clone of wfstdec"
            ) from None
        self._kiwi = Kiwi(num_workers=1)
        self._lock = threading.Lock()

    def lemmas(self, word: str) -> set[str]:
        # A word alone is often ambiguous, so several analyses count.
        with self._lock:
            analyses = self._kiwi.analyze(word, top_n=3)
        lemmas = set()
        for tokens, _ in analyses:
            for token in reversed(tokens):
                if token.tag.startswith(self._PREDICATES):
                    lemmas.add(word[: token.start] + token.form + self._CITATION_ENDING)
                if not token.tag.startswith(self._ATTACHED):
                    break
                lemmas.add(word[: token.start])
        return lemmas - {""}

    def forms(self, word: str) -> set[str]:
        with self._lock:
            tokens = self._kiwi.tokenize(word)
        is_predicate = len(tokens) > 1 and tokens[-2].tag.startswith(self._PREDICATES)
        if not (is_predicate and word.endswith(self._CITATION_ENDING)):
            return set()
        # An ending may change the stem's last syllable, so a verb made from a noun is that noun.
        is_derived = tokens[-2].tag.startswith("XS")
        return {word[: tokens[-2].start] if is_derived else word[:-1]}


def recased(word: str, form: str) -> str:
    """Gives the form the word's capitals as far as the two agree: iPad and ipads give iPads."""
    shared = _shared_start(word, form)
    if not shared and word[0].isupper():
        return form.capitalize()
    return word[:shared] + form[shared:]


def _shared_start(first: str, second: str) -> int:
    return Prefix.similarity(lowered(first), lowered(second))
