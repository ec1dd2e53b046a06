"""`copy`: the source's markup and placeholders must be in the output, as they are."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import groupby
from typing import Any

from wfstdec.fsts.build.patterns import naming_pattern
from wfstdec.fsts.runtime.automata.markup import Copy
from wfstdec.fsts.runtime.automata.phrases import Term
from wfstdec.fsts.runtime.automata.scanning import joins, printed
from wfstdec.limits import TERMS
from wfstdec.predictors.text.phrases import checked_phrases
from wfstdec.predictors.text.source import Automata, TextSource, list_of, text_of
from wfstdec.text.markup import MARKUP, Placeholder, find_markup
from wfstdec.text.sentences import GRAPHEME
from wfstdec.text.settings import Settings


class CopyKeys(Settings):
    unknown: bool = False


def copy_source(
    argument: str, keys: CopyKeys, model: object, lacks: Callable[[str], bool] = lambda text: False
) -> TextSource:
    def build(value: Any, text: str) -> Automata:
        placeholders, rest = _placeholders(value, printed(text))
        unknown_words = Counter(_unknown_words(rest, lacks) if keys.unknown else ())
        count = len(placeholders) + unknown_words.total()
        TERMS.check(count, f"a count of {count:,} placeholders")
        # This refuses a phrase that is too long.
        checked_phrases([*unknown_words, *(placeholder.text for placeholder in placeholders)])
        terms: Automata = [Term([word], times) for word, times in unknown_words.items()]
        if value is MARKUP:
            return [Copy(placeholders, rest, whole_words=False), *terms]
        if not placeholders:
            return terms
        # The user's own pattern says nothing about other brackets, so they stay allowed.
        return [Copy(placeholders, "<{", whole_words=True), *terms]

    expression = _compiled(argument) if argument else MARKUP
    return TextSource(
        build,
        lambda source: build(expression, source.text),
        reads_source=True,
        copies_unknown=keys.unknown,
        uncopied=lambda text: "" if keys.unknown else _placeholders(expression, text)[1],
    )


def _placeholders(value: Any, text: str) -> tuple[list[Placeholder], str]:
    """Returns a line's placeholders and the rest of its text. `value` is a pattern or a list."""
    if value is MARKUP:
        return find_markup(text)
    if isinstance(value, str | re.Pattern):
        matches = [match[0].strip() for match in _compiled(value).finditer(text)]
    else:
        matches = [printed(text_of(phrase)) for phrase in list_of(value)]
    placeholders = [Placeholder(match) for match in matches if match]
    for placeholder in placeholders:
        text = text.replace(placeholder.text, " ", 1)
    return placeholders, text


def _unknown_words(text: str, lacks: Callable[[str], bool]) -> list[str]:
    """Lists the words that the models cannot read.

    Neighbours stay together, as the characters of a Japanese name must.
    """
    runs = groupby(_words(text), lambda word: not word.isspace() and lacks(word))
    return ["".join(run) for is_lacked, run in runs if is_lacked]


def _words(text: str) -> list[str]:
    """Splits a text at its word boundaries."""
    words: list[str] = []
    for is_word, run in groupby(GRAPHEME.findall(text), lambda grapheme: joins(grapheme[0])):
        graphemes = list(run)
        words += ["".join(graphemes)] if is_word else graphemes
    return words


def _compiled(expression: str | re.Pattern[str]) -> re.Pattern[str]:
    with naming_pattern(expression):
        return re.compile(expression)
