"""Gumbel noise that is a function of its keys, so that a draw does not depend on its batch.

The token with the highest sum of its log-probability and such noise is a sample. Unlike a search
in cumulative sums, that choice hardly ever changes with the rounding of the scores.
"""

import torch
from torch import Tensor

# The constants of SplitMix64, as signed integers. The arithmetic wraps round at 64 bits.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))
_BITS = 23


def mixed(keys: Tensor, numbers: Tensor) -> Tensor:
    """Hashes each key and number, which broadcast, to a new key."""
    bits = keys + (numbers + 1) * _INCREMENT
    for shift, factor in _ROUNDS:
        bits = (bits ^ _shifted(bits, shift)).mul_(factor)
    return bits.bitwise_xor_(_shifted(bits, 31))


def gumbel(keys: Tensor, numbers: Tensor) -> Tensor:
    """Returns standard Gumbel noise for each key and number, which broadcast."""
    top_bits = _shifted(mixed(keys, numbers), 64 - _BITS)
    # The half keeps the value off 0 and 1, where the noise would be infinite.
    uniform = top_bits.to(torch.float32).add_(0.5) / 2**_BITS
    return uniform.log_().neg_().log_().neg_()


def _shifted(bits: Tensor, count: int) -> Tensor:
    """Shifts zeros in from the left. PyTorch's own shift copies the sign."""
    return (bits >> count).bitwise_and_((1 << (64 - count)) - 1)
