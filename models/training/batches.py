"""Training batches of similar lengths, sized in tokens."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wfstdec.models.training.sequences import Corpus


class Batch(NamedTuple):
    source: Tensor  # (B, S)
    source_mask: Tensor
    previous: Tensor  # (B, T): the token before each target position
    target_mask: Tensor
    targets: Tensor  # (tokens,): the unpadded positions, row by row
    features: Tensor | None = None  # (B, S, features)
    tags: Tensor | None = None  # (B, words + 1), with -1 at the padding

    def halves(self) -> list["Batch"]:
        """Splits the sentences in two, if there are several."""
        half = len(self.source) // 2
        if not half:
            return [self]
        cuts = dict.fromkeys(self._fields, half) | {"targets": int(self.target_mask[:half].sum())}
        parts = [
            (None, None) if field is None else field.tensor_split([cut])
            for field, cut in zip(self, cuts.values(), strict=True)
        ]
        return [Batch._make(fields) for fields in zip(*parts, strict=True)]


class Batches:
    """Cuts a corpus into batches of at most `tokens` tokens a side, padding included.

    A pair longer than that is a batch of its own. `sentences` limits the pairs of a batch too.
    """

    def __init__(
        self,
        corpus: Corpus,
        tokens: int,
        start_token: int,
        device: torch.device,
        sentences: int | None = None,
    ) -> None:
        self._corpus = corpus
        self._start_token = start_token
        self._device = device
        self._sources = corpus.sources.lengths()
        self._targets = corpus.targets.lengths()
        self._longer = np.maximum(self._sources, self._targets)
        self._cuts = _cuts(np.sort(self._longer), tokens, sentences or tokens)

    def __len__(self) -> int:
        """Counts the batches of one pass."""
        return len(self._cuts) - 1

    def one_pass(self) -> Iterator[Batch]:
        return map(self.batch, self._rows_of_pass(0, 0))

    def endless(self, seed: int, skip: int) -> Iterator[np.ndarray]:
        """Yields each batch's rows, pass after pass, from batch `skip`.

        An update may span two passes, so no batch is left over.
        """
        first, skip = divmod(skip, len(self))
        passes = (self._rows_of_pass(seed, number) for number in itertools.count(first))
        return itertools.islice(itertools.chain.from_iterable(passes), skip, None)

    def _rows_of_pass(self, seed: int, number: int) -> Iterator[np.ndarray]:
        random = np.random.default_rng([seed, number])
        # Noise on the second key trades a little padding for different batch mates in each pass.
        shorter = np.minimum(self._sources, self._targets)
        order = np.lexsort((shorter * random.uniform(0.8, 1.2, len(shorter)), self._longer))
        for index in random.permutation(len(self)):
            yield order[self._cuts[index] : self._cuts[index + 1]]

    def tokens(self, rows: np.ndarray) -> int:
        return int(self._targets[rows].sum())

    def batch(self, rows: np.ndarray) -> Batch:
        source, source_mask = self._corpus.sources.padded(rows)
        target, target_mask = self._corpus.targets.padded(rows)
        previous = np.roll(target, 1, axis=1)
        previous[:, 0] = self._start_token
        arrays = {"source": source, "source_mask": source_mask, "previous": previous}
        arrays |= {"target_mask": target_mask, "targets": target[target_mask]}
        if self._corpus.features:
            arrays["features"] = self._corpus.features.padded(rows)[0].reshape(*source.shape, -1)
        if self._corpus.tags:
            tags, mask = self._corpus.tags.padded(rows)
            arrays["tags"] = np.where(mask, tags, -1)
        tensors = {name: torch.from_numpy(array).to(self._device) for name, array in arrays.items()}
        return Batch(**tensors)


def _cuts(sorted_lengths: np.ndarray, tokens: int, sentences: int) -> list[int]:
    """Finds where each batch starts. Its size is its longest pair's, times its pairs."""
    cuts = [0]
    while cuts[-1] < len(sorted_lengths):
        window = sorted_lengths[cuts[-1] : cuts[-1] + min(tokens, sentences)]
        sizes = window * np.arange(1, len(window) + 1)
        cuts.append(cuts[-1] + max(1, int(np.searchsorted(sizes, tokens, side="right"))))
    return cuts
