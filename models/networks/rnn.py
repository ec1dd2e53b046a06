"""A recurrent encoder and decoder with additive attention (Bahdanau et al., 2015).

The decoder is the conditional one of Sennrich et al. (2017): one cell reads the last token, its
output is the attention's query, and a second cell reads the context that the attention gives.

Shapes: B sentences or rows, S source positions, T target positions, E embedding, H hidden.
"""

import itertools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from wfstdec.models.networks.transformer import waves
from wfstdec.models.shapes import RnnShape

_WINDOWS = {"convolutional": 5, "bag-of-words": 1}


class Memory(NamedTuple):
    """What the decoder may attend to."""

    values: Tensor  # (B, S, 2H)
    keys: Tensor  # (B, S, H)
    mask: Tensor  # (B, S): false at padding

    def context(self, weights: Tensor) -> Tensor:
        """Returns the (B, 2H) sum of the values under (B, S) attention weights."""
        return (weights[..., None] * self.values).sum(1)


class BidirectionalEncoder(nn.Module):
    def __init__(self, shape: RnnShape, inputs: int) -> None:
        super().__init__()
        layer_class = nn.LSTM if shape.cell == "lstm" else nn.GRU
        self.layers = layer_class(
            inputs,
            shape.hidden,
            shape.encoder_layers,
            batch_first=True,
            dropout=shape.dropout if shape.encoder_layers > 1 else 0.0,
            bidirectional=True,
        )

    def forward(self, embedded: Tensor, mask: Tensor) -> Tensor:
        """Maps (B, S, E) to (B, S, 2H), with zeros at the padding."""
        lengths = mask.sum(1).cpu()
        packed = pack_padded_sequence(embedded, lengths, batch_first=True, enforce_sorted=False)
        packed_states, _ = self.layers(packed)
        states, _ = pad_packed_sequence(packed_states, batch_first=True, total_length=mask.shape[1])
        return states


class WindowEncoder(nn.Module):
    """The convolutional encoder of Bastings et al. (2017).

    With a window of one position it is their bag of words. Both know positions only by their
    embeddings.
    """

    def __init__(self, shape: RnnShape, window: int) -> None:
        super().__init__()
        widths = [shape.embedding, *[2 * shape.hidden] * shape.encoder_layers]
        self.layers = nn.ModuleList(
            nn.Conv1d(*pair, window, padding="same") for pair in itertools.pairwise(widths)
        )

    def forward(self, embedded: Tensor, mask: Tensor) -> Tensor:
        length, width = embedded.shape[1:]
        even_width = width + width % 2  # sines and cosines come in pairs
        positions = waves(torch.arange(length, device=mask.device), even_width)[:, :width]
        states = (embedded + positions).transpose(1, 2) * mask[:, None]
        for layer in self.layers:
            states = layer(states).tanh() * mask[:, None]
        return states.transpose(1, 2)


class AdditiveAttention(nn.Module):
    """The caller applies `key` to the values once, and keeps the result in its `Memory`."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.key = nn.Linear(2 * hidden, hidden)
        self.query = nn.Linear(hidden, hidden, bias=False)
        self.energy = nn.Linear(hidden, 1, bias=False)

    def forward(self, state: Tensor, memory: Memory) -> Tensor:
        """Returns the (B, S) weights."""
        energies = self.energy((memory.keys + self.query(state)[:, None]).tanh())[..., 0]
        return energies.masked_fill(~memory.mask, -math.inf).softmax(-1)


class Cell(nn.Module):
    """An LSTM or GRU cell over one state tensor, whose first H columns are the output."""

    def __init__(self, kind: str, inputs: int, hidden: int) -> None:
        super().__init__()
        cell_class = nn.LSTMCell if kind == "lstm" else nn.GRUCell
        self.cell = cell_class(inputs, hidden)
        self.state_size = 2 * hidden if kind == "lstm" else hidden

    def forward(self, inputs: Tensor, state: Tensor) -> Tensor:
        if isinstance(self.cell, nn.GRUCell):
            return self.cell(inputs, state)
        return torch.cat(self.cell(inputs, state.chunk(2, -1)), -1)


class RnnDecoder(nn.Module):
    """The decoder alone, which also serves as the tag decoder of `SyntaxRnn`.

    `contexts` is the number of vectors of width 2H that `attend` gives. A state is one tensor: the
    cell's columns, followed by any that the attention keeps between steps, such as coverage.
    """

    def __init__(self, shape: RnnShape, target_size: int, contexts: int = 1) -> None:
        super().__init__()
        self.shape = shape
        embedding = shape.embedding
        hidden = shape.hidden
        self.target_embedding = _new_embedding(target_size, embedding)
        self.attention = AdditiveAttention(hidden)
        self.read_token = Cell(shape.cell, embedding, hidden)
        self.read_context = Cell(shape.cell, 2 * hidden * contexts, hidden)
        self.bridge = nn.Linear(2 * hidden, self.read_token.state_size)
        self.readout = nn.Linear(hidden + 2 * hidden * contexts + embedding, embedding)
        self.readout_norm = nn.LayerNorm(embedding)
        self.output_bias = nn.Parameter(torch.zeros(target_size))
        self.dropout = nn.Dropout(shape.dropout)

    def start(self, values: Tensor, mask: Tensor) -> tuple[Memory, Tensor]:
        """Returns the memory of the encoder's (B, S, 2H) states, and the first state."""
        mean = (values * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return Memory(values, self.attention.key(values), mask), self.bridge(mean).tanh()

    def embed_target(self, tokens: Tensor) -> Tensor:
        return self._embed(self.target_embedding, tokens)

    def _embed(self, table: nn.Embedding, tokens: Tensor) -> Tensor:
        return self.dropout(table(tokens) * self.shape.embedding**0.5)

    def attend(self, query: Tensor, attention_state: Tensor, memory: Any) -> tuple[Tensor, Tensor]:
        """Returns the context and the attention's next state, which here has no columns."""
        return memory.context(self.attention(query, memory)), attention_state

    def step(self, embedded: Tensor, state: Tensor, memory: Any) -> tuple[Tensor, Tensor]:
        """Reads one token. Returns the new state, and the input of `output`."""
        hidden = self.shape.hidden
        cell_size = self.read_token.state_size
        state, attention_state = state.split([cell_size, state.shape[1] - cell_size], 1)
        state = self.read_token(embedded, state)
        context, attention_state = self.attend(state[:, :hidden], attention_state, memory)
        state = self.read_context(context, state)
        readout_input = torch.cat([state[:, :hidden], context, embedded], -1)
        if attention_state.shape[1]:
            state = torch.cat([state, attention_state], 1)
        return state, readout_input

    def output(self, readout_input: Tensor) -> Tensor:
        return self.dropout(self.readout_norm(self.readout(readout_input).tanh()))

    def decode(self, memory: Any, state: Tensor, previous: Tensor) -> Tensor:
        """Returns the (B, T, E) outputs, given the token before each target position."""
        readout_inputs = []
        for embedded in self.embed_target(previous).unbind(1):
            state, readout_input = self.step(embedded, state, memory)
            readout_inputs.append(readout_input)
        return self.output(torch.stack(readout_inputs, 1))

    def logits(self, states: Tensor) -> Tensor:
        return F.linear(states, self.target_embedding.weight, self.output_bias)


class Rnn(RnnDecoder):
    def __init__(
        self, shape: RnnShape, source_size: int, target_size: int, contexts: int = 1
    ) -> None:
        super().__init__(shape, target_size, contexts)
        self.source_embedding = _new_embedding(source_size, shape.embedding)
        self.encoder = (
            BidirectionalEncoder(shape, shape.embedding)
            if shape.encoder == "recurrent"
            else WindowEncoder(shape, _WINDOWS[shape.encoder])
        )

    def embed_source(self, tokens: Tensor) -> Tensor:
        return self._embed(self.source_embedding, tokens)

    def encode(
        self, source: Tensor, source_mask: Tensor, features: Tensor | None = None
    ) -> tuple[Any, Tensor]:
        """Returns the memory and the first state. Only a model with syntax has `features`."""
        states = self.encoder(self.embed_source(source), source_mask)
        return self.start(self.dropout(states), source_mask)

    def forward(
        self, source: Tensor, source_mask: Tensor, previous: Tensor, features: Tensor | None = None
    ) -> Tensor:
        memory, state = self.encode(source, source_mask, features)
        return self.decode(memory, state, previous)


def _new_embedding(size: int, width: int) -> nn.Embedding:
    table = nn.Embedding(size, width)
    nn.init.normal_(table.weight, std=width**-0.5)
    return table
