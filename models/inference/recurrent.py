"""Runs the trainer's recurrent network a token at a time. A slot holds the state after it."""

from collections.abc import Iterable

import torch
from torch import Tensor

from wfstdec.models.inference.linear import Linear
from wfstdec.models.inference.slots import SlotPool, Stepper
from wfstdec.models.networks.rnn import Rnn
from wfstdec.models.networks.sources import PaddedSources

_STATES = "states"


class RecurrentDecoder(Stepper):
    def __init__(self, network: Rnn, head: Linear, sources: PaddedSources) -> None:
        self._network = network
        self._memory, initial = network.encode(*sources)
        self.head = head
        # The reserved slots hold each sentence's initial state.
        self.pool = SlotPool(initial.device, reserved=len(initial))
        self.pool.write(_STATES, torch.arange(len(initial), device=initial.device), initial)

    @property
    def can_capture(self) -> bool:
        """A network with syntax keeps more of its source, which zeros cannot pad."""
        return type(self._network) is Rnn

    def parts(self) -> Iterable[object]:
        return self.pool, *self._memory

    def step(self, slots: Tensor, tokens: Tensor, positions: Tensor, sentences: Tensor) -> Tensor:
        network = self._network
        parents = self.pool.paths[slots, (positions - 1).clamp(min=0)]
        previous = self.pool.stores[_STATES][torch.where(positions > 0, parents, sentences)]
        memory = self._memory._make(part.index_select(0, sentences) for part in self._memory)
        state, features = network.step(network.embed_target(tokens), previous, memory)
        self.pool.write(_STATES, slots, state)
        return network.output(features)
