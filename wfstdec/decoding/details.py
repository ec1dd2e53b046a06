"""Adds to the hypotheses what the options ask for: token scores, and alignments."""

from collections.abc import Sequence
from dataclasses import replace

from wfstdec.core.protocol import Source
from wfstdec.core.results import Hypothesis, PredictorScore, Result
from wfstdec.decoding import token_scores
from wfstdec.decoding.alignment import Aligner
from wfstdec.decoding.constraints import LineAutomata
from wfstdec.decoding.system import System
from wfstdec.options import Options


class Details:
    def __init__(self, system: System, options: Options) -> None:
        self._system = system
        self._options = options
        self._aligner = Aligner(system) if options.alignment else None

    def added(self, lines: Sequence[tuple[Source, LineAutomata, Result]]) -> list[Result]:
        if not (self._options.token_scores or self._aligner):
            return [result for _, _, result in lines]
        found = [(source, own, each) for source, own, result in lines for each in result.hypotheses]
        hypotheses = [each for _, _, each in found]
        if self._options.token_scores:
            hypotheses = self._with_token_scores(found)
        if self._aligner:
            hypotheses = [
                replace(each, alignment=self._aligner.links(source, each))
                for (source, _, _), each in zip(found, hypotheses, strict=True)
            ]
        detailed = iter(hypotheses)
        return [
            replace(result, hypotheses=[next(detailed) for _ in result.hypotheses])
            for _, _, result in lines
        ]

    def of_blank(self, hypothesis: Hypothesis) -> Hypothesis:
        if self._options.token_scores:
            scores = {name: PredictorScore(0.0, [], [0.0]) for name in hypothesis.predictors}
            hypothesis = replace(hypothesis, predictors=scores)
        return replace(hypothesis, alignment=[] if self._aligner else None)

    def _with_token_scores(
        self, found: Sequence[tuple[Source, LineAutomata, Hypothesis]]
    ) -> list[Hypothesis]:
        rows = self._options.batch_size * self._options.beam
        by_name = {}
        for member in self._system.members:
            reports = [(source, each.predictors[member.name]) for source, _, each in found]
            by_name[member.name] = token_scores.by_model(member.predictor, reports, rows)
        detailed = []
        for row, (_, automata, hypothesis) in enumerate(found):
            scores = {}
            for name, score in hypothesis.predictors.items():
                if name in by_name:
                    by_token = by_name[name][row]
                else:
                    by_token = token_scores.by_automata(automata.get(name, ()), score)
                scores[name] = replace(score, token_scores=by_token)
            detailed.append(replace(hypothesis, predictors=scores))
        return detailed
