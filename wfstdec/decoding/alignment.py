"""Joins each word of an output to the word of the source that a model attended to most.

Shapes: T tokens of the output, S tokens that the model read, W words of a text.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from wfstdec.core.protocol import Source
from wfstdec.core.results import Hypothesis, Link, Result
from wfstdec.decoding.system import System
from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime.automata.scanning import is_boundary, is_spaced
from wfstdec.predictors.attention_maps import AttentionReader
from wfstdec.text.offsets import UNKNOWN, Span, character_spans


class Aligner:
    """Aligns outputs to their sources by attention.

    Uses the first model that reads the input's text, whether it is external or not.
    """

    def __init__(self, system: System) -> None:
        translators = system.translators()
        if not translators:
            raise WfstdecError("--alignment needs an nmt or hf model that reads the source's text")
        self._name, self._model = next(iter(translators.items()))
        self._reader = system.shared.get(
            ("attention", self._model), lambda: AttentionReader(self._model)
        )

    def with_alignments(self, source: Source, result: Result) -> Result:
        hypotheses = [
            replace(hypothesis, alignment=self._links(source, hypothesis))
            for hypothesis in result.hypotheses
        ]
        return replace(result, hypotheses=hypotheses)

    def _links(self, source: Source, hypothesis: Hypothesis) -> list[Link]:
        vocabulary = self._model.vocabulary
        ids = [vocabulary.ids[token] for token in hypothesis.predictors[self._name].tokens]
        spellings = [
            UNKNOWN if token == vocabulary.unk else vocabulary.spellings[token] for token in ids
        ]
        output_words, output_shares = _words(spellings, hypothesis.text)
        source_words, source_shares = _words(self._model.source_spellings(source), source.text)
        if not output_words or not source_words:
            return []
        attention = self._reader.to_source(source, ids)[:, : len(source_shares)]  # (T, S)
        word_attention = output_shares.T @ attention @ source_shares
        links = []
        for output_word, weights in zip(output_words, word_attention, strict=True):
            # A word that the model did not write in any token has no link.
            if weights.any():
                links.append([*source_words[weights.argmax()], *output_word])
        return links


def _words(spellings: Sequence[bytes], text: str) -> tuple[list[Span], Array]:
    """Returns the words' spans, and the (tokens, W) share of each token that lies in each word."""
    token_spans = [span or (0, 0) for span in character_spans(spellings, text)]
    word_spans = _word_spans(text, token_spans)
    starts, ends = np.array(token_spans).reshape(-1, 2).T[:, :, None]  # (tokens, 1)
    word_starts, word_ends = np.array(word_spans).reshape(-1, 2).T  # (W,)
    overlaps = np.minimum(ends, word_ends) - np.maximum(starts, word_starts)
    return word_spans, overlaps.clip(min=0) / (ends - starts).clip(min=1)


def _word_spans(text: str, token_spans: Sequence[Span]) -> list[Span]:
    """In a script with no spaces, the characters of one token count as a word."""
    cuts = {offset for offset in range(len(text) + 1) if is_boundary(text, offset)}
    for start, end in token_spans:
        for offset in range(start + 1, end):
            if not (is_spaced(text[offset - 1]) or is_spaced(text[offset])):
                cuts.discard(offset)
    return [(start, end) for start, end in pairwise(sorted(cuts)) if not text[start:end].isspace()]
