"""Sums the predictors in an `Ensemble`, under SGNMT's rule for candidates."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wfstdec.core.ensemble import Ensemble, EnsembleScorer, Member
from wfstdec.core.protocol import Scorer
from wfstdec.errors import WfstdecError
from wfstdec.search.token_rules import TokenRules
from wfstdec.sgnmt.automata import NO_IDS, Automaton, AutomatonPredictor, AutomatonScorer
from wfstdec.sgnmt.candidates import Candidates, Normalised
from wfstdec.sgnmt.factories import CPU, AutomatonFactory, BuildSettings, PredictorFactory
from wfstdec.sgnmt.flags import Flags
from wfstdec.sgnmt.ids import WINDOW, id_vocabulary
from wfstdec.sgnmt.prefix_tree import Lookahead


class EnsembleKey(NamedTuple):
    """Sentences with equal keys share an ensemble. A key depends on no other sentence."""

    vocabulary_size: int
    step_ranges: tuple[tuple[float, float], ...]  # one for each predictor


class Combination:
    """Makes ensembles, whose first member is the rule for candidates. The predictors follow it."""

    def __init__(self, factories: Sequence[PredictorFactory], flags: Flags) -> None:
        self._unnormalised = factories
        self._factories = factories
        self._flags = flags
        self.weights = flags.predictor_weights
        # SGNMT's `simpledfs` ignores the weight of its one predictor.
        if not self.weights or flags.decoder == "simpledfs":
            self.weights = (1.0,) * len(factories)
        self.is_nested = not all(isinstance(factory, AutomatonFactory) for factory in factories)
        self._candidates = lru_cache(WINDOW)(self._make_candidates)
        self.ensemble = lru_cache(16)(self._make_ensemble)
        scheme = flags.closed_vocabulary_normalization
        if scheme != "none" and self.is_nested:
            raise WfstdecError(
                f"--closed_vocabulary_normalization {scheme} is not supported with wrappers, "
                "neural models or multisegbeam: use none"
            )
        if scheme not in ("none", "non_zero"):
            loaders = [partial(self._normalised, index) for index in range(len(factories))]
            self._factories = [AutomatonFactory(load) for load in loaders]

    def ensemble_key(self, line: int) -> EnsembleKey:
        """Reads the sentence's files. If it raises, that line fails."""
        highest_ids = [factory.requirements(line).highest_id for factory in self._unnormalised]
        highest_id = max(*self._flags.reserved, *highest_ids)
        step_ranges = tuple(factory.requirements(line).step_range for factory in self._factories)
        return EnsembleKey(2 ** highest_id.bit_length(), step_ranges)

    def _make_ensemble(self, key: EnsembleKey, beam_factor: int) -> tuple[Ensemble, TokenRules]:
        vocabulary = id_vocabulary(key.vocabulary_size, self._flags.reserved.eos)
        rule = AutomatonPredictor(self._candidates, vocabulary, step_range=(0, 0), costly=False)
        members = [Member("", rule)]
        for factory, weight, step_range in zip(
            self._factories, self.weights, key.step_ranges, strict=True
        ):
            predictor = factory.predictor(BuildSettings(vocabulary, step_range, beam_factor))
            members.append(Member("", predictor, weight))
        return Ensemble(members, CPU), TokenRules(vocabulary, CPU)

    def _make_candidates(self, line: int) -> Candidates:
        automata = []
        always_proposed = NO_IDS
        for factory in self._unnormalised:
            proposals = factory.proposals(line)
            if isinstance(proposals, Automaton):
                automata.append(proposals)
            else:
                always_proposed = np.union1d(always_proposed, proposals)
        return Candidates(automata, self.weights, always_proposed, self._flags)

    def _normalised(self, index: int, line: int) -> Normalised:
        scheme = self._flags.closed_vocabulary_normalization
        return Normalised(self._candidates(line), index, scheme)


class CombinedScorer(EnsembleScorer):
    """Scores an ensemble of `Combination`, and shows the states and scores of its predictors."""

    def predictor_states(self, states: Tensor) -> list[Tensor]:
        return [member_states for _, member_states in self.member_states(states)[1:]]

    def predictor_scores(self, states: Tensor, tokens: Tensor) -> Tensor:
        """Returns the (N, predictors) unweighted scores of one token each."""
        columns = [
            scorer.score(member_states, tokens[:, None])
            for scorer, member_states in self.member_states(states)[1:]
        ]
        return torch.cat(columns, 1)

    def lookahead(self) -> Lookahead | None:
        """Lattices know their shortest distances, which spares an exact search most prefixes."""
        members = self.ensemble.members
        lattices = set()
        highest_other_step = 0.0
        for index, (scorer, roots) in enumerate(self.member_states(self.roots)):
            if members[index].weight > 0 and _future_bounds(scorer, roots) is not None:
                lattices.add(index)
            else:
                highest_other_step += members[index].step_range[1]

        def future_bound(states: Tensor) -> Tensor:
            total = torch.zeros(len(states), dtype=torch.float64)
            for index, (scorer, member_states) in enumerate(self.member_states(states)):
                bounds = _future_bounds(scorer, member_states) if index in lattices else None
                if bounds is not None:
                    total += members[index].weight * bounds
            return total

        return Lookahead(future_bound, highest_other_step) if lattices else None


def _future_bounds(scorer: Scorer, states: Tensor) -> Tensor | None:
    return scorer.future_bounds(states) if isinstance(scorer, AutomatonScorer) else None
