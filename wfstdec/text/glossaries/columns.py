"""Chooses the columns of a table that hold a glossary's sources and targets."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wfstdec.errors import WfstdecError
from wfstdec.text.glossaries.entries import (
    Choice,
    choose_languages,
    choose_target,
)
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
    return next((len(cells) for _, cells in rows if sum(map(bool, cells)) > 1), 2)


def _has_row_numbers(rows: Sequence[Cells], column: int) -> bool:
    return any(row.at(column) for row in rows) and all(
        _ROW_NUMBER.fullmatch(row.at(column)) for row in rows
    )


def without_row_numbers(headings: list[Heading], rows: Sequence[Cells]) -> list[Heading]:
    return [
        Heading("other") if heading.is_bare_code and _has_row_numbers(rows, column) else heading
        for column, heading in enumerate(headings)
    ]


def find_code_columns(rows: Sequence[Cells], headings: Sequence[Heading]) -> tuple[int, int] | None:
    """Two columns that give each row's languages."""
    found = []
    for column in range(table_width(rows)):
        is_free = headings[column].role == "other" if column < len(headings) else column > 1
        values = {row.at(column) for row in rows} if is_free else {""}
        if all(len(re.split("[-_]", each)[0]) == 2 and tag_of_code(each) for each in values):
            found.append(column)
    return (found[0], found[1]) if len(found) == 2 else None


def named_column(name: str | int, names: Sequence[str], rows: Sequence[Cells], path: Path) -> int:
    text = str(name).strip().lower()
    lower_names = [each.lower() for each in names]
    if text in lower_names:
        return lower_names.index(text)
    width = max(len(names), table_width(rows))
    if text.isdecimal() and 1 <= int(text) <= width:
        return int(text) - 1
    headed = f", or one of {', '.join(map(repr, names))}" if names else ""
    raise WfstdecError(f"{path} has no column {name!r}: give a number from 1 to {width}{headed}")


def with_languages(source: int, target: int, headings: Sequence[Heading]) -> Columns:
    languages = (headings[n].language if n < len(headings) else None for n in (source, target))
    return Columns(source, target, *languages)


def _language_columns(headings: Sequence[Heading], path: Path) -> dict[str, int]:
    """Of several columns of one language, the first that has no remark."""
    candidates: dict[str, list[int]] = {}
    for column, heading in enumerate(headings):
        if heading.language and heading.role in ("source", "target", "language"):
            candidates.setdefault(heading.language, []).append(column)
    chosen = {}
    for language, columns in candidates.items():
        first, *others = [n for n in columns if not headings[n].has_remark] or columns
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
    """Whether two languages' columns are the sides, whatever is headed `Source`."""
    roles = [each.role for each in headings]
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
    wanted = choice.source_lang and base_language(language_tag(choice.source_lang))
    return is_provenance or any(base_language(tag) == wanted for tag in by_language)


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
    for side, key in (("source", choice.source_lang), ("target", choice.target_lang)):
        wanted = key and base_language(language_tag(key))
        named = [n for tag, n in by_language.items() if base_language(tag) == wanted]
        sides.append(by_role.get(side, named[0] if named else by_role.get("language")))
    if sides[0] is None or sides[1] is None or sides[0] == sides[1]:
        return None
    return with_languages(sides[0], sides[1], headings)


def columns_by_position(rows: Sequence[Cells], path: Path, warns: bool) -> Columns:
    filled = [n for n in range(table_width(rows)) if any(row.at(n) for row in rows)]
    if len(filled) <= 2:
        return Columns(filled[0], filled[1]) if len(filled) == 2 else Columns(0, 1)
    # A header's name for the row numbers may be the one cell in their column that is no number.
    source, target = filled[1:3] if _has_row_numbers(rows[1:] or rows, filled[0]) else filled[:2]
    if warns:
        _log.warning(
            f"warning: {path} has {len(filled)} columns and no header that says which to read, so "
            f"they are {source + 1} and {target + 1}: set the key columns to choose"
        )
    return Columns(source, target)
