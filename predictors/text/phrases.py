"""What `terms`, `glossary`, `ban` and `copy` share: reading phrases and their alternatives."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from wfstdec.fsts.runtime.automata.scanning import printed
from wfstdec.limits import TERM_LENGTH
from wfstdec.predictors.text.source import list_of, text_of
from wfstdec.text.settings import Settings

Case = Literal["smart", "exact", "any"]
_SEPARATOR = re.compile(r"[,;](?!\d)")
_log = logging.getLogger("wfstdec")


class CaseKeys(Settings):
    case: Case = "smart"


def one_or_many(value: Any) -> list[Any]:
    """A string stands for a list of itself."""
    return [value] if isinstance(value, str) else list_of(value)


def warn_of_commas(lines: list[str], path: Path) -> None:
    """In a file with no tabs, commas on most lines were probably meant as separators."""
    has_comma = [bool(_SEPARATOR.search(line)) for line in lines if line.strip()]
    most_have_commas = 2 * sum(has_comma) >= max(len(has_comma), 1)
    has_cells = ".csv" in path.name.lower() or any("\t" in line for line in lines)
    if most_have_commas and not has_cells:
        _log.warning(
            f"warning: {path}: a comma or semicolon is part of a phrase, not a separator, "
            "unless the file's name ends in .csv"
        )


def checked_phrases(values: Iterable[Any]) -> set[str]:
    """Returns the phrases as they would be printed, without the empty ones."""
    phrases = {printed(text_of(value)) for value in values} - {""}
    longest = max(phrases, key=len, default="")
    TERM_LENGTH.check(len(longest), f"{longest[:30]!r}...")
    return phrases


def is_caseless(entry: str, case: Case) -> bool:
    """With `smart`, an entry matches in any case unless it has a capital."""
    return case == "any" or (case == "smart" and entry == entry.lower())
