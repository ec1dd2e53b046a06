"""Keeps compiled transducers on disk, under a hash of what they were built from."""

import hashlib
import logging
import os
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import safetensors.torch
from torch import Tensor

_log = logging.getLogger("wfstdec")
_CHECKSUM_SIZE = 4


def cache_folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "wfstdec"
    return Path(os.environ.get("WFSTDEC_CACHE") or shared).expanduser()


def cached(inputs: object, build: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
    """`repr(inputs)` must determine the result. A missing or damaged file is built again."""
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]
    try:
        path = cache_folder() / f"{digest}.cache"
    except RuntimeError:
        _log.warning("warning: cannot cache, as there is no home folder; set WFSTDEC_CACHE")
        return build()
    with suppress(OSError):
        stored = path.read_bytes()
        content = stored[:-_CHECKSUM_SIZE]
        if content and stored.endswith(_checksum(content)):
            return safetensors.torch.load(content)
    tensors = build()
    content = safetensors.torch.save(tensors)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            partial = Path(folder) / path.name
            partial.write_bytes(content + _checksum(content))
            partial.replace(path)
    except OSError as error:
        _log.warning(f"warning: cannot cache in {path.parent}: {error.strerror}; set WFSTDEC_CACHE")
    return tensors


def _checksum(content: bytes) -> bytes:
    """It covers the header too, since a damaged type or shape would load without an error."""
    return zlib.crc32(content).to_bytes(_CHECKSUM_SIZE)
