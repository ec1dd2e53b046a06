"""`terms`: phrases that the output must hold."""

from typing import Any

from wfstdec.core.specs import path_of
from wfstdec.predictors.text.phrases import (
    one_or_many,
    required_terms,
    split_alternatives,
    warn_of_commas,
)
from wfstdec.predictors.text.source import Automata, TextSource, aligned, list_of
from wfstdec.text.spreadsheets import read_sheet


def terms_source(argument: str, keys: object, model: object) -> TextSource:
    def build(value: Any, text: str) -> Automata:
        if isinstance(value, str):
            return required_terms(map(split_alternatives, value.split("\t")))
        return required_terms(map(one_or_many, list_of(value)))

    if not argument:
        return TextSource(build)
    path = path_of(argument)
    lines = read_sheet(path, "cells")
    warn_of_commas(lines, path)
    return aligned(build, path, lines)
