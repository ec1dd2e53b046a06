"""Says how to get pynini, for which pip has no wheel on most platforms."""

from collections.abc import Iterator
from contextlib import contextmanager

from wfstdec.errors import WfstdecError

# The last two fail if they cannot find OpenFst's libraries.
_MODULES = ("pynini", "pywrapfst", "_pynini", "_pywrapfst")


class MissingPyniniError(WfstdecError, ImportError):
    pass


@contextmanager
def needing_pynini() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        if error.name not in _MODULES:
            raise
        raise MissingPyniniError(
            f"cannot import pynini ({error}): install it with `conda install -c conda-forge pynini`"
        ) from None
