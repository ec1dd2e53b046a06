"""`copy`: the source's markup and placeholders must be in the output, as they are."""

import re
from typing import Any

from wfstdec.fsts.build.patterns import naming_pattern
from wfstdec.fsts.runtime.automata.markup import MARKUP, Copy
from wfstdec.fsts.runtime.automata.scanning import printed
from wfstdec.limits import TERMS
from wfstdec.predictors.text.phrases import checked_phrases
from wfstdec.predictors.text.source import Automata, TextSource, list_of, text_of


def copy_source(argument: str, keys: object, model: object) -> TextSource:
    def build(value: Any, text: str) -> Automata:
        text = printed(text)
        if isinstance(value, str | re.Pattern):
            matches = [match[0].strip() for match in _compiled(value).finditer(text)]
        else:
            matches = [printed(text_of(each)) for each in list_of(value)]
        placeholders = [match for match in matches if match]
        TERMS.check(len(placeholders), f"a count of {len(placeholders):,} placeholders")
        checked_phrases(placeholders)  # refuses one that is too long
        if value is MARKUP:
            return [Copy(placeholders, MARKUP.sub("", text), whole_words=False)]
        # The user's own pattern says nothing about other brackets, so they stay allowed.
        return [Copy(placeholders, "<{", whole_words=True)] if placeholders else []

    expression = _compiled(argument) if argument else MARKUP
    return TextSource(build, lambda source: build(expression, source.text), reads_source=True)


def _compiled(expression: str | re.Pattern[str]) -> re.Pattern[str]:
    with naming_pattern(expression):
        return re.compile(expression)
