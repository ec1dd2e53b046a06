"""Reads the cells of one sheet of an Excel workbook."""

import logging
import warnings
from pathlib import Path
from typing import Any

from wfstdec.errors import WfstdecError
from wfstdec.text.tables import Cells, Table

_log = logging.getLogger("wfstdec")


def read_workbook(path: Path, sheet: str | int | None) -> Table:
    import openpyxl

    try:
        with path.open("rb") as stream, warnings.catch_warnings():
            # openpyxl warns of styles and extensions, which are not read here.
            warnings.simplefilter("ignore")
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            rows = _rows(_choose_sheet(book.worksheets, sheet, path))
    except WfstdecError:
        raise
    except OSError as error:
        raise WfstdecError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # A damaged workbook fails in its zip, its XML or its cells.
        raise WfstdecError(f"{path} is not an xlsx workbook that can be read: {error}") from None
    if not rows:
        raise WfstdecError(f"{path}: there are no entries")
    width = max(2, *(len(row.cells) for row in rows))
    return Table([Cells(line, cells + [""] * (width - len(cells))) for line, cells in rows])


def _choose_sheet(sheets: list[Any], name: str | int | None, path: Path) -> Any:
    """Returns the sheet of this title or number, or else the first visible one with content."""
    titles = [sheet.title.lower() for sheet in sheets]
    listed = ", ".join(repr(sheet.title) for sheet in sheets)
    if name is None:
        visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        filled = [sheet for sheet in visible if any(map(any, sheet.iter_rows(values_only=True)))]
        if len(filled) > 1:
            _log.warning(
                f"warning: {path} has the sheets {listed}, and only {filled[0].title!r} is read: "
                "set the key sheet to choose"
            )
        return (filled or sheets)[0]
    if str(name).lower() in titles:
        return sheets[titles.index(str(name).lower())]
    if isinstance(name, int) and 1 <= name <= len(sheets):
        return sheets[name - 1]
    raise WfstdecError(f"{path} has no sheet {name!r}: there are {listed}")


def _rows(sheet: Any) -> list[Cells]:
    # Some programs store a size that is wrong, and reading would stop there.
    sheet.reset_dimensions()
    rows = []
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = ["" if value is None else " ".join(str(value).split()) for value in values]
        if any(cells):
            rows.append(Cells(line, cells))
    return rows
