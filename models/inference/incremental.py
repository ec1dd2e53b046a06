"""Runs a network's encoder once, and its decoder a token at a time.

Keys and values are stored once: a source's for its sentence, and an output token's in its slot.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Self

import torch
from torch import Tensor

from wfstdec.core.capture import upload
from wfstdec.core.kernels.attention import BlockTable, attention
from wfstdec.core.tensors import spans
from wfstdec.models.inference.network import Network
from wfstdec.models.inference.slots import SlotPool, Stepper


class IncrementalDecoder(Stepper):
    def __init__(self, network: Network, encoded: Tensor, lengths: Tensor) -> None:
        """`encoded` has a row for each source position of each sentence in turn."""
        self.pool = SlotPool(network.device)
        self.head = network.head
        self._decoder = network.decoder
        self._lengths = upload(lengths, network.device)
        self._sources = upload(_source_rows(lengths), network.device)
        self._source_memories = [
            layer.source_memory(encoded) for layer in self._decoder.layers if layer.source_memory
        ]

    @classmethod
    def of_tokens(cls, network: Network, sources: Sequence[Sequence[int]]) -> Self:
        """Encodes the sources, and starts a decoder on them."""
        # The layout is worked out on the host, where its sizes cost no wait.
        lengths = torch.tensor([len(ids) for ids in sources])
        sentences, positions = spans(torch.zeros_like(lengths), lengths)
        columns = _source_rows(lengths), sentences, lengths[sentences], positions
        table = BlockTable(*(upload(column, network.device) for column in columns))
        tokens = upload(list(chain.from_iterable(sources)), network.device)
        return cls(network, network.encoder.encode(tokens, table), lengths)

    @property
    def can_capture(self) -> bool:
        return True

    def parts(self) -> Iterable[object]:
        return self.pool, self._lengths, self._sources, *self._source_memories

    def step(self, slots: Tensor, tokens: Tensor, positions: Tensor, sentences: Tensor) -> Tensor:
        decoder = self._decoder
        heads = decoder.heads
        size = decoder.head_size
        prefixes = BlockTable(self.pool.paths, slots, positions + 1, positions)
        sources = BlockTable(self._sources, sentences, self._lengths[sentences], positions)
        if decoder.compiled:
            states = decoder.embed(tokens, positions)
            layers = range(len(decoder.layers))
            caches = [self.pool.store(layer, 2 * heads * size) for layer in layers]
            states = decoder.compiled.step(states, prefixes, caches, sources, self._source_memories)
            return decoder.finish(states)
        attend = attention(prefixes, heads, size, decoder.relative_bias, self.is_fixed)
        attend_to_source = attention(sources, heads, size, None, self.is_fixed)

        def attend_to_prefix(layer: int, projected: Tensor) -> Tensor:
            keys_and_values = projected[:, heads * size :]
            return attend(projected, self.pool.write(layer, slots, keys_and_values))

        return decoder.run(
            tokens, positions, attend_to_prefix, attend_to_source, self._source_memories
        )


def _source_rows(lengths: Tensor) -> Tensor:
    """The block table of the sources, which lie one after another."""
    starts = lengths.cumsum(0) - lengths
    positions = torch.arange(int(lengths.max()), device=lengths.device)
    return (starts[:, None] + positions.minimum(lengths[:, None] - 1)).int()
