"""Lets a step of the search keep fixed shapes, so that a GPU can replay it as a CUDA graph.

A CPU works only on the rows that are live. A GPU would have to tell the host how many there are,
so there every row is worked on, and the results of the dead ones are ignored. A "wait", here and
elsewhere, is such a synchronisation of the host with the device.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# Calls a function of tensors with its arguments, or replays a graph of it.
Run = Callable[..., Any]
# Stores are sized for this many steps before a batch starts, and grow if it takes more.
STEPS_RESERVED = 32


def run_eagerly(function: Callable[..., Any], *inputs: Any) -> Any:
    return function(*inputs)


class Capturable:
    """Something that belongs to one batch, and that a step of fixed shape may use.

    Once its shapes are fixed, the methods that a step calls never wait for the device, and change
    nothing but its `parts`.
    """

    is_fixed = False

    @property
    def can_capture(self) -> bool:
        return True

    def parts(self) -> Iterable[object]:
        """The batch's tensors and capacities that a step uses, and whatever else holds any.

        A tensor may be padded with zeros along any axis whose size varies between batches.
        """
        return ()

    def fix_shapes(self, rows: int) -> None:
        """Switches to fixed shapes. `rows` is the number of hypotheses in a step."""
        self.is_fixed = True

    def live_rows(self, is_live: Tensor) -> Tensor:
        """The rows to work on: the live ones or, if shapes are fixed, all."""
        if self.is_fixed:
            return torch.arange(len(is_live), device=is_live.device)
        return is_live.nonzero().squeeze(1)

    def may_have_any(self, mask: Tensor) -> bool:
        """Whether any of the mask may be set. With fixed shapes it says yes, to avoid a wait."""
        return self.is_fixed or bool(mask.any())


class Capacity:
    """Counts on the host how much of a store is in use, and has it grown before it is full."""

    def __init__(self, size: int, grow: Callable[[int], None]) -> None:
        self.used = size
        self.size = size
        # The store holds this object, so a strong reference to its method would make a cycle. That
        # would keep a batch's memory until the next full garbage collection.
        self._grow = weakref.WeakMethod(grow)

    def reserve(self, count: int) -> None:
        """Makes room for `count` more entries, without counting them as used."""
        if self.used + count > self.size:
            size = power_of_two(self.used + count)
            grow = self._grow()
            assert grow
            grow(size)
            self.size = size

    def take(self, count: int) -> None:
        self.reserve(count)
        self.used += count


def all_parts(whole: object) -> Iterator[object]:
    yield whole
    if isinstance(whole, Capturable):
        for part in whole.parts():
            yield from all_parts(part)


def can_capture(whole: object) -> bool:
    """Whether every part can be captured. An unknown one, such as a user's scorer, cannot."""
    return all(
        part.can_capture if isinstance(part, Capturable) else isinstance(part, Tensor | Capacity)
        for part in all_parts(whole)
    )


def power_of_two(count: int) -> int:
    """Rounds `count` up to a power of two."""
    return 1 << max(count - 1, 0).bit_length()


def at_least(tensor: Tensor, size: int, axis: int = 0) -> Tensor:
    """The tensor itself if that axis is long enough, or else a copy that is padded with zeros."""
    missing = size - tensor.shape[axis]
    if missing <= 0:
        return tensor
    later_axes = tensor.dim() - 1 - axis
    return F.pad(tensor, (0, 0) * later_axes + (0, missing))


def upload(values: Sequence[Any] | Tensor, device: torch.device) -> Tensor:
    """Copies integers, or a tensor on the host, to a device without waiting for it."""
    if not isinstance(values, Tensor):
        values = torch.tensor(values, dtype=torch.long)
    return values.to(device, non_blocking=True)
