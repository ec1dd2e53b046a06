"""An entry of `--predictors`, from which a `Predictor` is made once the sentences are known.

SGNMT declares no vocabulary, so its size and the range of a step depend on each sentence's files.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import pynini
import torch

from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.core.protocol import Predictor
from wfstdec.fsts.io.arrays import Array
from wfstdec.predictors.bridge.transduced import Transduced
from wfstdec.sgnmt.automata import Automaton, AutomatonPredictor, Loader
from wfstdec.sgnmt.ids import WINDOW, IdSet, id_vocabulary
from wfstdec.text.vocabulary import Vocabulary

CPU = torch.device("cpu")


class Needs(NamedTuple):
    """What one sentence asks of the innermost predictor."""

    highest_id: int
    step_range: tuple[float, float]


class Build(NamedTuple):
    vocabulary: Vocabulary
    step_range: tuple[float, float]  # of the innermost predictor
    widening: int  # multiplies each inner beam


class Part(ABC):
    @abstractmethod
    def needs(self, line: int) -> Needs:
        """Reads the sentence's files. If it raises, that line fails."""

    @abstractmethod
    def predictor(self, build: Build) -> Predictor: ...

    @abstractmethod
    def proposals(self, line: int) -> Automaton | Array:
        """What proposes tokens step by step, or else the ids that are proposed at every step."""


class Leaf(Part):
    def __init__(self, load: Loader, costly: bool = False) -> None:
        self._load, self._costly = lru_cache(WINDOW)(load), costly

    def needs(self, line: int) -> Needs:
        automaton = self._load(line)
        lowest, highest = automaton.step_range
        return Needs(int(automaton.ids.max(initial=0)), (-_round_up(-lowest), _round_up(highest)))

    def predictor(self, build: Build) -> Predictor:
        return AutomatonPredictor(self._load, build.vocabulary, build.step_range, self._costly)

    def proposals(self, line: int) -> Automaton:
        return self._load(line)


def _round_up(bound: float) -> float:
    """To a power of two, so that most sentences can share their predictors and a batch."""
    if bound <= 0:
        return 0.0
    return bound if math.isinf(bound) else 2.0 ** math.ceil(math.log2(bound))


@dataclass(frozen=True)
class Scaled(Part):
    """Multiplies the scores of some ids."""

    inner: Part
    ids: IdSet
    factor: float

    def needs(self, line: int) -> Needs:
        return self.inner.needs(line)

    def predictor(self, build: Build) -> Predictor:
        size, eos = len(build.vocabulary), build.vocabulary.eos
        marked = id_vocabulary(size, eos, self.ids.within(size))
        inner = self.inner.predictor(build._replace(vocabulary=marked))
        return Ensemble([Member("", inner, nonterminal_factor=self.factor)], CPU, build.vocabulary)

    def proposals(self, line: int) -> Automaton | Array:
        return self.inner.proposals(line)


@dataclass(frozen=True)
class Wrapped(Part):
    """A part seen through a transducer, which is made for a size of the vocabulary."""

    inner: Part
    transducer: Callable[[int], pynini.Fst]
    highest_id: int  # in the wrapper's own files
    propose: Callable[[Array], Array]  # given all that the inner part ever proposes
    inner_beam: int
    retry_beam: int | None = None  # takes its place when a line is tried again with wider beams

    def needs(self, line: int) -> Needs:
        needs = self.inner.needs(line)
        return needs._replace(highest_id=max(needs.highest_id, self.highest_id))

    def predictor(self, build: Build) -> Predictor:
        inner = Ensemble([Member("", self.inner.predictor(build))], CPU)
        transducer = self.transducer(len(build.vocabulary))
        width = self.inner_beam
        if build.widening > 1:
            width = (self.retry_beam or self.inner_beam) * build.widening
        return Transduced(inner, transducer, build.vocabulary, width)

    def proposals(self, line: int) -> Array:
        inner = self.inner.proposals(line)
        return self.propose(inner.ids if isinstance(inner, Automaton) else inner)
