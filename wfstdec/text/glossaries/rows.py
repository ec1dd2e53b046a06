"""Makes a glossary of a table's rows: finds its header, and reads its entries."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from wfstdec.errors import WfstdecError
from wfstdec.text.glossaries.columns import (
    Columns,
    columns_by_headings,
    columns_by_position,
    find_code_columns,
    named_column,
    table_width,
    with_languages,
    without_row_numbers,
)
from wfstdec.text.glossaries.entries import (
    Choice,
    Entry,
    GlossaryFile,
    means_forbidden,
    warn_of_skipped,
)
from wfstdec.text.glossaries.headings import Heading, read_headings
from wfstdec.text.languages import base_language, language_tag
from wfstdec.text.tables import Cells, Table, split_alternatives

_MOST_TITLE_ROWS = 10
# Excel writes its truth values in the user's language.
_YES = ("true", "yes", "y", "x", "1", "ja", "wahr", "oui", "vrai", "sí", "verdadero")
_NO = ("", "false", "no", "n", "0", "-", "nein", "falsch", "non", "faux", "falso")
_ALLOWING_STATUS = re.compile(
    r"|(approved|preferred|admitted|allowed|accepted|active|ok|new|draft|recommended|standardi[sz]ed"
    r"|freigegeben|bevorzugt|erlaubt) ?(term)?(-?admn-sts)?",
    re.IGNORECASE,
)
_log = logging.getLogger("wfstdec")


def glossary_of_rows(table: Table, path: Path, choice: Choice) -> GlossaryFile:
    start, headings = _find_header(table.rows, choice)
    names = table.rows[start - 1].cells if headings else []
    rows = table.rows[start:]
    if not rows:
        raise WfstdecError(f"{path}: there are no entries")
    table.require_width(path, rows, max(len(names), table_width(rows)))
    headings = without_row_numbers(headings, rows)

    code_columns = find_code_columns(rows, headings)
    if choice.columns:
        source, target = (named_column(name, names, rows, path) for name in choice.columns)
        columns = with_languages(source, target, headings)
    else:
        headed = columns_by_headings(headings, choice, path)
        columns = headed or columns_by_position(rows, path, warns=not code_columns)
    if code_columns:
        rows, source_lang, target_lang = _of_one_pair(rows, code_columns, choice, path)
        columns = columns._replace(source_lang=source_lang, target_lang=target_lang)

    layout = " to ".join(
        repr(names[column]) if column < len(names) else f"column {column + 1}"
        for column in columns[:2]
    )
    entries = _entries(rows, columns, headings, path)
    return GlossaryFile(entries, layout, *columns[2:])


def _find_header(rows: Sequence[Cells], choice: Choice) -> tuple[int, list[Heading]]:
    """The index of the first entry, and the headings, if there are any."""
    keys = choice.source_lang, choice.target_lang
    expected = {base_language(language_tag(name)) for name in keys if name}
    named = [str(name).strip().lower() for name in choice.columns or ()]
    widest = 1
    first_wide = None
    for index, (_, cells) in enumerate(
        rows[:_MOST_TITLE_ROWS] if choice.header is not False else ()
    ):
        filled = sum(map(bool, cells))
        if filled < 2:
            continue
        headings = read_headings(cells, expected)
        has_names = any(not n.isdecimal() and n in map(str.lower, cells) for n in named)
        is_header = _is_header(headings, rows[index + 1 :])
        # A row above that has several cells may be an entry, so this one needs more evidence.
        if first_wide:
            is_header &= _is_unmistakable(cells, headings, expected, is_wider=filled > widest)
        if has_names or is_header:
            return index + 1, headings
        first_wide = first_wide or (index + 1, headings)
        widest = max(widest, filled)
    if choice.header and first_wide:
        return first_wide
    return int(rows[0].cells[0].lower().startswith("sep=")), []


def _is_unmistakable(
    cells: Sequence[str], headings: Sequence[Heading], expected: set[str], is_wider: bool
) -> bool:
    """Words such as `from` and `to`, or `it` and `es`, could be an entry too."""
    text = " ".join(cells).lower()
    if "source" in text and ("target" in text or "translation" in text or is_wider):
        return True
    languages = [each for each in headings if each.language]
    if is_wider:
        return bool(languages)
    bases = {base_language(each.language or "") for each in languages}
    is_named = bool(expected) and expected <= bases
    return len(languages) > 1 and (is_named or not any(each.is_bare_code for each in languages))


def _is_header(headings: Sequence[Heading], rows: Sequence[Cells]) -> bool:
    roles = {each.role for each in headings}
    if {"source", "target"} <= roles:
        return True
    # In DeepL's files every row ends with two codes, the first row included.
    columns = [n for n, each in enumerate(headings) if each.role == "language"]
    ends_with_codes = columns == [2, 3] and all(headings[n].is_bare_code for n in columns)
    if ends_with_codes and (not rows or find_code_columns(rows, [])):
        return False
    has_name = any(not headings[column].is_bare_code for column in columns)
    languages = {each.language for each in headings} - {None}
    return len(languages) > 1 or (has_name and bool(roles & {"source", "target"}))


def _of_one_pair(
    rows: Sequence[Cells], columns: tuple[int, int], choice: Choice, path: Path
) -> tuple[list[Cells], str, str]:
    by_pair: dict[tuple[str, str], list[Cells]] = {}
    for row in rows:
        by_pair.setdefault((row.at(columns[0]).lower(), row.at(columns[1]).lower()), []).append(row)

    def fits(code: str, key: str | None) -> bool:
        return key is None or base_language(language_tag(key)) == base_language(language_tag(code))

    pairs = [
        p for p in by_pair if fits(p[0], choice.source_lang) and fits(p[1], choice.target_lang)
    ]
    if len(pairs) != 1:
        listed = ", ".join(f"{source} to {target}" for source, target in by_pair)
        raise WfstdecError(
            f"{path} has entries from {listed}: choose with the keys source_lang and target_lang"
        )
    return by_pair[pairs[0]], *pairs[0]


def _entries(
    rows: Sequence[Cells], columns: Columns, headings: Sequence[Heading], path: Path
) -> list[Entry]:
    statuses = _columns_of_target(headings, "status", columns)
    flags = _columns_of_target(headings, "forbidden", columns)
    if not headings:
        statuses = [n for n in range(table_width(rows)) if n not in columns[:2]]
    else:
        _warn_of_unread_statuses(rows, statuses, columns, headings, path)
    entries = []
    skipped = []
    for row in rows:
        if len(row.cells) < 2:
            raise WfstdecError(
                f"{path}, line {row.line}: expected a source and a target, "
                "separated by a tab, semicolon or comma. A title needs a header row below it"
            )
        targets = split_alternatives(row.at(columns.target))
        # A column of forbidden terms either names them, or marks the row's own.
        marks = [row.at(column) for column in flags if row.at(column).lower() not in _NO]
        named = [mark for mark in marks if mark.lower() not in _YES]
        forbidden = [each for mark in named for each in split_alternatives(mark)]
        if len(named) < len(marks) or any(means_forbidden(row.at(n)) for n in statuses):
            forbidden += targets
            targets = []
        if row.at(columns.source) and (targets or forbidden):
            entries.append(Entry(row.at(columns.source), targets, forbidden))
        else:
            skipped.append(f"line {row.line}")
    if not entries:
        raise WfstdecError(f"{path}, {skipped[0]}: no row has both a source and a target")
    warn_of_skipped(path, skipped, "lacks a source or a target")
    return entries


def _warn_of_unread_statuses(
    rows: Sequence[Cells],
    statuses: Sequence[int],
    columns: Columns,
    headings: Sequence[Heading],
    path: Path,
) -> None:
    """A forbidden term that is taken for an allowed one would be required of the output."""
    unread = [n for n, each in enumerate(headings) if each.role == "other" and n not in columns[:2]]
    for column in (*statuses, *unread):
        for value in dict.fromkeys(row.at(column) for row in rows):
            if column in unread:
                is_doubtful, remedy = means_forbidden(value), "head the column Status"
            else:
                is_known = means_forbidden(value) or _ALLOWING_STATUS.fullmatch(value)
                is_doubtful, remedy = not is_known, "write forbidden"
            if is_doubtful:
                _log.warning(
                    f"warning: {path}: terms with {value!r} in column {column + 1} are allowed: "
                    f"{remedy} to forbid them"
                )
                break


def _columns_of_target(headings: Sequence[Heading], role: str, columns: Columns) -> list[int]:
    """Those of this role that do not speak of another language."""
    languages = [n for n, each in enumerate(headings) if each.role == "language"]
    is_repeated = sum(each.role == role for each in headings) > 1
    found = []
    for column, heading in enumerate(headings):
        if heading.role != role or heading.side == "source":
            continue
        if heading.language:
            is_own = base_language(heading.language) == base_language(columns.target_lang or "")
        else:
            # Where each language has one, it follows that language's terms.
            owner = max((n for n in languages if n < column), default=columns.target)
            is_own = not is_repeated or owner == columns.target
        if is_own:
            found.append(column)
    return found
