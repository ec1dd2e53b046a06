"""Reads FSTs as users store them: binary, text, a FAR or a lattice, gzipped or not."""

import gzip
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import MAGIC, ArcArrays, without_symbols
from wfstdec.fsts.io.binary_format import DAMAGED, FAR_MAGICS, archive_entries, checked_end
from wfstdec.fsts.io.lattices import LatticeFormat, StoredLattice, evident_format, stored_lattices
from wfstdec.fsts.io.parsing import naming_read_errors
from wfstdec.fsts.io.text_format import parse_fst
from wfstdec.fsts.io.word_graph import Scales
from wfstdec.limits import FST_SIZE, LARGEST_SCORE
from wfstdec.text.files import naming


def read_fst(
    path: str | Path,
    symbols: pynini.SymbolTable | None = None,
    *,
    acceptor: bool | None = None,
    rule: str | None = None,
    format: LatticeFormat | None = None,
    acoustic_scale: float | None = None,
    lm_scale: float | None = None,
) -> pynini.Fst:
    """Reads an FST or a lattice, or the one of several whose key is `rule`, with tropical weights.

    `symbols` names the labels of both sides. `acceptor` says what a text line of four columns is.
    `format` is needed only where a lattice's content does not show it.
    """
    path = Path(path)
    data = read_bytes(path)
    scales = Scales(acoustic_scale, lm_scale)
    lattices = _lattices(data, path, symbols, acceptor, format, scales)
    if lattices:
        parsers = {lattice.key: lattice.parse for lattice in lattices}
        return parsers[_chosen_key(parsers, rule, path)]()
    if data.startswith(FAR_MAGICS):
        entries = _far_entries(data, path)
        data = entries[_chosen_key(entries, rule, path)]
    elif rule is not None:
        raise WfstdecError(f"{path} is no archive, so it has no rule {rule}")
    if data.startswith(MAGIC):
        return from_bytes(data, str(path), symbols)
    return parse_fst(path, symbols, acceptor)


def read_lattices(
    path: Path,
    symbols: pynini.SymbolTable | None,
    acceptor: bool | None,
    form: LatticeFormat | None,
    scales: Scales,
) -> list[StoredLattice]:
    """Returns all of a file's lattices, or none if it is in one of OpenFst's own formats."""
    return _lattices(read_bytes(path), path, symbols, acceptor, form, scales)


def _lattices(
    data: bytes,
    path: Path,
    symbols: pynini.SymbolTable | None,
    acceptor: bool | None,
    form: LatticeFormat | None,
    scales: Scales,
) -> list[StoredLattice]:
    if not data.startswith((MAGIC, *FAR_MAGICS)):
        if b" " + MAGIC in data[:1024]:
            raise WfstdecError(f"{path} is a binary Kaldi archive: write it as text, with ark,t:")
        if b"\0" in data[:1024]:
            raise WfstdecError(f"{path}: neither a binary FST nor UTF-8 text")
        # An arc takes a line, except in PLF, where it starts with a bracket and a quote.
        FST_SIZE.check(data.count(b"\n") + data.count(b"('"), f"{path}: the FST")
        form = form or evident_format(data, acceptor)
        if form:
            return stored_lattices(path, form, symbols, scales)
    if form or scales != Scales():
        raise WfstdecError(
            f"{path} is in a format of OpenFst's, with one cost an arc: leave out the scales and "
            "the format, or set format=kaldi if it is a text lattice of Kaldi's"
        )
    return []


def _chosen_key(keys: Collection[str], rule: str | None, path: Path) -> str:
    if not keys:
        raise WfstdecError(f"{path}: the archive is empty")
    if rule is None and len(keys) == 1:
        return next(iter(keys))
    if rule is not None and rule in keys:
        return rule
    for key in keys:
        if key.lstrip("0") == rule:
            return key
    listed = ", ".join(list(keys)[:10]) + (", ..." if len(keys) > 10 else "")
    raise WfstdecError(f"{path} is an archive: name one rule of {listed}")


def is_far(path: Path) -> bool:
    return read_bytes(path, 4) in FAR_MAGICS


def read_far(path: Path) -> dict[str, bytes]:
    """The serialised FSTs by key. Keys that are all numbers come in their order."""
    return _far_entries(read_bytes(path), path)


def _far_entries(data: bytes, path: Path) -> dict[str, bytes]:
    with naming(path):
        entries = archive_entries(data)
    if all(key.isdecimal() and len(key) < 20 for key in entries):
        return dict(sorted(entries.items(), key=lambda entry: int(entry[0])))
    return entries


def from_bytes(data: bytes, name: str, symbols: pynini.SymbolTable | None = None) -> pynini.Fst:
    origin = f"{name}: " if name else ""
    try:
        checked_end(data)
        fst = standard(pynini.Fst.read_from_string(data))
    except WfstdecError as error:
        raise WfstdecError(f"{origin}{error}") from None
    except (pynini.FstIOError, pynini.FstOpError):
        raise WfstdecError(f"{origin}{DAMAGED}") from None
    return fst.set_input_symbols(symbols).set_output_symbols(symbols) if symbols else fst


def standard(fst: pynini.Fst) -> pynini.Fst:
    """Verifies an FST and gives it tropical weights. A huge cost counts as infinite."""
    has_start = fst.num_states() and fst.start() != pynini.NO_STATE_ID
    if has_start and not without_symbols(fst).verify():
        raise WfstdecError(DAMAGED)
    if fst.arc_type() != "standard":
        fst = pynini.arcmap(fst, map_type="to_std")
    arrays = ArcArrays.of(fst)
    costs = arrays.arcs["cost"]
    finals = arrays.finals
    if not ((costs > -LARGEST_SCORE).all() and (finals > -LARGEST_SCORE).all()):
        raise WfstdecError(f"it has a cost below {-LARGEST_SCORE}, or one that is no number")
    if (costs >= LARGEST_SCORE).any() or (finals[finals < np.inf] >= LARGEST_SCORE).any():
        arrays = arrays.changed(np.where(finals < LARGEST_SCORE, finals, np.inf))
        pruned = arrays.take(costs < LARGEST_SCORE).fst()
        pruned.set_input_symbols(fst.input_symbols())
        return pruned.set_output_symbols(fst.output_symbols())
    return fst


def read_bytes(path: Path, size: int = -1) -> bytes:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with naming_read_errors(path), opener(path, "rb") as stream:
        return stream.read(size)
