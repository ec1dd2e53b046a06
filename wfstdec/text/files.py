"""Line-oriented UTF-8 files, gzipped or not. LF ends a line, or CR in a file with no LF."""

import codecs
import gzip
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from wfstdec.errors import WfstdecError

_REMEDY = "save the file as UTF-8"
_SURROGATE = re.compile("[\ud800-\udfff]")


def is_valid_text(text: str) -> bool:
    """Returns False if `read_lines` kept bytes in it that are not UTF-8."""
    return not _SURROGATE.search(text)


def display_name(path: Path | None) -> str:
    return "standard input" if path is None else str(path)


def read_lines(path: Path | None, *, keep_invalid: bool = False) -> Iterator[str]:
    """Streams a file, or standard input, without line ends or a byte order mark.

    With `keep_invalid`, bytes that are not UTF-8 become lone surrogates, so that the caller
    can fail that line alone.
    """
    errors = "surrogateescape" if keep_invalid else "strict"
    opener = gzip.open if path and path.suffix.lower() == ".gz" else open
    number = 0
    try:
        with opener(path, "rb") if path else nullcontext(sys.stdin.buffer) as stream:
            for number, line in enumerate(stream, 1):
                if number == 1 and line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                    raise WfstdecError(
                        f"{display_name(path)}, line 1: not valid UTF-8, but UTF-16: {_REMEDY}"
                    )
                text = line.decode("utf-8-sig" if number == 1 else "utf-8", errors)
                if number == 1 and not text.endswith("\n"):  # The file has no LF at all.
                    yield from text.removesuffix("\r").split("\r")
                else:
                    yield text.removesuffix("\n").removesuffix("\r")
    except UnicodeDecodeError:
        raise WfstdecError(
            f"{display_name(path)}, line {number}: not valid UTF-8: {_REMEDY}"
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise WfstdecError(f"cannot read {display_name(path)}: {reason}") from None


def gzipped_or_not(path: Path) -> Path:
    """Returns the path or, if that is missing, its twin with or without `.gz`."""
    twin = path.with_suffix("") if path.suffix.lower() == ".gz" else Path(f"{path}.gz")
    return twin if twin.is_file() and not path.exists() else path


def count_and_checksum(path: Path, *, keep_invalid: bool = False) -> tuple[int, int]:
    """Counts a file's lines, and takes the CRC-32 of their text. It refuses an empty file."""
    count = checksum = 0
    for line in read_lines(path, keep_invalid=keep_invalid):
        count += 1
        checksum = zlib.crc32(f"{line}\n".encode(errors="surrogateescape"), checksum)
    if not count:
        raise WfstdecError(f"{path} is empty")
    return count, checksum


def require_equal_lengths(lengths: dict[str, int]) -> None:
    """Refuses line-aligned files, given by name, whose line counts differ."""
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {count}" for name, count in lengths.items())
        raise WfstdecError(f"unequal numbers of lines: {counts}")


@contextmanager
def line_writer(
    path: Path | None, inputs: Iterable[Path | None] = ()
) -> Iterator[Callable[[str], None]]:
    """Gives a function that writes lines to a file, or standard output."""
    with byte_writer(path, inputs) as stream:

        def write(line: str) -> None:
            stream().write(f"{line}\n".encode(errors="backslashreplace"))
            if not isinstance(stream(), gzip.GzipFile):
                stream().flush()

        yield write


@contextmanager
def byte_writer(
    path: Path | None, inputs: Iterable[Path | None] = ()
) -> Iterator[Callable[[], BinaryIO]]:
    """Gives a function that returns the output stream, and opens it on the first call.

    An error before the first write thus leaves an older file as it was.
    """
    require_writable(path, inputs)
    with ExitStack() as closing:

        @cache
        def stream() -> BinaryIO:
            if path is None:
                return sys.stdout.buffer
            opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
            return closing.enter_context(opener(path, "wb"))

        yield stream
        stream()  # This creates the file if nothing was written.


def require_writable(path: Path | None, inputs: Iterable[Path | None]) -> None:
    if path is None:
        return
    existing_inputs = (other for other in inputs if other and other.exists())
    if path.is_file() and any(other.samefile(path) for other in existing_inputs):
        raise WfstdecError(f"{path} is also an input: choose another output file")
    if path.is_dir():
        raise WfstdecError(f"cannot write {path}: it is a folder")
    if not path.absolute().parent.is_dir():
        raise WfstdecError(f"cannot write {path}: there is no folder {path.parent}")


def write_atomically(path: Path, content: bytes) -> None:
    temporary = path.with_name(f".{path.name}.partial")
    try:
        with temporary.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(path)
    except OSError as error:
        temporary.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def naming(origin: object) -> Iterator[None]:
    """Starts an error's message with its origin, unless it names it already."""
    try:
        yield
    except WfstdecError as error:
        if not origin or str(origin) in str(error):
            raise
        raise WfstdecError(f"{origin}: {error}") from error
