"""`nbest`: the output must be an entry of an n-best list, and takes its score."""

from typing import Any

from wfstdec.core.protocol import Source
from wfstdec.core.specs import path_of
from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.nbest_lists import read_nbest
from wfstdec.predictors.keys import MappedKeys
from wfstdec.predictors.text.given import one_of
from wfstdec.predictors.text.source import Automata, TextSource, is_score, list_of


class NBestKeys(MappedKeys):
    feature: str | None = None


def nbest_source(argument: str, keys: NBestKeys, model: object) -> TextSource:
    mapping = keys.text_mapping()

    def build(value: Any, text: str) -> Automata:
        return one_of(map(_entry, list_of(value)), mapping)

    if not argument:
        return TextSource(build)
    path = path_of(argument)
    lists = read_nbest(path, keys.feature)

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
