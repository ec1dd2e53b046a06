"""`terms`, `glossary`, `ban` and `copy`."""

import logging
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from wfstdec.core.specs import path_of
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.patterns import naming_pattern
from wfstdec.fsts.runtime.automata.markup import MARKUP, Copy
from wfstdec.fsts.runtime.automata.phrases import Ban, Term
from wfstdec.fsts.runtime.automata.scanning import is_boundary, printed
from wfstdec.limits import TERM_LENGTH, TERMS
from wfstdec.predictors.text.source import (
    Automata,
    TextSource,
    aligned,
    list_of,
    shared,
    text_of,
)
from wfstdec.text.files import naming
from wfstdec.text.settings import Settings
from wfstdec.text.spreadsheets import read_sheet
from wfstdec.text.tables import read_table

Case = Literal["smart", "exact", "any"]
_ALTERNATIVE = re.compile(r"(?:\\[\\|]|[^|])+")
_SEPARATOR = re.compile(r"[,;](?!\d)")
_log = logging.getLogger("wfstdec")


class CaseKeys(Settings):
    case: Case = "smart"


class GlossaryKeys(CaseKeys):
    header: bool | None = None


def terms_source(argument: str, keys: object, model: object) -> TextSource:
    def build(value: Any, text: str) -> Automata:
        if isinstance(value, str):
            return _required(map(_alternatives, value.split("\t")))
        return _required(
            [term] if isinstance(term, str) else list_of(term) for term in list_of(value)
        )

    if not argument:
        return TextSource(build)
    lines = read_sheet(path := path_of(argument), "cells")
    _point_out_commas(lines, path)
    return aligned(build, path, lines)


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
    glossary = _Glossary(((row.source, _alternatives(row.target)) for row in rows), keys.case)
    return TextSource(build, lambda source: glossary.automata(source.text), True, files=[path])


def ban_source(argument: str, keys: CaseKeys, model: object) -> TextSource:
    def build(value: Any, text: str) -> Automata:
        phrases = _phrases([value] if isinstance(value, str) else list_of(value))
        for phrase in [phrase for phrase in phrases if _ignores_case(phrase, keys.case)]:
            lower = phrase.lower()
            phrases |= {lower, lower.capitalize(), lower.title(), phrase.upper()}
        return [Ban(phrases)] if phrases else []

    if not argument:
        return TextSource(build)
    path = path_of(argument)
    _point_out_commas(lines := read_sheet(path, "cells"), path)
    cells = (cell for line in lines for cell in re.split("[\t\r]", line))
    with naming(path):
        automata = build([entry for cell in cells for entry in _alternatives(cell)], "")
    return shared(build, automata, [path])


def copy_source(argument: str, keys: object, model: object) -> TextSource:
    def build(value: Any, text: str) -> Automata:
        if isinstance(value, str | re.Pattern):
            expression, text = _compiled(value), printed(text)
            found = [match[0].strip() for match in expression.finditer(text)]
            # The user's own pattern says nothing about other brackets.
            rest = expression.sub("", text) if expression is MARKUP else "<{"
        else:
            found, rest = [printed(text_of(each)) for each in list_of(value)], "<{"
        found = list(filter(None, found))
        TERMS.check(len(found), f"a count of {len(found):,} placeholders")
        _phrases(found)
        is_markup = value is MARKUP
        return [Copy(found, rest, whole_words=not is_markup)] if found or is_markup else []

    expression = _compiled(argument) if argument else MARKUP
    own = TextSource(build, lambda source: build(expression, source.text))
    return replace(own, reads_source=True)


class _Glossary:
    def __init__(self, entries: Iterable[tuple[str, list[str]]], case: Case) -> None:
        self._exact: dict[str, list[str]] = {}
        self._caseless: dict[str, list[str]] = {}
        for source, targets in entries:
            source = printed(source)
            ignores_case = _ignores_case(source, case)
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
        return _required(found.values())


def _required(terms: Iterable[Iterable[str]]) -> Automata:
    counts = Counter(frozenset(_phrases(alternatives)) for alternatives in terms)
    del counts[frozenset()]
    TERMS.check(counts.total(), f"a count of {counts.total():,} terms")
    return [Term(alternatives, count) for alternatives, count in counts.items()]


def _point_out_commas(lines: list[str], path: Path) -> None:
    """Where tabs part nothing and commas are everywhere, they were probably meant to."""
    marked = [bool(_SEPARATOR.search(line)) for line in lines if line.strip()]
    has_cells = ".csv" in path.name.lower() or any("\t" in line for line in lines)
    if 2 * sum(marked) >= max(len(marked), 1) and not has_cells:
        _log.warning(
            f"warning: {path}: a comma or semicolon is part of a phrase, not a separator, "
            "unless the file's name ends in .csv"
        )


def _alternatives(cell: str) -> list[str]:
    return [re.sub(r"\\([\\|])", r"\1", each) for each in _ALTERNATIVE.findall(cell)]


def _phrases(values: Iterable[Any]) -> set[str]:
    phrases = {printed(text_of(value)) for value in values} - {""}
    longest = max(phrases, key=len, default="")
    TERM_LENGTH.check(len(longest), f"{longest[:30]!r}...")
    return phrases


def _ignores_case(entry: str, case: Case) -> bool:
    return case == "any" or (case == "smart" and entry == entry.lower())


def _compiled(expression: str | re.Pattern[str]) -> re.Pattern[str]:
    with naming_pattern(expression):
        return re.compile(expression)
