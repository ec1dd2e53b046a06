"""The Transformer with any of the syntactic parts. Shapes are as in `networks/transformer.py`."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wfstdec.models.networks.syntax.features import Inventories
from wfstdec.models.networks.syntax.settings import Syntax
from wfstdec.models.networks.syntax.source import SourceSyntax
from wfstdec.models.networks.syntax.tags import previous_tags, tag_count, tag_loss
from wfstdec.models.networks.transformer import DecoderLayer, Embedding, SelfAttention, Transformer
from wfstdec.models.shapes import TransformerShape
from wfstdec.models.training.batches import Batch

PARENT_HEAD = 0  # the attention head that is taught to point at each word's parent


def log_attention(attention: SelfAttention, states: Tensor, mask: Tensor, head: int) -> Tensor:
    """Returns the logarithms of one head's (B, S, S) weights.

    The layer's fused kernel never holds its weights, so they are computed again here.
    """
    # The projection's rows are laid out as (query, key or value; head; D).
    layout = 3, attention.heads, -1
    weight = attention.query_key_value.weight.unflatten(0, layout)[:2, head]
    bias = attention.query_key_value.bias.unflatten(0, layout)[:2, head]
    query, key = F.linear(attention.norm(states), weight.flatten(0, 1), bias.flatten()).chunk(2, -1)
    energies = (query @ key.transpose(1, 2)).float() * query.shape[-1] ** -0.5
    return energies.masked_fill(~mask[:, None], -math.inf).log_softmax(-1)


def parent_loss(log_weights: Tensor, word: Tensor, parent: Tensor) -> Tensor:
    """Each word's first subword should attend to any subword of its parent (Pham et al., 2019).

    `word` and `parent` are the (B, S) features of those names.
    """
    is_first_subword = parent > 0
    is_in_parent = (word[:, None] == parent[..., None] - 1)[is_first_subword]
    on_parent = log_weights[is_first_subword].masked_fill(~is_in_parent, -math.inf)
    return -on_parent.logsumexp(-1).sum()


class TagDecoder(nn.Module):
    """A second decoder over the same encoder, which gives the logits of the target's tags."""

    def __init__(self, shape: TransformerShape, size: int) -> None:
        super().__init__()
        self.embedding = Embedding(size, shape.width)
        self.layers = nn.ModuleList(DecoderLayer(shape) for _ in range(shape.decoder_layers))
        self.norm = nn.LayerNorm(shape.width)
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, previous: Tensor, encoded: Tensor, mask: Tensor) -> Tensor:
        states = self.dropout(self.embedding.sequence(previous))
        for layer in self.layers:
            states = layer(states, encoded, mask[:, None, None])
        return F.linear(self.norm(states), self.embedding.weight)


class SyntaxTransformer(Transformer):
    def __init__(
        self,
        shape: TransformerShape,
        source_size: int,
        target_size: int,
        syntax: Syntax,
        inventories: Inventories,
    ) -> None:
        super().__init__(shape, source_size, target_size)
        self.syntax = SourceSyntax(syntax, inventories, shape.width, shape.width)
        self.tag_decoder = TagDecoder(shape, tag_count(inventories)) if syntax.tag_decoder else None

    def encode_nodes(
        self, source: Tensor, source_mask: Tensor, features: Tensor | None
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Returns the nodes that the decoder attends to, their mask, and each layer's input."""
        annotation = self.syntax.split_features(features)
        embedded = self.source_embedding(source) * self.shape.width**0.5
        embedded = self.syntax.embed(embedded, annotation)
        positions = torch.arange(source.shape[1], device=source.device)
        states = self.dropout(embedded + self.source_embedding.waves(positions))
        layer_inputs = []
        for layer in self.encoder:
            layer_inputs.append(states)
            states = layer(states, source_mask[:, None, None])
        states = self.encoder_norm(states)
        nodes, mask = self.syntax.encode_structure(states, source_mask, annotation)
        return nodes, mask, layer_inputs

    def forward(
        self, source: Tensor, source_mask: Tensor, previous: Tensor, features: Tensor | None = None
    ) -> Tensor:
        nodes, mask, _ = self.encode_nodes(source, source_mask, features)
        return self._decode(previous, nodes, mask)

    def with_auxiliary_loss(self, batch: Batch) -> tuple[Tensor, Tensor | float]:
        """Returns the decoder's outputs, and the weighted sum of the other tasks' losses."""
        settings = self.syntax.settings
        nodes, mask, layer_inputs = self.encode_nodes(
            batch.source, batch.source_mask, batch.features
        )
        loss = nodes.new_zeros((), dtype=torch.float32)
        layer = settings.parent_head_layer
        if layer is not None:
            parsing_loss = self._parent_loss(layer, layer_inputs[layer], batch)
            loss = loss + settings.parent_head_weight * parsing_loss
        if self.tag_decoder:
            tag_logits = self.tag_decoder(previous_tags(batch), nodes, mask)
            loss = loss + settings.tag_decoder_weight * tag_loss(tag_logits, batch)
        return self._decode(batch.previous, nodes, mask), loss

    def _parent_loss(self, layer: int, layer_input: Tensor, batch: Batch) -> Tensor:
        attention = self.encoder[layer].self_attention
        assert isinstance(attention, SelfAttention)
        annotation = self.syntax.split_features(batch.features)
        log_weights = log_attention(attention, layer_input, batch.source_mask, PARENT_HEAD)
        return parent_loss(log_weights, annotation["word"], annotation["parent"])

    def _decode(self, previous: Tensor, encoded: Tensor, mask: Tensor) -> Tensor:
        states = self.dropout(self.target_embedding.sequence(previous))
        for layer in self.decoder:
            states = layer(states, encoded, mask[:, None, None])
        return self.decoder_norm(states)
