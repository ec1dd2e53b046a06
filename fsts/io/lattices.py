"""Tells which format a file of lattices has, and parts it into them.

A file may hold a lattice for each input line. Each is parsed only when its line is decoded, so a
malformed one fails that line alone.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.io import kaldi, plf, slf
from wfstdec.fsts.io.word_graph import Scales
from wfstdec.text.files import read_lines

LatticeFormat = Literal["kaldi", "slf", "plf"]

_SLF = re.compile(rb"^\s*(?:[IJ]=\d+\s|VERSION=)", re.MULTILINE)
_PLF = re.compile(rb"""^\s*\(\s*(?:\)|\(\s*\(\s*['"])""", re.MULTILINE)
_HEAD = 2**16


class StoredLattice(NamedTuple):
    key: str
    parse: Callable[[], pynini.Fst]


def evident_format(data: bytes, acceptor: bool | None) -> LatticeFormat | None:
    """None stands for OpenFst's own text format."""
    head = data[:_HEAD].removeprefix(b"\xef\xbb\xbf")
    if _SLF.search(head):
        return "slf"
    if _PLF.search(head):
        return "plf"
    return "kaldi" if kaldi.is_evident(data, acceptor) else None


def stored_lattices(
    path: Path, form: LatticeFormat, symbols: pynini.SymbolTable | None, scales: Scales
) -> list[StoredLattice]:
    lines = list(read_lines(path, keep_invalid=True))
    parts: Iterator[tuple[str, Callable[[], pynini.Fst]]]
    if form == "kaldi":
        entries = kaldi.entries(lines)
        parts = ((key, partial(kaldi.parse, path, rows, symbols, scales)) for key, rows in entries)
    elif form == "slf":
        parts = (("", partial(slf.parse, path, rows, scales)) for rows in slf.entries(lines))
    else:
        parse = partial(plf.parse, path, scales=scales, are_logs=not plf.has_probabilities(lines))
        parts = (("", partial(parse, *row)) for row in plf.entries(lines))
    found = [StoredLattice(key or str(n), parse) for n, (key, parse) in enumerate(parts, 1)]
    if not found:
        raise WfstdecError(f"{path}: it holds no lattice")
    return found
