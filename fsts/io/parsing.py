"""The errors and the numbers that the readers of text formats share."""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wfstdec.errors import WfstdecError
from wfstdec.limits import LARGEST_SCORE

NumberedLines = list[tuple[int, str]]


def line_error(path: Path, line: int, reason: str) -> WfstdecError:
    return WfstdecError(f"{path}, line {line}: {reason}")


@contextmanager
def naming_read_errors(path: Path) -> Iterator[None]:
    """Turns a failure to read or decompress the file into an error that names it."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise WfstdecError(f"cannot read {path}: {reason}") from None


def parse_score(field: str) -> float:
    """Raises `ValueError` unless the field is a number below `LARGEST_SCORE`."""
    value = float(field)
    if not value < LARGEST_SCORE:
        raise ValueError(field)
    return value


def float_or_nan(field: str | bytes) -> float:
    try:
        return float(field)
    except ValueError:
        return math.nan


def logarithm(probability: float) -> float:
    return math.log(probability) if probability else -math.inf
