"""What annotation adds to an encoder: before it at each token, and after it in its structure.

Shapes: B sentences, S positions, E embedding, D the encoder's width, K neighbours.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wfstdec.models.networks.syntax.features import (
    FIRST_VALUE,
    NEIGHBOURS,
    Inventories,
    feature_names,
)
from wfstdec.models.networks.syntax.gcn import GcnLayer
from wfstdec.models.networks.syntax.settings import Syntax
from wfstdec.models.networks.syntax.tree_encoders import (
    Annotation,
    BinaryTreeLstm,
    ChildSumTreeLstm,
    Phrases,
    TreeGru,
    flat,
)


class Neighbourhood(nn.Module):
    """A convolution over a word's parent, siblings and children, with max pooling (Chen et al.,
    2017b)."""

    def __init__(self, embedding: int, width: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(embedding, width)
        self.roles = nn.Parameter(torch.randn(len(NEIGHBOURS), width) * 0.5)
        self.convolution = nn.Conv1d(width, width, 3, padding=1)

    def forward(self, embedded: Tensor, annotation: Annotation) -> Tensor:
        places = torch.stack([annotation[name] for name in NEIGHBOURS], -1)  # (B, S, K)
        rows = torch.stack([flat(each) for each in (places - 1).clamp(min=0).unbind(-1)], 1)
        units = F.embedding(rows, self.narrow(embedded).flatten(0, 1)) + self.roles
        units = units * (places > 0).flatten(0, 1)[..., None]
        pooled = self.convolution(units.transpose(1, 2)).amax(2).tanh()
        return pooled.unflatten(0, embedded.shape[:2])


class SourceSyntax(nn.Module):
    def __init__(
        self, syntax: Syntax, inventories: Inventories, embedding: int, width: int
    ) -> None:
        super().__init__()
        self.settings, self._names = syntax, feature_names(syntax)
        sizes = {name: FIRST_VALUE + len(values) for name, values in inventories.items()}
        self.factors = nn.ModuleDict(
            {name: nn.Embedding(sizes[name], syntax.factor_width) for name in syntax.factors}
        )
        added = len(self.factors) * syntax.factor_width
        if syntax.neighbourhood != "none":
            self.neighbourhood = Neighbourhood(embedding, syntax.neighbourhood_width)
            added += syntax.neighbourhood_width * (syntax.neighbourhood == "concatenated")
        self.join = nn.Linear(embedding + added, embedding, bias=False) if added else None
        if self.join:  # the word's own embedding starts out unchanged
            nn.init.eye_(self.join.weight[:, :embedding])

        layers = syntax.gcn_layers if syntax.encoder == "gcn" else 0
        self.gcn = nn.ModuleList(
            GcnLayer(width, sizes["deprel"], syntax.edge_dropout) for _ in range(layers)
        )
        inner = syntax.tree_width or max(1, width // 2)
        self.tree = _tree_encoder(syntax, inner)
        if self.tree:
            self.enter = nn.Linear(width, inner)
            self.leave = nn.Linear(self.tree.output_width, width)

    def named(self, features: Tensor | None) -> Annotation:
        """Splits (B, S, features)."""
        return dict(zip(self._names, () if features is None else features.unbind(-1), strict=True))

    def embed(self, embedded: Tensor, annotation: Annotation) -> Tensor:
        """Concatenates to (B, S, E), and maps back to that width."""
        parts = [embedded, *(table(annotation[name]) for name, table in self.factors.items())]
        if self.settings.neighbourhood == "concatenated":
            parts.append(self.neighbourhood(embedded, annotation))
        return self.join(torch.cat(parts, -1)) if self.join else embedded

    def restructure(
        self, states: Tensor, mask: Tensor, annotation: Annotation
    ) -> tuple[Tensor, Tensor]:
        """The (B, S, D) states and their mask, with S more for phrases if it has those."""
        for layer in self.gcn:
            states = layer(states, mask, annotation)
        if not self.tree:
            return states, mask
        nodes = self.leave(self.tree(self.enter(states), mask, annotation))
        if not self.settings.has_phrases:
            return states + nodes, mask
        size = mask.shape[1]
        has_node = F.pad(mask, (0, size)) | (Phrases.of(annotation).level > 0)
        return F.pad(states, (0, 0, 0, size)) + nodes, has_node


def _tree_encoder(syntax: Syntax, width: int) -> ChildSumTreeLstm | BinaryTreeLstm | TreeGru | None:
    match syntax.encoder:
        case "child-sum-tree-lstm":
            return ChildSumTreeLstm(width)
        case "n-ary-tree-lstm":
            return BinaryTreeLstm(width)
        case "tree-gru" | "bidirectional-tree-gru":
            return TreeGru(width, bidirectional=syntax.encoder != "tree-gru")
    return None
