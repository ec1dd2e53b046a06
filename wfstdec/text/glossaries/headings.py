"""Tells from a table's header what each column holds."""

import re
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from wfstdec.text.languages import base_language, tag_of_code, tag_of_name, tag_of_variety

Role = Literal["source", "target", "language", "status", "forbidden", "other"]

# Most codes are also words, such as `to` and `zu`. These few are taken for codes on their own.
_COMMON_CODES = re.compile(
    "ar|cs|da|de|el|en|es|fi|fr|he|hi|hu|it|ja|ko|nl|no|pl|pt|ro|ru|sv|tr|uk|zh"
)
_ROLES: dict[Role, re.Pattern[str]] = {
    "status": re.compile(
        r"((usage|administrative|approval|review) )?status|usage|state|normative authorization"
    ),
    "forbidden": re.compile("forbidden|deprecated|prohibited|banned|do not use|avoid"),
    "source": re.compile("source|src|input|from"),
    "target": re.compile("target|tgt|trg|output|to|translation"),
}
# These say that a column holds terms, and not of which side.
_FILLER = re.compile(r"(term|text|word|phrase)s?|preferred|approved|in")


class Heading(NamedTuple):
    role: Role
    language: str | None = None
    # It is only a short code, such as `it`, which could as well be a word.
    is_bare_code: bool = False
    # A status may say which side it is about, as "Source status" does.
    side: Role | None = None
    # It has a remark in brackets, as "German (definition)" does.
    has_remark: bool = False


def read_headings(cells: Sequence[str], expected: Collection[str]) -> list[Heading]:
    """`expected` are the languages that keys name, whose codes need no other evidence."""
    tags = [tag_of_code(cell) for cell in cells if len(cell) == 2]
    codes = {base_language(tag) for tag in tags if tag}
    # In a row with three codes or more, even the rare ones are taken for codes.
    is_row_of_codes = len(codes) > 2
    trusted = {*expected, *codes} if is_row_of_codes else expected
    headings = [_heading(cell, trusted) for cell in cells]
    # Beside languages that are named in full, `No` and `ID` are the row's number.
    in_full = [heading for heading in headings if heading.language and not heading.is_bare_code]
    for column, cell in enumerate(cells):
        if cell.lower() in ("no", "id") and len(in_full) > 1:
            headings[column] = Heading("other")
    # Among codes, a first column `ID` is Indonesian only if a key says so.
    if cells[0].lower() == "id" and "id" not in expected and is_row_of_codes:
        headings[0] = Heading("other")
    return headings


def _heading(cell: str, expected: Collection[str]) -> Heading:
    outside, _, inside = cell.lower().partition("(")
    outside = outside.strip()
    inside = inside.rstrip(") ")
    if code := _code(outside, expected):
        return _with_brackets(Heading("language", code, is_bare_code=len(cell) <= 3), inside)
    if re.search(r"[ _](id|no|nr)\.?$", outside) and "id" not in expected:
        return Heading("other")
    words = re.findall(r"[^\W_]+(?:[-_][^\W_]{2}\b)?", outside)
    text = " ".join(word for word in words if not _FILLER.fullmatch(word))
    if words and not text:
        # "Term" is the source's, unless it goes on to name a language.
        language = _language(inside, None)
        return Heading("language" if language else "source", language)

    # Whatever is not a role must be a language, as in "German translation".
    roles, rest = _split_off_roles(text)
    language = _language(rest, None if roles or len(words) > 1 else expected)
    if rest and not language:
        return Heading("other")
    if language and not roles:
        return _with_brackets(Heading("language", language), inside)
    if not language:
        language = _language(inside, None)
    elif inside:
        language = tag_of_variety(language, inside) or language
    if not roles:
        return Heading("language" if language else "other", language)
    return Heading(roles[0], language, side=roles[1] if len(roles) > 1 else None)


def _split_off_roles(text: str) -> tuple[list[Role], str]:
    """Returns the roles that the text names, and the text without their names."""
    roles = [role for role, name in _ROLES.items() if re.search(rf"\b({name.pattern})\b", text)]
    for role in roles:
        text = re.sub(rf"\b({_ROLES[role].pattern})\b", "", text).strip()
    return roles, text


def _with_brackets(heading: Heading, inside: str) -> Heading:
    """Brackets after a language may give its region or script, the column's role, or a remark."""
    if not inside or _FILLER.fullmatch(inside) or not heading.language:
        return heading
    for role, name in _ROLES.items():
        if re.fullmatch(rf"({name.pattern})( terms?)?", inside):
            return Heading(role, heading.language)
    # "German (de)" names one language twice, and no region.
    named = _language(inside, None)
    if named and base_language(named) == base_language(heading.language):
        return heading._replace(language=max(heading.language, named, key=len))
    variety = tag_of_variety(heading.language, inside)
    return heading._replace(language=variety or heading.language, has_remark=not variety)


def _language(text: str, expected: Collection[str] | None) -> str | None:
    """Returns the tag for a code or a name. If `expected` is None, any two-letter code counts."""
    may_be_name = len(text) > 2 or not text.isascii()
    return _code(text, expected) or (tag_of_name(text) if may_be_name else None)


def _code(text: str, expected: Collection[str] | None) -> str | None:
    tag = tag_of_code(text)
    if tag is None:
        return None
    language = base_language(tag)
    has_region = "-" in tag
    is_likely = expected is None or has_region or _COMMON_CODES.fullmatch(language)
    is_short = len(re.split("[-_]", text)[0]) == 2
    return tag if (is_short and is_likely) or language in (expected or ()) else None
