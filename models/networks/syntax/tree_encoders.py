"""Tree-LSTMs (Tai et al., 2015) and Tree-GRUs (Chen et al., 2017a), a level of all trees at once.

Shapes: B sentences, S positions, D width. Over phrases, a sentence has 2S nodes: its positions,
and then its phrases.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wfstdec.core.tensors import where

Annotation = Mapping[str, Tensor]  # each (B, S), by the names of `features`


def _by_level(levels: Tensor, lowest: int) -> tuple[Tensor, ...]:
    """The flat indices of the nodes at each level from `lowest` up."""
    nodes = where(levels.flatten() >= lowest)
    own, order = levels.flatten()[nodes].sort(stable=True)
    return nodes[order].split(own.unique_consecutive(return_counts=True)[1].tolist())


def flat(indices: Tensor) -> Tensor:
    """(B, N) indices within sentences, as indices into all their N nodes in a row."""
    count, size = indices.shape
    return (indices + size * torch.arange(count, device=indices.device)[:, None]).flatten()


class Phrases(NamedTuple):
    left: Tensor  # (B, 2S), as are the rest
    right: Tensor
    level: Tensor  # 0 at positions and padding

    @classmethod
    def of(cls, annotation: Annotation) -> "Phrases":
        size = annotation["level"].shape[1]
        left, right = (annotation[side] for side in ("left", "right"))
        nodes = (child.where(child >= 0, size - 1 - child) for child in (left, right))
        return cls(*(F.pad(each, (size, 0)) for each in (*nodes, annotation["level"])))

    def levels(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """The flat indices of each level's phrases and of their children, from the bottom."""
        left, right = flat(self.left), flat(self.right)
        return [(own, left[own], right[own]) for own in _by_level(self.level, 1) if len(own)]


class ChildSumTreeLstm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.output_width = width
        self.from_input = nn.Linear(width, 3 * width)
        self.from_children = nn.Linear(width, 3 * width, bias=False)
        self.forget_input = nn.Linear(width, width)
        self.forget_child = nn.Linear(width, width, bias=False)

    def forward(self, states: Tensor, mask: Tensor, annotation: Annotation) -> Tensor:
        inputs, heads = states.flatten(0, 1), flat(annotation["head"])
        levels = _by_level(annotation["height"].masked_fill(~mask, -1), 0)
        order, sizes = torch.cat(levels), list(map(len, levels))
        gates = self.from_input(inputs[order]).split(sizes)
        forgets = self.forget_input(inputs[heads[order]]).split(sizes)
        # What each node has from its children: the sum of their outputs, and of their kept cells.
        gathered, outputs = inputs.new_zeros(len(inputs), 2 * self.output_width), []
        for nodes, own, forget in zip(levels, gates, forgets, strict=True):
            summed, kept = gathered.index_select(0, nodes).chunk(2, 1)
            enter, leave, update = (own + self.from_children(summed)).chunk(3, 1)
            cell = enter.sigmoid() * update.tanh() + kept
            outputs.append(output := leave.sigmoid() * cell.tanh())
            given = torch.cat([output, (forget + self.forget_child(output)).sigmoid() * cell], 1)
            gathered = gathered.index_add(0, heads[nodes], given.to(gathered.dtype))
        found = torch.cat(outputs).to(inputs.dtype)
        return torch.zeros_like(inputs).index_copy(0, order, found).view_as(states)


class _BottomUp(nn.Module):
    def combine(self, left: Tensor, right: Tensor) -> Tensor:
        raise NotImplementedError

    def upwards(self, leaves: Tensor, phrases: Phrases) -> Tensor:
        """(B, S, D) to all the nodes in a row."""
        nodes = F.pad(leaves, (0, 0, 0, leaves.shape[1])).flatten(0, 1)
        for own, left, right in phrases.levels():
            children = nodes.index_select(0, torch.cat([left, right])).chunk(2)
            nodes = nodes.index_copy(0, own, self.combine(*children).to(nodes.dtype))
        return nodes


class BinaryTreeLstm(_BottomUp):
    """The N-ary Tree-LSTM with N = 2. A node is its output, then its cell, which is 0 at a leaf."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.output_width = width
        self.gates = nn.Linear(2 * width, 5 * width)

    def combine(self, left: Tensor, right: Tensor) -> Tensor:
        (left, left_cell), (right, right_cell) = left.chunk(2, 1), right.chunk(2, 1)
        *gates, update = self.gates(torch.cat([left, right], 1)).chunk(5, 1)
        enter, leave, keep_left, keep_right = map(torch.sigmoid, gates)
        cell = enter * update.tanh() + keep_left * left_cell + keep_right * right_cell
        return torch.cat([leave * cell.tanh(), cell], 1)

    def forward(self, states: Tensor, mask: Tensor, annotation: Annotation) -> Tensor:
        nodes = self.upwards(F.pad(states, (0, self.output_width)), Phrases.of(annotation))
        return nodes[:, : self.output_width].unflatten(0, (len(states), -1))


class TreeGru(_BottomUp):
    def __init__(self, width: int, bidirectional: bool) -> None:
        super().__init__()
        self.output_width = width * (1 + bidirectional)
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
        reset_left, reset_right, keep_left, keep_right, enter = gates.chunk(5, 1)
        mixed = reset_left * self.from_left(left) + reset_right * self.from_right(right)
        return keep_left * left + keep_right * right + enter * (mixed + self.bias).tanh()

    def forward(self, states: Tensor, mask: Tensor, annotation: Annotation) -> Tensor:
        phrases = Phrases.of(annotation)
        nodes = self.upwards(states, phrases)
        if self.down:
            nodes = torch.cat([nodes, self._downwards(nodes, phrases)], 1)
        return nodes.unflatten(0, (len(states), -1))

    def _downwards(self, up: Tensor, phrases: Phrases) -> Tensor:
        count, size = phrases.level.shape
        roots = phrases.level.argmax(1) + size * torch.arange(count, device=up.device)
        down = torch.zeros_like(up).index_copy(0, roots, self.down["root"](up[roots]).to(up.dtype))
        for own, left, right in reversed(phrases.levels()):
            above, children = down.index_select(0, own), torch.cat([left, right])
            inputs = zip(("left", "right"), up.index_select(0, children).chunk(2), strict=True)
            found = torch.cat([self.down[side](child, above) for side, child in inputs])
            down = down.index_copy(0, children, found.to(up.dtype))
        return down
