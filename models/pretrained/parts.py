"""The parts that the families of checkpoints share, built from a checkpoint's tensors."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from wfstdec.models.inference.linear import Linear, Lookup, Placement
from wfstdec.models.inference.network import Function
from wfstdec.models.pretrained.weights import Weights

_GELU_BY_TANH = partial(F.gelu, approximate="tanh")
# The keys are the names in a config. Importing transformers' own table would take a second.
ACTIVATIONS: dict[str, Function] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_python": F.gelu,
    "gelu_new": _GELU_BY_TANH,
    "gelu_fast": _GELU_BY_TANH,
    "gelu_accurate": _GELU_BY_TANH,
    "gelu_pytorch_tanh": _GELU_BY_TANH,
    "gelu_python_tanh": _GELU_BY_TANH,
    "silu": F.silu,
    "swish": F.silu,
}

_SHARED = "shared.weight"
_SOURCE = "encoder.embed_tokens.weight"
_TARGET = "decoder.embed_tokens.weight"
_HEAD = "lm_head.weight"
# Its exponential is zero beside any real logit's, and float16 can hold it.
_EXCLUDED_BIAS = -3e4


def activation(name: str) -> Function | None:
    """Returns the function of that name, or None for ReLU, which the matrix product applies."""
    return None if name == "relu" else ACTIVATIONS[name]


def gated(function: Function) -> Function:
    """Makes a gated activation: the first half of the columns are the gates of the second."""

    def apply(inner: Tensor) -> Tensor:
        gates, values = inner.chunk(2, 1)
        return function(gates).mul_(values)

    return apply


def excluding(tokens: Sequence[int], bias: Tensor | None, size: int) -> Tensor | None:
    """Returns an output layer's bias, changed to leave these tokens out of the softmax."""
    if not tokens:
        return bias
    changed = torch.zeros(size) if bias is None else bias.flatten().clone()
    changed[[token for token in tokens if token < size]] = _EXCLUDED_BIAS
    return changed


class TokenMatrices(NamedTuple):
    """The three matrices with a row for each token. Tied ones are the same tensor."""

    source: Tensor
    target: Tensor
    head: Tensor

    def placed(
        self, placement: Placement, bias: Tensor | None, excluded: Sequence[int]
    ) -> tuple[Lookup, Lookup, Linear]:
        """Returns the two embeddings and the output layer, which hold each matrix once."""
        bias = excluding(excluded, bias, len(self.head))
        if self.head is self.target:
            target, head = placement.tied(self.head, bias)
        else:
            target = placement.embedding(self.target)
            head = placement.head(self.head, bias)
        source = target if self.source is self.target else placement.embedding(self.source)
        return source, target, head


def shared_matrices(weights: Weights, size: int, width: int, ties_head: bool) -> TokenMatrices:
    """Reads the token matrices of a model with one vocabulary."""
    if ties_head:
        by_name = tied(weights, [_SHARED, _SOURCE, _TARGET, _HEAD], size, width)
    else:
        by_name = tied(weights, [_SHARED, _SOURCE, _TARGET], size, width)
        by_name[_HEAD] = weights.take(_HEAD, size, width)
    return TokenMatrices(by_name[_SOURCE], by_name[_TARGET], by_name[_HEAD])


def separate_matrices(
    weights: Weights, source_size: int, target_size: int, width: int, ties_head: bool
) -> TokenMatrices:
    """Reads the token matrices of a model with a vocabulary for each side."""
    if ties_head:
        by_name = tied(weights, [_TARGET, _HEAD], target_size, width)
    else:
        by_name = {name: weights.take(name, target_size, width) for name in (_TARGET, _HEAD)}
    return TokenMatrices(
        weights.take(_SOURCE, source_size, width), by_name[_TARGET], by_name[_HEAD]
    )


def tied(weights: Weights, names: list[str], size: int, width: int) -> dict[str, Tensor]:
    """Reads a tied matrix, which may be stored under any or all of its names.

    As in transformers, one that is stored with other values than the first is not tied after all.
    """
    stored_names = [name for name in names if name in weights]
    # If none is stored, taking the first raises the error that says so.
    first_name, *other_names = stored_names or names
    first = weights.take(first_name, size, width)
    by_name = dict.fromkeys(names, first)
    for name in other_names:
        by_name[name] = weights.take(name, size, width)
        if torch.equal(by_name[name], first):
            by_name[name] = first
    return by_name
