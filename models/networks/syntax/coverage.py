"""Coverage (Tu et al., 2016) and tree coverage (Chen et al., 2017a): a GRU state at each node.

Shapes: B rows, N nodes, C coverage, H hidden.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Coverage(nn.Module):
    """Updates the coverage after each step. `key` gives its term in the attention's energies."""

    def __init__(self, width: int, hidden: int, values: int, over_tree: bool) -> None:
        super().__init__()
        self.width = width
        self._over_tree = over_tree
        # A node reads its attention weight, and over a tree each child's coverage and weight.
        weight_inputs = 1 + 2 * (width + 1) if over_tree else 1
        self.key = nn.Linear(width, hidden, bias=False)
        # The GRU's input weights are in parts, so that `from_value` runs once for all steps.
        self.from_value = nn.Linear(values, 3 * width)
        self.from_state = nn.Linear(hidden, 3 * width, bias=False)
        self.from_weights = nn.Linear(weight_inputs, 3 * width, bias=False)
        self.from_coverage = nn.Linear(width, 3 * width)

    def forward(
        self, coverage: Tensor, weights: Tensor, state: Tensor, values: Tensor, children: Tensor
    ) -> Tensor:
        """Returns the next (B, N, C) coverage.

        `weights` is this step's (B, N) attention, and `state` its query. `values` come from
        `from_value`. `children` is (B, N, 2), with -1 at a leaf.
        """
        inputs = weights[..., None]
        if self._over_tree:
            from_children = _gather_children(torch.cat([coverage, inputs], -1), children)
            inputs = torch.cat([inputs, from_children], -1)
        from_inputs = values + self.from_state(state)[:, None] + self.from_weights(inputs)
        sizes = [2 * self.width, self.width]
        input_gates, input_candidate = from_inputs.split(sizes, -1)
        recurrent_gates, recurrent_candidate = self.from_coverage(coverage).split(sizes, -1)
        reset, keep = (input_gates + recurrent_gates).sigmoid().chunk(2, -1)
        candidate = (input_candidate + reset * recurrent_candidate).tanh()
        return candidate + keep * (coverage - candidate)


def _gather_children(nodes: Tensor, children: Tensor) -> Tensor:
    """Maps (B, N, D) to (B, N, 2D): the vectors of each node's children, or zeros at a leaf."""
    # Each row gains a first node of zeros, to be the child of its leaves.
    padded = F.pad(nodes, (0, 0, 1, 0))
    row_starts = padded.shape[1] * torch.arange(len(padded), device=padded.device)[:, None, None]
    gathered = padded.flatten(0, 1).index_select(0, (children + row_starts + 1).flatten())
    return gathered.view(*nodes.shape[:2], -1)
