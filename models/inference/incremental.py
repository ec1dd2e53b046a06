"""Runs a network's encoder once, and its decoder a token at a time.

Keys and values are stored once: a source's for its sentence, and an output token's in its slot.
"""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from wfstdec.core.kernels.attention import BlockTable, attention
from wfstdec.core.tensors import spans
from wfstdec.models.inference.network import Network
from wfstdec.models.inference.slots import SlotPool, Stepper


class IncrementalDecoder(Stepper):
    def __init__(self, network: Network, encoded: Tensor, lengths: Tensor) -> None:
        """`encoded` has a row for each source position of each sentence in turn."""
        self.pool, self.head = SlotPool(network.device), network.head
        self._decoder, self._lengths, self._sources = network.decoder, lengths, _rows(lengths)
        self._source_memories = [
            layer.source_memory(encoded) for layer in self._decoder.layers if layer.source_memory
        ]

    @classmethod
    def of_tokens(cls, network: Network, sources: Sequence[Sequence[int]]) -> Self:
        encoder = network.encoder
        tokens = torch.tensor([token for ids in sources for token in ids], device=network.device)
        lengths = tokens.new_tensor([len(ids) for ids in sources])
        sentences, positions = spans(torch.zeros_like(lengths), lengths)
        table = BlockTable(_rows(lengths), sentences, lengths[sentences], positions)
        attend = attention(table, encoder.heads, encoder.head_size, encoder.relative_bias)
        encoded = encoder.run(tokens, positions, lambda _, projected: attend(projected, projected))
        return cls(network, encoded, lengths)

    def step(self, slots: Tensor, tokens: Tensor, positions: Tensor, sentences: Tensor) -> Tensor:
        decoder = self._decoder
        shape = decoder.heads, decoder.head_size
        prefixes = BlockTable(self.pool.paths, slots, positions + 1, positions)
        sources = BlockTable(self._sources, sentences, self._lengths[sentences], positions)
        attend = attention(prefixes, *shape, decoder.relative_bias)

        def attend_to_prefix(layer: int, projected: Tensor) -> Tensor:
            memory = self.pool.write(layer, slots, projected[:, shape[0] * shape[1] :])
            return attend(projected, memory)

        attend_to_source = attention(sources, *shape, None)
        return decoder.run(
            tokens, positions, attend_to_prefix, attend_to_source, self._source_memories
        )


def _rows(lengths: Tensor) -> Tensor:
    places = torch.arange(int(lengths.max()), device=lengths.device)
    return (lengths.cumsum(0) - lengths)[:, None] + places
