"""Runs a decoder-only Transformer with rotary positions and grouped keys, a token at a time.

A batch's prompts lie in reserved slots of the pool. The prefix that all prompts share, such as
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
    """A decoder-only Transformer. `stack.heads` is H, and `groups` is G.

    A layer's queries are laid out as (G, H, D). In each head, the two numbers that rotate together
    are neighbours, so that they can be viewed as one complex number.
    """

    stack: Stack
    head: Linear
    groups: int
    frequencies: Tensor  # (D / 2,)
    device: torch.device

    @property
    def key_width(self) -> int:
        return self.stack.heads * self.stack.head_size

    def phases(self, positions: Tensor) -> Tensor:
        """Returns the (N, (G + 1) * H, D / 2) complex factors that rotate queries and keys.

        The factors of the queries also scale them for attention.
        """
        angles = positions[:, None, None].float() * self.frequencies
        scales = angles.new_ones((self.groups + 1) * self.stack.heads, 1)
        scales[: -self.stack.heads] = self.stack.head_size**-0.5
        return torch.polar(torch.ones_like(angles), angles) * scales

    def rotated(self, projected: Tensor, phases: Tensor) -> tuple[Tensor, Tensor]:
        """Returns (N, G * H * D) queries, and (N, 2 * H * D) keys and values, after rotation."""
        rows = projected.float()
        pairs = rows[:, : -self.key_width].unflatten(1, (*phases.shape[1:], 2))
        torch.view_as_complex(pairs).mul_(phases)
        queries, memory = rows.to(projected.dtype).tensor_split([self.groups * self.key_width], 1)
        return queries, memory


class _SharedPrefix(NamedTuple):
    tokens: Sequence[int]
    memories: list[Tensor]  # each layer's (T, 2 * H * D) keys and values


class _Suffix(NamedTuple):
    """The tokens of a prompt that follow its first `shared` ones, which are the shared prefix's."""

    shared: int
    tokens: Sequence[int]


class CausalModel:
    """Starts a decoder for each batch. `shared` are the tokens that most prompts start with."""

    def __init__(self, network: CausalNetwork, shared: Sequence[int]) -> None:
        self._network = network
        self._shared = shared
        self._prefix: _SharedPrefix | None = None
        self._lock = threading.Lock()

    def start(self, prompts: Sequence[Sequence[int]]) -> Stepper:
        with self._lock:
            if self._prefix is None:
                no_prefix = _SharedPrefix([], [])
                memories = _prefill(self._network, no_prefix, [_Suffix(0, self._shared)])
                self._prefix = _SharedPrefix(self._shared, memories)
        return _CausalDecoder(self._network, self._prefix, prompts)


class _CausalDecoder(Stepper):
    """The pool's reserved slots hold the shared prefix, and then each prompt's suffix in turn."""

    def __init__(
        self, network: CausalNetwork, prefix: _SharedPrefix, prompts: Sequence[Sequence[int]]
    ) -> None:
        self._network = network
        self.head = network.head
        slots = torch.zeros(len(prompts), max(1, *map(len, prompts)), dtype=torch.int32)
        used = len(prefix.tokens)
        suffixes = []
        for row, prompt in enumerate(prompts):
            # A tokenizer may join the prefix's last token to a line's first, so it may share less.
            shared = Prefix.similarity(prefix.tokens, prompt)
            suffix = prompt[shared:]
            suffixes.append(_Suffix(shared, suffix))
            slots[row, :shared] = torch.arange(shared)
            slots[row, shared : len(prompt)] = torch.arange(used, used + len(suffix))
            used += len(suffix)
        self._prompt_slots = upload(slots, network.device)
        self._lengths = upload([len(prompt) for prompt in prompts], network.device)

        self.pool = SlotPool(network.device, reserved=used)
        reserved = torch.arange(used, device=network.device)
        prefix_slots, suffix_slots = reserved.tensor_split([len(prefix.tokens)])
        suffix_memories = _prefill(network, prefix, suffixes)
        for layer, memory in enumerate(prefix.memories):
            self.pool.write(layer, prefix_slots, memory)
        for layer, memory in enumerate(suffix_memories):
            self.pool.write(layer, suffix_slots, memory)

    @property
    def can_capture(self) -> bool:
        return True

    def parts(self) -> Iterable[object]:
        return self.pool, self._prompt_slots, self._lengths

    def step(self, slots: Tensor, tokens: Tensor, positions: Tensor, sentences: Tensor) -> Tensor:
        network = self._network
        stack = network.stack
        lengths = self._lengths[sentences]
        # A row attends to its prompt's slots, and then to those of its output so far.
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


def _prefill(
    network: CausalNetwork, prefix: _SharedPrefix, suffixes: Sequence[_Suffix]
) -> list[Tensor]:
    """Returns each layer's keys and values for the tokens of all suffixes, one after another."""
    suffixes = [suffix for suffix in suffixes if suffix.tokens]
    if not suffixes:
        return []
    all_tokens: list[int] = []
    all_positions: list[int] = []
    for suffix in suffixes:
        all_tokens += suffix.tokens
        all_positions += range(suffix.shared, suffix.shared + len(suffix.tokens))
    tokens = upload(all_tokens, network.device)
    positions = upload(all_positions, network.device)
    phases = network.phases(positions)
    sizes = [len(suffix.tokens) for suffix in suffixes]
    masks = [_causal_mask(suffix.shared, len(suffix.tokens), network) for suffix in suffixes]
    memories: list[Tensor] = []

    def attend(layer: int, projected: Tensor) -> Tensor:
        queries, memory = network.rotated(projected, phases)
        memories.append(memory.contiguous())
        mixed = []
        by_suffix = zip(suffixes, queries.split(sizes), memory.split(sizes), masks, strict=True)
        for suffix, suffix_queries, visible, mask in by_suffix:
            if suffix.shared:
                visible = torch.cat([prefix.memories[layer][: suffix.shared], visible])
            mixed.append(_attend_densely(suffix_queries, visible, mask, network))
        return torch.cat(mixed)

    network.stack.run(tokens, positions, attend)
    return memories


def _causal_mask(before: int, count: int, network: CausalNetwork) -> Tensor:
    """Says which keys each of `count` tokens may see, if `before` tokens precede them."""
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
