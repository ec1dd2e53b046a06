"""`prefix`: the start of the output is given."""

from typing import Any

from wfstdec.core.specs import path_of
from wfstdec.fsts.runtime.automata.phrases import Prefix
from wfstdec.fsts.runtime.automata.scanning import printed
from wfstdec.limits import GIVEN_LENGTH
from wfstdec.predictors.text.source import Automata, TextSource, aligned, text_of
from wfstdec.text.settings import Settings


class PrefixKeys(Settings):
    whole_words: bool = True


def prefix_source(argument: str, keys: PrefixKeys, model: object) -> TextSource:
    """`argument` is a file with a prefix for each line. Without it, Python gives the prefixes."""

    def build(value: Any, text: str) -> Automata:
        start = printed(text_of(value))
        GIVEN_LENGTH.check(len(start), "the prefix")
        if not start:
            return []
        ends_word = keys.whole_words or value[-1].isspace()
        return [Prefix(start, ends_word)]

    return aligned(build, path_of(argument)) if argument else TextSource(build)
