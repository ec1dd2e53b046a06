"""Tells when two hypotheses have written one text in different tokens, without leaving the device.

A text is known by a polynomial hash of its bytes, which can be extended by a token at a time.
Shapes: B sentences, C candidates, V tokens.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from wfstdec.core.capture import upload
from wfstdec.text.vocabulary import Vocabulary

# Any large odd number serves. The arithmetic wraps round at 64 bits.
_BASE = 0x1E3779B97F4A7C15
EMPTY_TEXT = 0


class TextHashes:
    """A text holds its non-terminals and its end too, so that different trees do not merge."""

    def __init__(self, vocabulary: Vocabulary, device: torch.device) -> None:
        # No UTF-8 has the byte that marks a token which spells nothing.
        numbered = enumerate(vocabulary.spellings)
        spellings = [spelling or b"\xff%d\xff" % token for token, spelling in numbered]
        sizes = np.array([len(spelling) for spelling in spellings])
        ends = sizes.cumsum()
        # A space has the value 0, so one that starts the text, and is not printed, changes nothing.
        values = np.frombuffer(b"".join(spellings), np.uint8).astype(np.int64) - ord(" ")
        powers = np.cumprod([1, *[_BASE] * sizes.max()])
        bytes_after = ends.repeat(sizes) - 1 - np.arange(len(values))
        terms = np.add.reduceat(values * powers[bytes_after], ends - sizes)
        self._factors = upload(torch.from_numpy(powers[sizes]), device)
        self._terms = upload(torch.from_numpy(terms), device)

    def extended(self, texts: Tensor, tokens: Tensor) -> Tensor:
        return texts * self._factors.take(tokens) + self._terms.take(tokens)


text_hashes = lru_cache(maxsize=8)(TextHashes)


def leaders(keys: Tensor, totals: Tensor) -> Tensor:
    """For each of (B, C) entries, the index of the best with its key. Of equals, the first wins."""
    by_total = totals.argsort(dim=1, descending=True, stable=True)
    sorted_keys, by_key = keys.gather(1, by_total).sort(dim=1, stable=True)
    order = by_total.gather(1, by_key)
    firsts = torch.searchsorted(sorted_keys, sorted_keys)
    return order.scatter(1, order, order.gather(1, firsts))


def is_follower(leader: Tensor) -> Tensor:
    return leader != torch.arange(leader.shape[1], device=leader.device)
