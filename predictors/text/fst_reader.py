"""Reads a user's FST for `fst` and `rewrite`, which take the same keys."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import pynini
from pydantic import ConfigDict, Field, field_validator

from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.mappings import mapped_text
from wfstdec.fsts.io import files
from wfstdec.fsts.io.labels import LabelKind, Labels
from wfstdec.fsts.io.lattices import LatticeFormat, StoredLattice
from wfstdec.fsts.io.text_format import read_symbols
from wfstdec.fsts.io.word_graph import Scales
from wfstdec.fsts.runtime.automata.acceptor import Acceptor
from wfstdec.limits import LARGEST_SCORE
from wfstdec.predictors.keys import MappedKeys
from wfstdec.predictors.text.source import Automata, TextSource
from wfstdec.text.vocabulary import Vocabulary


class FstKeys(MappedKeys):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    labels: LabelKind | None = None
    symbols: Path | None = None
    ignore: list[str] = []  # noqa: RUF012
    side: Literal["input", "output"] = "output"
    acceptor: bool | None = None
    rule: str | None = None
    format: LatticeFormat | None = None
    acoustic_scale: float | None = Field(None, ge=0, lt=LARGEST_SCORE)
    lm_scale: float | None = Field(None, ge=0, lt=LARGEST_SCORE)

    @field_validator("format", mode="before")
    @classmethod
    def _in_lower_case(cls, value: object) -> object:
        return value.lower().replace("htk", "slf") if isinstance(value, str) else value

    @field_validator("ignore", mode="before")
    @classmethod
    def _as_list(cls, value: object) -> object:
        return value if isinstance(value, list) else str(value).replace(",", " ").split()

    @field_validator("labels", mode="before")
    @classmethod
    def _in_any_spelling(cls, value: object) -> object:
        name = str(value).lower().replace("-", "")
        return {"byte": "bytes", "word": "words", "piece": "pieces"}.get(name, name)


class FstReader:
    """Reads an FST as the keys describe it."""

    def __init__(self, keys: FstKeys, model: Vocabulary | None) -> None:
        self._keys = keys
        self._model = model
        self._symbols = read_symbols(keys.symbols) if keys.symbols else None
        self._mapping = keys.text_mapping()

    def fst(self, value: Any) -> pynini.Fst:
        """Returns the FST that a value gives, with the side that `side` names as its output."""
        keys = self._keys
        symbols = self._symbols
        if isinstance(value, pynini.Fst):
            fst = files.standard(value.copy())
            if symbols:
                fst.set_input_symbols(symbols).set_output_symbols(symbols)
        elif isinstance(value, bytes):
            fst = files.from_bytes(value, "", symbols)
        elif isinstance(value, StoredLattice):
            fst = value.parse()
        elif isinstance(value, str | Path):
            fst = files.read_fst(
                value,
                symbols,
                acceptor=keys.acceptor,
                rule=keys.rule,
                format=keys.format,
                acoustic_scale=keys.acoustic_scale,
                lm_scale=keys.lm_scale,
            )
        else:
            raise WfstdecError(f"expected a pynini.Fst or a path, not {type(value).__name__}")
        # An acceptor may have its one table on either side.
        if fst.properties(pynini.ACCEPTOR, True) == pynini.ACCEPTOR:
            table = _copy_of(fst.output_symbols() or fst.input_symbols())
            fst.set_input_symbols(table).set_output_symbols(table)
        return fst.invert() if keys.side == "input" else fst

    def lattices(self, path: Path) -> list[StoredLattice]:
        keys = self._keys
        scales = Scales(keys.acoustic_scale, keys.lm_scale)
        return files.read_lattices(path, self._symbols, keys.acceptor, keys.format, scales)

    def labels(self, table: pynini.SymbolTable | None, tidy: bool = False) -> Labels:
        return Labels.of(_copy_of(table), self._keys.labels, self._keys.ignore, self._model, tidy)

    def automata(self, fst: pynini.Fst, labels: Labels) -> Automata:
        if self._mapping is not None:
            fst = mapped_text(fst, labels, self._mapping)
            labels = Labels("bytes", tidy=True)
        return [Acceptor(fst, labels)]


def _copy_of(table: pynini.SymbolTable | None) -> pynini.SymbolTable | None:
    """An FST gives only a view of its table, which would change with the FST."""
    return table.copy() if table else table


def with_symbols_file(source: TextSource, keys: FstKeys) -> TextSource:
    """Lists the symbol table among the input files, so that no output overwrites it."""
    return replace(source, files=[*source.files, keys.symbols]) if keys.symbols else source
