"""Runs a decoder-only Transformer with rotary positions and grouped keys, a token at a time.

A batch's prompts lie in reserved slots of the pool. The start that all prompts share, such as
few-shot examples, is computed once for the model, and held once in each batch.

Shapes: N rows, H heads of keys, G heads of queries for each of those, D head size, T positions.
"""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from rapidfuzz.distance import Prefix
from torch import Tensor
from torch.nn import functional as F

from wfstdec.core.capture import upload
from wfstdec.core.kernels.attention import BlockTable, attention
from wfstdec.models.inference.linear import Linear
from wfstdec.models.inference.network import Stack
from wfstdec.models.inference.slots import SlotPool, Stepper


@dataclass(frozen=True)
class CausalNetwork:
    """`stack.heads` is H. A layer's queries are laid out as (G, H, D), and in each head the two
    numbers that turn together are neighbours."""

    stack: Stack
    head: Linear
    groups: int
    frequencies: Tensor  # (D / 2,)
    device: torch.device

    @property
    def key_width(self) -> int:
        return self.stack.heads * self.stack.head_size

    def phases(self, positions: Tensor) -> Tensor:
        """What a layer's (N, (G + 1) * H, D / 2) queries and keys are multiplied by."""
        angles = positions[:, None, None].float() * self.frequencies
        scales = angles.new_ones((self.groups + 1) * self.stack.heads, 1)
        scales[: -self.stack.heads] = self.stack.head_size**-0.5
        return torch.polar(torch.ones_like(angles), angles) * scales

    def rotated(self, projected: Tensor, phases: Tensor) -> tuple[Tensor, Tensor]:
        """The (N, G * H * D) queries, and the (N, 2 * H * D) keys and values."""
        rows = projected.float()
        pairs = rows[:, : -self.key_width].unflatten(1, (*phases.shape[1:], 2))
        torch.view_as_complex(pairs).mul_(phases)
        return rows.to(projected.dtype).tensor_split([self.groups * self.key_width], 1)  # type: ignore[return-value]


class _Start(NamedTuple):
    tokens: Sequence[int]
    memories: list[Tensor]  # each layer's (T, 2 * H * D) keys and values


class CausalModel:
    """`shared` are the tokens that most prompts start with."""

    def __init__(self, network: CausalNetwork, shared: Sequence[int]) -> None:
        self._network = network
        self._shared = shared
        self._start: _Start | None = None
        self._lock = threading.Lock()

    def start(self, prompts: Sequence[Sequence[int]]) -> Stepper:
        with self._lock:
            if self._start is None:
                memories = _read(self._network, _Start([], []), [(0, self._shared)])
                self._start = _Start(self._shared, memories)
        return _CausalDecoder(self._network, self._start, prompts)


class _CausalDecoder(Stepper):
    def __init__(
        self, network: CausalNetwork, start: _Start, prompts: Sequence[Sequence[int]]
    ) -> None:
        self._network = network
        self.head = network.head
        # A tokenizer may join the start's last token to a line's first, so a line may share less.
        shared = [Prefix.similarity(start.tokens, prompt) for prompt in prompts]
        rests = [(count, prompt[count:]) for count, prompt in zip(shared, prompts, strict=True)]
        slots = torch.zeros(len(prompts), max(1, *map(len, prompts)), dtype=torch.int32)
        used = len(start.tokens)
        for row, (count, rest) in enumerate(rests):
            slots[row, :count] = torch.arange(count)
            slots[row, count : count + len(rest)] = torch.arange(used, used + len(rest))
            used += len(rest)
        self._prompt_slots = upload(slots, network.device)
        self._lengths = upload([len(prompt) for prompt in prompts], network.device)

        self.pool = SlotPool(network.device, reserved=used)
        numbers = torch.arange(used, device=network.device).tensor_split([len(start.tokens)])
        for part, memories in zip(
            numbers, (start.memories, _read(network, start, rests)), strict=True
        ):
            for layer, memory in enumerate(memories):
                self.pool.write(layer, part, memory)

    @property
    def can_capture(self) -> bool:
        return True

    def parts(self) -> Iterable[object]:
        return self.pool, self._prompt_slots, self._lengths

    def step(self, slots: Tensor, tokens: Tensor, positions: Tensor, sentences: Tensor) -> Tensor:
        network = self._network
        stack = network.stack
        lengths = self._lengths[sentences]
        written = self.pool.paths.index_select(0, slots)
        columns = lengths[:, None] + torch.arange(written.shape[1], device=slots.device)
        lists = F.pad(self._prompt_slots.index_select(0, sentences), (0, written.shape[1]))
        lists.scatter_(1, columns, written)
        positions = lengths + positions
        # To the kernels, each of a row's G groups of queries is a row of its own.
        rows = torch.arange(len(slots) * network.groups, device=slots.device) // network.groups
        table = BlockTable(lists, rows, positions[rows] + 1, positions[rows])
        attend = attention(table, stack.heads, stack.head_size, None, self.is_fixed)
        phases = network.phases(positions)

        def attend_to_prefix(layer: int, projected: Tensor) -> Tensor:
            queries, memory = network.rotated(projected, phases)
            by_group = queries.reshape(len(rows), network.key_width)
            return attend(by_group, self.pool.write(layer, slots, memory)).view(len(slots), -1)

        return stack.run(tokens, positions, attend_to_prefix)


def _read(
    network: CausalNetwork, start: _Start, texts: Sequence[tuple[int, Sequence[int]]]
) -> list[Tensor]:
    """Each layer's keys and values for some texts, each of which follows so much of the start."""
    texts = [(count, text) for count, text in texts if text]
    if not texts:
        return []
    device = network.device
    tokens = upload([token for _, text in texts for token in text], device)
    positions = upload([count + n for count, text in texts for n in range(len(text))], device)
    phases = network.phases(positions)
    sizes = [len(text) for _, text in texts]
    masks = [_causal_mask(count, len(text), network) for count, text in texts]
    memories: list[Tensor] = []

    def attend(layer: int, projected: Tensor) -> Tensor:
        queries, memory = network.rotated(projected, phases)
        memories.append(memory.contiguous())
        mixed = []
        parts = zip(texts, queries.split(sizes), memory.split(sizes), masks, strict=True)
        for (count, _), own_queries, own_memory, mask in parts:
            whole = torch.cat([start.memories[layer][:count], own_memory]) if count else own_memory
            mixed.append(_attend_densely(own_queries, whole, mask, network))
        return torch.cat(mixed)

    network.stack.run(tokens, positions, attend)
    return memories


def _causal_mask(before: int, count: int, network: CausalNetwork) -> Tensor:
    keys = torch.arange(before + count, device=network.device)
    return (keys <= keys[before:, None]).repeat_interleave(network.groups, 0)


def _attend_densely(
    queries: Tensor, memory: Tensor, mask: Tensor, network: CausalNetwork
) -> Tensor:
    by_head = partial(torch.unflatten, dim=1, sizes=(-1, network.stack.head_size))
    query = by_head(queries.reshape(-1, network.key_width)).transpose(0, 1)  # (H, N * G, D)
    key, value = by_head(memory).transpose(0, 1).chunk(2)  # (H, T, D)
    mixed = F.scaled_dot_product_attention(query[None], key[None], value[None], mask, scale=1.0)
    return mixed[0].transpose(0, 1).reshape(len(queries), -1)
