"""Decodes a batch by best-first search, and marks the hypotheses that are proven to be best."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.results import Hypothesis, Result
from wfstdec.decoding.beam_decoding import BeamDecoder
from wfstdec.decoding.constraints import Constraints
from wfstdec.decoding.diagnosis import NO_OUTPUT
from wfstdec.decoding.guiding import Kind
from wfstdec.decoding.input_lines import BatchLine
from wfstdec.decoding.scheduling import chunks
from wfstdec.decoding.search_setup import SearchSetup
from wfstdec.predictors.bridge.unfolding.assembly import unfold
from wfstdec.predictors.bridge.unfolding.sums import Direct, Sum
from wfstdec.search.best_first import TOLERANCE, BestFirstSearch
from wfstdec.search.endings import Finished

# All lines get the first number of nodes, the unproven ones the next, and then `--max-nodes`.
_EARLY_NODE_LIMITS = (512, 4096)
# The search keeps all that it expands, so lines that get more nodes go fewer at a time.
_NODES_PER_BATCH = 64 * 512
# This share of the nodes may go to finding each representation's best score on its own.
_OPTIMA_SHARE = 0.5


class _Proof(NamedTuple):
    """A line's best hypotheses so far, and an upper bound on the score of any other."""

    hypotheses: list[Hypothesis]
    upper_bound: float = 0.0

    def merged(self, more: Sequence[Hypothesis], nbest: int) -> "_Proof":
        """Adds hypotheses. Of two that print alike, the better is kept."""
        distinct: dict[Hashable, Hypothesis] = {}
        ranked = sorted([*self.hypotheses, *more], key=lambda hypothesis: -hypothesis.score)
        for hypothesis in ranked:
            distinct.setdefault((hypothesis.text, hypothesis.tree), hypothesis)
        return self._replace(hypotheses=list(distinct.values())[:nbest])

    def is_complete(self, nbest: int) -> bool:
        if len(self.hypotheses) == nbest:
            return self._proves(self.hypotheses[-1])
        return self.upper_bound == FORBIDDEN

    def result(self, number: int, nbest: int) -> Result:
        if not self.hypotheses:
            error = NO_OUTPUT if self.is_complete(nbest) else "found no output within --max-nodes"
            return Result(number, error, [])
        marked = [
            replace(hypothesis, proven=self._proves(hypothesis)) for hypothesis in self.hypotheses
        ]
        return Result(number, None, marked)

    def _proves(self, hypothesis: Hypothesis) -> bool:
        return hypothesis.score + TOLERANCE >= self.upper_bound


class ExactDecoder:
    def __init__(
        self, setup: SearchSetup, constraints: Constraints, beam_decoder: BeamDecoder
    ) -> None:
        self._setup = setup
        self._options = setup.options
        self._constraints = constraints
        self._beam_decoder = beam_decoder

    def decode(self, lines: list[BatchLine]) -> dict[int, Result]:
        """Returns the results by line number.

        `--search exact` runs a beam search first, whose scores let it prune. `--search best-first`
        runs one last, and only for the lines that are still unproven.
        """
        options = self._options
        proofs = {line.number: _Proof([]) for line in lines}
        if options.search == "exact":
            self._add_beam_results(lines, proofs)

        early_limits = [limit for limit in _EARLY_NODE_LIMITS if limit < options.max_nodes]
        unproven = lines
        for max_nodes in [*early_limits, options.max_nodes]:
            for chunk in chunks(unproven, max(1, _NODES_PER_BATCH // max_nodes)):
                self._add_best_first_results(chunk, proofs, max_nodes)
            unproven = [
                line for line in unproven if not proofs[line.number].is_complete(options.nbest)
            ]

        if options.search == "best-first":
            self._add_beam_results(unproven, proofs)
        return {number: proof.result(number, options.nbest) for number, proof in proofs.items()}

    def _add_beam_results(self, lines: list[BatchLine], proofs: dict[int, _Proof]) -> None:
        for number, result in self._beam_decoder.decode(lines).items():
            proofs[number] = proofs[number].merged(result.hypotheses, self._options.nbest)

    def _add_best_first_results(
        self, lines: list[BatchLine], proofs: dict[int, _Proof], max_nodes: int
    ) -> None:
        options = self._options
        space = self._setup.space(lines, self._constraints, options.inner_beam, Kind())
        sources = [line.source for line in lines]
        vocabulary = space.ensemble.vocabulary
        stand_ins = 0
        if space.usable is None:
            stand_ins = len(vocabulary) - len(self._setup.system.vocabulary)
        paths, representations = unfold(space.ensemble, sources, stand_ins)
        nodes_spent = _find_optima(representations, max_nodes, len(sources))

        search = BestFirstSearch(
            vocabulary,
            space.rules,
            max_nodes,
            options.nbest,
            options.length_penalty,
            identify=lambda states: self._texts_and_trees(paths, states),
            usable=space.usable,
        )
        known_scores = [_scores_by_output(proofs[line.number].hypotheses) for line in lines]
        outcomes = search.run(paths, sources, known_scores, nodes_spent)

        ends = [end for outcome in outcomes for end in outcome.finished]
        hypotheses = iter(self._hypotheses(paths, ends))
        for line, outcome in zip(lines, outcomes, strict=True):
            finished = [next(hypotheses) for _ in outcome.finished]
            proof = _Proof(proofs[line.number].hypotheses, outcome.upper_bound)
            proofs[line.number] = proof.merged(finished, options.nbest)

    def _hypotheses(self, paths: Sum, ends: Sequence[Finished]) -> list[Hypothesis]:
        states = paths.roots.new_tensor([end.state for end in ends])
        texts = _texts(paths, states)
        hypotheses = []
        for end, text, scores in zip(ends, texts, paths.reports(states), strict=True):
            hypothesis = self._setup.hypothesis_maker.make(text, end.score, scores)
            hypotheses.append(replace(hypothesis, truncated=end.truncated))
        return hypotheses

    def _texts_and_trees(self, paths: Sum, states: Tensor) -> list[tuple[str, str | None]]:
        """Paths that agree in both are one output, and count once towards the n-best list."""
        texts = _texts(paths, states)
        if not self._options.tree:
            return [(text, None) for text in texts]
        return [
            (text, self._setup.hypothesis_maker.make(text, 0.0, scores).tree)
            for text, scores in zip(texts, paths.reports(states), strict=True)
        ]


def _texts(paths: Sum, states: Tensor) -> list[str]:
    vocabulary = paths.direct.ensemble.vocabulary
    return [vocabulary.text(prefix) for prefix in paths.prefixes(states)]


def _scores_by_output(hypotheses: Sequence[Hypothesis]) -> dict[Hashable, float]:
    return {(hypothesis.text, hypothesis.tree): hypothesis.score for hypothesis in hypotheses}


def _find_optima(representations: Sequence[Direct], max_nodes: int, sentences: int) -> list[int]:
    """Sets each representation's `optima`, by searching it alone and free of all limits.

    No joint path can score more in that representation, so they are upper bounds for the joint
    search. Returns the number of nodes spent on each sentence.
    """
    scoring = [direct for direct in representations if direct.ensemble.step_range[0] < 0]
    nodes_spent = [0] * sentences
    if len(scoring) < 2:
        return nodes_spent
    share = int(max_nodes * _OPTIMA_SHARE / len(scoring))
    for direct in scoring:
        search = BestFirstSearch(direct.ensemble.vocabulary, rules=None, max_nodes=share)
        best = []
        for sentence, outcome in enumerate(search.run(direct, direct.sources)):
            best.append(max([outcome.upper_bound, *(end.score for end in outcome.finished)]))
            nodes_spent[sentence] += outcome.nodes
        optima = direct.optima.new_tensor(best).nan_to_num(neginf=0)
        # The margin keeps it an upper bound, in spite of rounding and of the search's tolerance.
        direct.optima = (optima + 3 * TOLERANCE).clamp(max=0)
    return nodes_spent
