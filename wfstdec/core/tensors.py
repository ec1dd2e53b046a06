"""Bookkeeping on tensors, for tables that grow and for rows in groups of unequal size."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from wfstdec.core.capture import STEPS_RESERVED, Capacity, Capturable, at_least


class Table(Capturable):
    """Rows that are appended in bulk, and addressed by their numbers.

    If shapes are fixed, `rows` is the whole store, and the numbers come from the device's count.
    """

    def __init__(self, rows: Tensor) -> None:
        self._store = rows
        self._capacity = Capacity(len(rows), self._grow)
        self.rows = rows

    def __len__(self) -> int:
        return self._capacity.used

    def append(self, rows: Tensor) -> Tensor:
        """Returns the new rows' numbers."""
        start = len(self)
        self._capacity.take(len(rows))
        if self.is_fixed:
            numbers = torch.arange(len(rows), device=rows.device) + self._count
            self._store.index_copy_(0, numbers, rows)
            self._count += len(rows)
            return numbers
        self.rows = self._store[: len(self)]
        self.rows[start:] = rows
        return torch.arange(start, len(self), device=rows.device)

    def widen(self, width: int) -> None:
        """Adds columns of zeros, if there are fewer."""
        self._set_store(at_least(self._store, width, axis=1))

    def parts(self) -> Iterable[object]:
        return (self._store, self._count, self._capacity) if self.is_fixed else ()

    def fix_shapes(self, rows: int) -> None:
        super().fix_shapes(rows)
        self._count = torch.full((1,), len(self), device=self._store.device)
        self._capacity.reserve(rows * STEPS_RESERVED)
        self.rows = self._store

    def _grow(self, size: int) -> None:
        self._set_store(at_least(self._store, size))

    def _set_store(self, store: Tensor) -> None:
        self._store = store
        self.rows = store if self.is_fixed else store[: len(self)]


class DistinctRows(Table):
    """Gives equal rows of integers the same number."""

    def __init__(self, width: int, device: torch.device) -> None:
        super().__init__(torch.zeros(0, width, dtype=torch.long, device=device))
        self._numbers: dict[tuple[int, ...], int] = {}

    def numbers(self, rows: Tensor) -> Tensor:
        """Returns each row's number, and adds the rows that the table lacks."""
        known = self._numbers
        listed = [known.setdefault(tuple(row), len(known)) for row in rows.tolist()]
        numbers = rows.new_tensor(listed)
        self.append(rows.new_empty(len(known) - len(self), rows.shape[1]))
        self.rows[numbers] = rows
        return numbers


def true_indices(mask: Tensor) -> Tensor:
    """The indices at which a vector is true."""
    return mask.nonzero().squeeze(1)


def spans(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Concatenates ranges. Returns which range each element is from, and the elements.

    Starts [10, 20] with counts [2, 3] give [0, 0, 1, 1, 1] and [10, 11, 20, 21, 22].
    """
    owners = torch.repeat_interleave(counts)
    shifts = starts - counts.cumsum(0) + counts
    return owners, torch.arange(len(owners), device=starts.device) + shifts[owners]


def ranks_in_groups(sorted_groups: Tensor) -> Tensor:
    """Counts from 0 within each run of equal values: [4, 4, 7, 7, 7] gives [0, 1, 0, 1, 2]."""
    firsts = torch.searchsorted(sorted_groups, sorted_groups)
    return torch.arange(len(firsts), device=firsts.device) - firsts


def best_in_groups(groups: Tensor, scores: Tensor, count: int) -> Tensor:
    """The indices of each group's `count` best rows, by group and then best first."""
    by_score = scores.argsort(descending=True, stable=True)
    sorted_groups, order = groups[by_score].sort(stable=True)
    return by_score[order[ranks_in_groups(sorted_groups) < count]]


def best_of_equals(columns: Sequence[Tensor], scores: Tensor) -> Tensor:
    """The index of the best of each set of rows that agree in all the columns."""
    groups = torch.zeros_like(columns[0])
    if len(scores):
        for column in columns:
            lowest, highest = column.aminmax()
            # The groups are renumbered after each column, so that the keys cannot overflow.
            keys = groups * (highest - lowest + 1) + column
            _, groups = keys.unique(return_inverse=True)
    return best_in_groups(groups, scores, 1)


def group_maxima(groups: Tensor, scores: Tensor, size: int) -> Tensor:
    """Each group's best score, or minus infinity where it is empty."""
    return scores.new_full((size,), -torch.inf).scatter_reduce_(0, groups, scores, "amax")


def update_row_maxima(maxima: Tensor, groups: Tensor, rows: Tensor) -> None:
    """Raises each group's row of `maxima` to the largest of that group's rows, in place."""
    maxima.scatter_reduce_(0, groups[:, None].expand_as(rows), rows, "amax")
