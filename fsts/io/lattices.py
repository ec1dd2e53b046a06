"""Tells which format a file of lattices has, and splits the file into its lattices.

A file may hold a lattice for each input line. Each is parsed only when its line is decoded, so a
malformed one fails that line alone.
"""

import codecs
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.io import kaldi, plf, slf
from wfstdec.fsts.io.word_graph import Scales
from wfstdec.text.files import read_lines

LatticeFormat = Literal["kaldi", "slf", "plf"]

_SLF = re.compile(rb"^[^\S\n]*(?:[IJ]=\d+\s|VERSION=)", re.MULTILINE)
_PLF = re.compile(rb"""^[^\S\n]*\(\s*(?:\)|\(\s*\(\s*['"])""", re.MULTILINE)
_HEAD_SIZE = 2**16


class StoredLattice(NamedTuple):
    key: str
    parse: Callable[[], pynini.Fst]


def evident_format(data: bytes, acceptor: bool | None) -> LatticeFormat | None:
    """None stands for OpenFst's own text format."""
    head = data[:_HEAD_SIZE].removeprefix(codecs.BOM_UTF8)
    if _SLF.search(head):
        return "slf"
    if _PLF.search(head):
        return "plf"
    return "kaldi" if kaldi.is_evident(data, acceptor) else None


def stored_lattices(
    path: Path, form: LatticeFormat, symbols: pynini.SymbolTable | None, scales: Scales
) -> list[StoredLattice]:
    """A lattice that has no key gets its 1-based position as one."""
    lines = list(read_lines(path, keep_invalid=True))
    lattices: list[StoredLattice] = []

    def add(parse: Callable[[], pynini.Fst], key: str = "") -> None:
        lattices.append(StoredLattice(key or str(len(lattices) + 1), parse))

    if form == "kaldi":
        for key, rows in kaldi.entries(lines):
            add(partial(kaldi.parse, path, rows, symbols, scales), key)
    elif form == "slf":
        for rows in slf.entries(lines):
            add(partial(slf.parse, path, rows, scales))
    else:
        are_logs = not plf.has_probabilities(lines)
        for number, line in plf.entries(lines):
            add(partial(plf.parse, path, number, line, scales=scales, are_logs=are_logs))
    if not lattices:
        raise WfstdecError(f"{path}: it holds no lattice")
    return lattices
