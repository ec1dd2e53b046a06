"""Matrix products at each precision. Shapes: N rows, I inputs, O outputs, K chosen outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wfstdec.core.kernels import backends
from wfstdec.models.inference.quantising import quantise_rows, quantise_weights

if TYPE_CHECKING:
    from wfstdec.models.inference.network import Norm

# An embedding takes (N,) token ids, and returns their (N, I) float32 rows.
Lookup = Callable[[Tensor], Tensor]


class Linear(ABC):
    """A matrix and its bias. A subclass may fuse the norm or the residual into the product."""

    outputs: int
    # Whether `chosen` rounds as the whole product does.
    can_choose = False

    @abstractmethod
    def __call__(self, states: Tensor, relu: bool = False) -> Tensor:
        """Maps (N, I) to (N, O) in float32. Off the CPU, a 16-bit product stays in 16 bits."""

    def after_norm(self, norm: "Norm", states: Tensor, relu: bool = False) -> Tensor:
        return self(norm(states), relu)

    def added_to(self, residual: Tensor, states: Tensor) -> Tensor:
        return residual + self(states)

    def chosen(self, states: Tensor, columns: Tensor) -> Tensor:
        """Returns only the (N, K) `columns` of the product."""
        return self(states).gather(1, columns).float()

    def log_softmax(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the (N, O) log-softmax of the product, and the (N,) log-sum-exp of each row."""
        logits = self(states).float()
        normalisers = logits[:, 0].clone()
        if kernels := backends.kernels_for(logits.device):
            kernels.log_softmax(logits.numpy(), normalisers.numpy())
            return logits, normalisers
        torch.log_softmax(logits, 1, out=logits)
        # Any column, before and after, differs by the normaliser.
        return logits, normalisers.sub_(logits[:, 0])


@dataclass(frozen=True)
class Placement:
    """Where a model runs, and the precision of its matrix products."""

    device: torch.device
    dtype: torch.dtype = torch.float32

    def tensor(self, values: Tensor) -> Tensor:
        """Moves a tensor to the device, in float32 at any precision."""
        return values.detach().to(self.device, torch.float32).contiguous()

    def linear(self, weight: Tensor, bias: Tensor | None) -> Linear:
        return self._linear(self.tensor(weight), bias, is_head=False)

    def head(self, weight: Tensor, bias: Tensor | None) -> Linear:
        """Makes an output layer, which may shift all of a row's logits by one constant.

        Embeddings share a large mean, which changes no probability and would use up the bits.
        In int8, `quantise_weights` takes it out.
        """
        weight = self.tensor(weight)
        if self.dtype in (torch.float16, torch.bfloat16):
            weight = weight - weight.mean(0)
        return self._linear(weight, bias, is_head=True)

    def embedding(self, weight: Tensor) -> Lookup:
        table = self.tensor(weight)
        if table.is_cpu:
            table = _bfloat16_if_exact(table)
        return lambda tokens: F.embedding(tokens, table).float()

    def tied(self, weight: Tensor, bias: Tensor | None) -> tuple[Lookup, Linear]:
        """Makes an embedding and an output layer from one matrix, which they share if they can."""
        head = self.head(weight, bias)
        if isinstance(head, PanelLinear) and self.dtype == torch.float32:
            return head.look_up, head
        return self.embedding(weight), head

    def _linear(self, weight: Tensor, bias: Tensor | None, is_head: bool) -> Linear:
        bias = None if bias is None else self.tensor(bias).flatten()
        if backends.has_panels(self.device, self.dtype, len(weight)):
            return PanelLinear(weight, bias, self.dtype, is_head)
        if self.dtype == torch.int8:
            return _IntegerLinear(weight, bias, is_head)
        return _FloatLinear(weight, bias, self.dtype, is_head)


class PanelLinear(Linear):
    """Runs on the project's own kernels, which take in the norm and the residual."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, is_head: bool
    ) -> None:
        self.outputs = len(weight)
        self.can_choose = is_head
        self._bias = bias
        self._scales: Tensor | None = None
        self._gains: Tensor | None = None
        if dtype == torch.int8:
            weight, self._scales, self._gains = quantise_weights(weight, is_head)
        elif dtype == torch.float32:
            weight = _bfloat16_if_exact(weight)
        else:
            weight = weight.to(dtype)
        self.panels = backends.panels(weight, bias, self._scales)

    def __call__(self, states: Tensor, relu: bool = False) -> Tensor:
        return self.panels.multiply(_scaled(states, self._gains), relu)

    def after_norm(self, norm: "Norm", states: Tensor, relu: bool = False) -> Tensor:
        if self._gains is not None:
            return super().after_norm(norm, states, relu)
        return self.panels.multiply(states, relu, norm)

    def added_to(self, residual: Tensor, states: Tensor) -> Tensor:
        return self.panels.multiply(_scaled(states, self._gains), residual=residual)

    def look_up(self, tokens: Tensor) -> Tensor:
        return self.panels.rows(tokens).float()

    def chosen(self, states: Tensor, columns: Tensor) -> Tensor:
        if self._scales is None:
            products = _dot_products(states, self._unpacked, columns)
        else:
            codes, grids = quantise_rows(_scaled(states, self._gains), self.panels.levels)
            rounded = torch.addcmul(grids[:, 1:], codes, grids[:, :1])
            products = _dot_products(rounded, self._unpacked, columns).mul_(self._scales[columns])
        return products if self._bias is None else products.add_(self._bias[columns])

    @cached_property
    def _unpacked(self) -> Tensor:
        """A copy with a row for each output. It is made only if `chosen` is called."""
        return self.panels.rows(torch.arange(self.outputs))


class _FloatLinear(Linear):
    """Runs on oneDNN's packed weights where it can, and otherwise on `F.linear`."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, is_head: bool
    ) -> None:
        self.outputs = len(weight)
        self._dtype = dtype
        self._is_packed = backends.has_onednn(weight.device, dtype)
        weight = weight.to(dtype)
        self._weight = backends.pack(weight) if self._is_packed else weight
        self._bias = None if bias is None else bias.to(dtype)
        # In 16 bits, a dot product rounds differently from the matrix product.
        self.can_choose = is_head and dtype == torch.float32
        self._unpacked = weight if self.can_choose or (is_head and not weight.is_cpu) else None

    def __call__(self, states: Tensor, relu: bool = False) -> Tensor:
        states = states.to(self._dtype)
        if self._is_packed:
            return backends.float_product(states, self._weight, self._bias, relu).float()
        products = F.linear(states, self._weight, self._bias)
        products = products.float() if products.is_cpu else products
        return products.relu_() if relu else products

    def chosen(self, states: Tensor, columns: Tensor) -> Tensor:
        if self._unpacked is None:
            return super().chosen(states, columns)
        products = _dot_products(states, self._unpacked, columns)
        return products if self._bias is None else products.add_(self._bias[columns])


class _IntegerLinear(Linear):
    """Multiplies 8-bit codes, on oneDNN where it can, and otherwise as floats.

    An input is `lowest + step * code`, so an output is `step` times the product of the codes, plus
    `lowest` times the sum of its weights.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, is_head: bool) -> None:
        self.outputs = len(weight)
        self.can_choose = is_head
        codes, self._scales, self._gains = quantise_weights(weight, is_head)
        self._sums = codes.sum(1, dtype=torch.int32) * self._scales
        self._bias = torch.zeros_like(self._scales) if bias is None else bias
        self._zeros = torch.zeros_like(self._scales, dtype=torch.long)
        self._kernels = backends.kernels_for(weight.device)
        self._arrays = (self._sums.numpy(), self._bias.numpy()) if self._kernels else ()
        self._is_packed = backends.has_onednn(weight.device, torch.int8)
        self._levels = backends.highest_exact_code() if self._is_packed else 255
        self._weight = backends.pack(codes) if self._is_packed else codes
        self._unpacked = codes if is_head else None

    def __call__(self, states: Tensor, relu: bool = False) -> Tensor:
        codes, grids = quantise_rows(_scaled(states, self._gains), self._levels)
        if self._is_packed:
            products = backends.integer_product(codes, self._weight, self._scales, self._zeros)
        else:
            products = F.linear(codes.float(), self._weight.float()).mul_(self._scales)
        if self._kernels:
            floor = 0.0 if relu else -torch.inf
            self._kernels.dequantise(products.numpy(), grids.numpy(), *self._arrays, floor)
            return products
        products.mul_(grids[:, :1]).addcmul_(grids[:, 1:], self._sums).add_(self._bias)
        return products.relu_() if relu else products

    def chosen(self, states: Tensor, columns: Tensor) -> Tensor:
        if self._unpacked is None:
            return super().chosen(states, columns)
        codes, grids = quantise_rows(_scaled(states, self._gains), self._levels)
        products = _dot_products(codes, self._unpacked, columns)
        products *= self._scales[columns] * grids[:, :1]
        return products.addcmul_(grids[:, 1:], self._sums[columns]).add_(self._bias[columns])


def _bfloat16_if_exact(weight: Tensor) -> Tensor:
    """Narrows the weights if that loses nothing, as when a checkpoint was trained in bfloat16."""
    bits_in_use = np.bitwise_or.reduce(weight.view(torch.int32).numpy(), axis=None)
    return weight if bits_in_use & 0xFFFF else weight.bfloat16()


def _scaled(states: Tensor, gains: Tensor | None) -> Tensor:
    return states if gains is None else states * gains


def _dot_products(states: Tensor, weight: Tensor, columns: Tensor) -> Tensor:
    return F.embedding(columns, weight).float().mul_(states[:, None]).sum(2)
