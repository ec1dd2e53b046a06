"""Joins each word of an output to the word of the source that a model attended to most.

Shapes: T tokens of the output, S tokens that the model read.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from wfstdec.core.protocol import Source
from wfstdec.core.results import Hypothesis, Link
from wfstdec.decoding.system import System
from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime.automata.scanning import is_boundary, is_spaced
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
        # A word that the model did not write in any token has no link.
        rows = zip(by_word, output_words, strict=True)
        return [[*source_words[row.argmax()], *word] for row, word in rows if row.any()]


def _words(spellings: Sequence[bytes], text: str) -> tuple[list[Span], Array]:
    """The words, and the share of each token that lies in each word.

    In a script with no spaces, the characters of one token count as a word.
    """
    spans = [span or (0, 0) for span in character_spans(spellings, text)]
    crossed = {at for start, end in spans for at in range(start + 1, end)}
    unspaced = {at for at in crossed if not (is_spaced(text[at - 1]) or is_spaced(text[at]))}
    cuts = [at for at in range(len(text) + 1) if is_boundary(text, at) and at not in unspaced]
    words = [(start, end) for start, end in pairwise(cuts) if not text[start:end].isspace()]
    starts, ends = np.array(spans).reshape(-1, 2).T[:, :, None]
    word_starts, word_ends = np.array(words).reshape(-1, 2).T
    overlaps = np.minimum(ends, word_ends) - np.maximum(starts, word_starts)
    return words, overlaps.clip(min=0) / (ends - starts).clip(min=1)
