"""`glossary`: the output must hold a translation of each entry that the source holds."""

import gc
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import pynini
from pydantic import field_validator, model_validator

from wfstdec.core.protocol import Source
from wfstdec.core.specs import path_of
from wfstdec.errors import WfstdecError
from wfstdec.fsts.runtime.automata.phrases import Ban
from wfstdec.predictors.text.phrase_finder import PhraseFinder
from wfstdec.predictors.text.phrases import (
    Case,
    CaseKeys,
    checked_phrases,
    is_caseless,
    one_or_many,
)
from wfstdec.predictors.text.source import Automata, TextSource, list_of, text_of
from wfstdec.predictors.text.term_forms import TermKeys, TermMaker
from wfstdec.text.glossaries import read_glossary
from wfstdec.text.glossaries.entries import Choice, Entry, GlossaryFile
from wfstdec.text.morphology import Morphology
from wfstdec.text.spellings import folded, lowered


class GlossaryKeys(TermKeys, CaseKeys):
    header: bool | None = None
    columns: tuple[str | int, str | int] | None = None
    sheet: str | int | None = None
    source_morphology: Path | pynini.Fst | None = None

    @model_validator(mode="after")
    def _morphology_needs_inflection(self) -> Self:
        if self.match == "exact" and self.source_morphology is not None:
            raise ValueError("source_morphology needs match=inflected")
        return self

    @field_validator("columns", mode="before")
    @classmethod
    def _two_names(cls, value: Any) -> Any:
        names = value.split(",") if isinstance(value, str) else value
        if not isinstance(names, list | tuple) or len(names) != 2:
            raise ValueError("expected the source's heading or number and the target's, as in 2,3")
        return names


@contextmanager
def _without_gc() -> Iterator[None]:
    """The garbage collector would take half the time of loading a large termbase."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_gc()
def glossary_source(argument: str, keys: GlossaryKeys, model: object) -> TextSource:
    path = path_of(argument)
    file = None
    if argument:
        choice = Choice(keys.header, keys.columns, keys.sheet, keys.source_lang, keys.target_lang)
        file = read_glossary(path, choice)
        # A file that names its languages need not have them in keys too.
        source_lang = keys.source_lang or file.source_lang
        target_lang = keys.target_lang or file.target_lang
        keys = keys.model_copy(update={"source_lang": source_lang, "target_lang": target_lang})
    morphology = keys.morphology("source") if keys.match == "inflected" else Morphology()
    maker = TermMaker(keys)

    def build(value: Any, text: str) -> Automata:
        return _Glossary(_given_entries(value), keys.case, morphology, maker).automata(text)

    if file is None:
        return TextSource(build, reads_source=True)
    glossary = _Glossary(file.entries, keys.case, morphology, maker)
    usage = _Usage(path, file)

    def for_line(source: Source) -> Automata:
        automata = glossary.automata(source.text)
        usage.note(source.line, bool(automata))
        return automata

    return TextSource(build, for_line, reads_source=True, files=[path], summary=usage.summary)


def _given_entries(value: Any) -> Iterable[Entry]:
    pairs = value.items() if isinstance(value, Mapping) else list_of(value)
    for pair in map(list_of, pairs):
        if len(pair) != 2:
            raise WfstdecError("expected pairs of a source and a target")
        yield Entry(text_of(pair[0]), one_or_many(pair[1]))


@dataclass(slots=True)
class _Targets:
    allowed: list[str] = field(default_factory=list)
    forbidden: list[str] = field(default_factory=list)


class _Glossary:
    def __init__(
        self, entries: Iterable[Entry], case: Case, morphology: Morphology, maker: TermMaker
    ) -> None:
        exact: dict[str, _Targets] = {}
        caseless: dict[str, _Targets] = {}
        for entry in entries:
            source = folded(entry.source)
            if is_caseless(source, case):
                targets = caseless.setdefault(lowered(source), _Targets())
            else:
                targets = exact.setdefault(source, _Targets())
            targets.allowed += entry.targets
            targets.forbidden += entry.forbidden
        self._exact = exact
        self._caseless = caseless
        self._finder = PhraseFinder(exact, caseless, morphology)
        self._maker = maker

    def automata(self, text: str) -> Automata:
        """An entry counts once, however often it is found."""
        matched = []
        for match in self._finder.find(text):
            entries = self._caseless if match.is_caseless else self._exact
            matched.append(entries[match.phrase])
        # Each term is a set of alternatives. A dict drops the repeats and keeps the order.
        terms = dict.fromkeys(frozenset(checked_phrases(targets.allowed)) for targets in matched)
        forbidden = checked_phrases(phrase for targets in matched for phrase in targets.forbidden)
        return [*self._maker.required(terms), *self._bans(forbidden, set().union(*terms))]

    def _bans(self, forbidden: set[str], allowed: set[str]) -> Automata:
        """What one entry forbids may be all or part of what another asks for, which then wins."""
        if not forbidden:
            return []
        wanted = self._forms(allowed)
        banned = {form for form in self._forms(forbidden) if not _would_block(form, wanted)}
        return [Ban(banned)] if banned else []

    def _forms(self, phrases: set[str]) -> set[str]:
        return {form for phrase in phrases for form in self._maker.whole_forms(phrase)}


def _would_block(banned: str, wanted: set[str]) -> bool:
    # A ban matches only whole words, but the test for a substring is far quicker.
    if not any(banned in phrase for phrase in wanted):
        return False
    ban = Ban([banned])
    return any(ban.score(phrase) < 0 for phrase in wanted)


class _Usage:
    """Counts the lines that match. A line may be read twice, or a sentence at a time."""

    _READ = 1
    _MATCHED = 2
    _PAGE_SIZE = 4096

    def __init__(self, path: Path, file: GlossaryFile) -> None:
        self._path = path
        self._entries = len(file.entries)
        self._layout = file.layout
        self._marks: dict[int, bytearray] = {}

    def note(self, line: int, has_matched: bool) -> None:
        # One byte for each line keeps a long job's memory flat.
        page, offset = divmod(line, self._PAGE_SIZE)
        marks = self._marks.setdefault(page, bytearray(self._PAGE_SIZE))
        marks[offset] = max(marks[offset], self._MATCHED if has_matched else self._READ)

    def summary(self) -> str:
        matched = sum(page.count(self._MATCHED) for page in self._marks.values())
        lines = matched + sum(page.count(self._READ) for page in self._marks.values())
        entries = "1 entry" if self._entries == 1 else f"{self._entries:,} entries"
        counts = f"{self._path}: {entries} matched {matched:,} of {lines:,} line(s)"
        if matched or not lines:
            return counts
        return (
            f"warning: {counts}. It was read as {self._layout}: if that is wrong, set the keys "
            "source_lang and target_lang, or columns"
        )
