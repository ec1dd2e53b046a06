"""The Transformer with any of the syntactic parts. Shapes are as in `models.transformer`."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wfstdec.models.networks.syntax.features import Inventories
from wfstdec.models.networks.syntax.settings import Syntax
from wfstdec.models.networks.syntax.source import SourceSyntax
from wfstdec.models.networks.syntax.tags import tag_count, tag_loss
from wfstdec.models.networks.transformer import DecoderLayer, Embedding, SelfAttention, Transformer
from wfstdec.models.recipe import TransformerShape
from wfstdec.models.training.batches import Batch

PARENT_HEAD = 0


def log_attention(attention: SelfAttention, states: Tensor, mask: Tensor, head: int) -> Tensor:
    """The logarithms of one head's (B, S, S) weights, which the layer itself never holds."""
    weight, bias = attention.query_key_value.weight, attention.query_key_value.bias
    weight, bias = (
        each.unflatten(0, (3, attention.heads, -1))[:2, head] for each in (weight, bias)
    )
    query, key = F.linear(attention.norm(states), weight.flatten(0, 1), bias.flatten()).chunk(2, -1)
    energies = (query @ key.transpose(1, 2)).float() * query.shape[-1] ** -0.5
    return energies.masked_fill(~mask[:, None], -math.inf).log_softmax(-1)


def parent_loss(log_weights: Tensor, word: Tensor, parent: Tensor) -> Tensor:
    """Each word's first subword should attend to any subword of its parent (Pham et al., 2019)."""
    asks = parent > 0
    is_answer = (word[:, None] == parent[..., None] - 1)[asks]
    return -log_weights[asks].masked_fill(~is_answer, -math.inf).logsumexp(-1).sum()


class TagDecoder(nn.Module):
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
        """What the decoder attends to, its mask, and the input of each layer."""
        annotation, table = self.syntax.named(features), self.source_embedding
        embedded = self.syntax.embed(table(source) * self.shape.width**0.5, annotation)
        positions = torch.arange(source.shape[1], device=source.device)
        states = [self.dropout(embedded + table.waves(positions))]
        for layer in self.encoder:
            states.append(layer(states[-1], source_mask[:, None, None]))
        encoded = self.encoder_norm(states.pop())
        return *self.syntax.restructure(encoded, source_mask, annotation), states

    def forward(
        self, source: Tensor, source_mask: Tensor, previous: Tensor, features: Tensor | None = None
    ) -> Tensor:
        return self._decode(previous, *self.encode_nodes(source, source_mask, features)[:2])

    def with_auxiliary_loss(self, batch: Batch) -> tuple[Tensor, Tensor | float]:
        """The decoder's outputs, and the weighted sum of the other tasks' losses."""
        encoded, mask, inputs = self.encode_nodes(batch.source, batch.source_mask, batch.features)
        settings, loss = self.syntax.settings, encoded.new_zeros((), dtype=torch.float32)
        if (layer := settings.parent_head_layer) is not None:
            attention, annotation = (
                self.encoder[layer].self_attention,
                self.syntax.named(batch.features),
            )
            assert isinstance(attention, SelfAttention)
            weights = log_attention(attention, inputs[layer], batch.source_mask, PARENT_HEAD)
            own = parent_loss(weights, annotation["word"], annotation["parent"])
            loss = loss + settings.parent_head_weight * own
        if decoder := self.tag_decoder:
            own = tag_loss(lambda previous: decoder(previous, encoded, mask), batch)
            loss = loss + settings.tag_decoder_weight * own
        return self._decode(batch.previous, encoded, mask), loss

    def _decode(self, previous: Tensor, encoded: Tensor, mask: Tensor) -> Tensor:
        states = self.dropout(self.target_embedding.sequence(previous))
        for layer in self.decoder:
            states = layer(states, encoded, mask[:, None, None])
        return self.decoder_norm(states)
