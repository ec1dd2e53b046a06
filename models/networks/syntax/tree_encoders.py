"""Tree-LSTMs (Tai et al., 2015) and Tree-GRUs (Chen et al., 2017a), a level of all trees at once.

Shapes: B sentences, S positions, D width. Over phrases, a sentence has 2S nodes: its positions,
and then its phrases.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wfstdec.core.tensors import true_indices

Annotation = Mapping[str, Tensor]  # a (B, S) tensor for each of `features.feature_names`


def _by_level(levels: Tensor, lowest: int) -> tuple[Tensor, ...]:
    """Returns the flat indices of the nodes at each level from `lowest` up."""
    nodes = true_indices(levels.flatten() >= lowest)
    sorted_levels, order = levels.flatten()[nodes].sort(stable=True)
    _, counts = sorted_levels.unique_consecutive(return_counts=True)
    return nodes[order].split(counts.tolist())


def flat_indices(indices: Tensor) -> Tensor:
    """Turns (B, N) indices within sentences into indices of the batch's B * N nodes."""
    batch_size, node_count = indices.shape
    offsets = node_count * torch.arange(batch_size, device=indices.device)
    return (indices + offsets[:, None]).flatten()


class Phrases(NamedTuple):
    """The binary trees of a batch. Each field is (B, 2S), and a child is the index of a node."""

    left: Tensor
    right: Tensor
    level: Tensor  # 0 at positions and padding

    @classmethod
    def of(cls, annotation: Annotation) -> "Phrases":
        length = annotation["level"].shape[1]

        def as_nodes(children: Tensor) -> Tensor:
            """The features give phrase m as -1 - m, and it is node S + m."""
            return children.where(children >= 0, length - 1 - children)

        fields = as_nodes(annotation["left"]), as_nodes(annotation["right"]), annotation["level"]
        return cls(*(F.pad(field, (length, 0)) for field in fields))

    def levels(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Returns the flat indices of each level's phrases and their children, from the bottom."""
        left = flat_indices(self.left)
        right = flat_indices(self.right)
        levels = _by_level(self.level, 1)
        return [(parents, left[parents], right[parents]) for parents in levels if len(parents)]


class ChildSumTreeLstm(nn.Module):
    """The Tree-LSTM over dependencies, in which a node may have any number of children."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.output_width = width
        self.from_input = nn.Linear(width, 3 * width)
        self.from_children = nn.Linear(width, 3 * width, bias=False)
        self.forget_input = nn.Linear(width, width)
        self.forget_child = nn.Linear(width, width, bias=False)

    def forward(self, states: Tensor, mask: Tensor, annotation: Annotation) -> Tensor:
        inputs = states.flatten(0, 1)
        heads = flat_indices(annotation["head"])
        levels = _by_level(annotation["height"].masked_fill(~mask, -1), 0)
        order = torch.cat(levels)
        level_sizes = [len(nodes) for nodes in levels]
        # The inputs' terms do not depend on lower levels, so they are computed for all at once.
        # A child's forget gate reads its head's input.
        gate_terms = self.from_input(inputs[order]).split(level_sizes)
        forget_terms = self.forget_input(inputs[heads[order]]).split(level_sizes)
        # Each node collects the sum of its children's outputs, and that of their gated cells.
        child_sums = inputs.new_zeros(len(inputs), 2 * self.output_width)
        outputs = []
        for nodes, gate_term, forget_term in zip(levels, gate_terms, forget_terms, strict=True):
            child_outputs, child_cells = child_sums.index_select(0, nodes).chunk(2, 1)
            gates = gate_term + self.from_children(child_outputs)
            input_gate, output_gate, candidate = gates.chunk(3, 1)
            cell = input_gate.sigmoid() * candidate.tanh() + child_cells
            output = output_gate.sigmoid() * cell.tanh()
            outputs.append(output)
            forget_gate = (forget_term + self.forget_child(output)).sigmoid()
            for_heads = torch.cat([output, forget_gate * cell], 1)
            child_sums = child_sums.index_add(0, heads[nodes], for_heads.to(child_sums.dtype))
        by_level = torch.cat(outputs).to(inputs.dtype)
        return torch.zeros_like(inputs).index_copy(0, order, by_level).view_as(states)


class _BottomUp(nn.Module):
    """An encoder of binary trees, in which a phrase's state is made of its two children's."""

    def combine(self, left: Tensor, right: Tensor) -> Tensor:
        raise NotImplementedError

    def upwards(self, leaves: Tensor, phrases: Phrases) -> Tensor:
        """Maps the (B, S, D) leaves to the states of all B * 2S nodes."""
        nodes = F.pad(leaves, (0, 0, 0, leaves.shape[1])).flatten(0, 1)
        for parents, left, right in phrases.levels():
            children = nodes.index_select(0, torch.cat([left, right])).chunk(2)
            nodes = nodes.index_copy(0, parents, self.combine(*children).to(nodes.dtype))
        return nodes


class BinaryTreeLstm(_BottomUp):
    """The N-ary Tree-LSTM with N = 2. A node is its output, then its cell, which is 0 at a leaf."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.output_width = width
        self.gates = nn.Linear(2 * width, 5 * width)

    def combine(self, left: Tensor, right: Tensor) -> Tensor:
        left_output, left_cell = left.chunk(2, 1)
        right_output, right_cell = right.chunk(2, 1)
        *gates, candidate = self.gates(torch.cat([left_output, right_output], 1)).chunk(5, 1)
        input_gate, output_gate, forget_left, forget_right = map(torch.sigmoid, gates)
        cell = input_gate * candidate.tanh() + forget_left * left_cell + forget_right * right_cell
        return torch.cat([output_gate * cell.tanh(), cell], 1)

    def forward(self, states: Tensor, mask: Tensor, annotation: Annotation) -> Tensor:
        nodes = self.upwards(F.pad(states, (0, self.output_width)), Phrases.of(annotation))
        return nodes[:, : self.output_width].unflatten(0, (len(states), -1))


class TreeGru(_BottomUp):
    """A GRU over binary trees.

    If it is bidirectional, a node is its upward state and then its downward one.
    """

    def __init__(self, width: int, bidirectional: bool) -> None:
        super().__init__()
        self.output_width = 2 * width if bidirectional else width
        self.gates = nn.Linear(2 * width, 5 * width)
        self.from_left = nn.Linear(width, width, bias=False)
        self.from_right = nn.Linear(width, width, bias=False)
        self.bias = nn.Parameter(torch.zeros(width))
        # The three update gates start near a third, or states would grow with a tree's height.
        nn.init.constant_(self.gates.bias[2 * width :], -0.7)
        sides = ("root", "left", "right") if bidirectional else ()
        self.down = nn.ModuleDict({side: nn.GRUCell(width, width) for side in sides})

    def combine(self, left: Tensor, right: Tensor) -> Tensor:
        gates = self.gates(torch.cat([left, right], 1)).sigmoid()
        reset_left, reset_right, keep_left, keep_right, input_gate = gates.chunk(5, 1)
        summed = reset_left * self.from_left(left) + reset_right * self.from_right(right)
        return keep_left * left + keep_right * right + input_gate * (summed + self.bias).tanh()

    def forward(self, states: Tensor, mask: Tensor, annotation: Annotation) -> Tensor:
        phrases = Phrases.of(annotation)
        nodes = self.upwards(states, phrases)
        if self.down:
            nodes = torch.cat([nodes, self._downwards(nodes, phrases)], 1)
        return nodes.unflatten(0, (len(states), -1))

    def _downwards(self, up: Tensor, phrases: Phrases) -> Tensor:
        """A node's GRU reads its upward state, and starts from its parent's downward one."""
        batch_size, node_count = phrases.level.shape
        roots = phrases.level.argmax(1) + node_count * torch.arange(batch_size, device=up.device)
        down = torch.zeros_like(up).index_copy(0, roots, self.down["root"](up[roots]).to(up.dtype))
        for parents, left, right in reversed(phrases.levels()):
            parent_down = down.index_select(0, parents)
            children = torch.cat([left, right])
            left_up, right_up = up.index_select(0, children).chunk(2)
            left_down = self.down["left"](left_up, parent_down)
            right_down = self.down["right"](right_up, parent_down)
            down = down.index_copy(0, children, torch.cat([left_down, right_down]).to(up.dtype))
        return down
