"""Makes a glossary of a table's rows: finds its header, and chooses its columns."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wfstdec.errors import WfstdecError
from wfstdec.text.glossaries.entries import (
    Choice,
    Entry,
    GlossaryFile,
    choose_languages,
    choose_target,
    means_forbidden,
    warn_of_skipped,
)
from wfstdec.text.glossaries.headings import Heading, read_headings
from wfstdec.text.languages import base_language, language_tag, tag_of_code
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
_ROW_NUMBER = re.compile(r"[\d.#-]*")
_log = logging.getLogger("wfstdec")


class _Columns(NamedTuple):
    source: int
    target: int
    source_lang: str | None = None
    target_lang: str | None = None


def glossary_of_rows(table: Table, path: Path, choice: Choice) -> GlossaryFile:
    start, headings = _find_header(table.rows, choice)
    names = table.rows[start - 1].cells if headings else []
    rows = table.rows[start:]
    if not rows:
        raise WfstdecError(f"{path}: there are no entries")
    table.require_width(path, rows, max(len(names), _width(rows)))
    headings = _without_row_numbers(headings, rows)

    code_columns = _code_columns(rows, headings)
    if choice.columns:
        source, target = (_named_column(name, names, rows, path) for name in choice.columns)
        columns = _with_languages(source, target, headings)
    else:
        headed = _by_headings(headings, choice, path)
        columns = headed or _by_position(rows, path, warns=not code_columns)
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
    if ends_with_codes and (not rows or _code_columns(rows, [])):
        return False
    has_name = any(not headings[column].is_bare_code for column in columns)
    languages = {each.language for each in headings} - {None}
    return len(languages) > 1 or (has_name and bool(roles & {"source", "target"}))


def _width(rows: Sequence[Cells]) -> int:
    return next((len(cells) for _, cells in rows if sum(map(bool, cells)) > 1), 2)


def _has_row_numbers(rows: Sequence[Cells], column: int) -> bool:
    return any(row.at(column) for row in rows) and all(
        _ROW_NUMBER.fullmatch(row.at(column)) for row in rows
    )


def _without_row_numbers(headings: list[Heading], rows: Sequence[Cells]) -> list[Heading]:
    return [
        Heading("other") if heading.is_bare_code and _has_row_numbers(rows, column) else heading
        for column, heading in enumerate(headings)
    ]


def _code_columns(rows: Sequence[Cells], headings: Sequence[Heading]) -> tuple[int, int] | None:
    """Two columns that give each row's languages."""
    found = []
    for column in range(_width(rows)):
        is_free = headings[column].role == "other" if column < len(headings) else column > 1
        values = {row.at(column) for row in rows} if is_free else {""}
        if all(len(re.split("[-_]", each)[0]) == 2 and tag_of_code(each) for each in values):
            found.append(column)
    return (found[0], found[1]) if len(found) == 2 else None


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


def _named_column(name: str | int, names: Sequence[str], rows: Sequence[Cells], path: Path) -> int:
    text = str(name).strip().lower()
    lower_names = [each.lower() for each in names]
    if text in lower_names:
        return lower_names.index(text)
    width = max(len(names), _width(rows))
    if text.isdecimal() and 1 <= int(text) <= width:
        return int(text) - 1
    headed = f", or one of {', '.join(map(repr, names))}" if names else ""
    raise WfstdecError(f"{path} has no column {name!r}: give a number from 1 to {width}{headed}")


def _with_languages(source: int, target: int, headings: Sequence[Heading]) -> _Columns:
    languages = (headings[n].language if n < len(headings) else None for n in (source, target))
    return _Columns(source, target, *languages)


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


def _by_headings(headings: Sequence[Heading], choice: Choice, path: Path) -> _Columns | None:
    by_language = _language_columns(headings, path)
    if _goes_by_languages(headings, by_language, choice):
        source, target = choose_languages(list(by_language), choice, path)
        return _Columns(by_language[source], by_language[target], source, target)

    by_role: dict[str, int] = {}
    for column, heading in enumerate(headings):
        by_role.setdefault(heading.role, column)
    targets = [tag for tag, column in by_language.items() if headings[column].role == "language"]
    if "source" in by_role and "target" not in by_role and targets:
        target = choose_target(targets, choice, path)
        return _with_languages(by_role["source"], by_language[target], headings)

    # One side is named as such, and the other as such or by its language.
    sides = []
    for side, key in (("source", choice.source_lang), ("target", choice.target_lang)):
        wanted = key and base_language(language_tag(key))
        named = [n for tag, n in by_language.items() if base_language(tag) == wanted]
        sides.append(by_role.get(side, named[0] if named else by_role.get("language")))
    if sides[0] is None or sides[1] is None or sides[0] == sides[1]:
        return None
    return _with_languages(sides[0], sides[1], headings)


def _by_position(rows: Sequence[Cells], path: Path, warns: bool) -> _Columns:
    filled = [n for n in range(_width(rows)) if any(row.at(n) for row in rows)]
    if len(filled) <= 2:
        return _Columns(filled[0], filled[1]) if len(filled) == 2 else _Columns(0, 1)
    # A header's name for the row numbers may be the one cell in their column that is no number.
    source, target = filled[1:3] if _has_row_numbers(rows[1:] or rows, filled[0]) else filled[:2]
    if warns:
        _log.warning(
            f"warning: {path} has {len(filled)} columns and no header that says which to read, so "
            f"they are {source + 1} and {target + 1}: set the key columns to choose"
        )
    return _Columns(source, target)


def _entries(
    rows: Sequence[Cells], columns: _Columns, headings: Sequence[Heading], path: Path
) -> list[Entry]:
    statuses = _columns_of_target(headings, "status", columns)
    flags = _columns_of_target(headings, "forbidden", columns)
    if not headings:
        statuses = [n for n in range(_width(rows)) if n not in columns[:2]]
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
    columns: _Columns,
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


def _columns_of_target(headings: Sequence[Heading], role: str, columns: _Columns) -> list[int]:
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
