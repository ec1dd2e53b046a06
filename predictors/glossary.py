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
    required_terms,
    split_alternatives,
)
from wfstdec.predictors.text.source import Automata, TextSource, list_of, text_of
from wfstdec.text.tables import read_table


class GlossaryKeys(CaseKeys):
    header: bool | None = None


def glossary_source(argument: str, keys: GlossaryKeys, model: object) -> TextSource:
    def build(value: Any, text: str) -> Automata:
        pairs = map(list_of, value.items() if isinstance(value, Mapping) else list_of(value))
        entries = []
        for pair in pairs:
            if len(pair) != 2:
                raise WfstdecError("expected pairs of a source and a target")
            entries.append(
                (text_of(pair[0]), [pair[1]] if isinstance(pair[1], str) else list_of(pair[1]))
            )
        return _Glossary(entries, keys.case).automata(text)

    if not argument:
        return TextSource(build, reads_source=True)
    path = path_of(argument)
    rows = read_table(path, keys.header)
    glossary = _Glossary(((row.source, split_alternatives(row.target)) for row in rows), keys.case)
    return TextSource(build, lambda source: glossary.automata(source.text), True, files=[path])


class _Glossary:
    def __init__(self, entries: Iterable[tuple[str, list[str]]], case: Case) -> None:
        self._exact: dict[str, list[str]] = {}
        self._caseless: dict[str, list[str]] = {}
        for source, targets in entries:
            source = printed(source)
            ignores_case = is_caseless(source, case)
            own = self._caseless if ignores_case else self._exact
            own.setdefault(source.lower() if ignores_case else source, []).extend(targets)
        self._longest = max(map(len, [*self._exact, *self._caseless]), default=0)

    def automata(self, text: str) -> Automata:
        text = printed(text)
        edges = [at for at in range(len(text) + 1) if is_boundary(text, at)]
        found, taken = {}, 0
        for number, start in enumerate(edges):
            last = bisect_right(edges, start + self._longest) if start >= taken else 0
            for end in reversed(edges[number + 1 : last]):
                part = text[start:end]
                if targets := self._exact.get(part) or self._caseless.get(part.lower()):
                    found[frozenset(targets)], taken = targets, end
                    break
        return required_terms(found.values())
