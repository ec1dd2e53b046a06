"""Searches or scores one batch of lines, and tries again with wider beams where that fails."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import pynini

from wfstdec.core.ensemble import Ensemble, EnsembleScorer, Member
from wfstdec.core.graphs import GraphCache
from wfstdec.core.results import Hypothesis, Result
from wfstdec.decoding import failures, guiding
from wfstdec.decoding.constraints import Constraints, with_stage_scores
from wfstdec.decoding.details import Details
from wfstdec.decoding.draws import collect_draws
from wfstdec.decoding.guiding import Constrained, Kind
from wfstdec.decoding.hypotheses import HypothesisMaker
from wfstdec.decoding.mbr import by_expected_chrf
from wfstdec.decoding.prover import Proof, Prover
from wfstdec.decoding.rescoring import Rescorer
from wfstdec.decoding.system import System
from wfstdec.decoding.targets import TargetScorer
from wfstdec.decoding.tasks import Problem, Skipped, Task
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.explored import Step, explored_lattice
from wfstdec.options import MAX_BEAM, Options
from wfstdec.predictors.bridge.unfolding.assembly import require_no_gains
from wfstdec.predictors.no_repeat import NoRepeat
from wfstdec.search.beam import BeamSearch, Visits
from wfstdec.search.constrained import ConstrainedPolicy
from wfstdec.search.endings import Finished
from wfstdec.search.plain import PlainPolicy
from wfstdec.search.policy import BeamSettings, Policy, StopRule
from wfstdec.search.push_forward import EXTRA_SLOTS, PushForwardPolicy
from wfstdec.search.sampling import Sampling, SamplingPolicy
from wfstdec.search.token_rules import token_rules

# It stands in for a line's error until all tries have failed, and the cause is looked for.
_NO_OUTPUT = "no output"
_WIDENINGS = (1, 4, 16)
_MOST_OUTER_WIDENING = 4
# A lattice's beam grows to fill an n-best list, but only up to this. Beyond it, `--beam` decides.
_MOST_FOR_NBEST = 32
# Exact search keeps all that it expands, so lines that need more nodes go fewer at a time.
_NODES_AND_LINES = ((512, 64), (4096, 8))


_Work = Callable[[list[Problem], Constraints, int], list[Result]]


class Solver:
    # Is shown each beam search when it ends: its scorer, each step's beams, and what finished.
    observer: Callable[[EnsembleScorer, list[Visits], list[list[Finished]]], None] | None = None

    def __init__(self, system: System, forced: TargetScorer, options: Options) -> None:
        self._system = system
        self._nbest = options.nbest
        if options.select == "mbr" and options.search == "beam":
            options = options.model_copy(update={"nbest": max(options.nbest, options.beam)})
        self._options = options
        self._details = Details(system, options)
        self._maker = HypothesisMaker(system, options.tree)
        self._rescorer = Rescorer(system, forced, self._maker, options)
        self._rules = token_rules(system.vocabulary, system.device)
        self.graphs = GraphCache.for_device(system.device)
        self.beam = 1 if options.search == "greedy" else options.beam
        self._stop: StopRule = "first" if options.search == "greedy" else options.stop
        if options.is_exact:
            require_no_gains(system.ensemble(options.inner_beam).members)

    def solve(self, tasks: Sequence[Task], constraints: Constraints) -> list[Result]:
        errors: dict[int, str] = {}
        lines = []
        for number, task in enumerate(tasks):
            try:
                automata = task.automata or constraints.automata(task.source)
                lines.append(Problem.with_room(number, task, automata))
            except WfstdecError as error:
                errors[number] = str(error)
        if tasks[0].target is None:
            errors |= failures.contradictions(lines)
            results = self._decode([x for x in lines if x.number not in errors], constraints)
        else:
            results = self._widening(self._score, lines, constraints)
        solved = [line for line in lines if line.number in results]
        chosen = [
            (line.task.source, line.automata, self._chosen(results[line.number], line))
            for line in solved
        ]
        results = {result.id: result for result in self._details.added(chosen)}
        for number, cause in errors.items():
            results[number] = self.unsearched(Skipped(number, cause), constraints)
        return [replace(results[n], id=task.source.line) for n, task in enumerate(tasks)]

    def _chosen(self, result: Result, line: Problem) -> Result:
        hypotheses = result.hypotheses
        if self._options.select == "mbr":
            # Draws come as often as they are likely, while a beam holds each output once.
            is_beam = self._options.search == "beam"
            log_weights = [self._rescorer.total(each) if is_beam else 0.0 for each in hypotheses]
            hypotheses = by_expected_chrf(hypotheses, log_weights)
        result = replace(result, hypotheses=hypotheses[: self._nbest])
        return with_stage_scores(result, line.automata)

    def _decode(self, lines: list[Problem], constraints: Constraints) -> dict[int, Result]:
        # These fail a line if other lines work, and the job if none does.
        self._require_something_to_search(lines)
        for line in lines if self._options.is_exact else ():
            constraints.require_no_gains(line.automata)
        if self._options.is_exact:
            results = self._exactly(lines, constraints)
        elif self._options.search == "sample":
            results = self._by_sampling(lines, constraints)
        else:
            results = self._by_beam(lines, constraints)
        for line in lines:
            if results[line.number].error == _NO_OUTPUT:
                cause = failures.cause(line, self._system)
                if self._options.no_repeat_ngram and line.every_automaton:
                    cause += "; --no-repeat-ngram also forbids repeats that a constraint asks for"
                results[line.number] = replace(results[line.number], error=cause)
        return results

    def _require_something_to_search(self, lines: list[Problem]) -> None:
        every = (automaton for line in lines for automaton in line.every_automaton)
        if lines and not self._system.has_model and not any(a.prescribes_text for a in every):
            raise WfstdecError("there is nothing to search: add a model or a lattice")

    def _by_beam(self, lines: list[Problem], constraints: Constraints) -> dict[int, Result]:
        listed = self._rescorer.outright(lines, constraints)
        final = {n for n, each in listed.items() if each.is_final and not self._shows_search}
        left = [line for line in lines if line.number not in final]
        results = self._widening(self._search, left, constraints)
        for number, (hypotheses, _) in listed.items():
            searched = results.get(number, Result(number, None, []))
            merged = self._rescorer.merged(searched.hypotheses, hypotheses)
            results[number] = replace(searched, error=None, hypotheses=merged)
        return results

    def _by_sampling(self, lines: list[Problem], constraints: Constraints) -> dict[int, Result]:
        found: dict[int, list[Hypothesis]] = {}
        # Other lines' automata or stand-ins would change how a line's noise is used.
        alone = [[line] for line in lines if guiding.has_stand_ins(self._system, line)]
        others = [line for line in lines if not guiding.has_stand_ins(self._system, line)]
        free = [line for line in others if not line.every_automaton]
        constrained = [line for line in others if line.every_automaton]
        for group in (*alone, free, constrained):
            for kind, alike in guiding.by_kind(self._system, group).items():
                draw = partial(self._draw, constraints, kind)
                found |= collect_draws(alike, self._options, draw)
        return {n: Result(n, None if drawn else _NO_OUTPUT, drawn) for n, drawn in found.items()}

    def _draw(
        self,
        constraints: Constraints,
        kind: Kind,
        lines: Sequence[Problem],
        count: int,
        sampling: Sampling,
    ) -> list[list[Hypothesis]]:
        options = self._options
        # A lattice's beam is steered to the tokenizer's own splits, and a draw must not be.
        kind = kind._replace(is_lattice=False)
        ensemble, rules, usable = self._space(lines, constraints, options.inner_beam, kind)
        sources = [line.task.source for line in lines]
        scorer = ensemble.start(sources)
        settings = BeamSettings(rules, count, options.length_penalty)
        search = BeamSearch(SamplingPolicy(scorer, settings, sampling, usable), sources)
        kind_of_graph = self._system.ensemble(options.inner_beam), sampling.top_p, sampling.epsilon
        with self.graphs.serving(search, kind_of_graph) as run:
            return self._maker.every(scorer, search.run(run))

    def _widening(
        self, work: _Work, lines: list[Problem], constraints: Constraints
    ) -> dict[int, Result]:
        results: dict[int, Result] = {}
        is_nested = len(self._system.groups) > 1 or work == self._score
        left = lines
        for factor in _WIDENINGS:
            # Fewer lines at a time keep a wider beam within the same memory.
            size = max(1, len(lines) // factor)
            for start in range(0, len(left), size):
                results |= {r.id: r for r in work(left[start : start + size], constraints, factor)}
            left = [
                line
                for line in left
                if results[line.number].error
                and (
                    (is_nested and self._options.inner_beam * factor * 4 <= MAX_BEAM)
                    or (any(line.automata.values()) and factor < _MOST_OUTER_WIDENING)
                )
            ]
        return results

    def _exactly(self, lines: list[Problem], constraints: Constraints) -> dict[int, Result]:
        options, proofs = self._options, {line.number: Proof([]) for line in lines}
        prover = Prover(self._maker, options, len(self._system.vocabulary))

        def add_beam_results(chosen: list[Problem]) -> None:
            for number, result in self._by_beam(chosen, constraints).items():
                proofs[number] = proofs[number].merged(result.hypotheses, options.nbest)

        if options.search == "exact":
            add_beam_results(lines)
        left = lines
        for nodes, size in _stages(options.max_nodes):
            for start in range(0, len(left), size):
                part = left[start : start + size]
                numbers = [line.number for line in part]
                space = self._space(part, constraints, options.inner_beam, Kind())
                sources, known = [line.task.source for line in part], [proofs[n] for n in numbers]
                proofs |= zip(numbers, prover.prove(space, sources, known, nodes), strict=True)
            left = [line for line in left if not proofs[line.number].is_complete(options.nbest)]
        if options.search == "best-first":
            add_beam_results(left)
        results = {}
        for line in lines:
            proof, error = proofs[line.number], None
            if not proof.hypotheses:
                is_hopeless = proof.is_complete(options.nbest)
                error = _NO_OUTPUT if is_hopeless else "found no output within --max-nodes"
            results[line.number] = Result(line.number, error, proof.marked())
        return results

    def _space(
        self, lines: Sequence[Problem], constraints: Constraints, inner_beam: int, kind: Kind
    ) -> Constrained:
        ensemble = self._system.ensemble(inner_beam)
        space = Constrained(ensemble, self._rules, None)
        if constraints.members:
            space = guiding.join(self._system, ensemble, constraints.members, lines, kind)
        if self._options.no_repeat_ngram:
            space = space._replace(
                ensemble=_blocking(space.ensemble, self._options.no_repeat_ngram)
            )
        return space

    def unsearched(self, line: Skipped, constraints: Constraints) -> Result:
        blank = [] if line.error else [self._maker.blank([m.name for m in constraints.members])]
        blank = list(map(self._details.of_blank, blank))
        lattice = None
        if self._options.lattice:
            lattice = explored_lattice(0, [], {0: 0.0} if blank else {}, self._system.vocabulary)
        return Result(line.line, line.error, blank, lattice)

    def _search(self, lines: list[Problem], constraints: Constraints, factor: int) -> list[Result]:
        results = []
        for kind, alike in guiding.by_kind(self._system, lines).items():
            width = self.beam * min(factor, _MOST_OUTER_WIDENING if constraints.members else 1)
            size = len(alike)
            if kind.is_lattice and not kind.is_dense and self._options.search != "greedy":
                width = max(width, min(self._options.nbest, _MOST_FOR_NBEST)) + EXTRA_SLOTS
                # Fewer lines at a time keep a wider beam within the same memory.
                size = max(1, self._options.batch_size * self.beam // width)
            for start in range(0, len(alike), size):
                part = alike[start : start + size]
                results += self._search_alike(part, constraints, kind, width, factor)
        return results

    def _search_alike(
        self, lines: list[Problem], constraints: Constraints, kind: Kind, width: int, factor: int
    ) -> list[Result]:
        options = self._options
        inner_beam = options.inner_beam * factor
        ensemble, rules, usable = self._space(lines, constraints, inner_beam, kind)
        sources = [line.task.source for line in lines]
        scorer = ensemble.start(sources)
        # The first hypothesis to end may be one that went for a reward, and lost by it.
        stop = "transformers" if kind.has_offers and self._stop == "first" else self._stop
        settings = BeamSettings(rules, width, options.length_penalty, stop)
        policy: Policy = PlainPolicy(scorer, settings)
        graphs = self.graphs
        if constraints.members:
            guided = PushForwardPolicy if kind.is_lattice else ConstrainedPolicy
            is_constrained = [any(line.automata.values()) for line in lines]
            policy = guided(scorer, settings, is_constrained, usable)
            if isinstance(policy, ConstrainedPolicy):
                policy.always_hurries = factor > 1
            # Each batch has tables of its own, so a graph would be replayed too seldom to pay.
            graphs = GraphCache(None)

        trail: list[Visits] = []
        search = BeamSearch(policy, sources, trail if self._shows_search else None)
        is_rescored = any(map(self._rescorer.rescores, lines))
        with graphs.serving(search, kind=self._system.ensemble(inner_beam)) as run:
            finished = search.run(run)
            size = max(options.nbest, self.beam) if is_rescored else options.nbest
            lists = self._maker.nbest(scorer, finished, size)
        if self.observer:
            self.observer(scorer, trail, finished)
        lattices = _lattices(scorer, trail, finished) if options.lattice else [None] * len(lines)
        if is_rescored:
            lists = self._rescorer.in_own_splits(lines, lists, constraints, inner_beam)
        return [
            Result(line.number, None if found else _NO_OUTPUT, found, lattice)
            for line, found, lattice in zip(lines, lists, lattices, strict=True)
        ]

    @property
    def _shows_search(self) -> bool:
        return self._options.lattice or self.observer is not None

    def _score(self, lines: list[Problem], constraints: Constraints, factor: int) -> list[Result]:
        targets = [(line, line.task.target) for line in lines if line.task.target]
        scored = self._rescorer.score(targets, constraints, self._options.inner_beam * factor)
        return [
            Result(line.number, f"{each.refuser} forbids this translation", [])
            if each.hypothesis is None
            else Result(line.number, None, [each.hypothesis])
            for line, each in zip(lines, scored, strict=True)
        ]


def _blocking(ensemble: Ensemble, size: int) -> Ensemble:
    blocker = Member("no-repeat-ngram", NoRepeat(ensemble.vocabulary, size, ensemble.device))
    return Ensemble([*ensemble.members, blocker], ensemble.device)


def _stages(max_nodes: int) -> list[tuple[int, int]]:
    smaller = [(nodes, lines) for nodes, lines in _NODES_AND_LINES if nodes < max_nodes]
    return [*smaller, (max_nodes, max(1, math.prod(_NODES_AND_LINES[0]) // max_nodes))]


def _lattices(
    scorer: EnsembleScorer, trail: list[Visits], finished: list[list[Finished]]
) -> list[pynini.Fst]:
    steps: list[list[Step]] = [[] for _ in finished]
    for sentences, states, totals in trail:
        columns = (
            each.tolist() for each in (sentences, *scorer.last_steps(states), states, totals)
        )
        for sentence, *step in zip(*columns, strict=True):
            steps[sentence].append(Step(*step))
    return [
        explored_lattice(
            root, own, {end.state: end.total for end in ends}, scorer.ensemble.vocabulary
        )
        for root, own, ends in zip(scorer.roots.tolist(), steps, finished, strict=True)
    ]
