"""Sums the parts in an `Ensemble`, under SGNMT's rule for candidates."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.ensemble import Ensemble, EnsembleScorer, Member
from wfstdec.core.protocol import Scorer
from wfstdec.errors import WfstdecError
from wfstdec.search.token_rules import TokenRules
from wfstdec.sgnmt.automata import Automaton, AutomatonPredictor, AutomatonScorer
from wfstdec.sgnmt.candidates import Candidates, Normalised, union
from wfstdec.sgnmt.flags import Flags
from wfstdec.sgnmt.ids import WINDOW, id_vocabulary
from wfstdec.sgnmt.parts import CPU, Build, Leaf, Part
from wfstdec.sgnmt.prefix_tree import Lookahead


class Shape(NamedTuple):
    """Sentences of one shape share an ensemble. A shape depends on no other sentence."""

    size: int
    step_ranges: tuple[tuple[float, float], ...]


class Combination:
    def __init__(self, parts: Sequence[Part], flags: Flags) -> None:
        self._proposers = parts  # as they are before any normalisation
        self._parts = parts
        self._flags = flags
        given = () if flags.decoder == "simpledfs" else flags.predictor_weights
        self.weights = given or (1.0,) * len(parts)
        self.is_nested = not all(isinstance(part, Leaf) for part in parts)
        self._candidates = lru_cache(WINDOW)(self._make_candidates)
        self.ensemble = lru_cache(16)(self._make_ensemble)
        scheme = flags.closed_vocabulary_normalization
        if scheme != "none" and self.is_nested:
            raise WfstdecError(
                f"--closed_vocabulary_normalization {scheme} is not supported with wrappers, "
                "neural models or multisegbeam: use none"
            )
        if scheme not in ("none", "non_zero"):
            self._parts = [Leaf(partial(self._normalised, index)) for index in range(len(parts))]

    def shape(self, line: int) -> Shape:
        """Reads the sentence's files. If it raises, that line fails."""
        highest = max(*self._flags.reserved, *(p.needs(line).highest_id for p in self._proposers))
        ranges = tuple(part.needs(line).step_range for part in self._parts)
        return Shape(2 ** highest.bit_length(), ranges)

    def _make_ensemble(self, shape: Shape, widening: int) -> tuple[Ensemble, TokenRules]:
        vocabulary = id_vocabulary(shape.size, self._flags.reserved.eos)
        members = [Member("", AutomatonPredictor(self._candidates, vocabulary, (0, 0), False))]
        for part, weight, bounds in zip(self._parts, self.weights, shape.step_ranges, strict=True):
            members.append(Member("", part.predictor(Build(vocabulary, bounds, widening)), weight))
        return Ensemble(members, CPU), TokenRules(vocabulary, CPU)

    def _make_candidates(self, line: int) -> Candidates:
        proposals = [part.proposals(line) for part in self._proposers]
        automata = [each for each in proposals if isinstance(each, Automaton)]
        always = union([each for each in proposals if not isinstance(each, Automaton)])
        return Candidates(automata, self.weights, always, self._flags)

    def _normalised(self, index: int, line: int) -> Normalised:
        scheme = self._flags.closed_vocabulary_normalization
        return Normalised(self._candidates(line), index, scheme)


class CombinedScorer(EnsembleScorer):
    """Also shows what each part does. The ensemble's first member is the rule for candidates."""

    def part_states(self, states: Tensor) -> list[Tensor]:
        return [at for _, at in self._each(states)[1:]]

    def lookahead(self) -> Lookahead | None:
        """Lattices know their best way to the end, which spares an exact search most prefixes."""
        members = self.ensemble.members
        knowing = {
            index
            for index, (scorer, roots) in enumerate(self._each(self.roots))
            if members[index].weight > 0 and _best_rests(scorer, roots) is not None
        }

        def best_rest(states: Tensor) -> Tensor:
            total = torch.zeros(len(states), dtype=torch.float64)
            for index, (scorer, at) in enumerate(self._each(states)):
                rests = _best_rests(scorer, at) if index in knowing else None
                if rests is not None:
                    total += members[index].weight * rests
            return total

        others = (each.step_range[1] for index, each in enumerate(members) if index not in knowing)
        return Lookahead(best_rest, sum(others)) if knowing else None

    def part_scores(self, states: Tensor, tokens: Tensor) -> Tensor:
        """The (N, parts) unweighted scores of one token each."""
        parts = self._each(states)[1:]
        return torch.cat([scorer.score(at, tokens[:, None]) for scorer, at in parts], 1)


def _best_rests(scorer: Scorer, states: Tensor) -> Tensor | None:
    return scorer.best_rests(states) if isinstance(scorer, AutomatonScorer) else None
