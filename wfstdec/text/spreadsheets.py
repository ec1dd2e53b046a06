"""Reads a list or a file of columns that may have been through a spreadsheet."""

import csv
import logging
import re
from pathlib import Path
from typing import Literal

from wfstdec.text.files import read_lines

# What a line holds: one text, any number of cells, or columns that white space may also part.
Layout = Literal["line", "cells", "columns"]

QUOTES_COUNT = "has quotes round lines, as a spreadsheet adds: they are taken as text"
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
    typed = without_added_quotes(lines, path if layout == "cells" else None)
    return [line.rstrip("\t") for line in typed]


def without_added_quotes(lines: list[str], warn_of: Path | None = None) -> list[str]:
    """Lines of cells that tabs part. With their file given, quotes left in doubt get a warning."""
    if any('"' in line for line in lines) and _has_added_quotes(lines, warn_of):
        return ["\t".join(map(unquoted, line.split("\t"))) for line in lines]
    return lines


def unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell


def seems_quoted(lines: list[str]) -> bool:
    """Whether sentences look as a spreadsheet saves them. Such quotes may still be text."""
    marked = [line.rstrip("\t") for line in lines if "," in line or '"' in line]
    return bool(marked) and all(map(_QUOTED.fullmatch, marked))


def title_hint(number: int) -> str:
    """To end the message for a bad line, in a file that has only rows."""
    return ", with no title or header above" if number == 1 else ""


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


def _has_added_quotes(lines: list[str], path: Path | None) -> bool:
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
    if has_bare_text and needless and path:
        _log.warning(f"warning: {path}, line {needless}: the quotes are taken as part of the text")
    return not (has_bare_text and needless)
