"""`fst`: the output must be a path of a lattice or a grammar, and pays its cost."""

from pathlib import Path
from typing import Any

import pynini

from wfstdec.core.protocol import Source
from wfstdec.core.specs import path_of
from wfstdec.errors import WfstdecError
from wfstdec.fsts.io import files
from wfstdec.fsts.io.arrays import ArcArrays
from wfstdec.fsts.io.labels import PIECES_TABLE
from wfstdec.predictors.text.fst_reader import FstKeys, FstReader, with_symbols_file
from wfstdec.predictors.text.source import Automata, Build, TextSource, aligned, numbered, shared
from wfstdec.text.files import naming
from wfstdec.text.vocabulary import Vocabulary


def fst_source(argument: str | pynini.Fst, keys: FstKeys, model: Vocabulary | None) -> TextSource:
    return with_symbols_file(_fst_source(argument, keys, model), keys)


def _fst_source(argument: str | pynini.Fst, keys: FstKeys, model: Vocabulary | None) -> TextSource:
    reader = FstReader(keys, model)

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
    lattices = reader.lattices(path) if keys.rule is None else []
    if len(lattices) > 1:
        return aligned(build, path, lattices)
    if keys.rule is None and files.is_far(path):
        return _archive_source(build, path)
    return shared(build, build(path, ""), [path])


def _require_text(fst: pynini.Fst) -> None:
    """Small labels with no symbol table are probably ids, and would be misread as bytes."""
    highest_label = ArcArrays.of(fst).arcs["olabel"].max(initial=0)
    if 0 < highest_label < ord(" "):
        raise WfstdecError("its labels are all control characters: set the key symbols or labels")


def _archive_source(build: Build, path: Path) -> TextSource:
    """An archive holds one FST for all lines, one for each in order, or one for each key."""
    entries = files.read_far(path)
    fsts = list(entries.values())
    are_numbered = all(map(str.isdecimal, entries))
    if len(fsts) == 1 and not are_numbered:
        with naming(path):
            return shared(build, build(fsts[0], ""), [path])
    written_by_decode = bool(fsts) and are_numbered and PIECES_TABLE.encode() in fsts[0]
    if not written_by_decode:
        return aligned(build, path, fsts)
    # The keys that `decode` writes are line numbers, also after --range.
    by_line = {int(key): data for key, data in entries.items()}

    def for_line(source: Source) -> Automata:
        if source.line + 1 not in by_line:
            raise WfstdecError(f"{path} has no lattice for this line")
        with naming(path):
            return build(by_line[source.line + 1], source.text)

    return TextSource(build, for_line, lines=max(by_line), files=[path])
