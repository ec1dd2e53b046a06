"""Decodes or scores one batch: picks the search, and completes the results that it gives."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from wfstdec.core.results import PredictorScore, Result
from wfstdec.decoding import diagnosis
from wfstdec.decoding.alignment import Aligner
from wfstdec.decoding.beam_decoding import BeamDecoder, Observer
from wfstdec.decoding.constraints import Constraints, with_stage_scores
from wfstdec.decoding.exact_decoding import ExactDecoder
from wfstdec.decoding.input_lines import BatchLine, Skipped, Task
from wfstdec.decoding.mbr import by_expected_chrf
from wfstdec.decoding.retries import with_wider_beams
from wfstdec.decoding.sampling import Sampler
from wfstdec.decoding.search_setup import SearchSetup
from wfstdec.decoding.system import System
from wfstdec.decoding.targets import TargetScorer
from wfstdec.decoding.token_scores import with_token_scores
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.explored import explored_lattice
from wfstdec.options import Options
from wfstdec.predictors.bridge.unfolding.assembly import require_no_gains
from wfstdec.search.plain import PlainPolicy
from wfstdec.search.policy import Policy


class BatchSearcher:
    # `wfstdec explain` sets this to watch the beam search.
    observer: Observer | None = None
    # This is the policy of a beam search with no text constraints. `with_policy` sets it.
    unconstrained_policy: type[Policy] = PlainPolicy

    def __init__(self, system: System, target_scorer: TargetScorer, options: Options) -> None:
        self._system = system
        self._options = options
        self._aligner = Aligner(system) if options.alignment else None
        search_options = options
        if options.select == "mbr" and options.search == "beam":
            # MBR chooses among the whole beam, however few outputs are asked for.
            search_options = options.model_copy(update={"nbest": max(options.nbest, options.beam)})
        self._setup = SearchSetup(system, target_scorer, search_options)
        self.beam = self._setup.beam
        if options.is_exact:
            require_no_gains(system.ensemble(options.inner_beam).members)

    def solve(self, tasks: Sequence[Task], constraints: Constraints) -> list[Result]:
        """Returns a result for each task. Either all the tasks have a target, or none has.

        Below this method, a result's id is the line's number in the batch, and not in the input.
        """
        errors: dict[int, str] = {}
        lines = []
        for number, task in enumerate(tasks):
            try:
                automata = task.automata or constraints.automata(task.source)
                lines.append(BatchLine.with_room(number, task, automata))
            except WfstdecError as error:
                errors[number] = str(error)

        if tasks[0].target is None:
            errors |= diagnosis.banned_terms(lines)
            lines = [line for line in lines if line.number not in errors]
            results = self._decode(lines, constraints)
        else:
            score = partial(self._score, constraints)
            results = with_wider_beams(score, lines, self._options.inner_beam)

        selected = [self._select(line, results[line.number]) for line in lines]
        for result in self._with_optional_fields(lines, selected):
            results[result.id] = result
        for number, message in errors.items():
            results[number] = self.skipped_result(Skipped(number, message), constraints)
        return [replace(results[number], id=task.source.line) for number, task in enumerate(tasks)]

    def skipped_result(self, line: Skipped, constraints: Constraints) -> Result:
        """Returns the result of a line that is not searched: its error, or an empty output."""
        hypotheses = []
        if not line.error:
            text_names = [member.name for member in constraints.members]
            blank = self._setup.hypothesis_maker.blank(text_names)
            if self._options.token_scores:
                scores = {name: PredictorScore(0.0, [], [0.0]) for name in blank.predictors}
                blank = replace(blank, predictors=scores)
            if self._aligner:
                blank = replace(blank, alignment=[])
            hypotheses.append(blank)
        lattice = None
        if self._options.lattice:
            final_totals = {0: 0.0} if hypotheses else {}
            lattice = explored_lattice(0, [], final_totals, self._system.vocabulary)
        return Result(line.line, line.error, hypotheses, lattice)

    def _decode(self, lines: list[BatchLine], constraints: Constraints) -> dict[int, Result]:
        self._require_searchable(lines, constraints)
        beam_decoder = BeamDecoder(
            self._setup, constraints, self.observer, self.unconstrained_policy
        )
        if self._options.is_exact:
            results = ExactDecoder(self._setup, constraints, beam_decoder).decode(lines)
        elif self._options.search == "sample":
            results = Sampler(self._setup, constraints).decode(lines)
        else:
            results = beam_decoder.decode(lines)

        for line in lines:
            if results[line.number].error == diagnosis.NO_OUTPUT:
                cause = diagnosis.cause(line, self._system)
                if self._options.no_repeat_ngram and line.is_constrained:
                    cause += "; --no-repeat-ngram also forbids repeats that a constraint asks for"
                results[line.number] = replace(results[line.number], error=cause)
        return results

    def _require_searchable(self, lines: list[BatchLine], constraints: Constraints) -> None:
        """What this raises fails only its line if other lines work, and the job if none does."""
        if lines and not self._system.has_model:
            automata = (automaton for line in lines for automaton in line.every_automaton)
            if not any(automaton.prescribes_text for automaton in automata):
                raise WfstdecError("there is nothing to search: add a model or a lattice")
        if self._options.is_exact:
            for line in lines:
                constraints.require_no_gains(line.automata)

    def _score(
        self, constraints: Constraints, lines: list[BatchLine], widening: int
    ) -> list[Result]:
        targets = [(line, line.task.target) for line in lines if line.task.target]
        inner_beam = self._options.inner_beam * widening
        scored = self._setup.rescorer.score(targets, constraints, inner_beam)
        results = []
        for line, (hypothesis, forbidden_by) in zip(lines, scored, strict=True):
            if hypothesis is None:
                results.append(Result(line.number, f"{forbidden_by} forbids this translation", []))
            else:
                results.append(Result(line.number, None, [hypothesis]))
        return results

    def _select(self, line: BatchLine, result: Result) -> Result:
        """Keeps the best hypotheses, by their scores or by MBR."""
        hypotheses = result.hypotheses
        if self._options.select == "mbr":
            # Draws come as often as they are likely, while a beam holds each output once.
            if self._options.search == "beam":
                log_weights = list(map(self._setup.rescorer.total, hypotheses))
            else:
                log_weights = [0.0] * len(hypotheses)
            hypotheses = by_expected_chrf(hypotheses, log_weights)
        result = replace(result, hypotheses=hypotheses[: self._options.nbest])
        return with_stage_scores(result, line.automata)

    def _with_optional_fields(self, lines: list[BatchLine], results: list[Result]) -> list[Result]:
        if self._options.token_scores:
            max_rows = self._options.batch_size * self._options.beam
            results = with_token_scores(self._system.members, lines, results, max_rows)
        if self._aligner:
            results = [
                self._aligner.with_alignments(line.source, result)
                for line, result in zip(lines, results, strict=True)
            ]
        return results
