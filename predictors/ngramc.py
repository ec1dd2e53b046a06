"""`ngramc`: a reward for each use of a listed n-gram."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from wfstdec.errors import WfstdecError
from wfstdec.fsts.runtime.automata.words import NGramRewards
from wfstdec.predictors.text.source import (
    Automata,
    TextSource,
    is_score,
    shared_or_numbered,
    text_of,
)
from wfstdec.text.settings import Settings
from wfstdec.text.spreadsheets import read_sheet, title_hint


class NGramKeys(Settings):
    order: NonNegativeInt = 0  # Only n-grams of this order count, or all if it is 0.


def ngramc_source(argument: str, keys: NGramKeys, model: object) -> TextSource:
    def build(value: Any, text: str) -> Automata:
        if not isinstance(value, Mapping | str | Path):
            raise WfstdecError(f"expected a mapping or a path, not {type(value).__name__}")
        given = value if isinstance(value, Mapping) else _read(Path(value))
        values = {}
        for ngram, reward in given.items():
            if not is_score(reward):
                raise WfstdecError(f"the value of {ngram!r} is not a finite number")
            words = tuple(text_of(ngram).split())
            if words and keys.order in (0, len(words)):
                values[words] = float(reward)
        return [NGramRewards(values)]

    return shared_or_numbered(build, argument)


def _read(path: Path) -> dict[str, float]:
    values = {}
    for number, line in enumerate(read_sheet(path, "cells"), 1):
        entry = line.strip()
        if not entry:
            continue
        ngram, _, value = entry.rpartition("\t" if "\t" in entry else ":")
        try:
            reward = float(value.replace(",", "."))
        except ValueError:
            reward = math.nan
        if not ngram.strip() or not is_score(reward):
            raise WfstdecError(
                f"{path}, line {number}: expected `words : value`{title_hint(number)}"
            )
        values[ngram] = reward
    return values
