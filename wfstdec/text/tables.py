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
    """One row of a table, with the number of its line in the file."""

    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def filled(self) -> int:
        """The number of cells that are not empty."""
        return sum(map(bool, self.cells))

    @property
    def declares_separator(self) -> bool:
        """Excel reads a first line such as `sep=;`, which is no entry."""
        return self.cells[0].lower().startswith("sep=")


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
    """One row of a table that maps sources to targets."""

    line: int
    source: str
    target: str
    others: list[str]


def read_cells(path: Path) -> Table:
    """Tabs, semicolons or commas separate the cells: whichever does so in the most rows."""
    lines = [f"{part}\n" for line in read_lines(path) for part in line.split("\r")]
    used = [separator for separator in _SEPARATORS if any(separator in line for line in lines)]
    tables = {separator: _parse_rows(lines, separator, path) for separator in used or ["\t"]}
    best = max(tables, key=lambda separator: sum(len(row.cells) > 1 for row in tables[separator]))
    if not tables[best]:
        raise WfstdecError(f"{path}: there are no entries")
    if best == "\t":
        return Table(tables[best])
    without_tabs = {number for number, line in enumerate(lines, 1) if "\t" not in line}
    return Table(tables[best], without_tabs)


def read_mapping(path: Path, header: bool | None = None) -> list[Row]:
    """Reads rows of a source, a target that may be empty, and perhaps a third cell.

    If `header` is None, the first row is a header if it has words such as "source" and "target".
    """
    table = read_cells(path)
    rows = table.rows
    # Rows of one cell above the first full row may be titles.
    first = next((index for index, row in enumerate(rows) if row.filled > 1), 0)
    width = max(len(rows[first].cells), 3)
    named_columns = None if header is False else _header_columns(rows[first].cells)
    if header or named_columns:
        rows = rows[first + 1 :]
    elif rows[0].declares_separator:
        rows = rows[1:]
    table.require_width(path, rows, width)
    source, target = named_columns or (0, 1)
    mapping = []
    for line, cells in rows:
        if len(cells) <= max(source, target) or not cells[source]:
            raise missing_column_error(path, line)
        others = [cell for column, cell in enumerate(cells) if column not in (source, target)]
        mapping.append(Row(line, cells[source], cells[target], others))
    return mapping


def missing_column_error(path: Path, line: int) -> WfstdecError:
    return WfstdecError(
        f"{path}, line {line}: expected a source and a target, "
        "separated by a tab, semicolon or comma. A title needs a header row below it"
    )


def split_alternatives(cell: str) -> list[str]:
    """Splits at each `|` that no backslash escapes."""
    if "|" not in cell and "\\" not in cell:
        return [cell] if cell else []
    return [re.sub(r"\\([\\|])", r"\1", text) for text in _ALTERNATIVE.findall(cell)]


def _parse_rows(lines: list[str], separator: str, path: Path) -> list[Cells]:
    """Where quotes do not pair up, they are text, as in a file that was typed."""
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        reader = csv.reader(
            lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
        )
        try:
            rows = [
                Cells(reader.line_num, [" ".join(cell.split()) for cell in row]) for row in reader
            ]
            return [row for row in rows if any(row.cells)]
        except csv.Error as error:
            reason = f"{path}, line {reader.line_num}: {str(error).partition(' - ')[0]}"
    raise WfstdecError(reason)


def _header_columns(cells: list[str]) -> tuple[int, int] | None:
    """Returns the source's column and the target's, if this row is a header."""
    names = [cell.lower() for cell in cells]
    sources = [column for column, name in enumerate(names) if _SOURCE_HEADING.fullmatch(name)]
    targets = [column for column, name in enumerate(names) if _TARGET_HEADING.fullmatch(name)]
    return (sources[0], targets[0]) if sources and targets else None
