"""OpenFst's text formats, for FSTs and symbol tables, with errors that name the line."""

import logging
import math
import re
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import ARC, ArcArrays
from wfstdec.limits import LARGEST_SCORE
from wfstdec.text.spreadsheets import read_sheet, title_hint

EPSILONS = ("<eps>", "<epsilon>")
split_fields = re.compile(r"[^ \t]+").findall
_MAX_LABEL = 2**31 - 1
_log = logging.getLogger("wfstdec")


def read_symbols(path: str | Path) -> pynini.SymbolTable:
    """Reads lines of a symbol and its label."""
    table = pynini.SymbolTable(Path(path).name)
    for number, fields in _rows(read_sheet(Path(path), "columns")):
        if len(fields) != 2 or not _is_label(fields[1]):
            raise WfstdecError(
                f"{path}, line {number}: expected a symbol and its number{title_hint(number)}"
            )
        if table.member(fields[0]) or table.member(int(fields[1])):
            raise WfstdecError(f"{path}, line {number}: this symbol or number is listed twice")
        table.add_symbol(fields[0], int(fields[1]))
    return table


def parse_fst(path: Path, symbols: pynini.SymbolTable | None, acceptor: bool | None) -> pynini.Fst:
    lines = read_sheet(path, "columns")
    if acceptor is None:
        acceptor = _is_acceptor(fields for _, fields in _rows(lines))
    _warn_of_commas(lines, path, acceptor)
    return fst_of_rows(_rows(lines), path, symbols, acceptor)


def fst_of_rows(
    rows: Iterable[tuple[int, list[str]]],
    path: Path,
    symbols: pynini.SymbolTable | None,
    acceptor: bool,
) -> pynini.Fst:
    """Labels that are not numbers make a symbol table, unless one is given."""
    width = 3 if acceptor else 4
    states: dict[str, int] = {}
    labels: dict[str, tuple[int, int]] = {}  # to the place of each here, and its first line
    finals, arcs, arc_costs = {}, array("i"), array("f")
    for number, fields in rows:
        is_arc = len(fields) > 2
        size = width if is_arc else 1
        cost = _number(fields[size]) if len(fields) == size + 1 else 0.0
        is_whole = len(fields) in (size, size + 1) and cost > -LARGEST_SCORE
        if not (is_whole and fields[0].isdecimal() and fields[is_arc].isdecimal()):
            columns = "label" if acceptor else "input output"
            raise WfstdecError(
                f"{path}, line {number}: expected `from to {columns} [cost]` or `state [cost]`"
                + title_hint(number)
            )
        cost = cost if cost < LARGEST_SCORE else math.inf
        source = states.setdefault(fields[0], len(states))
        if not is_arc:
            finals[source] = cost
        elif cost < math.inf:
            arcs.extend((source, states.setdefault(fields[1], len(states))))
            for label in fields[2], fields[width - 1]:
                arcs.append(labels.setdefault(label, (len(labels), number))[0])
            arc_costs.append(cost)
    symbols, ids = _numbered({label: own[1] for label, own in labels.items()}, symbols, path)
    sources, targets, reads, writes = np.array(arcs).reshape(-1, 4).T
    numbers, table = np.array([ids[label] for label in labels], int), np.empty(len(sources), ARC)
    table["ilabel"], table["olabel"] = numbers[reads], numbers[writes]
    table["cost"], table["target"] = arc_costs, targets
    order, costs = sources.argsort(stable=True), np.full(len(states), np.inf, np.float32)
    costs[list(finals)] = list(finals.values())
    fst = ArcArrays(0 if states else -1, costs, sources[order], table[order]).fst()
    return fst.set_input_symbols(symbols).set_output_symbols(symbols)


def _warn_of_commas(lines: list[str], path: Path, acceptor: bool) -> None:
    for number, line in enumerate(lines, 1):
        fields = split_fields(line) if "," in line else []
        if len(fields) in (2, 4 if acceptor else 5) and "," in fields[-1]:
            if not math.isnan(_number(fields[-1])):
                _log.warning(
                    f"warning: {path}, line {number}: {fields[-1]} is read as one cost with a "
                    "decimal comma. For Kaldi's pairs of costs, set fst.format=kaldi"
                )
            return


def _numbered(
    labels: dict[str, int], symbols: pynini.SymbolTable | None, path: Path
) -> tuple[pynini.SymbolTable | None, dict[str, int]]:
    ids = dict.fromkeys(EPSILONS, 0)
    named = [label for label in labels if label not in ids]
    if all(map(_is_label, named)) and not (symbols and all(map(symbols.member, named))):
        return symbols, ids | {label: int(label) for label in named}
    if symbols is None:
        symbols = pynini.SymbolTable()
        for label in (EPSILONS[0], *named):
            symbols.add_symbol(label)
    if unknown := [label for label in named if not symbols.member(label)]:
        raise WfstdecError(
            f"{path}, line {labels[unknown[0]]}: unknown symbol {unknown[0]!r}, "
            f"which is not in {symbols.name()}"
        )
    return symbols, ids | {label: symbols.find(label) for label in named}


def _is_acceptor(rows: Iterable[list[str]]) -> bool:
    """Four columns are a weighted acceptor or an unweighted transducer."""
    widths, pairs = set(), set()
    for fields in rows:
        if len(fields) == 5:
            return False
        widths.add(len(fields))
        if len(fields) == 4:
            pairs.add((fields[2] == fields[3], _is_label(fields[2]), fields[3]))
    # A cost with a slip in it must be refused, and not printed as an output label.
    is_cost = [not (_is_label(last) or math.isnan(_number(last))) for *_, last in pairs]
    if not any(same for same, _, _ in pairs) and 2 * sum(is_cost) >= max(len(pairs), 2):
        return True
    if 3 in widths or 4 not in widths:
        return True
    if all(same for same, _, _ in pairs) or any(math.isnan(_number(last)) for *_, last in pairs):
        return False
    # Whole numbers alone are a transducer's, as `fstcompile` takes them.
    return not all(is_label and _is_label(last) for _, is_label, last in pairs)


def _rows(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(lines, 1):
        if fields := split_fields(line):
            yield number, fields


def _is_label(field: str) -> bool:
    return field.isdecimal() and len(field) < 11 and int(field) <= _MAX_LABEL


def _number(field: str) -> float:
    try:
        return float(field.replace(",", "."))
    except ValueError:
        return math.nan
