"""The RNN with any of the syntactic parts. Shapes: B sentences, N nodes, H hidden."""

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
from wfstdec.models.networks.syntax.tags import tag_count, tag_loss
from wfstdec.models.networks.syntax.tree_encoders import Phrases
from wfstdec.models.recipe import RnnShape
from wfstdec.models.training.batches import Batch


class SyntaxMemory(NamedTuple):
    """It starts as a `Memory` does. What a model has no use for is empty."""

    values: Tensor
    keys: Tensor
    mask: Tensor
    coverage_values: Tensor
    children: Tensor
    neighbourhood_values: Tensor
    neighbourhood_keys: Tensor


class SyntaxRnn(Rnn):
    """With coverage, the decoder's state is followed by that of each node."""

    def __init__(
        self,
        shape: RnnShape,
        source_size: int,
        target_size: int,
        syntax: Syntax,
        inventories: Inventories,
    ) -> None:
        self._has_two_contexts = syntax.neighbourhood == "attended"
        super().__init__(shape, source_size, target_size, contexts=1 + self._has_two_contexts)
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
        annotation, embedded = self.syntax.named(features), self.embed_source(source)
        states = self.encoder(self.syntax.embed(embedded, annotation), source_mask)
        states, mask = self.syntax.restructure(states, source_mask, annotation)
        words, state = self.start(self.dropout(states), mask)
        empty = source.new_empty(len(source), 0)
        memory = SyntaxMemory(*words, empty, empty, empty, empty)
        if self.coverage:
            memory = memory._replace(coverage_values=self.coverage.from_value(words.values))
            state = F.pad(state, (0, mask.shape[1] * self.coverage.width))
        if self.syntax.settings.coverage == "tree":
            left, right, level = Phrases.of(annotation)
            children = torch.stack([left, right], -1).masked_fill(level[..., None] == 0, -1)
            memory = memory._replace(children=children)
        if self._has_two_contexts:
            units = self.syntax.neighbourhood(embedded, annotation)
            values = self.dropout(self.neighbourhood_encoder(units, source_mask))
            keys = self.neighbourhood_attention.key(values)
            memory = memory._replace(neighbourhood_values=values, neighbourhood_keys=keys)
        return memory, state

    def attend(self, query: Tensor, carried: Tensor, memory: SyntaxMemory) -> tuple[Tensor, Tensor]:
        words = Memory(*memory[:3])
        if self.coverage:
            coverage = carried.unflatten(1, (-1, self.coverage.width))
            words = words._replace(keys=words.keys + self.coverage.key(coverage))
        weights = self.attention(query, words)
        context = words.mixed(weights)
        if self.coverage:
            nodes = memory.coverage_values, memory.children
            carried = self.coverage(coverage, weights, query, *nodes).flatten(1)
        if self._has_two_contexts:
            values, keys = memory.neighbourhood_values, memory.neighbourhood_keys
            units = Memory(values, keys, memory.mask[:, : keys.shape[1]])
            context = torch.cat(
                [context, units.mixed(self.neighbourhood_attention(query, units))], 1
            )
        return context, carried

    def with_auxiliary_loss(self, batch: Batch) -> tuple[Tensor, Tensor | float]:
        """The decoder's outputs, and the weighted sum of the other tasks' losses."""
        memory, state = self.encode(batch.source, batch.source_mask, batch.features)
        outputs = self.decode(memory, state, batch.previous)
        if not (decoder := self.tag_decoder):
            return outputs, 0.0
        start = decoder.start(memory.values, memory.mask)
        loss = tag_loss(lambda previous: decoder.logits(decoder.decode(*start, previous)), batch)
        return outputs, self.syntax.settings.tag_decoder_weight * loss
