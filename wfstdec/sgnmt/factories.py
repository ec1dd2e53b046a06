"""Factories, which make an entry of `--predictors` a `Predictor` once the sentences are known.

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


class Requirements(NamedTuple):
    """The highest id in one sentence's files, and the range of its innermost predictor's steps."""

    highest_id: int
    step_range: tuple[float, float]


class BuildSettings(NamedTuple):
    vocabulary: Vocabulary
    step_range: tuple[float, float]  # of the innermost predictor
    beam_factor: int  # multiplies each inner beam


class PredictorFactory(ABC):
    @abstractmethod
    def requirements(self, line: int) -> Requirements:
        """Reads the sentence's files. If it raises, that line fails."""

    @abstractmethod
    def predictor(self, settings: BuildSettings) -> Predictor: ...

    @abstractmethod
    def proposals(self, line: int) -> Automaton | Array:
        """Returns an automaton that proposes tokens, or the ids that every step proposes."""

    def proposed_ids(self, line: int) -> Array:
        """Returns the ids that are proposed at any step."""
        proposals = self.proposals(line)
        return proposals.ids if isinstance(proposals, Automaton) else proposals


class AutomatonFactory(PredictorFactory):
    def __init__(self, load: Loader, costly: bool = False) -> None:
        self._load = lru_cache(WINDOW)(load)
        self._costly = costly

    def requirements(self, line: int) -> Requirements:
        automaton = self._load(line)
        lowest, highest = automaton.step_range
        step_range = -_round_up(-lowest), _round_up(highest)
        return Requirements(int(automaton.ids.max(initial=0)), step_range)

    def predictor(self, settings: BuildSettings) -> Predictor:
        return AutomatonPredictor(
            self._load, settings.vocabulary, settings.step_range, self._costly
        )

    def proposals(self, line: int) -> Automaton:
        return self._load(line)


def _round_up(bound: float) -> float:
    """Rounds up to a power of two, so that most sentences can share a predictor and a batch."""
    if bound <= 0:
        return 0.0
    return bound if math.isinf(bound) else 2.0 ** math.ceil(math.log2(bound))


@dataclass(frozen=True)
class ScaledFactory(PredictorFactory):
    """Multiplies the scores of some ids."""

    inner: PredictorFactory
    ids: IdSet
    factor: float

    def requirements(self, line: int) -> Requirements:
        return self.inner.requirements(line)

    def predictor(self, settings: BuildSettings) -> Predictor:
        # An ensemble scales the non-terminals of a member, so the ids are marked as those.
        size = len(settings.vocabulary)
        marked = id_vocabulary(size, settings.vocabulary.eos, self.ids.members_below(size))
        inner = self.inner.predictor(settings._replace(vocabulary=marked))
        return Ensemble(
            [Member("", inner, nonterminal_factor=self.factor)], CPU, settings.vocabulary
        )

    def proposals(self, line: int) -> Automaton | Array:
        return self.inner.proposals(line)


@dataclass(frozen=True)
class TransducedFactory(PredictorFactory):
    """Puts a predictor behind a transducer, which is made for the size of the vocabulary."""

    inner: PredictorFactory
    transducer: Callable[[int], pynini.Fst]
    highest_id: int  # in the wrapper's own files
    propose: Callable[[Array], Array]  # maps the inner predictor's proposed ids to outer ones
    inner_beam: int
    retry_beam: int | None = None  # replaces `inner_beam` when a line is tried again

    def requirements(self, line: int) -> Requirements:
        inner = self.inner.requirements(line)
        return inner._replace(highest_id=max(inner.highest_id, self.highest_id))

    def predictor(self, settings: BuildSettings) -> Predictor:
        inner = Ensemble([Member("", self.inner.predictor(settings))], CPU)
        transducer = self.transducer(len(settings.vocabulary))
        width = self.inner_beam
        if settings.beam_factor > 1:
            width = (self.retry_beam or self.inner_beam) * settings.beam_factor
        return Transduced(inner, transducer, settings.vocabulary, width)

    def proposals(self, line: int) -> Array:
        return self.propose(self.inner.proposed_ids(line))
