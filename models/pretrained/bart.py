"""Builds the project's own Transformer from the tensors of Marian, BART, mBART or M2M100."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from wfstdec.models.inference.linear import Linear, Lookup, Placement
from wfstdec.models.inference.network import Block, Layer, Network, Norm, Stack
from wfstdec.models.pretrained import parts
from wfstdec.models.pretrained.weights import Weights

_EPSILON = 1e-5
# The first rows of a learnt table of positions belong to no position.
_UNUSED_POSITIONS = 2


class Bart:
    def __init__(self, config: Any, weights: Weights, placement: Placement) -> None:
        self._config = config
        self._weights = weights
        self._placement = placement
        self._width: int = config.d_model
        self._norm_first = config.model_type in ("mbart", "m2m_100")

    def network(self, excluded: Sequence[int]) -> Network:
        # These come first, since packing them takes the most room.
        source, target, head = self._token_layers(excluded)
        encoder = self._stack("encoder", source)
        decoder = self._stack("decoder", target)
        return Network(encoder, decoder, head, self._placement.device)

    def _token_layers(self, excluded: Sequence[int]) -> tuple[Lookup, Lookup, Linear]:
        """Returns the source's embedding, the target's, and the output layer."""
        config = self._config
        weights = self._weights
        ties_head = config.tie_word_embeddings
        if getattr(config, "share_encoder_decoder_embeddings", True):
            matrices = parts.shared_matrices(weights, config.vocab_size, self._width, ties_head)
        else:
            sizes = config.vocab_size, config.decoder_vocab_size
            matrices = parts.separate_matrices(weights, *sizes, self._width, ties_head)
        bias = None
        # M2M100 has no such bias, and old checkpoints of the others leave it out.
        if config.model_type != "m2m_100" and "final_logits_bias" in weights:
            bias = weights.take("final_logits_bias", 1, len(matrices.head))[0]
        return matrices.placed(self._placement, bias, excluded)

    def _stack(self, side: str, embedding: Lookup) -> Stack:
        heads = getattr(self._config, f"{side}_attention_heads")
        depth = getattr(self._config, f"{side}_layers")
        head_size = self._width // heads
        return Stack(
            self._embedding(side, embedding),
            [self._layer(side, number, head_size) for number in range(depth)],
            heads,
            head_size,
            norm_first=self._norm_first,
            last_norm=self._norm(f"{side}.layer_norm") if self._norm_first else None,
            activation=parts.activation(self._config.activation_function),
        )

    def _layer(self, side: str, number: int, head_size: int) -> Layer:
        name = f"{side}.layers.{number}"
        width = self._width
        inner_width = getattr(self._config, f"{side}_ffn_dim")
        self_attention = self._attention(f"{name}.self_attn", ["q", "k", "v"], head_size)
        feed_forward = Block(
            self._norm(f"{name}.final_layer_norm"),
            self._linear(f"{name}.fc1", inner_width, width),
            self._linear(f"{name}.fc2", width, inner_width),
        )
        if side == "encoder":
            return Layer(self_attention, feed_forward)
        cross_attention = self._attention(f"{name}.encoder_attn", ["q"], head_size)
        source_memory = self._fused(f"{name}.encoder_attn", ["k", "v"], head_size)
        return Layer(self_attention, feed_forward, cross_attention, source_memory)

    def _attention(self, name: str, projections: list[str], head_size: int) -> Block:
        return Block(
            self._norm(f"{name}_layer_norm"),
            self._fused(name, projections, head_size),
            self._linear(f"{name}.out_proj", self._width, self._width),
        )

    def _fused(self, name: str, projections: list[str], head_size: int) -> Linear:
        """Fuses several projections of one input into one product, which scales the queries."""
        width = self._width
        matrices = []
        biases = []
        for projection in projections:
            scale = head_size**-0.5 if projection == "q" else 1.0
            module = f"{name}.{projection}_proj"
            matrices.append(self._weights.take(f"{module}.weight", width, width) * scale)
            biases.append(self._bias(module) * scale)
        return self._placement.linear(torch.cat(matrices), torch.cat(biases))

    def _bias(self, module: str) -> Tensor:
        return self._weights.take(f"{module}.bias", self._width)

    def _linear(self, name: str, outputs: int, inputs: int) -> Linear:
        matrix = self._weights.take(f"{name}.weight", outputs, inputs)
        return self._placement.linear(matrix, self._weights.take(f"{name}.bias", outputs))

    def _norm(self, name: str) -> Norm:
        gains = self._weights.take(f"{name}.weight", self._width)
        bias = self._weights.take(f"{name}.bias", self._width)
        return Norm(self._placement.tensor(gains), self._placement.tensor(bias), _EPSILON)

    def _embedding(self, side: str, lookup: Lookup) -> Callable[[Tensor, Tensor], Tensor]:
        table = self._placement.tensor(self._positions(side))
        scale = self._width**0.5 if self._config.scale_embedding else 1.0
        has_norm = self._config.model_type in ("bart", "mbart")
        norm = self._norm(f"{side}.layernorm_embedding") if has_norm else None

        def embed(tokens: Tensor, positions: Tensor) -> Tensor:
            states = F.embedding(positions, table).add_(lookup(tokens), alpha=scale)
            return norm(states) if norm else states

        return embed

    def _positions(self, side: str) -> Tensor:
        """Returns the table of position embeddings, whether learnt or sinusoidal."""
        config = self._config
        width = self._width
        count = config.max_position_embeddings
        name = f"{side}.embed_positions.weight"
        if config.model_type == "m2m_100":
            return _fairseq_sinusoids(config.pad_token_id + 1, count, width)
        if config.model_type != "marian":
            return self._weights.take(name, _UNUSED_POSITIONS + count, width)[_UNUSED_POSITIONS:]
        if name in self._weights:
            return self._weights.take(name, count, width)
        return _marian_sinusoids(count, width)


def _marian_sinusoids(count: int, width: int) -> Tensor:
    rates = 10000 ** -(torch.arange(0, width, 2, dtype=torch.float64) / width)
    angles = torch.arange(count)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], 1)[:, :width]


def _fairseq_sinusoids(first: int, count: int, width: int) -> Tensor:
    """fairseq numbers positions from after the padding id, and its last rate is 1/10000."""
    rates = 10000 ** -torch.linspace(0, 1, width // 2, dtype=torch.float64)
    angles = torch.arange(first, first + count)[:, None] * rates
    return F.pad(torch.cat([angles.sin(), angles.cos()], 1), (0, width % 2))
