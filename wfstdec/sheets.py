"""Reads a list or a file of columns that may have been through a spreadsheet."""

import csv
import logging
import re
from pathlib import Path
from typing import Literal

from wfstdec.textfiles import read_lines

# What a line holds: one text, any number of cells, or columns that white space may also part.
Layout = Literal["line", "cells", "columns"]

_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_NEEDS_QUOTES = re.compile('[",;]')
_NUMBER = re.compile(r"[-+\d.eE]*")
_log = logging.getLogger("wfstdec")


def read_sheet(path: Path, layout: Layout) -> list[str]:
    """The lines as they would be typed: tabs between cells, no quotes, no empty cells at the end.

    Commas or semicolons part the cells of a `.csv` file, and columns that nothing else parts.
    """
    lines = list(read_lines(path))
    is_csv = path.name.lower().removesuffix(".gz").endswith(".csv")
    if layout == "columns" and not is_csv:
        is_csv = not any(" " in line.strip() for line in lines)
    if is_csv and layout != "line" and not any("\t" in line for line in lines):
        tables = [rows for separator in ";," if (rows := _cells(lines, separator))]
        if tables:
            rows = max(tables, key=lambda own: sum(len(cells) > 1 for cells in own))
            return ["\t".join(cells).rstrip("\t") for cells in rows]
    if any('"' in line for line in lines) and _has_added_quotes(lines, layout, path):
        lines = ["\t".join(map(_unquoted, line.split("\t"))) for line in lines]
    return [line.rstrip("\t") for line in lines]


def _cells(lines: list[str], separator: str) -> list[list[str]] | None:
    """Line by line, so that a stray quote cannot join two."""
    try:
        return [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
            if '"' in line
            else line.split(separator)
            for line in lines
        ]
    except csv.Error:
        return None


def _has_added_quotes(lines: list[str], layout: Layout, path: Path) -> bool:
    """A spreadsheet quotes all text, or else only the cells with a quote, comma or semicolon."""
    has_bare_text, needless = False, 0
    for number, line in enumerate(lines, 1):
        for cell in line.split("\t"):
            if '"' not in cell:
                has_bare_text = has_bare_text or not _NUMBER.fullmatch(cell)
            elif not _QUOTED.fullmatch(cell):
                return False
            elif not _NEEDS_QUOTES.search(cell[1:-1]):
                needless = needless or number
    if has_bare_text and needless and layout == "cells":
        _log.warning(f"warning: {path}, line {needless}: the quotes are taken as part of the text")
    return not (has_bare_text and needless)


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if cell.startswith('"') else cell
