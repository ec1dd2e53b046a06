"""Builds the project's own decoder from the tensors of Llama, Mistral or Qwen2."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from wfstdec.models.inference.causal import CausalNetwork
from wfstdec.models.inference.linear import Linear, Placement
from wfstdec.models.inference.network import Block, Layer, Norm, Stack
from wfstdec.models.pretrained import parts
from wfstdec.models.pretrained.weights import Weights

_EMBEDDING = "embed_tokens.weight"
_HEAD = "lm_head.weight"


class Llama:
    def __init__(self, config: Any, weights: Weights, placement: Placement) -> None:
        self._config = config
        self._weights = weights
        self._placement = placement
        self._width: int = config.hidden_size
        self._heads: int = config.num_key_value_heads
        self._groups: int = config.num_attention_heads // self._heads
        default_head_size = self._width // config.num_attention_heads
        self._head_size: int = getattr(config, "head_dim", 0) or default_head_size

    @staticmethod
    def suits(config: Any) -> bool:
        """Whether this class can build the model. It has no sliding window or rare RoPE scaling."""
        rope = config.rope_parameters
        is_plain = rope.get("rope_type", "default") in ("default", "linear", "llama3")
        rotates_all = rope.get("partial_rotary_factor", 1) == 1
        has_window = getattr(config, "sliding_window", None) is not None
        return (
            is_plain and rotates_all and not has_window and config.hidden_act in parts.ACTIVATIONS
        )

    def network(self, excluded: Sequence[int]) -> CausalNetwork:
        config = self._config
        shape = config.vocab_size, self._width
        if config.tie_word_embeddings:
            by_name = parts.tied(self._weights, [_EMBEDDING, _HEAD], *shape)
        else:
            by_name = {name: self._weights.take(name, *shape) for name in (_EMBEDDING, _HEAD)}
        matrices = parts.TokenMatrices(by_name[_EMBEDDING], by_name[_EMBEDDING], by_name[_HEAD])
        _, embedding, head = matrices.placed(self._placement, None, excluded)
        # The float32 matrices are freed before the layers are read.
        del by_name, matrices
        stack = Stack(
            lambda tokens, positions: embedding(tokens),
            [self._layer(f"layers.{number}") for number in range(config.num_hidden_layers)],
            self._heads,
            self._head_size,
            norm_first=True,
            last_norm=self._norm("norm"),
            activation=parts.gated(parts.ACTIVATIONS[config.hidden_act]),
        )
        frequencies = self._placement.tensor(self._frequencies())
        return CausalNetwork(stack, head, self._groups, frequencies, self._placement.device)

    def _layer(self, name: str) -> Layer:
        inner = self._config.intermediate_size
        key_width = self._heads * self._head_size
        query_width = self._groups * key_width
        # These orders of rows give the layout that `CausalNetwork` describes.
        by_group = torch.arange(query_width).view(self._heads, self._groups, -1).transpose(0, 1)
        keys = torch.arange(key_width)
        attention = {
            "self_attn.q_proj": self._paired(by_group),
            "self_attn.k_proj": self._paired(keys),
            "self_attn.v_proj": keys,
        }
        gated = dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], torch.arange(inner))
        return Layer(
            Block(
                self._norm(f"{name}.input_layernorm"),
                self._fused(name, attention),
                self._output(f"{name}.self_attn.o_proj", by_group.flatten()),
            ),
            Block(
                self._norm(f"{name}.post_attention_layernorm"),
                self._fused(name, gated),
                self._output(f"{name}.mlp.down_proj", torch.arange(inner)),
            ),
        )

    def _paired(self, rows: Tensor) -> Tensor:
        """Makes neighbours of the rows that rotate together. They are stored half a head apart."""
        return rows.reshape(-1, 2, self._head_size // 2).transpose(1, 2).flatten()

    def _fused(self, layer: str, orders: dict[str, Tensor]) -> Linear:
        """Fuses several projections of one input. `orders` gives the order of each one's rows."""
        matrices = []
        biases = []
        for projection, rows in orders.items():
            name = f"{layer}.{projection}"
            matrices.append(self._weights.take(f"{name}.weight", len(rows), self._width)[rows])
            if f"{name}.bias" in self._weights:
                biases.append(self._weights.take(f"{name}.bias", len(rows))[rows])
        return self._placement.linear(torch.cat(matrices), torch.cat(biases) if biases else None)

    def _output(self, name: str, columns: Tensor) -> Linear:
        matrix = self._weights.take(f"{name}.weight", self._width, len(columns))[:, columns]
        has_bias = f"{name}.bias" in self._weights
        bias = self._weights.take(f"{name}.bias", self._width) if has_bias else None
        return self._placement.linear(matrix, bias)

    def _norm(self, name: str) -> Norm:
        gains = self._weights.take(f"{name}.weight", self._width)
        return Norm(self._placement.tensor(gains), None, self._config.rms_norm_eps)

    def _frequencies(self) -> Tensor:
        """Returns the angle by which each pair rotates from one position to the next."""
        rope = self._config.rope_parameters
        exponents = torch.arange(0, self._head_size, 2).float() / self._head_size
        frequencies = 1 / rope["rope_theta"] ** exponents
        kind = rope.get("rope_type", "default")
        if kind == "default":
            return frequencies
        slowed = frequencies / rope["factor"]
        if kind == "linear":
            return slowed
        # Llama 3 slows the pairs that turn seldom in its first context, and blends those between.
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
        few = rope["low_freq_factor"]
        many = rope["high_freq_factor"]
        return slowed.lerp(frequencies, ((turns - few) / (many - few)).clamp(0, 1))
