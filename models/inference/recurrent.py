"""Runs the trainer's recurrent network a token at a time. A slot holds the state after it."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from wfstdec.models.inference.linear import Linear
from wfstdec.models.inference.slots import SlotPool, Stepper
from wfstdec.models.rnn import Memory, Rnn

_STATES = "states"


class RecurrentDecoder(Stepper):
    def __init__(self, network: Rnn, head: Linear, sources: Sequence[Sequence[int]]) -> None:
        device = network.output_bias.device
        # The reserved slots hold each sentence's first state.
        self.pool, self.head = SlotPool(device, reserved=len(sources)), head
        self._network = network
        rows = [torch.tensor(ids) for ids in sources]
        tokens = pad_sequence(rows, batch_first=True, padding_value=-1).to(device)
        self._memory, first = network.encode(tokens.clamp(min=0), tokens >= 0)
        self.pool.write(_STATES, torch.arange(len(sources), device=device), first)

    def step(self, slots: Tensor, tokens: Tensor, positions: Tensor, sentences: Tensor) -> Tensor:
        network = self._network
        parents = self.pool.paths[slots, (positions - 1).clamp(min=0)]
        before = self.pool.stores[_STATES][torch.where(positions > 0, parents, sentences)]
        memory = Memory(*(part.index_select(0, sentences) for part in self._memory))
        state, features = network.step(network.embed_target(tokens), before, memory)
        self.pool.write(_STATES, slots, state)
        return network.output(features)
