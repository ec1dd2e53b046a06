"""Decodes a batch by beam search: picks each line's policy and width, and runs `BeamSearch`."""

from collections.abc import Callable
from dataclasses import replace

import pynini

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.graphs import GraphCache
from wfstdec.core.results import Result
from wfstdec.decoding import guiding
from wfstdec.decoding.constraints import Constraints
from wfstdec.decoding.diagnosis import NO_OUTPUT
from wfstdec.decoding.guiding import Constrained, Kind
from wfstdec.decoding.input_lines import BatchLine
from wfstdec.decoding.retries import MAX_OUTER_WIDENING, with_wider_beams
from wfstdec.decoding.scheduling import chunks
from wfstdec.decoding.search_setup import SearchSetup
from wfstdec.fsts.build.explored import Step, explored_lattice
from wfstdec.search.beam import BeamSearch, LiveHypotheses
from wfstdec.search.constrained import ConstrainedPolicy
from wfstdec.search.endings import Finished
from wfstdec.search.policy import BeamSettings, Policy, StopRule
from wfstdec.search.push_forward import EXTRA_SLOTS, PushForwardPolicy

# A lattice's beam grows to fill an n-best list, but only up to this. Beyond it, `--beam` decides.
_MAX_BEAM_FOR_NBEST = 32

# It is called when a search ends, with its scorer, each step's beams, and what finished.
Observer = Callable[[EnsembleScorer, list[LiveHypotheses], list[list[Finished]]], None]


class BeamDecoder:
    def __init__(
        self,
        setup: SearchSetup,
        constraints: Constraints,
        observer: Observer | None,
        unconstrained_policy: type[Policy],
    ) -> None:
        self._unconstrained_policy = unconstrained_policy
        self._setup = setup
        self._options = setup.options
        self._constraints = constraints
        self._observer = observer
        self._records_steps = setup.options.lattice or observer is not None

    def decode(self, lines: list[BatchLine]) -> dict[int, Result]:
        """Returns the results by line number.

        If a line's constraints allow only a few texts, those are scored one by one, and the
        line often needs no search.
        """
        rescorer = self._setup.rescorer
        enumerations = rescorer.score_allowed_texts(lines, self._constraints)
        settled: set[int] = set()
        if not self._records_steps:
            settled = {number for number, scored in enumerations.items() if scored.is_final}
        unsettled = [line for line in lines if line.number not in settled]

        is_nested = len(self._setup.system.groups) > 1
        inner_beam = self._options.inner_beam if is_nested else None
        results = with_wider_beams(self._search, unsettled, inner_beam)

        for number, enumeration in enumerations.items():
            searched = results.get(number, Result(number, None, []))
            hypotheses = rescorer.merged(searched.hypotheses, enumeration.hypotheses)
            results[number] = replace(searched, error=None, hypotheses=hypotheses)
        return results

    def _search(self, lines: list[BatchLine], widening: int) -> list[Result]:
        """Searches the lines of each kind together, at the width which that kind needs."""
        options = self._options
        results = []
        for kind, lines_of_kind in guiding.by_kind(self._setup.system, lines).items():
            width = self._setup.beam
            if self._constraints.members:
                width *= min(widening, MAX_OUTER_WIDENING)
            batch_size = len(lines_of_kind)
            if kind.is_lattice and not kind.is_dense and options.search != "greedy":
                width = max(width, min(options.nbest, _MAX_BEAM_FOR_NBEST)) + EXTRA_SLOTS
                # Fewer lines at a time keep a wider beam within the same memory.
                batch_size = max(1, options.batch_size * self._setup.beam // width)
            for chunk in chunks(lines_of_kind, batch_size):
                results += self._run_beam_search(chunk, kind, width, widening)
        return results

    def _run_beam_search(
        self, lines: list[BatchLine], kind: Kind, width: int, widening: int
    ) -> list[Result]:
        setup = self._setup
        options = self._options
        inner_beam = options.inner_beam * widening
        space = setup.space(lines, self._constraints, inner_beam, kind)
        sources = [line.source for line in lines]
        scorer = space.ensemble.start(sources)
        policy = self._policy(scorer, space, lines, kind, width, is_retry=widening > 1)
        visits: list[LiveHypotheses] = []
        search = BeamSearch(policy, sources, visits if self._records_steps else None)

        # Constraints have other tables in each batch, so a graph would seldom be replayed.
        graphs = GraphCache(None) if self._constraints.members else setup.graphs
        is_rescored = any(setup.rescorer.needs_rescoring(line) for line in lines)
        list_size = max(options.nbest, setup.beam) if is_rescored else options.nbest
        with graphs.serving(search, kind=setup.system.ensemble(inner_beam)) as run:
            finished = search.run(run)
            nbest_lists = setup.hypothesis_maker.nbest(scorer, finished, list_size)

        if self._observer:
            self._observer(scorer, visits, finished)
        lattices = _lattices(scorer, visits, finished) if options.lattice else [None] * len(lines)
        if is_rescored:
            nbest_lists = setup.rescorer.rescore(lines, nbest_lists, self._constraints, inner_beam)
        return [
            Result(line.number, None if hypotheses else NO_OUTPUT, hypotheses, lattice)
            for line, hypotheses, lattice in zip(lines, nbest_lists, lattices, strict=True)
        ]

    def _policy(
        self,
        scorer: EnsembleScorer,
        space: Constrained,
        lines: list[BatchLine],
        kind: Kind,
        width: int,
        is_retry: bool,
    ) -> Policy:
        stop = self._stop_rule(kind)
        settings = BeamSettings(space.rules, width, self._options.length_penalty, stop)
        if not self._constraints.members:
            return self._unconstrained_policy(scorer, settings)
        is_constrained = [line.is_constrained for line in lines]
        policy_class = PushForwardPolicy if kind.is_lattice else ConstrainedPolicy
        policy = policy_class(scorer, settings, is_constrained, space.usable)
        if isinstance(policy, ConstrainedPolicy):
            policy.always_forces_finish = is_retry
        return policy

    def _stop_rule(self, kind: Kind) -> StopRule:
        if self._options.search != "greedy":
            return self._options.stop
        # The first hypothesis to end may be one that went for a reward, and lost by it.
        return "transformers" if kind.has_rewards else "first"


def _lattices(
    scorer: EnsembleScorer, visits: list[LiveHypotheses], finished: list[list[Finished]]
) -> list[pynini.Fst]:
    """Returns, for each sentence, an FST of all the hypotheses that were ever in its beam."""
    steps_by_sentence: list[list[Step]] = [[] for _ in finished]
    for sentences, states, totals in visits:
        columns = [sentences, *scorer.last_steps(states), states, totals]
        for sentence, *fields in zip(*(column.tolist() for column in columns), strict=True):
            steps_by_sentence[sentence].append(Step(*fields))
    lattices = []
    for root, steps, ends in zip(scorer.roots.tolist(), steps_by_sentence, finished, strict=True):
        final_totals = {end.state: end.total for end in ends}
        lattices.append(explored_lattice(root, steps, final_totals, scorer.ensemble.vocabulary))
    return lattices
