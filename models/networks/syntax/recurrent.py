"""The RNN with any of the syntactic parts.

Shapes: B sentences, S positions, N nodes (positions and any phrases), H hidden, C coverage.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from wfstdec.models.networks.rnn import (
    AdditiveAttention,
    BidirectionalEncoder,
    Memory,
    Rnn,
    RnnDecoder,
)
from wfstdec.models.networks.syntax.coverage import Coverage
from wfstdec.models.networks.syntax.features import Inventories
from wfstdec.models.networks.syntax.settings import Syntax
from wfstdec.models.networks.syntax.source import SourceSyntax
from wfstdec.models.networks.syntax.tags import previous_tags, tag_count, tag_loss
from wfstdec.models.networks.syntax.tree_encoders import Phrases
from wfstdec.models.shapes import RnnShape
from wfstdec.models.training.batches import Batch


class SyntaxMemory(NamedTuple):
    """The fields of a `Memory`, and those of the syntactic parts.

    The field of an absent part has no columns, so that a search can select rows of every field.
    """

    values: Tensor  # (B, N, 2H)
    keys: Tensor  # (B, N, H)
    mask: Tensor  # (B, N)
    coverage_values: Tensor  # (B, N, 3C): the values' share of the coverage GRU's input
    children: Tensor  # (B, N, 2): -1 at a leaf
    neighbourhood_values: Tensor  # (B, S, 2H)
    neighbourhood_keys: Tensor  # (B, S, H)


class SyntaxRnn(Rnn):
    """An RNN with the syntactic parts that its recipe selects.

    With coverage, a state holds the cell's columns and then C columns for each node.
    """

    def __init__(
        self,
        shape: RnnShape,
        source_size: int,
        target_size: int,
        syntax: Syntax,
        inventories: Inventories,
    ) -> None:
        self._has_two_contexts = syntax.neighbourhood == "attended"
        contexts = 2 if self._has_two_contexts else 1
        super().__init__(shape, source_size, target_size, contexts)
        hidden = shape.hidden
        self.syntax = SourceSyntax(syntax, inventories, shape.embedding, 2 * hidden)
        if self._has_two_contexts:
            self.neighbourhood_encoder = BidirectionalEncoder(shape, syntax.neighbourhood_width)
            self.neighbourhood_attention = AdditiveAttention(hidden)
        self.coverage = None
        if syntax.coverage != "none":
            over_tree = syntax.coverage == "tree"
            self.coverage = Coverage(syntax.coverage_width, hidden, 2 * hidden, over_tree)
        self.tag_decoder = RnnDecoder(shape, tag_count(inventories)) if syntax.tag_decoder else None

    def encode(
        self, source: Tensor, source_mask: Tensor, features: Tensor | None = None
    ) -> tuple[SyntaxMemory, Tensor]:
        annotation = self.syntax.split_features(features)
        embedded = self.embed_source(source)
        states = self.encoder(self.syntax.embed(embedded, annotation), source_mask)
        states, mask = self.syntax.encode_structure(states, source_mask, annotation)
        nodes, state = self.start(self.dropout(states), mask)
        absent = source.new_empty(len(source), 0)
        memory = SyntaxMemory(*nodes, absent, absent, absent, absent)
        if self.coverage:
            memory = memory._replace(coverage_values=self.coverage.from_value(nodes.values))
            # Each node's coverage starts at zero.
            state = F.pad(state, (0, mask.shape[1] * self.coverage.width))
        if self.syntax.settings.coverage == "tree":
            left, right, level = Phrases.of(annotation)
            children = torch.stack([left, right], -1).masked_fill(level[..., None] == 0, -1)
            memory = memory._replace(children=children)
        if self._has_two_contexts:
            neighbourhoods = self.syntax.neighbourhood(embedded, annotation)
            values = self.dropout(self.neighbourhood_encoder(neighbourhoods, source_mask))
            keys = self.neighbourhood_attention.key(values)
            memory = memory._replace(neighbourhood_values=values, neighbourhood_keys=keys)
        return memory, state

    def attend(
        self, query: Tensor, attention_state: Tensor, memory: SyntaxMemory
    ) -> tuple[Tensor, Tensor]:
        """Returns the context, and the coverage after this step as (B, N * C)."""
        nodes = Memory(memory.values, memory.keys, memory.mask)
        if self.coverage:
            coverage = attention_state.unflatten(1, (-1, self.coverage.width))
            nodes = nodes._replace(keys=nodes.keys + self.coverage.key(coverage))
        weights = self.attention(query, nodes)
        context = nodes.context(weights)
        if self.coverage:
            attention_state = self.coverage(
                coverage, weights, query, memory.coverage_values, memory.children
            ).flatten(1)
        if self._has_two_contexts:
            context = torch.cat([context, self._neighbourhood_context(query, memory)], 1)
        return context, attention_state

    def _neighbourhood_context(self, query: Tensor, memory: SyntaxMemory) -> Tensor:
        keys = memory.neighbourhood_keys
        position_mask = memory.mask[:, : keys.shape[1]]
        neighbourhoods = Memory(memory.neighbourhood_values, keys, position_mask)
        return neighbourhoods.context(self.neighbourhood_attention(query, neighbourhoods))

    def with_auxiliary_loss(self, batch: Batch) -> tuple[Tensor, Tensor | float]:
        """Returns the decoder's outputs, and the tag decoder's weighted loss."""
        memory, state = self.encode(batch.source, batch.source_mask, batch.features)
        outputs = self.decode(memory, state, batch.previous)
        if self.tag_decoder is None:
            return outputs, 0.0
        tag_memory, tag_state = self.tag_decoder.start(memory.values, memory.mask)
        tag_outputs = self.tag_decoder.decode(tag_memory, tag_state, previous_tags(batch))
        loss = tag_loss(self.tag_decoder.logits(tag_outputs), batch)
        return outputs, self.syntax.settings.tag_decoder_weight * loss
