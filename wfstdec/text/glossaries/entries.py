"""What a glossary holds, and how its two languages are chosen."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wfstdec.errors import WfstdecError
from wfstdec.text.languages import base_language, is_same_variety, language_tag

# The statuses of a term that must not be used, as TBX, MultiTerm, memoQ and Phrase write them.
_FORBIDDEN = re.compile(
    r"(forbidden|deprecated|superseded|prohibited|banned|obsolete|rejected|blocked|blacklisted"
    r"|(do ?not|don't) ?use|not ?(recommended|allowed|approved)|non-?term|avoid|verboten"
    r"|abgelehnt|veraltet|nicht verwenden|interdit|à éviter|prohibido)"
    r" ?(term)?(-?admn-sts)?",
    re.IGNORECASE,
)
_log = logging.getLogger("wfstdec")


class Entry(NamedTuple):
    source: str
    targets: Sequence[str]
    forbidden: Sequence[str] = ()


class GlossaryFile(NamedTuple):
    entries: list[Entry]
    layout: str  # It says for a message what was read, as in "'English' to 'German'".
    source_lang: str | None = None
    target_lang: str | None = None


class Choice(NamedTuple):
    """The keys with which a user says how to read a glossary."""

    header: bool | None = None
    columns: tuple[str | int, str | int] | None = None
    sheet: str | int | None = None
    source_lang: str | None = None
    target_lang: str | None = None


def means_forbidden(status: str) -> bool:
    return bool(_FORBIDDEN.fullmatch(status.strip().replace("_", " ")))


def choose_languages(tags: Sequence[str], choice: Choice, path: Path) -> tuple[str, str]:
    """Picks the source and the target among a file's languages: by the keys, or else by order."""
    source = _matching_tag(tags, choice.source_lang, "source_lang", path)
    target = _matching_tag(tags, choice.target_lang, "target_lang", path)
    if source and source == target:
        raise WfstdecError(f"{path}: source_lang and target_lang both name {source}")
    is_guessed = not (source and target)
    others = [tag for tag in tags if tag not in (source, target)]
    source = source or others.pop(0)
    target = target or others.pop(0)
    if is_guessed and others:
        _log.warning(
            f"warning: {path} has the languages {', '.join(tags)}, and is read from {source} to "
            f"{target}: set the keys source_lang and target_lang to choose"
        )
    return source, target


def choose_target(tags: Sequence[str], choice: Choice, path: Path) -> str:
    """Picks only the target language, for a file whose source column is headed as such."""
    if choice.target_lang is None and len(tags) > 1:
        _log.warning(
            f"warning: {path} has the targets {', '.join(tags)}, and is read to {tags[0]}: "
            "set the key target_lang to choose"
        )
    return _matching_tag(tags, choice.target_lang, "target_lang", path) or tags[0]


def _matching_tag(tags: Sequence[str], name: str | None, key: str, path: Path) -> str | None:
    """Returns the one tag that a key's value means. `pt` means `pt-BR` if there is no `pt-PT`."""
    if name is None:
        return None
    wanted = language_tag(name)
    if wanted in tags:
        return wanted
    related = [tag for tag in tags if base_language(tag) == base_language(wanted)]
    if len(related) > 1 and "-" in wanted:
        related = [tag for tag in related if is_same_variety(tag, wanted)] or related
    if len(related) != 1:
        raise WfstdecError(f"{path}: {key} is {name}: name one of {', '.join(related or tags)}")
    return related[0]


def warn_of_skipped(path: Path, locations: Sequence[str], problem: str) -> None:
    if locations:
        more = f", as are {len(locations) - 1:,} more" if len(locations) > 1 else ""
        _log.warning(f"warning: {path}, {locations[0]} {problem}, and is skipped{more}")
