"""An encoder-decoder Transformer in the one form that all checkpoints are brought to.

States are rows with no padding. Shapes: N rows, W width, H heads, V tokens.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from wfstdec.core.kernels.attention import Attend, BlockTable, attention
from wfstdec.core.kernels.backends import kernels_for
from wfstdec.core.kernels.triton_trials import has_triton
from wfstdec.models.inference.linear import Linear, PanelLinear

if TYPE_CHECKING:
    from wfstdec.core.kernels.cpu_layers import CompiledLayers

Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Norm:
    """Layer normalisation or, with no bias, division by the root mean square."""

    gains: Tensor
    bias: Tensor | None
    epsilon: float

    def __call__(self, states: Tensor) -> Tensor:
        if self.bias is not None:
            return F.layer_norm(states, self.gains.shape, self.gains, self.bias, self.epsilon)
        kernels = kernels_for(states.device)
        if not kernels:
            return F.rms_norm(states, self.gains.shape, self.gains, self.epsilon)
        result = torch.empty_like(states)
        kernels.normalise_by_rms(states.numpy(), self.gains.numpy(), self.epsilon, result.numpy())
        return result


@dataclass(frozen=True)
class Block:
    """A residual block: two matrix products, with attention or an activation between them."""

    norm: Norm
    first: Linear
    second: Linear


@dataclass(frozen=True)
class Layer:
    self_attention: Block  # gives queries, keys and values
    feed_forward: Block
    cross_attention: Block | None = None  # gives queries
    source_memory: Linear | None = None  # gives keys and values

    @property
    def blocks(self) -> list[Block]:
        in_order = self.self_attention, self.cross_attention, self.feed_forward
        return [block for block in in_order if block]


@dataclass(frozen=True)
class Stack:
    """An encoder or a decoder. Its caller supplies the attention, and so holds any cache."""

    embed: Callable[[Tensor, Tensor], Tensor]  # takes tokens and their positions
    layers: Sequence[Layer]
    heads: int
    head_size: int
    norm_first: bool
    last_norm: Norm | None
    activation: Function | None = None  # None is ReLU, which the product applies
    relative_bias: Tensor | None = None

    @cached_property
    def compiled(self) -> "CompiledLayers | None":
        """All layers as one call on a CPU, if they have the form and the weights that it takes."""
        # Where Triton's interpreter serves the CPU, attention must reach its kernel.
        if not self.norm_first or self.activation or has_triton(torch.device("cpu")):
            return None
        layers = []
        for layer in self.layers:
            blocks = []
            for block in layer.blocks:
                first = block.first
                second = block.second
                if not (isinstance(first, PanelLinear) and isinstance(second, PanelLinear)):
                    return None
                blocks.append((block.norm, first.panels, second.panels))
            layers.append(blocks)
        # Numba is optional.
        from wfstdec.core.kernels.cpu_layers import CompiledLayers

        return CompiledLayers(layers, self.heads, self.head_size, self.relative_bias)

    def encode(self, tokens: Tensor, table: BlockTable) -> Tensor:
        """Each row attends to the rows that the table lists for it."""
        if self.compiled:
            states = self.embed(tokens, table.positions)
            return self.finish(self.compiled.encode(states, table))
        attend = attention(table, self.heads, self.head_size, self.relative_bias)
        return self.run(tokens, table.positions, lambda _, rows: attend(rows, rows))

    def run(
        self,
        tokens: Tensor,
        positions: Tensor,
        attend_to_self: Callable[[int, Tensor], Tensor],
        attend_to_source: Attend | None = None,
        source_memories: Sequence[Tensor] = (),
    ) -> Tensor:
        """`attend_to_self` takes a layer's number, and its (N, 3W) queries, keys and values."""
        states = self.embed(tokens, positions)
        for number, layer in enumerate(self.layers):
            block = layer.self_attention
            mixed = attend_to_self(number, self._project_in(block, states))
            states = self._project_out(block, states, mixed)

            if attend_to_source and layer.cross_attention:
                block = layer.cross_attention
                mixed = attend_to_source(self._project_in(block, states), source_memories[number])
                states = self._project_out(block, states, mixed)

            block = layer.feed_forward
            inner = self._project_in(block, states, relu=self.activation is None)
            if self.activation:
                inner = self.activation(inner)
            states = self._project_out(block, states, inner)
        return self.finish(states)

    def finish(self, states: Tensor) -> Tensor:
        return self.last_norm(states) if self.last_norm else states

    def _project_in(self, block: Block, states: Tensor, relu: bool = False) -> Tensor:
        if self.norm_first:
            return block.first.after_norm(block.norm, states, relu)
        return block.first(states, relu)

    def _project_out(self, block: Block, states: Tensor, inner: Tensor) -> Tensor:
        states = block.second.added_to(states, inner)
        return states if self.norm_first else block.norm(states)


@dataclass(frozen=True)
class Network:
    encoder: Stack
    decoder: Stack
    head: Linear
    device: torch.device
