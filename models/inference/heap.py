"""Gives the memory that loading a model has freed back to the system."""

import ctypes
import platform


def trim_heap() -> None:
    """glibc keeps the holes that a checkpoint's tensors leave between their packed copies."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
