"""The syntactic graph convolution of Bastings et al. (2017), over all edges at once.

Shapes: B sentences, S positions, D width. A position has one edge, to its head.
"""

import torch
from torch import Tensor, nn

from wfstdec.models.networks.syntax.tree_encoders import Annotation, flat_indices


class GcnLayer(nn.Module):
    """A node sums gated messages from itself, its head and its dependents.

    Each projection has D + 1 outputs: the message, and then the logit of its gate.
    """

    def __init__(self, width: int, labels: int, edge_dropout: float) -> None:
        super().__init__()
        self.loop = nn.Linear(width, width + 1)
        self.from_head = nn.Linear(width, width + 1, bias=False)
        self.from_dependent = nn.Linear(width, width + 1, bias=False)
        self.head_biases = nn.Embedding(labels, width + 1)
        self.dependent_biases = nn.Embedding(labels, width + 1)
        self.edge_dropout = nn.Dropout(edge_dropout)
        nn.init.constant_(self.loop.bias[-1:], 1.0)
        for biases in (self.head_biases, self.dependent_biases):
            nn.init.normal_(biases.weight, std=0.1)

    def forward(self, states: Tensor, mask: Tensor, annotation: Annotation) -> Tensor:
        nodes = states.flatten(0, 1)
        heads = flat_indices(annotation["head"])
        labels = annotation["label"].flatten()
        # The end of sentence is its own head, and that is no edge.
        has_edge = mask.flatten() & (heads != torch.arange(len(heads), device=heads.device))
        edges = has_edge[:, None].to(nodes.dtype)
        down = self.from_head(nodes).index_select(0, heads) + self.head_biases(labels)
        up = self.from_dependent(nodes) + self.dependent_biases(labels)
        # Dropout acts on one number for each edge, so it drops whole messages.
        total = _gated(self.loop(nodes)) + _gated(down) * self.edge_dropout(edges)
        total = total.index_add(0, heads, _gated(up) * self.edge_dropout(edges))
        return states + total.relu().view_as(states)


def _gated(messages: Tensor) -> Tensor:
    return messages[:, :-1] * messages[:, -1:].sigmoid()
