"""Reads a table of two or more columns, as a spreadsheet saves it."""

import csv
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from wfstdec.errors import WfstdecError
from wfstdec.text.files import read_lines

_SEPARATORS = "\t;,"
_ALTERNATIVE = re.compile(r"(?:\\[\\|]|[^|])+")
_SOURCE_HEADING = re.compile(
    r"(source|src|input|from)([ _-]?(term|text|word)s?)?( ?\(.*\))?|terms?"
)
_TARGET_HEADING = re.compile(
    r"(target|tgt|trg|output|to|translation)([ _-]?(term|text|word)s?)?( ?\(.*\))?"
)


class Cells(NamedTuple):
    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Table(NamedTuple):
    """The rows that are not blank."""

    rows: list[Cells]
    # The lines in which a separator may have been meant as text, since it is not a tab.
    unsure_lines: Collection[int] = ()

    def require_width(self, path: Path, rows: Sequence[Cells], width: int) -> None:
        for line, cells in rows:
            if any(cells[width:]) and line in self.unsure_lines:
                raise WfstdecError(
                    f"{path}, line {line}: more cells than the first row has: quote a cell that "
                    "holds the separator"
                )


class Row(NamedTuple):
    line: int
    source: str
    target: str
    others: list[str]


def read_cells(path: Path) -> Table:
    """Tabs, semicolons or commas separate the cells: whichever does so in the most rows."""
    lines = [f"{part}\n" for line in read_lines(path) for part in line.split("\r")]
    used = [each for each in _SEPARATORS if any(each in line for line in lines)] or ["\t"]
    tables = {separator: _cells(lines, separator, path) for separator in used}
    separator = max(tables, key=lambda each: sum(len(cells) > 1 for _, cells in tables[each]))
    if not tables[separator]:
        raise WfstdecError(f"{path}: there are no entries")
    without_tabs = {number for number, line in enumerate(lines, 1) if "\t" not in line}
    return Table(tables[separator], () if separator == "\t" else without_tabs)


def read_mapping(path: Path, header: bool | None = None) -> list[Row]:
    """A row may have an empty target and a third cell. With `header` None, its words tell."""
    table = read_cells(path)
    rows = table.rows
    first = next((n for n, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1), 0)
    width = max(len(rows[first].cells), 3)
    columns = _columns(rows[first].cells)
    if header or (columns and header is None):
        rows = rows[first + 1 :]
    elif rows[0].cells[0].lower().startswith("sep="):
        rows = rows[1:]
    table.require_width(path, rows, width)
    source, target = (header is not False and columns) or (0, 1)
    found = []
    for line, cells in rows:
        if len(cells) <= max(source, target) or not cells[source]:
            raise WfstdecError(
                f"{path}, line {line}: expected a source and a target, "
                "separated by a tab, semicolon or comma. A title needs a header row below it"
            )
        others = [cell for at, cell in enumerate(cells) if at not in (source, target)]
        found.append(Row(line, cells[source], cells[target], others))
    return found


def split_alternatives(cell: str) -> list[str]:
    """Splits at each `|` that no backslash escapes."""
    if "|" not in cell and "\\" not in cell:
        return [cell] if cell else []
    return [re.sub(r"\\([\\|])", r"\1", each) for each in _ALTERNATIVE.findall(cell)]


def _cells(lines: list[str], separator: str, path: Path) -> list[Cells]:
    """Where quotes do not pair up, they are text, as in a file that was typed."""
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        reader = csv.reader(
            lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
        )
        try:
            rows = [Cells(reader.line_num, [" ".join(x.split()) for x in row]) for row in reader]
            return [row for row in rows if any(row.cells)]
        except csv.Error as error:
            reason = f"{path}, line {reader.line_num}: {str(error).partition(' - ')[0]}"
    raise WfstdecError(reason)


def _columns(cells: list[str]) -> tuple[int, int] | None:
    """The source's column and the target's, if this is a header."""
    source, target = (
        [at for at, cell in enumerate(cells) if heading.fullmatch(cell.lower())]
        for heading in (_SOURCE_HEADING, _TARGET_HEADING)
    )
    return (source[0], target[0]) if source and target else None
