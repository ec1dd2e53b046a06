"""Reads a list or a file of columns that may have been through a spreadsheet."""

import csv
import logging
import re
from pathlib import Path
from typing import Literal

from wfstdec.text.files import read_lines

# What a line holds: one text, any number of cells, or columns that white space may also part.
Layout = Literal["line", "cells", "columns"]

QUOTED_LINES_WARNING = "has quotes round lines, as a spreadsheet adds: they are taken as text"
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_NEEDS_QUOTES = re.compile('[",;]')
_NUMBER = re.compile(r"[-+\d.eE]*")
_log = logging.getLogger("wfstdec")


def read_sheet(path: Path, layout: Layout) -> list[str]:
    """Returns the lines as typed: with tabs between cells, and no quotes or empty last cells.

    Commas or semicolons part the cells of a `.csv` file, and columns that nothing else parts.
    """
    lines = list(read_lines(path))
    is_csv = path.name.lower().removesuffix(".gz").endswith(".csv")
    if layout == "columns" and not is_csv:
        is_csv = not any(" " in line.strip() for line in lines)
    if is_csv and layout != "line" and not any("\t" in line for line in lines):
        tables = [_split_cells(lines, separator) for separator in ";,"]
        rows = max(filter(None, tables), key=_count_split_rows, default=None)
        if rows:
            return ["\t".join(cells).rstrip("\t") for cells in rows]
    typed = without_added_quotes(lines, path if layout == "cells" else None)
    return [line.rstrip("\t") for line in typed]


def without_added_quotes(lines: list[str], warn_of: Path | None = None) -> list[str]:
    """Removes the quotes that a spreadsheet has put round cells, which tabs separate.

    Quotes that are in doubt stay, with a warning if `warn_of` names the file.
    """
    if any('"' in line for line in lines) and _has_added_quotes(lines, warn_of):
        return ["\t".join(map(unquoted, line.split("\t"))) for line in lines]
    return lines


def unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell


def seems_quoted(lines: list[str]) -> bool:
    """Tells whether sentences look as a spreadsheet saves them. The quotes may still be text."""
    marked = [line.rstrip("\t") for line in lines if "," in line or '"' in line]
    return bool(marked) and all(map(_QUOTED.fullmatch, marked))


def title_hint(number: int) -> str:
    """Returns the end of an error about line `number`, since a bad first line may be a title."""
    return ", with no title or header above" if number == 1 else ""


def _split_cells(lines: list[str], separator: str) -> list[list[str]] | None:
    """Returns None if the lines are not CSV. Each is read alone, so no stray quote joins two."""
    rows = []
    for line in lines:
        if '"' not in line:
            rows.append(line.split(separator))
            continue
        reader = csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True)
        try:
            rows.append(next(reader))
        except csv.Error:
            return None
    return rows


def _count_split_rows(rows: list[list[str]]) -> int:
    return sum(len(cells) > 1 for cells in rows)


def _has_added_quotes(lines: list[str], path: Path | None) -> bool:
    """A spreadsheet quotes all text, or else only the cells with a quote, comma or semicolon.

    So if `"hello"` is quoted and `world` is not, the quotes were typed.
    """
    has_bare_text = False
    first_needless_line = None
    for number, line in enumerate(lines, 1):
        for cell in line.split("\t"):
            if '"' not in cell:
                has_bare_text = has_bare_text or not _NUMBER.fullmatch(cell)
            elif not _QUOTED.fullmatch(cell):
                return False
            elif first_needless_line is None and not _NEEDS_QUOTES.search(cell[1:-1]):
                first_needless_line = number
    if not has_bare_text or first_needless_line is None:
        return True
    if path:
        _log.warning(
            f"warning: {path}, line {first_needless_line}: the quotes are taken as part of the text"
        )
    return False
