"""Keeps two jobs from writing one folder."""

from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from wfstdec.errors import WfstdecError

LOCK_FILE = ".lock"


def lock_folder(folder: Path, refusal: str) -> AbstractContextManager[object]:
    """Makes the folder and takes its lock at once. Leaving the returned context releases it.

    If another job holds the lock, it raises an error whose message is `refusal`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise WfstdecError(refusal) from None
