"""Matrix products at each precision. Shapes: N rows, I inputs, O outputs, K chosen outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from wfstdec.core.kernels import backends

# From (N,) token ids to their (N, I) float32 rows.
Lookup = Callable[[Tensor], Tensor]


class Linear(ABC):
    outputs: int
    # Whether `chosen` rounds as the whole product does.
    can_choose = False

    @abstractmethod
    def __call__(self, states: Tensor, relu: bool = False) -> Tensor:
        """(N, I) to (N, O): float32, but for a 16-bit product off the CPU, which stays so."""

    def chosen(self, states: Tensor, columns: Tensor) -> Tensor:
        """Only the (N, K) `columns` of the product."""
        return self(states).gather(1, columns).float()

    def log_softmax(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The product less the (N,) normalisers that make it log-probabilities; and those."""
        logits = self(states).float()
        normalisers = logits[:, 0].clone()
        if kernels := backends.kernels_for(logits.device):
            kernels.log_softmax(logits.numpy(), normalisers.numpy())
            return logits, normalisers
        torch.log_softmax(logits, 1, out=logits)
        return logits, normalisers.sub_(logits[:, 0])


@dataclass(frozen=True)
class Placement:
    """Where a model runs, and the precision of its matrix products."""

    device: torch.device
    dtype: torch.dtype = torch.float32

    def tensor(self, values: Tensor) -> Tensor:
        return values.detach().to(self.device, torch.float32).contiguous()

    def linear(self, weight: Tensor, bias: Tensor | None) -> Linear:
        return self._made(self.tensor(weight), bias, is_head=False)

    def head(self, weight: Tensor, bias: Tensor | None) -> Linear:
        """An output layer, whose logits may all be shifted alike. It can choose a few tokens.

        Embeddings share a large mean, which changes no probability and would use up the bits.
        """
        weight = self.tensor(weight)
        centred = weight if self.dtype == torch.float32 else weight - weight.mean(0)
        return self._made(centred, bias, is_head=True)

    def embedding(self, weight: Tensor) -> Lookup:
        table = self.tensor(weight)
        return lambda tokens: F.embedding(tokens, table)

    def tied(self, weight: Tensor, bias: Tensor | None) -> tuple[Lookup, Linear]:
        """An embedding and an output layer that share their weights."""
        return self.embedding(weight), self.head(weight, bias)

    def _made(self, weight: Tensor, bias: Tensor | None, is_head: bool) -> Linear:
        bias = None if bias is None else self.tensor(bias).flatten()
        if self.dtype == torch.int8:
            return _IntegerLinear(weight, bias, is_head)
        return _FloatLinear(weight, bias, self.dtype, is_head)


class _FloatLinear(Linear):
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
        self._plain = weight if self.can_choose or (is_head and not weight.is_cpu) else None

    def __call__(self, states: Tensor, relu: bool = False) -> Tensor:
        states = states.to(self._dtype)
        if self._is_packed:
            return backends.float_product(states, self._weight, self._bias, relu).float()
        products = F.linear(states, self._weight, self._bias)
        products = products.float() if products.is_cpu else products
        return products.relu_() if relu else products

    def chosen(self, states: Tensor, columns: Tensor) -> Tensor:
        if self._plain is None:
            return super().chosen(states, columns)
        products = F.embedding(columns, self._plain).float().mul_(states[:, None]).sum(2)
        return products if self._bias is None else products.add_(self._bias[columns])


class _IntegerLinear(Linear):
    """Weights are symmetric, with a scale for each output.

    Each input row is spread over the codes from its own lowest value to its highest, so it does
    not depend on its batch, and a row that follows a ReLU wastes no code on negative values.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, is_head: bool) -> None:
        self.outputs, self.can_choose = len(weight), is_head
        # A head's largest inputs meet its smallest weights. Evening out the weights' columns
        # shrinks those inputs, which would otherwise make most of the model's error.
        self._gains = weight.norm(dim=0).clamp(min=1e-20) if is_head else None
        weight = weight if self._gains is None else weight / self._gains
        self._scales = weight.abs().amax(1).clamp(min=1e-30) / 127
        codes = (weight / self._scales[:, None]).round_().to(torch.int8)
        self._sums = codes.sum(1) * self._scales
        self._bias = torch.zeros_like(self._scales) if bias is None else bias
        self._zeros = torch.zeros_like(self._scales, dtype=torch.long)
        self._kernels = backends.kernels_for(weight.device)
        self._arrays = (self._sums.numpy(), self._bias.numpy()) if self._kernels else ()
        self._is_packed = backends.has_onednn(weight.device, torch.int8)
        self._levels = backends.highest_exact_code() if self._is_packed else 255
        self._weight = backends.pack(codes) if self._is_packed else codes
        self._plain = codes if is_head else None

    def __call__(self, states: Tensor, relu: bool = False) -> Tensor:
        products, grids = self._coded_product(states)
        if self._kernels:
            floor = 0.0 if relu else -torch.inf
            self._kernels.dequantise(products.numpy(), grids.numpy(), *self._arrays, floor)
            return products
        products.mul_(grids[:, :1]).addcmul_(grids[:, 1:], self._sums).add_(self._bias)
        return products.relu_() if relu else products

    def chosen(self, states: Tensor, columns: Tensor) -> Tensor:
        if self._plain is None:
            return super().chosen(states, columns)
        codes, grids = self._quantised(states)
        products = F.embedding(columns, self._plain).float().mul_(codes[:, None]).sum(2)
        products *= self._scales[columns] * grids[:, :1]
        return products.addcmul_(grids[:, 1:], self._sums[columns]).add_(self._bias[columns])

    def log_softmax(self, states: Tensor) -> tuple[Tensor, Tensor]:
        if not self._kernels:
            return super().log_softmax(states)
        (products, grids), normalisers = self._coded_product(states), torch.empty(len(states))
        arrays = products.numpy(), grids.numpy(), *self._arrays, normalisers.numpy()
        self._kernels.dequantise_log_softmax(*arrays)
        return products, normalisers

    def _coded_product(self, states: Tensor) -> tuple[Tensor, Tensor]:
        codes, grids = self._quantised(states)
        if self._is_packed:
            return backends.integer_product(codes, self._weight, self._scales, self._zeros), grids
        return F.linear(codes.float(), self._weight.float()).mul_(self._scales), grids

    def _quantised(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The (N, I) codes, and each row's step and lowest value."""
        states = states if self._gains is None else states * self._gains
        if self._kernels:
            codes = torch.empty(states.shape, dtype=torch.uint8)
            grids = torch.empty(len(states), 2)
            rows = states.contiguous().numpy()
            self._kernels.quantise(rows, self._levels, codes.numpy(), grids.numpy())
            return codes, grids
        lowest = states.amin(1, keepdim=True)
        step = ((states.amax(1, keepdim=True) - lowest) / self._levels).clamp_(min=1e-30)
        codes = (states - lowest).div_(step).round_().to(torch.uint8)
        return codes, torch.cat([step, lowest], 1)
