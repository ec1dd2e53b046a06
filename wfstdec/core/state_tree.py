"""The prefix tree whose nodes are the states of an ensemble."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.tensors import Table

_PARENT, _TOKEN, _MEMBERS = 0, 1, 2


class TreePath(NamedTuple):
    states: list[int]  # from the root on
    tokens: list[int]  # between the states


class StateTree(Table):
    """A node's row holds its parent, its last token, and then a state of each member.

    The roots come first, so 0 is always a state. A root's parent and token are -1.
    """

    def __init__(self, roots: Tensor, member_roots: Sequence[Tensor]) -> None:
        absent = torch.full_like(roots, -1)
        super().__init__(torch.stack([absent, absent, *member_roots], 1))
        self._root_count = len(roots)

    def add(self, parents: Tensor, tokens: Tensor, member_states: Sequence[Tensor]) -> Tensor:
        """Adds a child to each parent, and returns the children."""
        return self.append(torch.stack([parents, tokens, *member_states], 1))

    def member_states(self, states: Tensor) -> Tensor:
        """Returns the states of all members at N nodes, as (members, N)."""
        return self.rows.index_select(0, states).T[_MEMBERS:].contiguous()

    def states_of_member(self, member: int, states: Tensor) -> Tensor:
        return self.rows[states, _MEMBERS + member]

    def last_steps(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each state's parent and last token."""
        return self.rows[states, _PARENT], self.rows[states, _TOKEN]

    def paths(self, states: Tensor) -> list[TreePath]:
        """Walks the tree on the host, after one copy, since each step up would be a wait."""
        count = len(self)
        links = self.rows[:count, :_MEMBERS]
        packed = torch.cat([links.flatten(), states]).cpu().numpy()
        parents, tokens = packed[: 2 * count].reshape(count, 2).T
        paths = []
        for state in packed[2 * count :].tolist():
            visited = [state]
            while visited[-1] >= self._root_count:
                visited.append(parents.item(visited[-1]))
            visited.reverse()
            paths.append(TreePath(visited, tokens[visited[1:]].tolist()))
        return paths
