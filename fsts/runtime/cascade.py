"""Runs a line's texts through several transducers, each with its own weight.

The stages are never composed with each other. Each is composed with the texts that reach it for
one line, so only the part of it that the line can reach is ever visited. Between two stages the
labels are pynini's bytes, whatever their own are.
"""

from collections.abc import Sequence
from functools import cached_property

import pynini

from wfstdec.core.results import PredictorScore
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.lexicons import literal
from wfstdec.fsts.build.printed_text import reader, scaled, speller, tidied, within_limit
from wfstdec.fsts.build.rewriting import Rewriter
from wfstdec.fsts.io.arrays import without_symbols
from wfstdec.fsts.io.labels import Labels
from wfstdec.fsts.runtime.automata.acceptor import Acceptor
from wfstdec.fsts.runtime.within_text import applied_within


class Stage:
    """A transducer with the labels of its two sides."""

    def __init__(self, fst: pynini.Fst, reads: Labels, writes: Labels, within_text: bool) -> None:
        self._rewriter = Rewriter(fst, reads)
        self._reads = reads
        self._writes = writes
        self._within_text = within_text
        self._fst = without_symbols(fst).connect().arcsort("ilabel")
        self._last_scaled = 1.0, self._fst

    def step(self, texts: pynini.Fst, weight: float = 1.0) -> pynini.Fst:
        """The transducer from these texts to their outputs, with the costs of both."""
        if self._within_text:
            return tidied(applied_within(texts, lambda spans: self._apply(spans, weight)))
        return tidied(self._apply(texts, weight))

    def refusal(self, text: str) -> str:
        """Says why the transducer has no output for the text."""
        try:
            self._rewriter.outputs(text)
        except WfstdecError as error:
            return str(error)
        return "it has no output"

    def _apply(self, texts: pynini.Fst, weight: float) -> pynini.Fst:
        fst = self._scaled(weight)
        if self._reader is not None:
            texts = pynini.compose(texts, self._reader)
        applied = within_limit(pynini.compose(texts, fst))
        if self._speller is not None:
            applied = pynini.compose(applied, self._speller)
        # The space that a word's label starts with is not part of the text that it replaces.
        return tidied(applied) if self._writes.are_symbols else applied

    def _scaled(self, weight: float) -> pynini.Fst:
        if weight == 1:
            return self._fst
        last_weight, fst = self._last_scaled
        if weight != last_weight:
            fst = scaled(self._fst, weight).arcsort("ilabel")
            self._last_scaled = weight, fst
        return fst

    @cached_property
    def _reader(self) -> pynini.Fst | None:
        return reader(self._fst, self._reads)

    @cached_property
    def _speller(self) -> pynini.Fst | None:
        return speller(self._fst, self._writes)


class Cascade(Acceptor):
    """Accepts the last stage's outputs. A text scores as its best path through all the stages.

    `first` holds the texts that the first predictor gives. `stages` has each later one's name and
    weight, none of which is negative.
    """

    def __init__(
        self, first: tuple[str, Acceptor, float], stages: Sequence[tuple[str, Stage, float]]
    ) -> None:
        self._first_name, self._first, weight = first
        self._stages = stages
        self._steps = []
        texts = self._first.as_text(weight)
        previous = self._first_name
        for name, stage, weight in stages:
            step = stage.step(texts, weight)
            if not step.num_states():
                example = pynini.shortestpath(scaled(texts, 0)).string()
                raise WfstdecError(
                    f"{name} can read no output of {previous}; for {example[:60]!r}, "
                    + stage.refusal(example)
                )
            self._steps.append(step)
            texts = pynini.project(step, "output")
            previous = name
        super().__init__(texts, Labels("bytes"))

    def stage_scores(self, text: str) -> dict[str, PredictorScore]:
        """Each stage's unweighted score on the text's best path, and the words that it wrote."""
        scores = {}
        for (name, stage, _), step in zip(self._stages[::-1], self._steps[::-1], strict=True):
            output = literal(text)
            best_input = pynini.shortestpath(pynini.compose(step, output)).project("input").string()
            paths = pynini.compose(stage.step(literal(best_input)), output)
            cost = float(pynini.shortestdistance(paths, reverse=True)[paths.start()])
            # Subtracting gives 0.0 where negating would give -0.0.
            scores[name] = PredictorScore(0.0 - cost, _words(text))
            text = best_input
        scores[self._first_name] = PredictorScore(self._first.score(text), _words(text))
        return scores


def _words(text: str) -> list[str]:
    return text.split(" ") if text else []
