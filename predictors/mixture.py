"""`--combine probability`: the weighted mean of some models' probabilities."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from wfstdec.core.ensemble import Ensemble, EnsembleScorer, Member
from wfstdec.core.protocol import Predictor, Scorer, Source
from wfstdec.errors import WfstdecError


class Mixture(Predictor):
    """The members have one vocabulary. Their weights count as shares of their sum."""

    def __init__(self, members: Sequence[Member], device: torch.device) -> None:
        for member in members:
            if member.weight < 0 or member.nonterminal_factor != 1:
                reason = "a negative weight" if member.weight < 0 else "a nonterminal_factor"
                raise no_mixture(member.name, f"has {reason}")
        total = sum(member.weight for member in members)
        if not total:
            raise no_mixture(members[0].name, "has the weight 0, as have all the models")
        # A member of weight 0 is left out of the mean, and still reports its score.
        self.log_shares = [
            math.log(member.weight / total) if member.weight else None for member in members
        ]
        self.inner = Ensemble([replace(member, weight=1.0) for member in members], device)
        self.vocabulary = self.inner.vocabulary
        self.step_range = -math.inf, max(member.predictor.step_range[1] for member in members)
        self.costly = self.inner.costly

    def start(self, sources: Sequence[Source]) -> Scorer:
        return _MixtureScorer(self, sources)


class _MixtureScorer(EnsembleScorer):
    def __init__(self, mixture: Mixture, sources: Sequence[Source]) -> None:
        super().__init__(mixture.inner, sources)
        self._log_shares = mixture.log_shares

    def score(self, states: Tensor, candidates: Tensor | None = None, **_: object) -> Tensor:
        parts = zip(self.member_states(states), self._log_shares, strict=True)
        total, *others = (
            scorer.score(member_states, candidates).add_(log_share)
            for (scorer, member_states), log_share in parts
            if log_share is not None
        )
        for scores in others:
            total = torch.logaddexp(total, scores)
        return total


def no_mixture(name: str, reason: str) -> WfstdecError:
    return WfstdecError(
        f"--combine probability mixes models of one vocabulary, and {name} {reason}: "
        "change that, or use --combine log"
    )
