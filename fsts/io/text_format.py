"""OpenFst's text formats, for FSTs and symbol tables, with errors that name the line."""

import logging
import math
import re
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pynini

from wfstdec.fsts.io.arrays import ARC, ArcArrays
from wfstdec.fsts.io.parsing import float_or_nan, line_error
from wfstdec.limits import LARGEST_SCORE
from wfstdec.text.spreadsheets import read_sheet, title_hint

EPSILONS = ("<eps>", "<epsilon>")
split_fields = re.compile(r"[^ \t]+").findall
_MAX_LABEL = 2**31 - 1
_log = logging.getLogger("wfstdec")


class _Ending(NamedTuple):
    """What the last two of a row's four columns say of the file's kind."""

    repeats_input: bool
    input_is_number: bool
    fourth: str


def read_symbols(path: str | Path) -> pynini.SymbolTable:
    """Reads lines of a symbol and its label."""
    file = Path(path)
    table = pynini.SymbolTable(file.name)
    for number, fields in _rows(read_sheet(file, "columns")):
        if len(fields) != 2 or not _is_label(fields[1]):
            raise line_error(file, number, "expected a symbol and its number" + title_hint(number))
        symbol = fields[0]
        label = int(fields[1])
        if table.member(symbol) or table.member(label):
            raise line_error(file, number, "this symbol or number is listed twice")
        table.add_symbol(symbol, label)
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
    arc_width = 3 if acceptor else 4
    states: dict[str, int] = {}
    finals: dict[int, float] = {}
    # What a label means depends on all the others, so at first each gets only an index.
    label_indices: dict[str, int] = {}
    first_lines: dict[str, int] = {}
    arcs = array("i")  # each arc's source, target, input label's index and output label's index
    arc_costs = array("f")
    for number, fields in rows:
        cost = _checked_cost(fields, arc_width, path, number)
        source = states.setdefault(fields[0], len(states))
        if len(fields) <= 2:
            finals[source] = cost
        elif cost < math.inf:
            target = states.setdefault(fields[1], len(states))
            arcs.extend((source, target))
            for label in fields[2], fields[arc_width - 1]:
                if label not in label_indices:
                    label_indices[label] = len(label_indices)
                    first_lines[label] = number
                arcs.append(label_indices[label])
            arc_costs.append(cost)

    symbols, ids = _resolve_labels(first_lines, symbols, path)
    labels = np.array([ids[label] for label in label_indices], int)
    sources, targets, input_indices, output_indices = np.array(arcs).reshape(-1, 4).T
    table = np.empty(len(sources), ARC)
    table["ilabel"] = labels[input_indices]
    table["olabel"] = labels[output_indices]
    table["cost"] = arc_costs
    table["target"] = targets
    final_costs = np.full(len(states), np.inf, np.float32)
    final_costs[list(finals)] = list(finals.values())
    start = 0 if states else pynini.NO_STATE_ID
    order = sources.argsort(stable=True)
    fst = ArcArrays(start, final_costs, sources[order], table[order]).fst()
    return fst.set_input_symbols(symbols).set_output_symbols(symbols)


def _checked_cost(fields: list[str], arc_width: int, path: Path, line: int) -> float:
    """Checks the row of an arc or a final state, and returns its cost. A huge one is infinite."""
    is_arc = len(fields) > 2
    width = arc_width if is_arc else 1
    cost = _number(fields[width]) if len(fields) == width + 1 else 0.0
    has_states = fields[0].isdecimal() and (not is_arc or fields[1].isdecimal())
    if not (has_states and len(fields) in (width, width + 1) and cost > -LARGEST_SCORE):
        columns = "label" if arc_width == 3 else "input output"
        reason = f"expected `from to {columns} [cost]` or `state [cost]`"
        raise line_error(path, line, reason + title_hint(line))
    return cost if cost < LARGEST_SCORE else math.inf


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


def _resolve_labels(
    first_lines: dict[str, int], symbols: pynini.SymbolTable | None, path: Path
) -> tuple[pynini.SymbolTable | None, dict[str, int]]:
    """Returns the symbol table, if there is one, and the integer for each label as written.

    Labels that are all numbers stand for themselves, unless `symbols` has each as a symbol.
    """
    ids = dict.fromkeys(EPSILONS, 0)
    named = [label for label in first_lines if label not in ids]
    if all(map(_is_label, named)) and not (symbols and all(map(symbols.member, named))):
        return symbols, ids | {label: int(label) for label in named}
    if symbols is None:
        symbols = pynini.SymbolTable()
        for label in (EPSILONS[0], *named):
            symbols.add_symbol(label)
    for label in named:
        if not symbols.member(label):
            reason = f"unknown symbol {label!r}, which is not in {symbols.name()}"
            raise line_error(path, first_lines[label], reason)
    return symbols, ids | {label: symbols.find(label) for label in named}


def _is_acceptor(rows: Iterable[list[str]]) -> bool:
    """Guesses whether a fourth column is an acceptor's cost or a transducer's output label."""
    widths = set()
    endings = set()
    for fields in rows:
        if len(fields) == 5:
            return False
        widths.add(len(fields))
        if len(fields) == 4:
            _, _, third, fourth = fields
            endings.add(_Ending(third == fourth, _is_label(third), fourth))
    if 3 in widths or 4 not in widths:
        return True
    repeats = [ending.repeats_input for ending in endings]
    fourths = [ending.fourth for ending in endings]
    numbers = [field for field in fourths if not math.isnan(_number(field))]
    costs = [field for field in numbers if not _is_label(field)]
    # Where most can only be costs, one with a typo must be refused, and not printed as a label.
    if not any(repeats) and 2 * len(costs) >= max(len(fourths), 2):
        return True
    if all(repeats) or len(numbers) < len(fourths):
        return False
    # Whole numbers alone are a transducer's, as `fstcompile` takes them.
    return not all(ending.input_is_number and _is_label(ending.fourth) for ending in endings)


def _rows(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(lines, 1):
        if fields := split_fields(line):
            yield number, fields


def _is_label(field: str) -> bool:
    return field.isdecimal() and len(field) < 11 and int(field) <= _MAX_LABEL


def _number(field: str) -> float:
    return float_or_nan(field.replace(",", "."))
