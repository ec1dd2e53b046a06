"""Finds which row of a table is its header, if any is. Titles may stand above it."""

from collections.abc import Sequence

from wfstdec.text.glossaries.columns import find_code_columns
from wfstdec.text.glossaries.entries import Choice
from wfstdec.text.glossaries.headings import Heading, read_headings
from wfstdec.text.languages import base_language, language_tag
from wfstdec.text.tables import Cells

_MAX_TITLE_ROWS = 10


def find_header(rows: Sequence[Cells], choice: Choice) -> tuple[int, list[Heading]]:
    """Returns the index of the first entry, and the headings, if there are any."""
    languages = (choice.source_lang, choice.target_lang)
    expected = {base_language(language_tag(name)) for name in languages if name}
    given_columns = [str(name).strip().lower() for name in choice.columns or ()]
    given_names = {name for name in given_columns if not name.isdecimal()}
    candidates = [] if choice.header is False else rows[:_MAX_TITLE_ROWS]
    widest = 1
    # If the user says that there is a header, it is by default the first row of several cells.
    default = None
    for index, row in enumerate(candidates):
        if row.filled < 2:
            continue
        headings = read_headings(row.cells, expected)
        has_given_name = any(cell.lower() in given_names for cell in row.cells)
        is_header = _is_header(headings, rows[index + 1 :])
        # A row above that has several cells may be an entry, so this one needs more evidence.
        if is_header and default:
            is_header = _is_unmistakable(row.cells, headings, expected, row.filled > widest)
        if has_given_name or is_header:
            return index + 1, headings
        if default is None:
            default = (index + 1, headings)
        widest = max(widest, row.filled)
    if choice.header and default:
        return default
    first_entry = 1 if rows[0].declares_separator else 0
    return first_entry, []


def _is_header(headings: Sequence[Heading], rows_below: Sequence[Cells]) -> bool:
    roles = {heading.role for heading in headings}
    if {"source", "target"} <= roles:
        return True
    columns = [column for column, heading in enumerate(headings) if heading.role == "language"]
    has_only_codes = all(headings[column].is_bare_code for column in columns)
    # In DeepL's files every row ends with two codes, the first row included.
    ends_with_codes = columns == [2, 3] and has_only_codes
    if ends_with_codes and (not rows_below or find_code_columns(rows_below, [])):
        return False
    languages = {heading.language for heading in headings} - {None}
    names_a_side = "source" in roles or "target" in roles
    return len(languages) > 1 or (names_a_side and not has_only_codes)


def _is_unmistakable(
    cells: Sequence[str], headings: Sequence[Heading], expected: set[str], is_wider: bool
) -> bool:
    """Words such as `from` and `to`, or `it` and `es`, could be an entry too."""
    text = " ".join(cells).lower()
    if "source" in text and ("target" in text or "translation" in text or is_wider):
        return True
    languages = [base_language(heading.language) for heading in headings if heading.language]
    if is_wider:
        return bool(languages)
    has_expected = bool(expected) and expected <= set(languages)
    has_bare_code = any(heading.is_bare_code for heading in headings)
    return len(languages) > 1 and (has_expected or not has_bare_code)
