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


def distinct_spelling(vocabulary: Vocabulary, token: int) -> bytes:
    """Gives bytes to non-terminals and the end too, so that different trees do not merge."""
    # The byte 0xFF is in no UTF-8 text.
    return vocabulary.spellings[token] or b"\xff%d\xff" % token


class TextHashes:
    """A token of n bytes takes the hash h to `h * _BASE**n + hash(token)`."""

    def __init__(self, vocabulary: Vocabulary, device: torch.device) -> None:
        spellings = [distinct_spelling(vocabulary, token) for token in range(len(vocabulary))]
        sizes = np.array([len(spelling) for spelling in spellings])
        ends = sizes.cumsum()
        # A space has the value 0, so one that starts the text, and is not printed, changes nothing.
        values = np.frombuffer(b"".join(spellings), np.uint8).astype(np.int64) - ord(" ")
        powers = np.cumprod([1, *[_BASE] * sizes.max()])
        bytes_after = ends.repeat(sizes) - 1 - np.arange(len(values))
        token_hashes = np.add.reduceat(values * powers[bytes_after], ends - sizes)
        self._factors = upload(torch.from_numpy(powers[sizes]), device)
        self._addends = upload(torch.from_numpy(token_hashes), device)

    def extended(self, texts: Tensor, tokens: Tensor) -> Tensor:
        return texts * self._factors.take(tokens) + self._addends.take(tokens)


text_hashes = lru_cache(maxsize=8)(TextHashes)


def best_with_same_key(keys: Tensor, totals: Tensor) -> Tensor:
    """For each of (B, C) entries, returns the index of the best with its key. Ties go to the first.

    The keys [7, 9, 7] with the totals [-3, -2, -1] give [2, 1, 2].
    """
    by_total = totals.argsort(dim=1, descending=True, stable=True)
    sorted_keys, by_key = keys.gather(1, by_total).sort(dim=1, stable=True)
    order = by_total.gather(1, by_key)
    firsts = torch.searchsorted(sorted_keys, sorted_keys)
    return order.scatter(1, order, order.gather(1, firsts))


def is_duplicate(best: Tensor) -> Tensor:
    """Given the result of `best_with_same_key`, marks the entries that another one beats."""
    return best != torch.arange(best.shape[1], device=best.device)
