"""`ban`: phrases that the output must not hold."""

import re
from typing import Any

from wfstdec.core.specs import path_of
from wfstdec.fsts.runtime.automata.phrases import Ban
from wfstdec.predictors.text.phrases import (
    CaseKeys,
    checked_phrases,
    is_caseless,
    one_or_many,
    warn_of_commas,
)
from wfstdec.predictors.text.source import Automata, TextSource, shared
from wfstdec.text.files import naming
from wfstdec.text.spellings import capitalised, lowered
from wfstdec.text.spreadsheets import read_sheet
from wfstdec.text.tables import split_alternatives


def ban_source(argument: str, keys: CaseKeys, model: object) -> TextSource:
    def build(value: Any, text: str) -> Automata:
        phrases = checked_phrases(one_or_many(value))
        caseless = [phrase for phrase in phrases if is_caseless(phrase, keys.case)]
        for phrase in caseless:
            lower = lowered(phrase)
            phrases |= {lower, *capitalised(lower), lower.title(), phrase.upper()}
        return [Ban(phrases)] if phrases else []

    if not argument:
        return TextSource(build)
    path = path_of(argument)
    lines = read_sheet(path, "cells")
    warn_of_commas(lines, path)
    cells = [cell for line in lines for cell in re.split("[\t\r]", line)]
    with naming(path):
        phrases = [phrase for cell in cells for phrase in split_alternatives(cell)]
        automata = build(phrases, "")
    return shared(build, automata, [path])
