"""A recurrent encoder and decoder with additive attention (Bahdanau et al., 2015).

The decoder is the conditional one of Sennrich et al. (2017): one cell reads the last token, its
state asks the attention, and a second cell reads the answer.

Shapes: B sentences or rows, S source positions, T target positions, E embedding, H hidden.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from wfstdec.models.recipe import RnnShape


class Memory(NamedTuple):
    """What the decoder may attend to."""

    values: Tensor  # (B, S, 2H)
    keys: Tensor  # (B, S, H)
    mask: Tensor  # (B, S): false at padding


class BidirectionalEncoder(nn.Module):
    def __init__(self, shape: RnnShape) -> None:
        super().__init__()
        self.layers = (nn.LSTM if shape.cell == "lstm" else nn.GRU)(
            shape.embedding,
            shape.hidden,
            shape.encoder_layers,
            batch_first=True,
            dropout=shape.dropout if shape.encoder_layers > 1 else 0.0,
            bidirectional=True,
        )

    def forward(self, embedded: Tensor, mask: Tensor) -> Tensor:
        """(B, S, E) to (B, S, 2H), with zeros at the padding."""
        lengths = mask.sum(1).cpu()
        packed = pack_padded_sequence(embedded, lengths, batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.layers(packed)[0], True, total_length=mask.shape[1])[0]


class AdditiveAttention(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.key = nn.Linear(2 * hidden, hidden)
        self.query = nn.Linear(hidden, hidden, bias=False)
        self.energy = nn.Linear(hidden, 1, bias=False)

    def forward(self, state: Tensor, memory: Memory) -> Tensor:
        """The (B, S) weights."""
        energies = self.energy((memory.keys + self.query(state)[:, None]).tanh())[..., 0]
        return energies.masked_fill(~memory.mask, -math.inf).softmax(-1)


class Cell(nn.Module):
    """An LSTM or GRU cell over one state tensor, whose first H columns are the output."""

    def __init__(self, kind: str, inputs: int, hidden: int) -> None:
        super().__init__()
        self.cell = (nn.LSTMCell if kind == "lstm" else nn.GRUCell)(inputs, hidden)
        self.state_size = 2 * hidden if kind == "lstm" else hidden

    def forward(self, inputs: Tensor, state: Tensor) -> Tensor:
        if isinstance(self.cell, nn.GRUCell):
            return self.cell(inputs, state)
        return torch.cat(self.cell(inputs, state.chunk(2, -1)), -1)


class Rnn(nn.Module):
    def __init__(self, shape: RnnShape, source_size: int, target_size: int) -> None:
        super().__init__()
        self.shape = shape
        embedding, hidden = shape.embedding, shape.hidden
        self.source_embedding = nn.Embedding(source_size, embedding)
        self.target_embedding = nn.Embedding(target_size, embedding)
        for table in (self.source_embedding, self.target_embedding):
            nn.init.normal_(table.weight, std=embedding**-0.5)
        self.encoder = BidirectionalEncoder(shape)
        self.attention = AdditiveAttention(hidden)
        self.read_token = Cell(shape.cell, embedding, hidden)
        self.read_context = Cell(shape.cell, 2 * hidden, hidden)
        self.bridge = nn.Linear(2 * hidden, self.read_token.state_size)
        self.readout = nn.Linear(3 * hidden + embedding, embedding)
        self.readout_norm = nn.LayerNorm(embedding)
        self.output_bias = nn.Parameter(torch.zeros(target_size))
        self.dropout = nn.Dropout(shape.dropout)

    def encode(self, source: Tensor, source_mask: Tensor) -> tuple[Memory, Tensor]:
        """The memory, and the decoder's first state."""
        values = self.dropout(self.encoder(self._embed(self.source_embedding, source), source_mask))
        mean = values.sum(1) / source_mask.sum(1, keepdim=True)
        return Memory(values, self.attention.key(values), source_mask), self.bridge(mean).tanh()

    def embed_target(self, tokens: Tensor) -> Tensor:
        return self._embed(self.target_embedding, tokens)

    def _embed(self, table: nn.Embedding, tokens: Tensor) -> Tensor:
        return self.dropout(table(tokens) * self.shape.embedding**0.5)

    def step(self, embedded: Tensor, state: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """Reads one token. Gives the new state, and the (B, 3H + E) input of `output`."""
        hidden = self.shape.hidden
        state = self.read_token(embedded, state)
        weights = self.attention(state[:, :hidden], memory)
        context = (weights[..., None] * memory.values).sum(1)
        state = self.read_context(context, state)
        return state, torch.cat([state[:, :hidden], context, embedded], -1)

    def output(self, features: Tensor) -> Tensor:
        return self.dropout(self.readout_norm(self.readout(features).tanh()))

    def forward(self, source: Tensor, source_mask: Tensor, previous: Tensor) -> Tensor:
        """The decoder's (B, T, E) outputs, given the token before each target position."""
        memory, state = self.encode(source, source_mask)
        features = []
        for embedded in self.embed_target(previous).unbind(1):
            state, found = self.step(embedded, state, memory)
            features.append(found)
        return self.output(torch.stack(features, 1))

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(states, self.target_embedding.weight, self.output_bias)
