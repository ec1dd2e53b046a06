"""`copy`: the source's markup and placeholders must be in the output, as they are."""

import re
from dataclasses import replace
from typing import Any

from wfstdec.fsts.build.patterns import naming_pattern
from wfstdec.fsts.runtime.automata.markup import MARKUP, Copy
from wfstdec.fsts.runtime.automata.scanning import printed
from wfstdec.limits import TERMS
from wfstdec.predictors.text.phrases import checked_phrases
from wfstdec.predictors.text.source import Automata, TextSource, list_of, text_of


def copy_source(argument: str, keys: object, model: object) -> TextSource:
    def build(value: Any, text: str) -> Automata:
        if isinstance(value, str | re.Pattern):
            expression, text = _compiled(value), printed(text)
            found = [match[0].strip() for match in expression.finditer(text)]
            # The user's own pattern says nothing about other brackets.
            rest = expression.sub("", text) if expression is MARKUP else "<{"
        else:
            found, rest = [printed(text_of(each)) for each in list_of(value)], "<{"
        found = list(filter(None, found))
        TERMS.check(len(found), f"a count of {len(found):,} placeholders")
        checked_phrases(found)
        is_markup = value is MARKUP
        return [Copy(found, rest, whole_words=not is_markup)] if found or is_markup else []

    expression = _compiled(argument) if argument else MARKUP
    own = TextSource(build, lambda source: build(expression, source.text))
    return replace(own, reads_source=True)


def _compiled(expression: str | re.Pattern[str]) -> re.Pattern[str]:
    with naming_pattern(expression):
        return re.compile(expression)
