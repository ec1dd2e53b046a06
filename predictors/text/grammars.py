"""`fst`, `rewrite` and `regex`."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import pynini
from pydantic import ConfigDict, field_validator

from wfstdec.core.protocol import Source
from wfstdec.core.specs import path_of
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.mappings import mapped_text
from wfstdec.fsts.build.patterns import pattern
from wfstdec.fsts.build.rewriting import Rewriter
from wfstdec.fsts.io import files
from wfstdec.fsts.io.arrays import ArcArrays
from wfstdec.fsts.io.labels import PIECES_TABLE, LabelKind, Labels
from wfstdec.fsts.io.text_format import read_symbols
from wfstdec.fsts.runtime.automata.acceptor import Acceptor
from wfstdec.predictors.keys import MappedKeys
from wfstdec.predictors.text.source import (
    Automata,
    Build,
    TextSource,
    aligned,
    numbered,
    shared,
    text_of,
)
from wfstdec.text.files import naming
from wfstdec.text.vocabulary import Vocabulary


class FstKeys(MappedKeys):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    labels: LabelKind | None = None
    symbols: Path | None = None
    ignore: list[str] = []  # noqa: RUF012
    side: Literal["input", "output"] = "output"
    acceptor: bool | None = None
    rule: str | None = None

    @field_validator("ignore", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        return value if isinstance(value, list) else str(value).replace(",", " ").split()

    @field_validator("labels", mode="before")
    @classmethod
    def _as_typed(cls, value: object) -> object:
        name = str(value).lower().replace("-", "")
        return {"byte": "bytes", "word": "words", "piece": "pieces"}.get(name, name)


class _Reader:
    """Reads an FST as the keys describe it."""

    def __init__(self, keys: FstKeys, model: Vocabulary | None) -> None:
        self._keys, self._model = keys, model
        self._symbols = read_symbols(keys.symbols) if keys.symbols else None
        self._mapping = keys.text_mapping()

    def fst(self, value: Any) -> pynini.Fst:
        """Its output side is the one that counts."""
        keys, symbols = self._keys, self._symbols
        if isinstance(value, pynini.Fst):
            fst = files.standard(value.copy())
            fst = fst.set_input_symbols(symbols).set_output_symbols(symbols) if symbols else fst
        elif isinstance(value, bytes):
            fst = files.from_bytes(value, "", symbols)
        elif isinstance(value, str | Path):
            fst = files.read_fst(value, symbols, acceptor=keys.acceptor, rule=keys.rule)
        else:
            raise WfstdecError(f"expected a pynini.Fst or a path, not {type(value).__name__}")
        # An acceptor may have its one table on either side.
        if fst.properties(pynini.ACCEPTOR, True) == pynini.ACCEPTOR:
            table = fst.output_symbols() or fst.input_symbols()
            table = table and table.copy()
            fst.set_input_symbols(table).set_output_symbols(table)
        return fst.invert() if keys.side == "input" else fst

    def labels(self, table: pynini.SymbolTable | None, tidy: bool = False) -> Labels:
        return Labels.of(
            table and table.copy(), self._keys.labels, self._keys.ignore, self._model, tidy
        )

    def automata(self, fst: pynini.Fst, labels: Labels) -> Automata:
        if self._mapping is not None:
            fst, labels = mapped_text(fst, labels, self._mapping), Labels("bytes", tidy=True)
        return [Acceptor(fst, labels)]


def fst_source(argument: str | pynini.Fst, keys: FstKeys, model: Vocabulary | None) -> TextSource:
    return _with_symbols_file(_fst_source(argument, keys, model), keys)


def rewrite_source(argument: str, keys: FstKeys, model: Vocabulary | None) -> TextSource:
    return _with_symbols_file(_rewrite_source(argument, keys, model), keys)


def _with_symbols_file(source: TextSource, keys: FstKeys) -> TextSource:
    """So that no output replaces it."""
    return replace(source, files=[*source.files, keys.symbols]) if keys.symbols else source


def _fst_source(argument: str | pynini.Fst, keys: FstKeys, model: Vocabulary | None) -> TextSource:
    reader = _Reader(keys, model)

    def build(value: Any, text: str) -> Automata:
        with naming(value if isinstance(value, str | Path) else ""):
            fst = reader.fst(value)
            if not (keys.labels or fst.output_symbols()):
                _require_text(fst)
            return reader.automata(fst, reader.labels(fst.output_symbols()))

    if isinstance(argument, pynini.Fst):
        return shared(build, build(argument, ""))
    if not argument:
        return TextSource(build)
    path = path_of(argument)
    if "%d" in argument:
        return numbered(build, path)
    if keys.rule is None and files.is_far(path):
        return _archive_source(build, path)
    return shared(build, build(path, ""), [path])


def _require_text(fst: pynini.Fst) -> None:
    if 0 < ArcArrays.of(fst).arcs["olabel"].max(initial=0) < ord(" "):
        raise WfstdecError("its labels are all control characters: set the key symbols or labels")


def _archive_source(build: Build, path: Path) -> TextSource:
    entries = files.read_far(path)
    are_numbered = all(map(str.isdecimal, entries))
    if len(entries) == 1 and not are_numbered:
        with naming(path):
            return shared(build, build(next(iter(entries.values())), ""), [path])
    if not (entries and are_numbered and PIECES_TABLE.encode() in next(iter(entries.values()))):
        return aligned(build, path, list(entries.values()))
    # Our own keys are line numbers, also after --range.
    by_line = {int(key): data for key, data in entries.items()}

    def for_line(source: Source) -> Automata:
        if source.line + 1 not in by_line:
            raise WfstdecError(f"{path} has no lattice for this line")
        with naming(path):
            return build(by_line[source.line + 1], source.text)

    return TextSource(build, for_line, lines=max(by_line), files=[path])


def _rewrite_source(argument: str, keys: FstKeys, model: Vocabulary | None) -> TextSource:
    reader = _Reader(keys, model)

    def rewriting(value: Any) -> Callable[[str], Automata]:
        origin = value if isinstance(value, str | Path) else ""
        with naming(origin):
            fst = reader.fst(value)
            rewriter = Rewriter(fst, reader.labels(fst.input_symbols()))
            written = reader.labels(fst.output_symbols(), tidy=True)

        def automata(text: str) -> Automata:
            with naming(origin):
                return reader.automata(rewriter.outputs(text), written)

        return automata

    source = TextSource(lambda value, text: rewriting(value)(text), reads_source=True)
    if not argument:
        return source
    path = path_of(argument)
    if "%d" in argument:
        return replace(numbered(source.build, path), reads_source=True)
    own = rewriting(path)
    return replace(source, for_line=lambda line: own(line.text), files=[path])


def regex_source(argument: str, keys: object, model: Vocabulary | None) -> TextSource:
    @lru_cache(maxsize=64)
    def compiled(expression: str) -> Automata:
        fst = pattern(expression)
        with naming(f"pattern {expression[:80]!r}"):
            return [Acceptor(fst, Labels("bytes"))]

    def build(value: Any, text: str) -> Automata:
        if not isinstance(value, re.Pattern):
            return compiled(text_of(value))
        flags = "".join(name for name in "aisx" if value.flags & getattr(re, name.upper()))
        return compiled(f"(?{flags})" * bool(flags) + text_of(value.pattern))

    return shared(build, compiled(argument)) if argument else TextSource(build)
