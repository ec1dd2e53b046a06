"""`boost`: a reward, once a line, for each listed phrase that the output holds."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from wfstdec.errors import WfstdecError
from wfstdec.fsts.runtime.automata.rewards import Boost
from wfstdec.fsts.runtime.automata.scanning import printed
from wfstdec.limits import BOOSTED_PHRASES, LARGEST_SCORE, TERM_LENGTH
from wfstdec.predictors.text.phrases import one_or_many, warn_of_commas
from wfstdec.predictors.text.source import (
    Automata,
    TextSource,
    is_score,
    shared_or_numbered,
    text_of,
)
from wfstdec.text.files import naming
from wfstdec.text.settings import Settings
from wfstdec.text.spreadsheets import read_sheet, title_hint


class BoostKeys(Settings):
    reward: float = Field(2.0, gt=-LARGEST_SCORE, lt=LARGEST_SCORE)


def boost_source(argument: str, keys: BoostKeys, model: object) -> TextSource:
    def build(value: Any, text: str) -> Automata:
        if isinstance(value, Path):
            entries = _read(value, keys.reward)
            with naming(value):
                return _automata(entries)
        if isinstance(value, Mapping):
            return _automata(list(value.items()))
        listed = one_or_many(value)
        return _automata([_with_reward(entry, keys.reward) for entry in listed])

    return shared_or_numbered(build, argument)


def _with_reward(entry: Any, default: float) -> tuple[Any, Any]:
    is_pair = isinstance(entry, list | tuple) and len(entry) == 2
    return (entry[0], entry[1]) if is_pair else (entry, default)


def _automata(entries: list[tuple[Any, Any]]) -> Automata:
    """A phrase that is listed twice has the higher of its rewards."""
    BOOSTED_PHRASES.check(len(entries), f"a list of {len(entries):,} phrases")
    rewards: dict[str, float] = {}
    for text, reward in entries:
        phrase = printed(text_of(text))
        if not is_score(reward):
            raise WfstdecError(f"the reward of {phrase!r} is not a finite number")
        if phrase:
            rewards[phrase] = max(float(reward), rewards.get(phrase, reward))
    longest = max(rewards, key=len, default="")
    TERM_LENGTH.check(len(longest), f"{longest[:30]!r}...")
    return [Boost(rewards)] if rewards else []


def _read(path: Path, default: float) -> list[tuple[str, float]]:
    lines = read_sheet(path, "cells")
    warn_of_commas(lines, path)
    return list(_entries(lines, path, default))


def _entries(lines: list[str], path: Path, default: float) -> Iterable[tuple[str, float]]:
    for number, line in enumerate(lines, 1):
        phrase, _, cell = line.strip().partition("\t")
        try:
            reward = float(cell.replace(",", ".")) if cell else default
        except ValueError:
            reward = None
        if reward is None or not is_score(reward):
            raise WfstdecError(
                f"{path}, line {number}: expected a phrase and, after a tab, a reward in nats, "
                f"not {cell[:30]!r}{title_hint(number)}"
            )
        if phrase:
            yield phrase, reward
