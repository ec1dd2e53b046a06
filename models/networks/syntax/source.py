"""What source annotation adds to an encoder, in either network.

Factors and neighbourhoods join the embeddings before it. A GCN or a tree encoder runs after it.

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
    flat_indices,
)


class Neighbourhood(nn.Module):
    """A max-pooled convolution over a word's parent, siblings and children (Chen et al., 2017b)."""

    def __init__(self, embedding: int, width: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(embedding, width)
        self.roles = nn.Parameter(torch.randn(len(NEIGHBOURS), width) * 0.5)
        self.convolution = nn.Conv1d(width, width, 3, padding=1)

    def forward(self, embedded: Tensor, annotation: Annotation) -> Tensor:
        """Maps (B, S, E) embeddings to a vector for the neighbourhood of each position."""
        neighbours = torch.stack([annotation[name] for name in NEIGHBOURS], -1)  # (B, S, K)
        positions = (neighbours - 1).clamp(min=0)
        rows = torch.stack([flat_indices(slot) for slot in positions.unbind(-1)], 1)  # (B * S, K)
        vectors = F.embedding(rows, self.narrow(embedded).flatten(0, 1)) + self.roles
        is_filled = (neighbours > 0).flatten(0, 1)
        vectors = vectors * is_filled[..., None]
        pooled = self.convolution(vectors.transpose(1, 2)).amax(2).tanh()
        return pooled.unflatten(0, embedded.shape[:2])


class SourceSyntax(nn.Module):
    def __init__(
        self, syntax: Syntax, inventories: Inventories, embedding: int, width: int
    ) -> None:
        super().__init__()
        self.settings = syntax
        self._feature_names = feature_names(syntax)
        sizes = {name: FIRST_VALUE + len(values) for name, values in inventories.items()}
        self.factors = nn.ModuleDict(
            {name: nn.Embedding(sizes[name], syntax.factor_width) for name in syntax.factors}
        )
        added_width = len(self.factors) * syntax.factor_width
        if syntax.neighbourhood != "none":
            self.neighbourhood = Neighbourhood(embedding, syntax.neighbourhood_width)
        if syntax.neighbourhood == "concatenated":
            added_width += syntax.neighbourhood_width
        self.join = None
        if added_width:
            self.join = nn.Linear(embedding + added_width, embedding, bias=False)
            # The word's own embedding starts out unchanged.
            nn.init.eye_(self.join.weight[:, :embedding])

        layers = syntax.gcn_layers if syntax.encoder == "gcn" else 0
        self.gcn = nn.ModuleList(
            GcnLayer(width, sizes["deprel"], syntax.edge_dropout) for _ in range(layers)
        )
        tree_width = syntax.tree_width or max(1, width // 2)
        self.tree = _tree_encoder(syntax, tree_width)
        if self.tree:
            # These project into the tree encoder's width, and back.
            self.enter = nn.Linear(width, tree_width)
            self.leave = nn.Linear(self.tree.output_width, width)

    def split_features(self, features: Tensor | None) -> Annotation:
        """Splits (B, S, features) into a (B, S) tensor for each feature's name."""
        columns = () if features is None else features.unbind(-1)
        return dict(zip(self._feature_names, columns, strict=True))

    def embed(self, embedded: Tensor, annotation: Annotation) -> Tensor:
        """Joins factors and neighbourhoods to (B, S, E) embeddings, and keeps that width."""
        if self.join is None:
            return embedded
        parts = [embedded, *(table(annotation[name]) for name, table in self.factors.items())]
        if self.settings.neighbourhood == "concatenated":
            parts.append(self.neighbourhood(embedded, annotation))
        return self.join(torch.cat(parts, -1))

    def encode_structure(
        self, states: Tensor, mask: Tensor, annotation: Annotation
    ) -> tuple[Tensor, Tensor]:
        """Runs the GCN or the tree encoder on (B, S, D) states, and returns nodes and their mask.

        An encoder over phrases gives 2S nodes: the positions, and then the phrases.
        """
        for layer in self.gcn:
            states = layer(states, mask, annotation)
        if not self.tree:
            return states, mask
        nodes = self.leave(self.tree(self.enter(states), mask, annotation))
        if not self.settings.has_phrases:
            return states + nodes, mask
        length = mask.shape[1]
        is_phrase = Phrases.of(annotation).level > 0
        node_mask = F.pad(mask, (0, length)) | is_phrase
        # A phrase has no state of the base encoder to be added to.
        return F.pad(states, (0, 0, 0, length)) + nodes, node_mask


def _tree_encoder(syntax: Syntax, width: int) -> ChildSumTreeLstm | BinaryTreeLstm | TreeGru | None:
    match syntax.encoder:
        case "child-sum-tree-lstm":
            return ChildSumTreeLstm(width)
        case "n-ary-tree-lstm":
            return BinaryTreeLstm(width)
        case "tree-gru" | "bidirectional-tree-gru":
            return TreeGru(width, bidirectional=syntax.encoder != "tree-gru")
    return None
