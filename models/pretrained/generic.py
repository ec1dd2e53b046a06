"""Prepares a model of any architecture, by trying each speed-up against its plain forward pass."""

import inspect
import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from wfstdec.errors import WfstdecError
from wfstdec.models.inference.linear import Linear, Placement
from wfstdec.models.inference.slots import Stepper
from wfstdec.models.pretrained.generic_steps import GenericDecoder, Strategy
from wfstdec.models.pretrained.parts import excluding

_log = logging.getLogger("wfstdec")
# The batch on which each speed-up is tried. The second output starts one step after the first, so
# that a step mixes lengths.
_PROBE_SOURCES = [[5, 6, 7], [8]]
_PROBE_OUTPUTS = [[9, 6, 5], [7, 8]]


class GenericModel:
    """Runs one of transformers' models. The `excluded` tokens are left out of the softmax."""

    def __init__(self, model: Any, placement: Placement, excluded: Sequence[int]) -> None:
        self._model = model.to(placement.device)
        self._head: Linear = _IdentityHead(0)
        self._strategy: Strategy = "uncached"
        with torch.no_grad():
            self._expected = self._probe()
            self._head = _IdentityHead(self._expected.shape[1])
            self._choose_strategy()
            bias = excluding(excluded, None, self.size)
            self._head = _IdentityHead(self.size, None if bias is None else placement.tensor(bias))
            self._split_head(placement, excluded)
            if model.dtype == torch.float32:
                self._pack(placement)

    @property
    def size(self) -> int:
        return self._head.outputs

    def start(self, sources: Sequence[Sequence[int]], shared: Sequence[int] = ()) -> Stepper:
        return GenericDecoder(self._model, self._head, self._strategy, sources, shared)

    def _choose_strategy(self) -> None:
        """Takes the quickest way to use a cache that gives the logits of the uncached model."""
        config = self._model.config
        takes_positions = "position_ids" in inspect.signature(self._model.forward).parameters
        strategies: list[Strategy] = ["grouped"]
        if takes_positions and not config.is_encoder_decoder:
            strategies.insert(0, "padded")
        tolerance = 2e-3 if self._model.dtype == torch.float32 else 0.3
        for strategy in strategies:
            self._strategy = strategy
            if self._probe_matches(tolerance):
                return
        self._strategy = "uncached"
        _log.warning(
            f"warning: the cache of a {config.model_type} model is not plain keys and values, "
            "so each step reads its whole prefix again"
        )

    def _split_head(self, placement: Placement, excluded: Sequence[int]) -> None:
        """Moves the output layer out of the model, unless the model changes its logits further."""
        model = self._model
        head = model.get_output_embeddings()
        bias = getattr(model, "final_logits_bias", None)
        if not isinstance(head, nn.Linear) or not _gives_the_logits(model, head, bias):
            return
        previous_head = self._head
        (name,) = (name for name, module in model.named_modules() if module is head)
        model.set_submodule(name, _RemovedHead(head.weight))
        if bias is not None:
            model.final_logits_bias = bias.new_zeros(1, 1)
        head_bias = excluding(excluded, head.bias if bias is None else bias, self.size)
        self._head = placement.head(head.weight, head_bias)
        if not self._probe_runs():
            model.set_submodule(name, head)
            model.final_logits_bias = bias
            self._head = previous_head

    def _pack(self, placement: Placement) -> None:
        """Replaces the model's matrix products with the project's, if the model then still runs."""
        if placement.device.type != "cpu" and placement.dtype == torch.float32:
            return
        for name, module in list(self._model.named_modules()):
            if type(module) is NewGELUActivation:  # the same function, in one pass
                self._model.set_submodule(name, nn.GELU("tanh"))
        originals = {
            name: module
            for name, module in self._model.named_modules()
            if type(module) in (nn.Linear, Conv1D)
        }
        for name, module in originals.items():
            weight = module.weight.T if isinstance(module, Conv1D) else module.weight
            self._model.set_submodule(name, _PackedLinear(placement.linear(weight, module.bias)))
        if self._probe_runs():
            return
        if placement.dtype == torch.int8:
            kind = self._model.config.model_type
            raise WfstdecError(f"a {kind} model cannot run in int8: choose another dtype")
        for name, module in originals.items():
            self._model.set_submodule(name, module)

    def _probe_runs(self) -> bool:
        """Whether the probe gives logits at all. A lower precision is bound to change them."""
        return self._probe_matches(torch.inf)

    def _probe_matches(self, tolerance: float) -> bool:
        """Whether the probe's logits are as expected, to within this many standard deviations."""
        try:
            error = (self._probe() - self._expected).abs().max()
        except Exception:  # a model may reject what it does not support in any way
            return False
        return bool(error <= tolerance * self._expected.std())

    def _probe(self) -> Tensor:
        """Returns the logits of every step of the probe's batch, as the model now stands."""
        first, second = _PROBE_OUTPUTS
        stepper = self.start(_PROBE_SOURCES)
        slots = torch.zeros(2, dtype=torch.long, device=self._model.device)
        logits = []
        for position, token in enumerate(first):
            rows = [(0, token, position)]
            if position:
                rows.append((1, second[position - 1], position - 1))
            sentences, tokens, positions = slots.new_tensor(rows).T
            slots[sentences] = stepper.pool.allocate(slots[sentences], positions)
            logits.append(self._head(stepper.step(slots[sentences], tokens, positions, sentences)))
        return torch.cat(logits)


def _gives_the_logits(model: Any, head: nn.Linear, bias: Tensor | None) -> bool:
    """Whether the model's logits are the head's outputs plus the bias, with no cap or scale."""
    outputs: list[Tensor] = []
    with head.register_forward_hook(lambda _, __, output: outputs.append(output)):
        ids = torch.tensor(_PROBE_SOURCES[:1], device=model.device)
        arguments = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
        logits = model(input_ids=ids, **arguments).logits
    return bool(outputs) and torch.equal(logits, outputs[-1] + (0 if bias is None else bias))


class _IdentityHead(Linear):
    """The head of a model whose outputs are logits already."""

    def __init__(self, outputs: int, bias: Tensor | None = None) -> None:
        self.outputs = outputs
        self._bias = bias

    def __call__(self, states: Tensor, relu: bool = False) -> Tensor:
        return states if self._bias is None else states + self._bias


class _RemovedHead(nn.Identity):
    """Stands where the output layer was, so that the model returns its output vectors."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = weight.new_empty(0)  # models read its dtype


class _PackedLinear(nn.Module):
    def __init__(self, linear: Linear) -> None:
        super().__init__()
        self._linear = linear
        self.weight = torch.empty(0)  # models read its dtype

    def forward(self, states: Tensor) -> Tensor:
        rows = states.reshape(-1, states.shape[-1])
        return self._linear(rows).view(*states.shape[:-1], self._linear.outputs)
