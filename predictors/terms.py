"""`terms`: phrases that the output must hold."""

from typing import Any

from wfstdec.core.specs import path_of
from wfstdec.predictors.text.phrases import one_or_many, warn_of_commas
from wfstdec.predictors.text.source import Automata, TextSource, aligned, list_of
from wfstdec.predictors.text.term_forms import TermKeys, TermMaker
from wfstdec.text.spreadsheets import read_sheet
from wfstdec.text.tables import split_alternatives


def terms_source(argument: str, keys: TermKeys, model: object) -> TextSource:
    maker = TermMaker(keys)

    def build(value: Any, text: str) -> Automata:
        if isinstance(value, str):
            return maker.required(map(split_alternatives, value.split("\t")))
        return maker.required(map(one_or_many, list_of(value)))

    if not argument:
        return TextSource(build)
    path = path_of(argument)
    lines = read_sheet(path, "cells")
    warn_of_commas(lines, path)
    return aligned(build, path, lines)
