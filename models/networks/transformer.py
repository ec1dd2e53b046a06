"""A pre-norm Transformer (Vaswani et al., 2017) with its output tied to the target embedding.

Shapes: B sentences, S source positions, T target positions, W width, H heads, D = W / H.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wfstdec.models.shapes import TransformerShape


def waves(positions: Tensor, width: int) -> Tensor:
    half = width // 2
    rates = torch.exp(torch.arange(half, device=positions.device) * (-math.log(10000) / half))
    angles = positions[..., None] * rates
    return torch.cat([angles.sin(), angles.cos()], -1)


class Embedding(nn.Embedding):
    """Scaled token embeddings plus a vector for the position.

    That is a sinusoid, or one of `learned_positions` vectors, of which the last serves the rest.
    """

    def __init__(self, size: int, width: int, learned_positions: int = 0) -> None:
        super().__init__(size, width)
        self.positions = None
        if learned_positions:
            # They start out as large as the sinusoids, whose mean square is a half.
            self.positions = nn.Parameter(torch.randn(learned_positions, width) * 0.5**0.5)

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.embedding_dim**-0.5)

    def at(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return self(tokens) * self.embedding_dim**0.5 + self.waves(positions)

    def waves(self, positions: Tensor) -> Tensor:
        if self.positions is not None:
            return F.embedding(positions.clamp(max=len(self.positions) - 1), self.positions)
        return waves(positions, self.embedding_dim).to(self.weight.dtype)

    def sequence(self, tokens: Tensor) -> Tensor:
        return self.at(tokens, torch.arange(tokens.shape[1], device=tokens.device))


def _split_heads(states: Tensor, parts: int, heads: int) -> tuple[Tensor, ...]:
    """(B, T, parts * W) to `parts` tensors of (B, H, T, D)."""
    return states.unflatten(-1, (parts, heads, -1)).permute(2, 0, 3, 1, 4).unbind()


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, states: Tensor, visible: Tensor | None) -> Tensor:
        """`visible` is (B, 1, 1, S); without it, attention is causal."""
        query, key, value = _split_heads(self.query_key_value(self.norm(states)), 3, self.heads)
        mixed = F.scaled_dot_product_attention(
            query, key, value, visible, is_causal=visible is None
        )
        return self.output(mixed.transpose(1, 2).flatten(2))


class CrossAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def keys_and_values(self, encoded: Tensor) -> tuple[Tensor, ...]:
        return _split_heads(self.key_value(encoded), 2, self.heads)

    def forward(self, states: Tensor, encoded: Tensor, visible: Tensor) -> Tensor:
        (query,) = _split_heads(self.query(self.norm(states)), 1, self.heads)
        key, value = self.keys_and_values(encoded)
        mixed = F.scaled_dot_product_attention(query, key, value, visible)
        return self.output(mixed.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, width: int, inner_width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, inner_width)
        self.output = nn.Linear(inner_width, width)

    def forward(self, states: Tensor) -> Tensor:
        return self.output(F.relu(self.expand(self.norm(states))))


class EncoderLayer(nn.Module):
    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.self_attention = SelfAttention(shape.width, shape.heads)
        self.feed_forward = FeedForward(shape.width, shape.feed_forward)
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, states: Tensor, visible: Tensor) -> Tensor:
        states = states + self.dropout(self.self_attention(states, visible))
        return states + self.dropout(self.feed_forward(states))


class DecoderLayer(nn.Module):
    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.self_attention = SelfAttention(shape.width, shape.heads)
        self.cross_attention = CrossAttention(shape.width, shape.heads)
        self.feed_forward = FeedForward(shape.width, shape.feed_forward)
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, states: Tensor, encoded: Tensor, visible: Tensor) -> Tensor:
        states = states + self.dropout(self.self_attention(states, None))
        states = states + self.dropout(self.cross_attention(states, encoded, visible))
        return states + self.dropout(self.feed_forward(states))


class Transformer(nn.Module):
    def __init__(self, shape: TransformerShape, source_size: int, target_size: int) -> None:
        super().__init__()
        self.shape = shape
        learned = shape.max_positions if shape.positions == "learned" else 0
        self.source_embedding = Embedding(source_size, shape.width, learned)
        self.target_embedding = Embedding(target_size, shape.width, learned)
        self.encoder = nn.ModuleList(EncoderLayer(shape) for _ in range(shape.encoder_layers))
        self.decoder = nn.ModuleList(DecoderLayer(shape) for _ in range(shape.decoder_layers))
        self.encoder_norm = nn.LayerNorm(shape.width)
        self.decoder_norm = nn.LayerNorm(shape.width)
        self.output_bias = nn.Parameter(torch.zeros(target_size))
        self.dropout = nn.Dropout(shape.dropout)

    def encode(self, source: Tensor, source_mask: Tensor) -> Tensor:
        """(B, S) ids, and a mask that is false at padding, to (B, S, W)."""
        states = self.dropout(self.source_embedding.sequence(source))
        for layer in self.encoder:
            states = layer(states, source_mask[:, None, None])
        return self.encoder_norm(states)

    def forward(self, source: Tensor, source_mask: Tensor, previous: Tensor) -> Tensor:
        """The decoder's (B, T, W) states, given the token before each target position."""
        encoded = self.encode(source, source_mask)
        states = self.dropout(self.target_embedding.sequence(previous))
        for layer in self.decoder:
            states = layer(states, encoded, source_mask[:, None, None])
        return self.decoder_norm(states)

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(states, self.target_embedding.weight, self.output_bias)
