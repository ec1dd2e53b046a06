"""The fixed-shape stores of paths that `insertion.py` and `runs.py` share.

A state's *closure* is its beam, plus every path that was reached from there by non-terminals
alone: the part of its epsilon closure that was explored. Shapes: N rows, Z paths in a closure.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from wfstdec.core.capture import Capturable, power_of_two
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.tensors import Table


class PathSets(Capturable):
    """Holds a row of paths for each state. A path is a state of the inner predictor and a score."""

    def __init__(self, width: int, device: torch.device) -> None:
        self.histories = Table(torch.zeros(0, width, dtype=torch.long, device=device))
        self.scores = Table(torch.zeros(0, width, device=device))

    def parts(self) -> Iterable[object]:
        return self.histories, self.scores

    @property
    def width(self) -> int:
        return self.scores.rows.shape[1]


class Closures(PathSets):
    """A state's row fills up as its paths are scored. An empty row has not been searched yet."""

    def __init__(self, width: int, device: torch.device) -> None:
        super().__init__(width, device)
        self.sizes = Table(torch.zeros(0, dtype=torch.long, device=device))

    def parts(self) -> Iterable[object]:
        return *super().parts(), self.sizes

    def add_states(self, count: int) -> None:
        for table in self.histories, self.scores, self.sizes:
            table.append(table.rows.new_zeros(count, *table.rows.shape[1:]))

    def add_paths(self, states: Tensor, ranks: Tensor, histories: Tensor, scores: Tensor) -> Tensor:
        """Appends each of N paths to its state's closure, and returns those closures' sizes.

        `ranks` counts from 0 among the paths of one state, so that they get different columns.
        """
        is_path = scores > FORBIDDEN
        sizes = self.sizes.rows
        # The last column is never read, so it takes the dead rows.
        columns = (sizes[states] + ranks).masked_fill_(~is_path, self.width - 1)
        self.histories.rows[states, columns] = histories
        self.scores.rows[states, columns] = scores
        sizes.index_add_(0, states, is_path.long())
        return sizes[states]

    def reserve(self, paths: int) -> None:
        """Widens the rows, if need be, to hold this many paths and the spare last column."""
        if paths >= self.width:
            width = power_of_two(paths + 1)
            self.histories.widen(width)
            self.scores.widen(width)

    def paths(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the (N, Z) histories and scores. Padding has history 0, which is always valid."""
        is_empty = torch.arange(self.width, device=states.device) >= self.sizes.rows[states, None]
        histories = self.histories.rows.index_select(0, states)
        scores = self.scores.rows.index_select(0, states)
        return histories.masked_fill_(is_empty, 0), scores.masked_fill_(is_empty, FORBIDDEN)
