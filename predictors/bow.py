"""`bow`: the words of the output are given, and their order is not."""

from typing import Any

from wfstdec.core.specs import path_of
from wfstdec.fsts.runtime.automata.scanning import printed
from wfstdec.fsts.runtime.automata.words import Bag
from wfstdec.limits import TERM_LENGTH, TERMS
from wfstdec.predictors.text.source import Automata, TextSource, aligned, list_of, text_of


def bow_source(argument: str, keys: object, model: object) -> TextSource:
    def build(value: Any, text: str) -> Automata:
        if not isinstance(value, str):
            value = " ".join(map(text_of, list_of(value)))
        joined = printed(value)
        words = joined.split(" ") if joined else []
        TERMS.check(len(words), f"a bag of {len(words):,} words")
        TERM_LENGTH.check(max(map(len, words), default=0), "a word")
        return [Bag(words)]

    return aligned(build, path_of(argument)) if argument else TextSource(build)
