"""Decides whether a Triton kernel may run, by trying it once against its portable twin.

Triton compiles a kernel for each variant: its types and its compile-time arguments. A trial
compiles one variant, so no compiler has to run later, while a CUDA graph is being captured.
"""

import importlib.util
import logging
import os
import threading
from collections.abc import Callable, Hashable
from functools import cache

import torch

_log = logging.getLogger("wfstdec")


def has_triton(device: torch.device) -> bool:
    """Whether Triton serves this device. With `TRITON_INTERPRET=1` it serves the CPU, slowly."""
    if os.environ.get("WFSTDEC_PORTABLE") == "1":
        return False
    is_interpreted = device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
    return (device.type == "cuda" or is_interpreted) and _is_installed()


@cache
def _is_installed() -> bool:
    return importlib.util.find_spec("triton") is not None


def _is_capturing(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


class Trials:
    """The trials of one kernel. `compare` takes a device and a variant, and raises on a fault."""

    def __init__(self, name: str, compare: Callable[..., None]) -> None:
        self._name = name
        self._compare = compare
        self._passed: set[Hashable] = set()
        self._has_failed = False
        self._lock = threading.Lock()

    def passes(self, device: torch.device, *variant: Hashable) -> bool:
        """After one failure, no variant passes. During a capture, a new one does not pass yet."""
        key = (device, variant)
        if not self._has_failed and key not in self._passed and not _is_capturing(device):
            with self._lock:
                self._try(device, variant)
        return key in self._passed and not self._has_failed

    def _try(self, device: torch.device, variant: tuple[Hashable, ...]) -> None:
        if self._has_failed:
            # It failed in another thread, which has warned already.
            return
        try:
            self._compare(device, *variant)
        except torch.OutOfMemoryError:
            # That is no fault of the kernel's, and a smaller batch will try it again.
            raise
        except Exception as error:
            # Triton's errors share no type: it may lack a C compiler, or not know this GPU.
            self._has_failed = True
            reason = " ".join(str(error).split())[-300:]
            _log.warning(
                "the Triton kernel for %s failed its trial, so a slower one is used (%s: %s)",
                self._name,
                type(error).__name__,
                reason,
            )
        else:
            self._passed.add((device, variant))
