"""Chooses where models run."""

import os

import torch

from wfstdec.core.processes import is_launched
from wfstdec.errors import WfstdecError


def resolve_device(name: str) -> torch.device:
    """`auto` takes a CUDA GPU if there is one. Any other name is PyTorch's.

    Under torchrun, each process of a machine takes the next GPU.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and is_launched() and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        name = f"cuda:{torch.cuda.current_device()}"
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].partition(". ")[0]
        raise WfstdecError(f"device {name!r} is not available: {reason}") from None
    return probe.device


def keeps_shapes(device: torch.device) -> bool:
    """Whether a search on this device works on all rows, and not only on the live ones.

    A CPU pays for each dead row. Any other device would pay more for finding them.
    """
    return device.type != "cpu"


def is_out_of_memory(error: BaseException | None) -> bool:
    """Looks at the error and its causes. On the CPU, only PyTorch's message tells."""
    if error is None:
        return False
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return "DefaultCPUAllocator" in str(error) or is_out_of_memory(error.__cause__)
