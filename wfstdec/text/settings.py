"""Validated settings, from TOML files and `--set KEY=VALUE`."""

import json
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic

from wfstdec.errors import WfstdecError
from wfstdec.text.files import read_lines

Fraction = Annotated[float, pydantic.Field(ge=0, lt=1)]
# Each pattern finds a common mistake in a line of TOML, and comes with a hint.
_COMMON_MISTAKES = (
    (r"=\s*\[?\s*[“”‘’]", "its quotes must be straight ones"),
    (r'"[^"]*\\', "text with backslashes goes in single quotes"),
    (r"=\s*(True|False|TRUE|FALSE)\b", "true and false are in lower case"),
    (r"=\s*(?!true|false)[^\W\d]", "text goes in quotes"),
)


class Settings(pydantic.BaseModel):
    """A table of settings, in which an unknown key is an error."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def checked(cls, values: Mapping[str, Any], origin: object) -> Self:
        """Validates `values`. An error starts with `origin`, and names the first bad key."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            raise WfstdecError(f"{origin}: {_first_problem(error)}") from None


def _first_problem(error: pydantic.ValidationError) -> str:
    problems = error.errors()
    # A misspelt key is also a missing one; the misspelling is the cause.
    unknown = [problem for problem in problems if problem["type"] == "extra_forbidden"]
    first = (unknown or problems)[0]
    key = ".".join(map(str, first["loc"]))
    if unknown:
        hint = "" if key == key.lower() else "; keys are in lower case"
        return f"unknown key {key!r}{hint}"
    reason = first["msg"].removeprefix("Value error, ")
    return f"{key}: {reason}" if key else reason


def read_toml(path: Path) -> dict[str, Any]:
    return _parsed(path, tomllib.loads)


def read_json(path: Path) -> Any:
    return _parsed(path, json.loads)


def _parsed(path: Path, parse: Callable[[str], Any]) -> Any:
    lines = list(read_lines(path))
    try:
        return parse("\n".join(lines))
    except RecursionError:
        raise WfstdecError(f"{path}: its brackets are nested too deeply") from None
    except ValueError as error:  # It is the parser's, or Python's for a number of many digits.
        raise WfstdecError(f"{path}: {error}{_hint(str(error), lines)}") from None


def _hint(message: str, lines: list[str]) -> str:
    """Returns advice to add to a parser's message, if the line that it names has a known slip."""
    if match := re.search(r"at line (\d+)", message):
        line = lines[int(match[1]) - 1]
    elif "at end" in message:
        line = lines[-1]
    else:
        return ""
    for pattern, hint in _COMMON_MISTAKES:
        if re.search(pattern, line):
            return f"; {hint}"
    return ""


def assign(table: dict[str, Any], assignment: str) -> None:
    """Applies `A.B=VALUE` to nested tables. The value is TOML, or else a string."""
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise WfstdecError(f"--set {assignment!r}: expected KEY=VALUE")
    try:
        parsed = tomllib.loads(f"value = {text}")
    except (ValueError, RecursionError):
        parsed = {}
    # Text of several lines may parse as further keys, which would be dropped.
    value = parsed["value"] if len(parsed) == 1 else text
    *parents, last = key.strip().split(".")
    for parent in parents:
        table = table.setdefault(parent, {})
        if not isinstance(table, dict):
            raise WfstdecError(f"--set {assignment!r}: {parent} is not a table")
    table[last] = value
