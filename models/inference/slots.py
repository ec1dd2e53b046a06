"""A paged cache for a decoder. A slot holds one token's keys and values, and its prefix's slots.

Hypotheses share the slots of their common prefix, so nothing is copied when a beam is reordered.
A sweep frees the slots that no live hypothesis needs, as a garbage collector would.
Shapes: N rows, T positions.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable

import torch
from torch import Tensor

from wfstdec.core.capture import STEPS_RESERVED, Capacity, Capturable, at_least
from wfstdec.models.inference.linear import Linear

# A sweep reads every state, so it waits until the slots in use have grown by this factor.
_GROWTH_BETWEEN_SWEEPS = 1.25
# With fixed shapes, a sweep also waits until this share of the pool is in use.
_FILL_BEFORE_SWEEP = 0.8


class SlotPool(Capturable):
    """Hands out the slots of a paged cache, and frees those that no prefix needs.

    The first `reserved` slots belong to no prefix, and are never freed.
    """

    def __init__(self, device: torch.device, reserved: int = 0) -> None:
        # (slots, T): the block table of each slot's prefix, which ends with the slot itself.
        self.paths = torch.zeros(reserved, 0, dtype=torch.int32, device=device)
        self.stores: dict[Hashable, Tensor] = {}
        self._reserved = reserved
        self._slots = Capacity(reserved, self._add_slots)
        self._positions = Capacity(0, self._add_positions)
        # Every slot is listed here, and those in use come first, up to the cursor.
        self._order = torch.arange(reserved, device=device)
        self._cursor = torch.full((1,), reserved, device=device)
        self._sweep_at = 0.0

    def allocate(self, parents: Tensor, positions: Tensor) -> Tensor:
        """Returns a free slot to follow each parent slot. At position 0 the parent is ignored."""
        count = len(parents)
        self._slots.take(count)
        if self.is_fixed:
            # No call can go more than one position further than the calls before it.
            self._positions.take(1)
        else:
            self._positions.take(max(int(positions.max()) + 1 - self._positions.used, 0))
        free = torch.arange(count, device=parents.device) + self._cursor
        slots = self._order.index_select(0, free)
        self._cursor += count
        paths = self.paths.index_select(0, parents.clamp(min=0))
        paths.scatter_(1, positions[:, None], slots[:, None].int())
        self.paths.index_copy_(0, slots, paths)
        return slots

    def store(self, name: Hashable, width: int) -> Tensor:
        """Returns the float32 store of that name, for a kernel to write to."""
        if name not in self.stores:
            self.stores[name] = self.paths.new_empty(self._slots.size, width, dtype=torch.float32)
        return self.stores[name]

    def write(self, name: Hashable, slots: Tensor, rows: Tensor) -> Tensor:
        """Writes a row to each slot in the store of that name, and returns the whole store."""
        if name not in self.stores:
            self.stores[name] = rows.new_empty(self._slots.size, *rows.shape[1:])
        return self.stores[name].index_copy_(0, slots, rows)

    @property
    def needs_sweep(self) -> bool:
        return self._slots.used > self._sweep_at

    def sweep(self, slots: Tensor, positions: Tensor) -> Tensor:
        """Frees all but these slots and their prefixes. Returns which slots were kept."""
        size = self._slots.size
        kept = torch.arange(size, device=slots.device) < self._reserved
        on_path = torch.arange(self.paths.shape[1], device=slots.device) <= positions[:, None]
        listed = self.paths.index_select(0, slots).where(on_path, slots[:, None])
        kept.index_fill_(0, listed.flatten(), True)
        # The sort puts the kept slots first.
        self._order[:size] = (~kept).byte().argsort(stable=True)
        self._cursor.copy_(kept.sum())
        longest = positions.max() if len(positions) else positions.new_zeros(())
        # Both numbers come from the device in one wait.
        self._slots.used, last_position = torch.stack([self._cursor[0], longest]).tolist()
        self._positions.used = last_position + 1
        self._plan_sweep()
        return kept

    def parts(self) -> Iterable[object]:
        tensors = self.paths, self._order, self._cursor, *self.stores.values()
        return *tensors, self._slots, self._positions

    def fix_shapes(self, rows: int) -> None:
        super().fix_shapes(rows)
        self._slots.reserve(rows * STEPS_RESERVED - self._slots.used)
        self._positions.reserve(STEPS_RESERVED)
        self._plan_sweep()

    def _plan_sweep(self) -> None:
        self._sweep_at = self._slots.used * _GROWTH_BETWEEN_SWEEPS
        if self.is_fixed:
            # A sweep waits for the device, where memory costs the same whether it is used or not.
            self._sweep_at = max(self._sweep_at, self._slots.size * _FILL_BEFORE_SWEEP)

    def _add_slots(self, size: int) -> None:
        old_size = self._slots.size
        self.paths = at_least(self.paths, size)
        self._order = at_least(self._order, size)
        self._order[old_size:size] = torch.arange(old_size, size, device=self._order.device)
        for name, store in self.stores.items():
            if len(store) < size:
                # The new slots are left unwritten, so that they take no memory until they are used.
                self.stores[name] = store.new_empty(size, *store.shape[1:])
                self.stores[name][: len(store)] = store

    def _add_positions(self, size: int) -> None:
        self.paths = at_least(self.paths, size, axis=1)


class Stepper(Capturable, ABC):
    """Runs a decoder over one batch of sources, a token at a time."""

    pool: SlotPool
    head: Linear  # from an output vector to logits

    @property
    def can_capture(self) -> bool:
        return False

    @abstractmethod
    def step(self, slots: Tensor, tokens: Tensor, positions: Tensor, sentences: Tensor) -> Tensor:
        """Reads each token into its new slot, and gives the (N, W) output vectors."""
