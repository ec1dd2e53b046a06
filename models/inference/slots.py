"""A pool of slots. Each holds what a model made of one token, and the slots of its prefix.

Shapes: N rows, T positions.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable

import torch
from torch import Tensor
from torch.nn import functional as F

from wfstdec.core.tensors import where
from wfstdec.models.inference.linear import Linear


class SlotPool:
    """The first `reserved` slots belong to no prefix, and are never freed."""

    def __init__(self, device: torch.device, reserved: int = 0) -> None:
        self.paths = torch.zeros(reserved, 16, dtype=torch.long, device=device)  # (slots, T)
        self.stores: dict[Hashable, Tensor] = {}
        self._free = self.paths.new_zeros(0)
        self._reserved = reserved

    def allocate(self, parents: Tensor, positions: Tensor) -> Tensor:
        """A new slot after each parent, which is ignored at position 0."""
        count, size = len(parents), len(self.paths)
        if (length := int(positions.max()) + 1) > self.paths.shape[1]:
            self.paths = F.pad(self.paths, (0, length))
        if count > len(self._free):
            extra = max(size, count, min(16 * count, 2048))
            self.paths = F.pad(self.paths, (0, 0, 0, extra))
            for name, old in self.stores.items():
                self.stores[name] = old.new_empty(size + extra, *old.shape[1:])
                self.stores[name][:size] = old
            added = torch.arange(size, size + extra, device=parents.device)
            self._free = torch.cat([self._free, added])
        slots, self._free = self._free[:count], self._free[count:]
        paths = self.paths.index_select(0, parents.clamp(min=0))
        self.paths.index_copy_(0, slots, paths.scatter_(1, positions[:, None], slots[:, None]))
        return slots

    def write(self, name: Hashable, slots: Tensor, rows: Tensor) -> Tensor:
        """Returns the whole store of that name."""
        if name not in self.stores:
            self.stores[name] = rows.new_empty(len(self.paths), *rows.shape[1:])
        return self.stores[name].index_copy_(0, slots, rows)

    def free_all_but(self, slots: Tensor, positions: Tensor) -> Tensor:
        """Keeps these slots and their prefixes. Returns which slots were kept."""
        kept = torch.arange(len(self.paths), device=slots.device) < self._reserved
        on_path = torch.arange(self.paths.shape[1], device=slots.device) <= positions[:, None]
        kept[self.paths[slots][on_path]] = True
        self._free = where(~kept)
        return kept


class Stepper(ABC):
    """Runs a decoder over one batch of sources, a token at a time."""

    pool: SlotPool
    head: Linear  # from an output vector to logits

    @abstractmethod
    def step(self, slots: Tensor, tokens: Tensor, positions: Tensor, sentences: Tensor) -> Tensor:
        """Reads each token into its new slot, and gives the (N, W) output vectors."""
