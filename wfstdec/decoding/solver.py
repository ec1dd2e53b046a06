"""Searches or scores one batch of lines, and tries again with wider beams where that fails."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import pynini

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.graphs import GraphCache
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.core.results import PredictorScore, Result
from wfstdec.decoding.constraints import Constrained, Constraints, LineAutomata
from wfstdec.decoding.hypotheses import HypothesisMaker
from wfstdec.decoding.prover import Proof, Prover
from wfstdec.decoding.system import System
from wfstdec.decoding.targets import TargetScorer
from wfstdec.decoding.tasks import Skipped, Task
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.explored import Step, explored_lattice
from wfstdec.options import MAX_BEAM, Options
from wfstdec.predictors.bridge.unfolding.assembly import require_no_gains
from wfstdec.search.beam import BeamSearch, Visits
from wfstdec.search.constrained import ConstrainedPolicy
from wfstdec.search.endings import Finished
from wfstdec.search.plain import PlainPolicy
from wfstdec.search.policy import BeamSettings, Policy, StopRule
from wfstdec.search.token_rules import TokenRules

_WIDENINGS = (1, 4, 16)
_MOST_OUTER_WIDENING = 4
# Exact search keeps all that it expands, so lines that need more nodes go fewer at a time.
_NODES_AND_LINES = ((512, 64), (4096, 8))


class _Line(NamedTuple):
    task: Task
    automata: LineAutomata

    @property
    def number(self) -> int:
        return self.task.source.line


class Solver:
    # Is shown each beam search when it ends: its scorer, each step's beams, and what finished.
    observer: Callable[[EnsembleScorer, list[Visits], list[list[Finished]]], None] | None = None

    def __init__(self, system: System, forced: TargetScorer, options: Options) -> None:
        self._system, self._forced, self._options = system, forced, options
        self._maker = HypothesisMaker(system, options.tree)
        self._rules = TokenRules(system.vocabulary, system.device)
        self.graphs = GraphCache.for_device(system.device)
        self.beam = 1 if options.search == "greedy" else options.beam
        self._stop: StopRule = "first" if options.search == "greedy" else options.stop
        if options.is_exact:
            if options.lattice:
                raise WfstdecError("a lattice shows what a beam explored: use --search beam")
            require_no_gains(system.ensemble(options.inner_beam).members)

    def solve(self, tasks: Sequence[Task], constraints: Constraints) -> list[Result]:
        results: dict[int, Result] = {}
        lines, is_exact = [], self._options.is_exact and tasks[0].target is None
        for task in tasks:
            try:
                lines.append(_with_room(task, constraints.automata(task.source)))
            except WfstdecError as error:
                results[task.source.line] = self.unsearched(
                    Skipped(task.source.line, str(error)), constraints
                )
        # This fails a line if other lines work, and the job if none does.
        for line in lines if is_exact else ():
            constraints.require_no_gains(line.automata)
        results |= (self._exactly if is_exact else self._by_beam)(lines, constraints)
        return [results[task.source.line] for task in tasks]

    def _by_beam(self, lines: list[_Line], constraints: Constraints) -> dict[int, Result]:
        results: dict[int, Result] = {}
        is_scoring = any(line.task.target is not None for line in lines)
        work = self._score if is_scoring else self._search
        is_nested, left = len(self._system.groups) > 1 or is_scoring, lines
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

    def _exactly(self, lines: list[_Line], constraints: Constraints) -> dict[int, Result]:
        options, proofs = self._options, {line.number: Proof([]) for line in lines}
        prover = Prover(self._maker, options, len(self._system.vocabulary))

        def add_beam_results(chosen: list[_Line]) -> None:
            for number, result in self._by_beam(chosen, constraints).items():
                proofs[number] = proofs[number].merged(result.hypotheses, options.nbest)

        if options.search == "exact":
            add_beam_results(lines)
        left = lines
        for nodes, size in _stages(options.max_nodes):
            for start in range(0, len(left), size):
                part = left[start : start + size]
                numbers = [line.number for line in part]
                space = self._space(part, constraints, options.inner_beam)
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
                error = _failure(line) if is_hopeless else "found no output within --max-nodes"
            results[line.number] = Result(line.number, error, proof.marked())
        return results

    def _space(self, lines: list[_Line], constraints: Constraints, inner_beam: int) -> Constrained:
        if not self._system.has_model and not any(
            automaton.prescribes_text
            for line in lines
            for automaton in chain(*line.automata.values())
        ):
            raise WfstdecError("there is nothing to search: add a model or a lattice")
        ensemble = self._system.ensemble(inner_beam)
        if not constraints.members:
            return Constrained(ensemble, self._rules, None)
        return constraints.join(ensemble, {line.number: line.automata for line in lines})

    def unsearched(self, line: Skipped, constraints: Constraints) -> Result:
        blank = [] if line.error else [self._maker.blank([m.name for m in constraints.members])]
        lattice = None
        if self._options.lattice:
            lattice = explored_lattice(0, [], {0: 0.0} if blank else {}, self._system.vocabulary)
        return Result(line.line, line.error, blank, lattice)

    def _search(self, lines: list[_Line], constraints: Constraints, factor: int) -> list[Result]:
        options = self._options
        sources = [line.task.source for line in lines]
        ensemble, rules, usable = self._space(lines, constraints, options.inner_beam * factor)
        scorer = ensemble.start(sources)
        settings = BeamSettings(rules, self.beam, options.length_penalty, self._stop)
        policy: Policy
        if constraints.members:
            width = self.beam * min(factor, _MOST_OUTER_WIDENING)
            policy = ConstrainedPolicy(scorer, replace(settings, width=width), usable)
        else:
            policy = PlainPolicy(scorer, settings)

        trail: list[Visits] = []
        search = BeamSearch(policy, sources, trail if options.lattice or self.observer else None)
        with self.graphs.serving(search, kind=ensemble) as run:
            finished = search.run(run)
            lists = self._maker.nbest(scorer, finished, options.nbest)
        if self.observer:
            self.observer(scorer, trail, finished)
        lattices = _lattices(scorer, trail, finished) if options.lattice else [None] * len(lines)
        return [
            Result(line.number, None if found else _failure(line), found, lattice)
            for line, found, lattice in zip(lines, lists, lattices, strict=True)
        ]

    def _score(self, lines: list[_Line], constraints: Constraints, factor: int) -> list[Result]:
        system, sources = self._system, [line.task.source for line in lines]
        targets = [line.task.target for line in lines if line.task.target]
        scored = self._forced.score(sources, targets, self._options.inner_beam * factor)
        results = []
        for line, target, (total, scores) in zip(lines, targets, scored, strict=True):
            words, refuser = target.text.split(" ") if target.text else [], "a predictor"
            for name, _, weight in constraints.members:
                own = sum((automaton.score(target.text) for automaton in line.automata[name]), 0.0)
                scores[name] = PredictorScore(own, words)
                total, refuser = (total + weight * own, refuser) if own > FORBIDDEN else (own, name)
            if total == FORBIDDEN:
                results.append(Result(line.number, f"{refuser} forbids this translation", []))
                continue
            length = len(words)
            if system.has_model:
                ids = map(system.vocabulary.ids.get, scores[system.members[0].name].tokens)
                length = sum(token not in system.vocabulary.nonterminals for token in ids)
            score = total / (length + 1) ** self._options.length_penalty
            results.append(
                Result(line.number, None, [self._maker.make(target.text, score, scores)])
            )
        return results


def _stages(max_nodes: int) -> list[tuple[int, int]]:
    smaller = [(nodes, lines) for nodes, lines in _NODES_AND_LINES if nodes < max_nodes]
    return [*smaller, (max_nodes, max(1, math.prod(_NODES_AND_LINES[0]) // max_nodes))]


def _with_room(task: Task, automata: LineAutomata) -> _Line:
    """The default length limit never cuts off what a constraint asks for."""
    room = sum(automaton.room for own in automata.values() for automaton in own)
    if room and task.target is None:
        longest = min(task.source.max_length + room, task.most_length)
        task = task._replace(source=replace(task.source, max_length=longest))
    return _Line(task, automata)


def _failure(line: _Line) -> str:
    names = ", ".join(name for name, own in line.automata.items() if own)
    return (
        f"no output satisfies the predictors{f' ({names})' * bool(names)} within the length limit"
    )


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
