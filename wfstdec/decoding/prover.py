"""Runs exact search on a batch of lines, and merges what it finds with what was known."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN, Source
from wfstdec.core.results import Hypothesis
from wfstdec.decoding.guiding import Constrained
from wfstdec.decoding.hypotheses import HypothesisMaker
from wfstdec.options import Options
from wfstdec.predictors.bridge.unfolding.assembly import unfold
from wfstdec.predictors.bridge.unfolding.sums import Direct, Sum
from wfstdec.search.best_first import TOLERANCE, BestFirstSearch

# The share of the nodes that may go to finding each representation's best score on its own.
_OPTIMA_SHARE = 0.5


class Proof(NamedTuple):
    hypotheses: list[Hypothesis]
    upper_bound: float = 0.0  # no output that was missed scores more

    def merged(self, more: Sequence[Hypothesis], size: int) -> "Proof":
        """Of two that print alike, the better stands."""
        distinct: dict[Hashable, Hypothesis] = {}
        for hypothesis in sorted([*self.hypotheses, *more], key=lambda each: -each.score):
            distinct.setdefault((hypothesis.text, hypothesis.tree), hypothesis)
        return self._replace(hypotheses=list(distinct.values())[:size])

    def is_complete(self, size: int) -> bool:
        is_full = len(self.hypotheses) == size
        return self._holds(self.hypotheses[-1]) if is_full else self.upper_bound == FORBIDDEN

    def marked(self) -> list[Hypothesis]:
        return [replace(each, proven=self._holds(each)) for each in self.hypotheses]

    def _holds(self, hypothesis: Hypothesis) -> bool:
        return hypothesis.score + TOLERANCE >= self.upper_bound


class Prover:
    def __init__(self, maker: HypothesisMaker, options: Options, external_size: int) -> None:
        self._maker, self._options, self._external_size = maker, options, external_size

    def prove(
        self, space: Constrained, sources: Sequence[Source], known: Sequence[Proof], nodes: int
    ) -> list[Proof]:
        options = self._options
        vocabulary = space.ensemble.vocabulary
        stand_ins = len(vocabulary) - self._external_size if space.usable is None else 0
        paths, directs = unfold(space.ensemble, sources, stand_ins)
        spent = _find_optima(directs, nodes, len(sources))
        search = BestFirstSearch(
            vocabulary,
            space.rules,
            nodes,
            options.nbest,
            options.length_penalty,
            identify=lambda states: self._printed(paths, states),
            usable=space.usable,
        )
        scores: list[dict[Hashable, float]] = [
            {(each.text, each.tree): each.score for each in proof.hypotheses} for proof in known
        ]
        outcomes = search.run(paths, sources, scores, spent)
        ends = [end for outcome in outcomes for end in outcome.finished]
        states = paths.roots.new_tensor([end.state for end in ends])
        texts = map(vocabulary.text, paths.prefixes(states))
        made = (
            replace(self._maker.make(text, end.score, report), truncated=end.truncated)
            for end, text, report in zip(ends, texts, paths.reports(states), strict=True)
        )
        return [
            Proof(proof.hypotheses, outcome.upper_bound).merged(
                [next(made) for _ in outcome.finished], options.nbest
            )
            for proof, outcome in zip(known, outcomes, strict=True)
        ]

    def _printed(self, paths: Sum, states: Tensor) -> list[tuple[str, str | None]]:
        texts = list(map(paths.direct.ensemble.vocabulary.text, paths.prefixes(states)))
        if not self._options.tree:
            return [(text, None) for text in texts]
        pairs = zip(texts, paths.reports(states), strict=True)
        return [(text, self._maker.make(text, 0.0, scores).tree) for text, scores in pairs]


def _find_optima(directs: Sequence[Direct], nodes: int, sentences: int) -> list[int]:
    """Searches each representation on its own, free of all limits. Returns the nodes spent."""
    scoring = [direct for direct in directs if direct.ensemble.step_range[0] < 0]
    spent = [0] * sentences
    if len(scoring) < 2:
        return spent
    share = int(nodes * _OPTIMA_SHARE / len(scoring))
    for direct in scoring:
        search = BestFirstSearch(direct.ensemble.vocabulary, rules=None, max_nodes=share)
        best = []
        for sentence, outcome in enumerate(search.run(direct, direct.sources)):
            best.append(max([outcome.upper_bound, *(end.score for end in outcome.finished)]))
            spent[sentence] += outcome.nodes
        optima = direct.optima.new_tensor(best).nan_to_num(neginf=0)
        # The margin keeps it an upper bound, in spite of rounding and of the search's tolerance.
        direct.optima = (optima + 3 * TOLERANCE).clamp(max=0)
    return spent
