"""`glossary`: the output must hold a translation of each entry that the source holds."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from typing import Any

from wfstdec.core.specs import path_of
from wfstdec.errors import WfstdecError
from wfstdec.fsts.runtime.automata.scanning import is_boundary, printed
from wfstdec.predictors.text.phrases import (
    Case,
    CaseKeys,
    is_caseless,
    one_or_many,
    required_terms,
    split_alternatives,
)
from wfstdec.predictors.text.source import Automata, TextSource, list_of, text_of
from wfstdec.text.tables import read_table


class GlossaryKeys(CaseKeys):
    header: bool | None = None


def glossary_source(argument: str, keys: GlossaryKeys, model: object) -> TextSource:
    def build(value: Any, text: str) -> Automata:
        pairs = value.items() if isinstance(value, Mapping) else list_of(value)
        entries = []
        for pair in map(list_of, pairs):
            if len(pair) != 2:
                raise WfstdecError("expected pairs of a source and a target")
            entries.append((text_of(pair[0]), one_or_many(pair[1])))
        return _Glossary(entries, keys.case).automata(text)

    if not argument:
        return TextSource(build, reads_source=True)
    path = path_of(argument)
    rows = read_table(path, keys.header)
    glossary = _Glossary(((row.source, split_alternatives(row.target)) for row in rows), keys.case)
    return TextSource(
        build, lambda source: glossary.automata(source.text), reads_source=True, files=[path]
    )


class _Glossary:
    def __init__(self, entries: Iterable[tuple[str, list[str]]], case: Case) -> None:
        self._exact: dict[str, list[str]] = {}
        self._caseless: dict[str, list[str]] = {}
        for source, targets in entries:
            source = printed(source)
            if is_caseless(source, case):
                self._caseless.setdefault(source.lower(), []).extend(targets)
            else:
                self._exact.setdefault(source, []).extend(targets)
        self._longest = max(map(len, [*self._exact, *self._caseless]), default=0)

    def automata(self, text: str) -> Automata:
        """Takes the longest match from left to right. An entry counts once, however often found."""
        text = printed(text)
        boundaries = [at for at in range(len(text) + 1) if is_boundary(text, at)]
        found: dict[frozenset[str], list[str]] = {}
        matched_up_to = 0
        for number, start in enumerate(boundaries):
            if start < matched_up_to:
                continue
            last = bisect_right(boundaries, start + self._longest)
            for end in reversed(boundaries[number + 1 : last]):
                phrase = text[start:end]
                targets = self._exact.get(phrase) or self._caseless.get(phrase.lower())
                if targets:
                    found[frozenset(targets)] = targets
                    matched_up_to = end
                    break
        return required_terms(found.values())
