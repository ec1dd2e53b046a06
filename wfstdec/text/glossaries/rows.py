"""Makes a glossary of a table's rows: finds its header, and reads its entries."""

import logging
import re
from collections.abc import Callable, Sequence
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
from wfstdec.text.glossaries.header_row import find_header
from wfstdec.text.glossaries.headings import Heading
from wfstdec.text.languages import base_language, language_tag
from wfstdec.text.tables import Cells, Table, missing_column_error, split_alternatives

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
    start, headings = find_header(table.rows, choice)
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
        rows, source_lang, target_lang = _rows_of_one_language_pair(
            rows, code_columns, choice, path
        )
        columns = columns._replace(source_lang=source_lang, target_lang=target_lang)

    layout = " to ".join(
        repr(names[column]) if column < len(names) else f"column {column + 1}"
        for column in (columns.source, columns.target)
    )
    entries = _entries(rows, columns, headings, path)
    return GlossaryFile(entries, layout, columns.source_lang, columns.target_lang)


def _rows_of_one_language_pair(
    rows: Sequence[Cells], code_columns: tuple[int, int], choice: Choice, path: Path
) -> tuple[list[Cells], str, str]:
    """Returns the rows whose codes the keys choose, and those two codes."""
    source_column, target_column = code_columns
    by_pair: dict[tuple[str, str], list[Cells]] = {}
    for row in rows:
        pair = (row.at(source_column).lower(), row.at(target_column).lower())
        by_pair.setdefault(pair, []).append(row)

    def fits(code: str, key: str | None) -> bool:
        return key is None or base_language(language_tag(key)) == base_language(language_tag(code))

    pairs = [
        (source, target)
        for source, target in by_pair
        if fits(source, choice.source_lang) and fits(target, choice.target_lang)
    ]
    if len(pairs) != 1:
        listed = ", ".join(f"{source} to {target}" for source, target in by_pair)
        raise WfstdecError(
            f"{path} has entries from {listed}: choose with the keys source_lang and target_lang"
        )
    source, target = pairs[0]
    return by_pair[source, target], source, target


def _entries(
    rows: Sequence[Cells], columns: Columns, headings: Sequence[Heading], path: Path
) -> list[Entry]:
    forbidden_columns = _columns_about_target(headings, "forbidden", columns)
    if headings:
        status_columns = _columns_about_target(headings, "status", columns)
        _warn_of_unread_statuses(rows, status_columns, columns, headings, path)
    else:
        # With no header, any other column may say that a term is forbidden.
        terms = (columns.source, columns.target)
        status_columns = [column for column in range(table_width(rows)) if column not in terms]
    entries = []
    skipped = []
    for row in rows:
        if len(row.cells) < 2:
            raise missing_column_error(path, row.line)
        entry = _entry(row, columns, status_columns, forbidden_columns)
        if entry.source and (entry.targets or entry.forbidden):
            entries.append(entry)
        else:
            skipped.append(f"line {row.line}")
    if not entries:
        raise WfstdecError(f"{path}, {skipped[0]}: no row has both a source and a target")
    warn_of_skipped(path, skipped, "lacks a source or a target")
    return entries


def _entry(
    row: Cells, columns: Columns, status_columns: Sequence[int], forbidden_columns: Sequence[int]
) -> Entry:
    source = row.at(columns.source)
    targets = split_alternatives(row.at(columns.target))
    forbids_targets = any(means_forbidden(row.at(column)) for column in status_columns)
    forbidden = []
    # A column headed "Forbidden" either lists such terms, or says yes or no of the row's targets.
    for column in forbidden_columns:
        value = row.at(column)
        if value.lower() in _YES:
            forbids_targets = True
        elif value.lower() not in _NO:
            forbidden += split_alternatives(value)
    if forbids_targets:
        return Entry(source, [], forbidden + targets)
    return Entry(source, targets, forbidden)


def _warn_of_unread_statuses(
    rows: Sequence[Cells],
    status_columns: Sequence[int],
    columns: Columns,
    headings: Sequence[Heading],
    path: Path,
) -> None:
    """A forbidden term that is taken for an allowed one would be required of the output."""

    def warn_of_first(column: int, is_doubtful: Callable[[str], bool], remedy: str) -> None:
        distinct_values = dict.fromkeys(row.at(column) for row in rows)
        value = next(filter(is_doubtful, distinct_values), None)
        if value is not None:
            _log.warning(
                f"warning: {path}: terms with {value!r} in column {column + 1} are allowed: "
                f"{remedy} to forbid them"
            )

    for column in status_columns:
        warn_of_first(column, _is_unknown_status, "write forbidden")
    for column, heading in enumerate(headings):
        if heading.role == "other" and column not in (columns.source, columns.target):
            warn_of_first(column, means_forbidden, "head the column Status")


def _is_unknown_status(status: str) -> bool:
    return not means_forbidden(status) and not _ALLOWING_STATUS.fullmatch(status)


def _columns_about_target(headings: Sequence[Heading], role: str, columns: Columns) -> list[int]:
    """Returns the columns of this role, without those that are about another language."""
    is_repeated = sum(heading.role == role for heading in headings) > 1
    target_language = base_language(columns.target_lang or "")
    # If each language has such a column, it stands to the right of that language's terms.
    last_language_column = columns.target
    chosen = []
    for column, heading in enumerate(headings):
        if heading.role == "language":
            last_language_column = column
        if heading.role != role or heading.side == "source":
            continue
        if heading.language:
            is_about_target = base_language(heading.language) == target_language
        else:
            is_about_target = not is_repeated or last_language_column == columns.target
        if is_about_target:
            chosen.append(column)
    return chosen
