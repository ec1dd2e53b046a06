"""Builds the project's own Transformer from the tensors of T5 or mT5."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from wfstdec.models.inference.linear import Linear, Lookup, Placement
from wfstdec.models.inference.network import Block, Function, Layer, Network, Norm, Stack
from wfstdec.models.pretrained import parts
from wfstdec.models.pretrained.weights import Weights


class T5:
    def __init__(self, config: Any, weights: Weights, placement: Placement) -> None:
        self._config = config
        self._weights = weights
        self._placement = placement
        self._width: int = config.d_model
        self._attention_width: int = config.num_heads * config.d_kv

    def network(self, excluded: Sequence[int]) -> Network:
        config = self._config
        # These come first, since packing them takes the most room.
        matrices = parts.shared_matrices(
            self._weights, config.vocab_size, self._width, ties_head=True
        )
        source, target, head = matrices.placed(self._placement, None, excluded)
        # The float32 matrices are freed before the layers are read.
        del matrices
        encoder = self._stack("encoder", source, config.num_layers)
        decoder = self._stack("decoder", target, config.num_decoder_layers)
        return Network(encoder, decoder, head, self._placement.device)

    def _stack(self, side: str, embedding: Lookup, depth: int) -> Stack:
        config = self._config
        is_scaled = side == "decoder" and getattr(config, "scale_decoder_outputs", False)
        if config.is_gated_act:
            activation: Function | None = parts.gated(parts.ACTIVATIONS[config.dense_act_fn])
        else:
            activation = parts.activation(config.dense_act_fn)
        return Stack(
            lambda tokens, positions: embedding(tokens),
            [self._layer(side, number) for number in range(depth)],
            config.num_heads,
            config.d_kv,
            norm_first=True,
            last_norm=self._norm(f"{side}.final_layer_norm", self._width**-0.5 if is_scaled else 1),
            activation=activation,
            relative_bias=self._relative_bias(side),
        )

    def _layer(self, side: str, number: int) -> Layer:
        name = f"{side}.block.{number}.layer"
        self_attention = self._attention(f"{name}.0", "SelfAttention", ["q", "k", "v"])
        if side == "encoder":
            return Layer(self_attention, self._feed_forward(f"{name}.1"))
        cross_attention = self._attention(f"{name}.1", "EncDecAttention", ["q"])
        memory = self._fused(f"{name}.1.EncDecAttention", ["k", "v"], self._attention_width)
        return Layer(
            self_attention,
            self._feed_forward(f"{name}.2"),
            cross_attention,
            self._placement.linear(memory, None),
        )

    def _attention(self, name: str, kind: str, projections: list[str]) -> Block:
        first = self._fused(f"{name}.{kind}", projections, self._attention_width)
        second = self._weights.take(f"{name}.{kind}.o.weight", self._width, self._attention_width)
        return self._block(name, first, self._placement.linear(second, None))

    def _feed_forward(self, name: str) -> Block:
        config = self._config
        projections = ["wi_0", "wi_1"] if config.is_gated_act else ["wi"]
        first = self._fused(f"{name}.DenseReluDense", projections, config.d_ff)
        second = self._weights.take(f"{name}.DenseReluDense.wo.weight", self._width, config.d_ff)
        # The sum that leaves this block overflows float16.
        overflows = self._placement.dtype == torch.float16
        second_placement = Placement(self._placement.device) if overflows else self._placement
        return self._block(name, first, second_placement.linear(second, None))

    def _block(self, name: str, first: Tensor, second: Linear) -> Block:
        norm = self._norm(f"{name}.layer_norm")
        if self._placement.dtype == torch.int8:
            # The largest inputs meet the smallest weights. Moving each column's size into the
            # norm's gain changes no product, and nearly halves the error of rounding.
            first = self._placement.tensor(first)
            sizes = first.norm(dim=0).clamp_(min=1e-20)
            first = first / sizes
            norm = replace(norm, gains=norm.gains * sizes)
        return Block(norm, self._placement.linear(first, None), second)

    def _fused(self, name: str, projections: list[str], outputs: int) -> Tensor:
        """Stacks the matrices of several projections of one input."""
        keys = [f"{name}.{projection}.weight" for projection in projections]
        return torch.cat([self._weights.take(key, outputs, self._width) for key in keys])

    def _norm(self, name: str, scale: float = 1) -> Norm:
        gains = self._weights.take(f"{name}.weight", self._width) * scale
        return Norm(self._placement.tensor(gains), None, self._config.layer_norm_epsilon)

    def _relative_bias(self, side: str) -> Tensor:
        """Returns a row for each offset of a key from its query, out to the last bucket."""
        config = self._config
        count = config.relative_attention_num_buckets
        reach = config.relative_attention_max_distance
        name = f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        table = self._weights.take(name, count, config.num_heads)
        offsets = torch.arange(-reach, reach + 1)
        if side == "decoder":
            buckets = _buckets((-offsets).clamp(min=0), count, reach)
        else:
            # The second half of the buckets is for keys that follow the query.
            buckets = _buckets(offsets.abs(), count // 2, reach) + (offsets > 0) * (count // 2)
        return self._placement.tensor(table[buckets])


def _buckets(distances: Tensor, count: int, reach: int) -> Tensor:
    """Half of the buckets hold one distance each. The others widen geometrically up to `reach`."""
    exact = count // 2
    fractions = (distances.clamp(min=exact) / exact).log() / math.log(reach / exact)
    wide = exact + (fractions * (count - exact)).long()
    return torch.where(distances < exact, distances, wide.clamp(max=count - 1))
