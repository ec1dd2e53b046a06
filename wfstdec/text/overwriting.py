"""Refuses an output that would destroy what a command reads without being given its name."""

import os
import re
import stat
from pathlib import Path

from wfstdec.errors import WfstdecError

STDIN = 0
STDOUT = 1
# These are the files of our own models, and of Hugging Face's.
_MODEL_FILE = re.compile(
    r"(\w*config|forms|tokenizer|\w*vocab|added_tokens|special_tokens_map|.*\.index)\.json"
    r"|(recipe|progress)\.json|log\.jsonl|(merges|vocab)\.txt|pytorch_model.*\.bin|.*\.(safetensors|model|spm)"
)


def identity(file: Path | int) -> tuple[int, int] | None:
    """Returns a regular file's device and inode, which its links and open streams all share."""
    try:
        status = os.stat(file)  # noqa: PTH116 (it may be a descriptor)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def check_output(path: Path) -> None:
    output = identity(path)
    if output is None:
        return
    if output == identity(STDIN):
        raise WfstdecError(f"{path} is also an input: choose another output file")
    if _MODEL_FILE.fullmatch(path.name) and (path.parent / "config.json").is_file():
        raise WfstdecError(f"{path} is part of a model: choose another output file")


def check_input(path: Path | None) -> None:
    """A command that streams would read its own output for ever."""
    input_file = identity(path or STDIN)
    if input_file and input_file == identity(STDOUT):
        raise WfstdecError("standard output is also an input: choose another output file")
