"""`nbest`: the output must be an entry of an n-best list, and takes its score."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from wfstdec.core.protocol import Source
from wfstdec.core.specs import path_of
from wfstdec.errors import WfstdecError
from wfstdec.predictors.keys import MappedKeys
from wfstdec.predictors.text.given import one_of
from wfstdec.predictors.text.source import Automata, TextSource, is_score, list_of
from wfstdec.text.spreadsheets import read_sheet, title_hint

_FEATURE = re.compile(r"(?<!\S)(\S+)[=:]((?:\s+\S+(?<![=:])(?!\S))*)")


class NBestKeys(MappedKeys):
    feature: str | None = None


def nbest_source(argument: str, keys: NBestKeys, model: object) -> TextSource:
    mapping = keys.text_mapping()

    def build(value: Any, text: str) -> Automata:
        return one_of(map(_entry, list_of(value)), mapping)

    if not argument:
        return TextSource(build)
    path = path_of(argument)
    lists = _read_lists(path, keys.feature)

    def for_line(source: Source) -> Automata:
        if source.line not in lists:
            raise WfstdecError(f"{path} has no entry with the id {source.line}")
        return one_of(lists[source.line], mapping)

    return TextSource(build, for_line, lines=max(lists) + 1, files=[path])


def _entry(value: Any) -> tuple[str, float]:
    if isinstance(value, str):
        return value, 0.0
    text = score = None
    if hasattr(value, "text"):
        text = value.text
        score = value.score
    elif isinstance(value, list | tuple) and len(value) == 2:
        text, score = value
    if not (isinstance(text, str) and score is not None and is_score(score)):
        raise WfstdecError("an entry is a text, a text with a finite score, or a Hypothesis")
    return text, score


def _read_lists(path: Path, feature: str | None) -> dict[int, list[tuple[str, float]]]:
    lists = defaultdict(list)
    for number, line in enumerate(read_sheet(path, "line"), 1):
        if not line.strip():
            continue
        fields = [field.strip() for field in line.split("|||")]
        try:
            text = fields[1].replace("&#124;" * 3, "|||")
            entry = _entry((text, _score(fields, feature)))
            lists[_line_id(fields[0])].append(entry)
        except (IndexError, ValueError, WfstdecError):
            raise WfstdecError(
                f"{path}, line {number}: expected `id ||| text ||| features ||| score`"
                + title_hint(number)
            ) from None
        except KeyError:
            raise WfstdecError(f"{path}, line {number}: there is no feature {feature}") from None
    if not lists:
        raise WfstdecError(f"{path}: there are no entries")
    return dict(lists)


def _line_id(field: str) -> int:
    if not field.isdecimal():
        raise ValueError(f"{field!r} is not an id")
    return int(field)


def _score(fields: list[str], feature: str | None) -> float:
    if feature is not None:
        return sum(map(float, dict(_FEATURE.findall(fields[2]))[feature].split()))
    # Moses may write alignments after the total, and other tools leave out the features.
    if len(fields) > 3:
        return float(fields[3])
    return float(fields[2]) if len(fields) > 2 else 0.0
