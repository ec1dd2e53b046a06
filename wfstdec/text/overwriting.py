"""Refuses an output that would destroy what a command reads without being given its name."""

import os
import re
import stat
from pathlib import Path

from wfstdec.errors import WfstdecError

STDIN, STDOUT = 0, 1
# Of our own models, and of Hugging Face's.
_MODEL_FILE = re.compile(
    r"(\w*config|forms|tokenizer|\w*vocab|added_tokens|special_tokens_map|.*\.index)\.json"
    r"|(recipe|progress)\.json|log\.jsonl|(merges|vocab)\.txt|pytorch_model.*\.bin|.*\.(safetensors|model|spm)"
)


def identity(file: Path | int) -> tuple[int, int] | None:
    """The same for every link to a file, and every stream open on it. None for all else."""
    try:
        found = os.stat(file)  # noqa: PTH116 (it may be a descriptor)
    except (OSError, ValueError):
        return None
    return (found.st_dev, found.st_ino) if stat.S_ISREG(found.st_mode) else None


def check_output(path: Path) -> None:
    if not (own := identity(path)):
        return
    if own == identity(STDIN):
        raise WfstdecError(f"{path} is also an input: choose another output file")
    if _MODEL_FILE.fullmatch(path.name) and (path.parent / "config.json").is_file():
        raise WfstdecError(f"{path} is part of a model: choose another output file")


def check_input(path: Path | None) -> None:
    """A command that streams would read its own output for ever."""
    if (own := identity(path or STDIN)) and own == identity(STDOUT):
        raise WfstdecError("standard output is also an input: choose another output file")
