"""Joins each word of an output to the word of the source that a model attended to most.

Shapes: T tokens of the output, S tokens that the model read.
"""

from collections.abc import Sequence

import numpy as np

from wfstdec.core.protocol import Source
from wfstdec.core.results import Hypothesis, Link
from wfstdec.decoding.system import System
from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime.automata.scanning import is_boundary
from wfstdec.predictors.attention_maps import AttentionReader
from wfstdec.text.offsets import UNKNOWN, Span, character_spans


class Aligner:
    """Uses the first model that reads the input's text, whether it is external or not."""

    def __init__(self, system: System) -> None:
        translators = system.translators()
        if not translators:
            raise WfstdecError("--alignment needs an nmt or hf model that reads the source's text")
        self._name, self._model = next(iter(translators.items()))
        self._reader = system.shared.get(
            ("attention", self._model), lambda: AttentionReader(self._model)
        )

    def links(self, source: Source, hypothesis: Hypothesis) -> list[Link]:
        vocabulary = self._model.vocabulary
        ids = [vocabulary.ids[name] for name in hypothesis.predictors[self._name].tokens]
        spellings = [UNKNOWN if t == vocabulary.unk else vocabulary.spellings[t] for t in ids]
        output_words, in_output_word = _words(spellings, hypothesis.text)
        source_words, in_source_word = _words(self._model.source_spellings(source), source.text)
        if not output_words or not source_words:
            return []
        attention = self._reader.to_source(source, ids)[:, : len(in_source_word)]  # (T, S)
        by_word = in_output_word.T @ attention @ in_source_word
        best = by_word.argmax(1)
        return [[*source_words[n], *word] for n, word in zip(best, output_words, strict=True)]


def _words(spellings: Sequence[bytes], text: str) -> tuple[list[Span], Array]:
    """The words, and a matrix that says which word each token is in.

    A word ends at a boundary that no token crosses. In a script with no spaces, it is a token.
    """
    words: list[Span] = []
    membership = np.zeros((len(spellings), len(spellings)), np.float32)
    for token, span in enumerate(character_spans(spellings, text)):
        if span is None:
            continue
        start, end = span
        if words and (start < words[-1][1] or not is_boundary(text, start)):
            start = words.pop()[0]
        words.append((start, end))
        membership[token, len(words) - 1] = 1
    return words, membership[:, : len(words)]
