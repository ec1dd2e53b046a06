"""Encoded sentence pairs, held in flat arrays."""

import zlib
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np


class Sequences:
    """Many id sequences in one flat array."""

    def __init__(self) -> None:
        self._ids = array("i")
        self._offsets = array("q", [0])

    def append(self, ids: Iterable[int]) -> None:
        self._ids.extend(ids)
        self._offsets.append(len(self._ids))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def lengths(self) -> np.ndarray:
        return np.diff(np.asarray(self._offsets))

    def checksum(self, start: int = 0) -> int:
        return zlib.crc32(self._offsets, zlib.crc32(self._ids, start))

    def padded(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chosen sequences padded with zeros, and a mask that is false at the padding."""
        offsets = np.asarray(self._offsets)
        starts, ends = offsets[rows, None], offsets[rows + 1, None]
        positions = starts + np.arange((ends - starts).max())
        mask = positions < ends
        return np.asarray(self._ids)[positions * mask].astype(np.int64) * mask, mask


@dataclass
class Corpus:
    """Encoded pairs, each side with its end of sentence, and counts of the pairs left out.

    A model with syntax may also have the `features` of each source position in turn, and the
    `tags` of a secondary decoder.
    """

    sources: Sequences = field(default_factory=Sequences)
    targets: Sequences = field(default_factory=Sequences)
    features: Sequences = field(default_factory=Sequences)
    tags: Sequences = field(default_factory=Sequences)
    skipped: Counter[str] = field(default_factory=Counter)
    first_skipped_line: dict[str, int] = field(default_factory=dict)

    def skip(self, reason: str, line: int) -> None:
        self.skipped[reason] += 1
        self.first_skipped_line.setdefault(reason, line)

    def describe_skipped(self) -> str:
        counts = [
            f"{count} {reason.replace('_', ' ')} (first at line {self.first_skipped_line[reason]})"
            for reason, count in sorted(self.skipped.items())
        ]
        return f"skipped {', '.join(counts) or 'none'}"

    def checksum(self) -> int:
        total = 0
        for part in filter(None, (self.sources, self.targets, self.features, self.tags)):
            total = part.checksum(total)
        return total
