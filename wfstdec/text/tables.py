"""Reads a table of two or more columns, as a spreadsheet saves it."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from wfstdec.errors import WfstdecError
from wfstdec.text.files import read_lines

_SEPARATORS = "\t;,"
_SOURCE_HEADING = re.compile(
    r"(source|src|input|from)([ _-]?(term|text|word)s?)?( ?\(.*\))?|terms?"
)
_TARGET_HEADING = re.compile(
    r"(target|tgt|trg|output|to|translation)([ _-]?(term|text|word)s?)?( ?\(.*\))?"
)
_LANGUAGES = re.compile(
    r"(ar|cs|da|de|el|en|es|fi|fr|he|hi|hu|it|ja|ko|nl|no|pl|pt|ro|ru|sv|tr|uk|zh)([-_]\w{2,4})?"
    r"|arabic|chinese|czech|danish|deutsch|dutch|english|finnish|french|german|greek|hindi|italian"
    r"|japanese|korean|polish|portuguese|romanian|russian|spanish|swedish|turkish|ukrainian"
)


class Row(NamedTuple):
    line: int
    source: str
    target: str
    others: list[str]


def read_table(path: Path, header: bool | None = None, *, is_mapping: bool = False) -> list[Row]:
    """Tabs, semicolons or commas separate the cells. With `header` None, its words tell.

    A mapping's rows may have an empty target and a third cell, and may be like `it, es`.
    """
    lines = [f"{part}\n" for line in read_lines(path) for part in line.split("\r")]
    tables = [_cells(lines, separator, path) for separator in _SEPARATORS]
    rows = max(tables, key=lambda own: sum(len(cells) > 1 for _, cells in own))
    if not rows:
        raise WfstdecError(f"{path}: there are no entries")
    first = next((n for n, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1), 0)
    width = max(len(rows[first][1]), 3 * is_mapping)
    columns = _columns(rows[first][1], by_language=not is_mapping)
    if header or (columns and header is None):
        rows = rows[first + 1 :]
    elif rows[0][1][0].lower().startswith("sep="):
        rows = rows[1:]
    source, target = (header is not False and columns) or (0, 1)
    found = []
    for line, cells in rows:
        if len(cells) <= max(source, target) or not (
            cells[source] and (cells[target] or is_mapping)
        ):
            raise WfstdecError(
                f"{path}, line {line}: expected a source and a target, "
                "separated by a tab, semicolon or comma. A title needs a header row below it"
            )
        if any(cells[width:]) and rows is not tables[0] and "\t" not in lines[line - 1]:
            raise WfstdecError(
                f"{path}, line {line}: more cells than the first row has: quote a cell that holds "
                "the separator"
            )
        others = [cell for at, cell in enumerate(cells) if at not in (source, target)]
        found.append(Row(line, cells[source], cells[target], others))
    return found


def _cells(lines: list[str], separator: str, path: Path) -> list[tuple[int, list[str]]]:
    """Where quotes do not pair up, they are text, as in a file that was typed."""
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        reader = csv.reader(
            lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
        )
        try:
            rows = [(reader.line_num, [" ".join(cell.split()) for cell in row]) for row in reader]
            return [(line, cells) for line, cells in rows if any(cells)]
        except csv.Error as error:
            reason = f"{path}, line {reader.line_num}: {str(error).partition(' - ')[0]}"
    raise WfstdecError(reason)


def _columns(cells: list[str], by_language: bool) -> tuple[int, int] | None:
    """The source's column and the target's, if this is a header."""
    source, target, languages = (
        [at for at, cell in enumerate(cells) if heading.fullmatch(cell.lower())]
        for heading in (_SOURCE_HEADING, _TARGET_HEADING, _LANGUAGES)
    )
    if source and target:
        return source[0], target[0]
    is_pair = len(languages) > 1 and cells[languages[0]].lower() != cells[languages[1]].lower()
    return (languages[0], languages[1]) if is_pair and by_language else None
