"""Chooses the columns of a table that hold a glossary's sources and targets."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wfstdec.errors import WfstdecError
from wfstdec.text.glossaries.entries import Choice, choose_languages, choose_target
from wfstdec.text.glossaries.headings import Heading
from wfstdec.text.languages import base_language, language_tag, tag_of_code
from wfstdec.text.tables import Cells

_ROW_NUMBER = re.compile(r"[\d.#-]*")
_log = logging.getLogger("wfstdec")


class Columns(NamedTuple):
    source: int
    target: int
    source_lang: str | None = None
    target_lang: str | None = None


def table_width(rows: Sequence[Cells]) -> int:
    """Returns the width of the first row that has several entries, and so is no title."""
    return next((len(row.cells) for row in rows if row.filled > 1), 2)


def _has_row_numbers(rows: Sequence[Cells], column: int) -> bool:
    values = [row.at(column) for row in rows]
    return any(values) and all(map(_ROW_NUMBER.fullmatch, values))


def without_row_numbers(headings: list[Heading], rows: Sequence[Cells]) -> list[Heading]:
    """A column of numbers that is headed `No` is not Norwegian."""
    return [
        Heading("other") if heading.is_bare_code and _has_row_numbers(rows, column) else heading
        for column, heading in enumerate(headings)
    ]


def find_code_columns(rows: Sequence[Cells], headings: Sequence[Heading]) -> tuple[int, int] | None:
    """Finds two columns that give each row's languages, as in DeepL's `dog,Hund,EN,DE`."""
    code_columns = []
    for column in range(table_width(rows)):
        has_no_role = headings[column].role == "other" if column < len(headings) else column > 1
        if has_no_role and all(map(_is_two_letter_code, {row.at(column) for row in rows})):
            code_columns.append(column)
    return (code_columns[0], code_columns[1]) if len(code_columns) == 2 else None


def _is_two_letter_code(text: str) -> bool:
    language = re.split("[-_]", text)[0]
    return len(language) == 2 and tag_of_code(text) is not None


def named_column(name: str | int, names: Sequence[str], rows: Sequence[Cells], path: Path) -> int:
    """Returns the index of a column that the user gives by its heading, or by its number from 1."""
    text = str(name).strip().lower()
    lower_names = [heading.lower() for heading in names]
    if text in lower_names:
        return lower_names.index(text)
    width = max(len(names), table_width(rows))
    if text.isdecimal() and 1 <= int(text) <= width:
        return int(text) - 1
    or_names = f", or one of {', '.join(map(repr, names))}" if names else ""
    raise WfstdecError(f"{path} has no column {name!r}: give a number from 1 to {width}{or_names}")


def with_languages(source: int, target: int, headings: Sequence[Heading]) -> Columns:
    languages = {column: heading.language for column, heading in enumerate(headings)}
    return Columns(source, target, languages.get(source), languages.get(target))


def _language_columns(headings: Sequence[Heading], path: Path) -> dict[str, int]:
    """Maps each language to its column. Of several, it takes the first that has no remark."""
    candidates: dict[str, list[int]] = {}
    for column, heading in enumerate(headings):
        if heading.language and heading.role in ("source", "target", "language"):
            candidates.setdefault(heading.language, []).append(column)
    chosen = {}
    for language, columns in candidates.items():
        without_remark = [column for column in columns if not headings[column].has_remark]
        first, *others = without_remark or columns
        if others:
            _log.warning(
                f"warning: {path} has several columns of {language}, of which only column "
                f"{first + 1} counts: set the key columns to choose"
            )
        chosen[language] = first
    return chosen


def _goes_by_languages(
    headings: Sequence[Heading], by_language: dict[str, int], choice: Choice
) -> bool:
    """Tells whether to pick both columns by language, and ignore any that is headed `Source`."""
    roles = [heading.role for heading in headings]
    if len(by_language) < 2:
        return False
    if "source" not in roles:
        return True
    source = roles.index("source")
    if headings[source].language:
        return bool(choice.source_lang or choice.target_lang)
    if "target" in roles:
        return False
    # After two languages, `Source` says where a term was found.
    is_provenance = sum(column < source for column in by_language.values()) > 1
    return is_provenance or _column_of_language(choice.source_lang, by_language) is not None


def _column_of_language(name: str | None, by_language: dict[str, int]) -> int | None:
    """Returns the first column in the language that a key names, whatever its region."""
    if not name:
        return None
    wanted = base_language(language_tag(name))
    return next(
        (column for tag, column in by_language.items() if base_language(tag) == wanted), None
    )


def columns_by_headings(headings: Sequence[Heading], choice: Choice, path: Path) -> Columns | None:
    by_language = _language_columns(headings, path)
    if _goes_by_languages(headings, by_language, choice):
        source, target = choose_languages(list(by_language), choice, path)
        return Columns(by_language[source], by_language[target], source, target)

    by_role: dict[str, int] = {}
    for column, heading in enumerate(headings):
        by_role.setdefault(heading.role, column)
    targets = [tag for tag, column in by_language.items() if headings[column].role == "language"]
    if "source" in by_role and "target" not in by_role and targets:
        target = choose_target(targets, choice, path)
        return with_languages(by_role["source"], by_language[target], headings)

    # One side is named as such, and the other as such or by its language.
    sides = []
    for role, language in (("source", choice.source_lang), ("target", choice.target_lang)):
        language_column = _column_of_language(language, by_language)
        if language_column is None:
            language_column = by_role.get("language")
        sides.append(by_role.get(role, language_column))
    source_column, target_column = sides
    if source_column is None or target_column is None or source_column == target_column:
        return None
    return with_languages(source_column, target_column, headings)


def columns_by_position(rows: Sequence[Cells], path: Path, warns: bool) -> Columns:
    """Takes the first two columns that are not empty, after any that numbers the rows."""
    filled = [column for column in range(table_width(rows)) if any(row.at(column) for row in rows)]
    if len(filled) < 2:
        return Columns(0, 1)
    if len(filled) == 2:
        return Columns(filled[0], filled[1])
    # A header's name for the row numbers may be the one cell in their column that is no number.
    is_numbered = _has_row_numbers(rows[1:] or rows, filled[0])
    source, target = filled[1:3] if is_numbered else filled[:2]
    if warns:
        _log.warning(
            f"warning: {path} has {len(filled)} columns and no header that says which to read, so "
            f"they are {source + 1} and {target + 1}: set the key columns to choose"
        )
    return Columns(source, target)
