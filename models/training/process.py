"""Settings of the whole process that make training on a CPU faster."""

import ctypes
import platform

import torch

# These are the numbers of `mallopt`'s parameters, and the most that the second may be.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_LARGEST_BLOCK = 2**25


def prepare_process(threads: int | None) -> None:
    # Denormal numbers are very slow on a CPU, and too small to matter.
    torch.set_flush_denormal(True)
    if threads:
        torch.set_num_threads(threads)
    # glibc would give a batch's logits back to the system, and fault in their pages again for the
    # next batch. For a small model that is a fifth of the time.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, _LARGEST_BLOCK)
        libc.mallopt(_TRIM_THRESHOLD, 8 * _LARGEST_BLOCK)
