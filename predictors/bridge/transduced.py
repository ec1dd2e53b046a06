"""The bridge through a transducer from inner tokens to outer ones."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import pynini
import torch

from wfstdec.core.ensemble import Ensemble, EnsembleScorer, Member
from wfstdec.core.protocol import Predictor, Scorer, Source
from wfstdec.fsts.build import bridges
from wfstdec.fsts.runtime.arc_table import ArcTable
from wfstdec.fsts.runtime.compiling import compile_arcs
from wfstdec.predictors.bridge.inner_beam import Pruning
from wfstdec.predictors.bridge.insertion import InsertionScorer
from wfstdec.predictors.bridge.labels import TokenLabels
from wfstdec.predictors.bridge.relabelled import RelabelledScorer
from wfstdec.predictors.bridge.runs import Insertions
from wfstdec.predictors.bridge.scorer import Bridge
from wfstdec.predictors.user.guarded import Guarded
from wfstdec.text.vocabulary import Vocabulary

# A path is dropped once it is below the best by this many nats for each slot of the inner beam.
_MARGIN_PER_SLOT = 1.5


class Transduced(Bridge):
    """Makes `predictor` a predictor of `vocabulary`, the output side of `transducer`.

    A path may take up to `max_depth` arcs in a row whose output is epsilon.
    """

    def __init__(
        self,
        predictor: Predictor,
        transducer: pynini.Fst | ArcTable,
        vocabulary: Vocabulary,
        inner_beam: int = 4,
        *,
        max_depth: int = 64,
        device: torch.device | str = "cpu",
    ) -> None:
        device = torch.device(device)
        if not isinstance(predictor, Ensemble):
            guarded = Guarded(predictor, type(predictor).__name__)
            predictor = Ensemble([Member("", guarded)], device)
        self.vocabulary = vocabulary
        self.inner = predictor
        if not isinstance(transducer, ArcTable):
            compiled = compile_arcs(transducer, predictor.vocabulary, vocabulary)
            transducer = ArcTable(compiled, predictor.vocabulary, vocabulary, max_depth, device)
        self.table = transducer
        self.labels = TokenLabels.of_tokens(self.table.is_transparent)
        self.pruning = Pruning(inner_beam, _MARGIN_PER_SLOT * inner_beam, label_cost=0)
        self.shares_subwords = bridges.share_subwords(predictor.vocabulary, vocabulary)
        self.step_range = (-math.inf, self._highest_step())
        self._fast_scorer = self._choose_fast_scorer()
        # The general inner beam searches for each token, while a fast case scores whole rows.
        self.costly = predictor.costly or self._fast_scorer is None

    def start(self, sources: Sequence[Source]) -> Scorer:
        if self._fast_scorer is None:
            return super().start(sources)
        return self._fast_scorer(self.inner.start(self.inner_sources(sources)))

    def source_length(self, source: Source) -> int | None:
        lengths = [member.predictor.source_length(source) for member in self.inner.members]
        return max((length for length in lengths if length is not None), default=None)

    def _highest_step(self) -> float:
        """If an arc can score above zero and a token can take many arcs, there is no bound."""
        table = self.table
        gain_per_arc = max(self.inner.step_range[1], 0) + max(table.highest_score, 0)
        takes_one_arc = not (table.has_output_epsilon | table.needs_input_label).any()
        return gain_per_arc if takes_one_arc or gain_per_arc == 0 else math.inf

    def _choose_fast_scorer(self) -> Callable[[EnsembleScorer], Scorer] | None:
        """The two orders of a syntax model and a plain one have scorers of fixed shape."""
        table = self.table
        if not table.relabelling:
            return None
        if not table.has_output_epsilon.any():
            return partial(RelabelledScorer, table)
        has_no_gains = self.step_range[1] <= 0
        width = self.pruning.width
        if has_no_gains and not self.inner.costly and Insertions.supports(table, width):
            return partial(InsertionScorer, Insertions(table, width))
        return None
