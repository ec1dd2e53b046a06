"""Coverage (Tu et al., 2016) and tree coverage (Chen et al., 2017a): a GRU state at each node.

Shapes: B rows, N nodes, C coverage, H hidden.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Coverage(nn.Module):
    def __init__(self, width: int, hidden: int, values: int, over_tree: bool) -> None:
        super().__init__()
        self.width, self._over_tree = width, over_tree
        self.key = nn.Linear(width, hidden, bias=False)
        # A GRU's input weights, in parts, since a node's own value serves every step.
        self.from_value = nn.Linear(values, 3 * width)
        self.from_state = nn.Linear(hidden, 3 * width, bias=False)
        self.from_weights = nn.Linear(1 + 2 * (width + 1) * over_tree, 3 * width, bias=False)
        self.from_coverage = nn.Linear(width, 3 * width)

    def forward(
        self, coverage: Tensor, weights: Tensor, state: Tensor, values: Tensor, children: Tensor
    ) -> Tensor:
        """The next (B, N, C). `values` come from `from_value`. `children` is (B, N, 2), with -1
        at a leaf."""
        inputs = weights[..., None]
        if self._over_tree:
            both = torch.cat([coverage, inputs], -1)
            # Each row gains a first node of zeros, to be the child of its leaves.
            both = F.pad(both, (0, 0, 1, 0))
            starts = both.shape[1] * torch.arange(len(both), device=both.device)[:, None, None]
            below = both.flatten(0, 1).index_select(0, (children + starts + 1).flatten())
            inputs = torch.cat([inputs, below.view(*weights.shape, -1)], -1)
        given = values + self.from_state(state)[:, None] + self.from_weights(inputs)
        sizes = [2 * self.width, self.width]
        (gates, new), (own_gates, old) = (
            given.split(sizes, -1),
            self.from_coverage(coverage).split(sizes, -1),
        )
        reset, keep = (gates + own_gates).sigmoid().chunk(2, -1)
        update = (new + reset * old).tanh()
        return update + keep * (coverage - update)
