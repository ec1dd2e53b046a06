"""The best outputs that a best-first search knows of, for one sentence."""

from collections.abc import Hashable, Mapping

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.search.endings import Finished


class NBestList:
    """One sentence's best outputs.

    Outputs with equal keys count as one. With no `size`, it keeps every output.

    `known` has the scores of outputs found elsewhere. They count in `size`, but are not listed.
    """

    def __init__(self, size: int | None, known: Mapping[Hashable, float], tolerance: float) -> None:
        self._size = size
        self._tolerance = tolerance
        self._scores = dict(known)
        self._finished: dict[Hashable, Finished] = {}

    def add(self, key: Hashable, end: Finished) -> None:
        if end.score > self._scores.get(key, FORBIDDEN) + self._tolerance:
            self._scores[key] = end.score
            self._finished[key] = end

    def prune(self) -> float:
        """Forgets all but the best, and returns the score that another output must beat."""
        if self._size is None or len(self._scores) < self._size:
            return FORBIDDEN
        ranked = sorted(self._scores, key=lambda key: -self._scores[key])
        for key in ranked[self._size :]:
            del self._scores[key]
            self._finished.pop(key, None)
        return self._scores[ranked[self._size - 1]] + self._tolerance

    def best_first(self) -> list[Finished]:
        return sorted(self._finished.values(), key=lambda end: -end.score)
