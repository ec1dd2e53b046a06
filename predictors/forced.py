"""`forced`: the output is given."""

from typing import Any

from wfstdec.core.specs import path_of
from wfstdec.predictors.keys import MappedKeys
from wfstdec.predictors.text.given import one_of
from wfstdec.predictors.text.source import Automata, TextSource, aligned, text_of


def forced_source(argument: str, keys: MappedKeys, model: object) -> TextSource:
    mapping = keys.text_mapping()

    def build(value: Any, text: str) -> Automata:
        return one_of([(text_of(value), 0.0)], mapping)

    return aligned(build, path_of(argument)) if argument else TextSource(build)
