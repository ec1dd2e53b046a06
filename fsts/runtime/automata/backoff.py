"""An n-gram model that runs on an FST with failure arcs."""

import math
from collections.abc import Collection, Sequence
from itertools import chain

from wfstdec.fsts.build.backoff import BackoffFst
from wfstdec.fsts.io.arpa import UNKNOWN
from wfstdec.fsts.runtime.automata.words import NGramModel


class BackoffModel(NGramModel):
    """Reads words as `NGramModel` does, without KenLM. A history is a state of `fst`."""

    def __init__(self, fst: BackoffFst, styles: Collection[str], unknown_score: float) -> None:
        self._fst = fst
        self._styles = styles
        self._unknown_score = unknown_score
        self._unknown = fst.ids[UNKNOWN]
        self.start_key = fst.step(0, fst.ids[b"<s>"])[0], b""
        if fst.highest_score > 0:
            # The end pays for the last word too, and tokenising makes any number of words of one.
            max_words = math.inf if "tokenised" in styles else 2
            self.space_range = -math.inf, max_words * fst.highest_score

    def count_unknown(self, written: Sequence[str]) -> tuple[int, int]:
        labels = list(map(self._label, chain.from_iterable(map(self._model_words, written))))
        return labels.count(self._unknown), len(labels)

    def _after(self, history: int, word: str | None) -> tuple[int, float]:
        total = 0.0
        tokens = ["</s>"] if word is None else self._model_words(word)
        for token in tokens:
            label = self._label(token)
            history, score = self._fst.step(history, label)
            if label == self._unknown:
                score += self._unknown_score
            total += score
        return history, total

    def _label(self, word: str) -> int:
        return self._fst.ids.get(word.encode(errors="replace"), self._unknown)
