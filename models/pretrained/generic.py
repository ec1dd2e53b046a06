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
# Sources, then outputs. The second output lags, so that a step mixes lengths.
_PROBE = [[5, 6, 7], [8]], [[9, 6, 5], [7, 8]]


class GenericModel:
    """The `excluded` tokens are left out of the softmax."""

    def __init__(self, model: Any, placement: Placement, excluded: Sequence[int]) -> None:
        self._model = model.to(placement.device)
        self._head: Linear = _Unchanged(0)
        self._strategy: Strategy = "uncached"
        with torch.no_grad():
            self._expected = self._probe()
            self._head = _Unchanged(self._expected.shape[1])
            self._choose_strategy()
            bias = excluding(excluded, None, self.size)
            self._head = _Unchanged(self.size, None if bias is None else placement.tensor(bias))
            self._split_head(placement, excluded)
            if model.dtype == torch.float32:
                self._pack(placement)

    @property
    def size(self) -> int:
        return self._head.outputs

    def start(self, sources: Sequence[Sequence[int]], shared: Sequence[int] = ()) -> Stepper:
        return GenericDecoder(self._model, self._head, self._strategy, sources, shared)

    def _choose_strategy(self) -> None:
        config = self._model.config
        takes_positions = "position_ids" in inspect.signature(self._model.forward).parameters
        strategies: list[Strategy] = ["padded", "grouped"]
        for strategy in strategies[config.is_encoder_decoder or not takes_positions :]:
            self._strategy = strategy
            if self._agrees(2e-3 if self._model.dtype == torch.float32 else 0.3):
                return
        self._strategy = "uncached"
        _log.warning(
            f"warning: the cache of a {config.model_type} model is not plain keys and values, "
            "so each step reads its whole prefix again"
        )

    def _split_head(self, placement: Placement, excluded: Sequence[int]) -> None:
        """Has the model stop at its output vectors, unless it does more than multiply them."""
        model, whole = self._model, self._head
        head, bias = model.get_output_embeddings(), getattr(model, "final_logits_bias", None)
        if not isinstance(head, nn.Linear):
            return
        outputs: list[Tensor] = []
        with head.register_forward_hook(lambda _, __, output: outputs.append(output)):
            ids = torch.tensor(_PROBE[0][:1], device=model.device)
            keys = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
            logits = model(input_ids=ids, **keys).logits
        if not outputs or not torch.equal(logits, outputs[-1] + (0 if bias is None else bias)):
            return
        (name,) = (name for name, module in model.named_modules() if module is head)
        model.set_submodule(name, _Stop(head.weight))
        if bias is not None:
            model.final_logits_bias = bias.new_zeros(1, 1)
        head_bias = excluding(excluded, head.bias if bias is None else bias, self.size)
        self._head = placement.head(head.weight, head_bias)
        if not self._agrees(torch.inf):
            model.set_submodule(name, head)
            model.final_logits_bias, self._head = bias, whole

    def _pack(self, placement: Placement) -> None:
        if placement.device.type != "cpu" and placement.dtype == torch.float32:
            return
        for name, module in list(self._model.named_modules()):
            if type(module) is NewGELUActivation:  # the same function, in one pass
                self._model.set_submodule(name, nn.GELU("tanh"))
        plain = {n: m for n, m in self._model.named_modules() if type(m) in (nn.Linear, Conv1D)}
        for name, module in plain.items():
            weight = module.weight.T if isinstance(module, Conv1D) else module.weight
            self._model.set_submodule(name, _Packed(placement.linear(weight, module.bias)))
        if self._agrees(torch.inf):
            return
        if placement.dtype == torch.int8:
            kind = self._model.config.model_type
            raise WfstdecError(f"a {kind} model cannot run in int8: choose another dtype")
        for name, module in plain.items():
            self._model.set_submodule(name, module)

    def _agrees(self, tolerance: float) -> bool:
        try:
            error = (self._probe() - self._expected).abs().max()
        except Exception:  # a model may reject what it does not support in any way
            return False
        return bool(error <= tolerance * self._expected.std())

    def _probe(self) -> Tensor:
        sources, (first, second) = _PROBE
        stepper, logits = self.start(sources), []
        slots = torch.zeros(2, dtype=torch.long, device=self._model.device)
        for place, token in enumerate(first):
            rows = [(0, token, place), *([(1, second[place - 1], place - 1)] if place else [])]
            sentences, tokens, positions = slots.new_tensor(rows).T
            slots[sentences] = stepper.pool.allocate(slots[sentences], positions)
            logits.append(self._head(stepper.step(slots[sentences], tokens, positions, sentences)))
        return torch.cat(logits)


class _Unchanged(Linear):
    """The head of a model whose outputs are logits already."""

    def __init__(self, outputs: int, bias: Tensor | None = None) -> None:
        self.outputs = outputs
        self._bias = bias

    def __call__(self, states: Tensor, relu: bool = False) -> Tensor:
        return states if self._bias is None else states + self._bias


class _Stop(nn.Identity):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = weight.new_empty(0)  # models read its dtype


class _Packed(nn.Module):
    def __init__(self, linear: Linear) -> None:
        super().__init__()
        self._linear = linear
        self.weight = torch.empty(0)  # models read its dtype

    def forward(self, states: Tensor) -> Tensor:
        rows = states.reshape(-1, states.shape[-1])
        return self._linear(rows).view(*states.shape[:-1], self._linear.outputs)
