"""Decodes a batch by sampling, in as many searches as it takes to get each line's draws."""

from dataclasses import replace

from wfstdec.core.results import Hypothesis, Result
from wfstdec.decoding import guiding
from wfstdec.decoding.constraints import Constraints
from wfstdec.decoding.diagnosis import NO_OUTPUT
from wfstdec.decoding.guiding import Kind
from wfstdec.decoding.input_lines import BatchLine
from wfstdec.decoding.scheduling import chunks
from wfstdec.decoding.search_setup import SearchSetup
from wfstdec.search.beam import BeamSearch
from wfstdec.search.policy import BeamSettings
from wfstdec.search.sampling import Sampling, SamplingPolicy

# One search makes at most this many draws for a line.
_MAX_DRAWS_PER_SEARCH = 256
# Over all its lines, a search makes about this many draws for each line of `--batch-size`.
_DRAWS_PER_BATCH_LINE = 16
# A draw that reaches a dead end is made again. After the plain attempts, draws head for an end
# when they near the length limit, and neither `--top-p` nor `--epsilon` truncates them.
_PLAIN_ATTEMPTS = 4
_MAX_ATTEMPTS = 8
_MIN_DRAWS_ON_RETRY = 4


class Sampler:
    """Draws outputs for a batch. What a line draws depends on no other line."""

    def __init__(self, setup: SearchSetup, constraints: Constraints) -> None:
        self._setup = setup
        self._options = setup.options
        self._constraints = constraints

    def decode(self, lines: list[BatchLine]) -> dict[int, Result]:
        """Returns the results by line number, with the best draw first."""
        draws: dict[int, list[Hypothesis]] = {}
        for group in self._independent_groups(lines):
            for kind, lines_of_kind in guiding.by_kind(self._setup.system, group).items():
                draws |= self._collect_draws(lines_of_kind, kind)
        results = {}
        for number, hypotheses in draws.items():
            hypotheses.sort(key=lambda hypothesis: -hypothesis.score)
            results[number] = Result(number, None if hypotheses else NO_OUTPUT, hypotheses)
        return results

    def _independent_groups(self, lines: list[BatchLine]) -> list[list[BatchLine]]:
        """Other lines' automata or stand-in tokens would change how a line's noise is used."""
        singletons = []
        unconstrained = []
        constrained = []
        for line in lines:
            if guiding.has_stand_ins(self._setup.system, line):
                singletons.append([line])
            elif line.is_constrained:
                constrained.append(line)
            else:
                unconstrained.append(line)
        return [*singletons, unconstrained, constrained]

    def _collect_draws(self, lines: list[BatchLine], kind: Kind) -> dict[int, list[Hypothesis]]:
        options = self._options
        wanted = options.draws
        sampling = Sampling(options.seed, options.temperature, options.top_p, options.epsilon)
        draws: dict[int, list[Hypothesis]] = {line.number: [] for line in lines}
        for attempt in range(_MAX_ATTEMPTS):
            if attempt == _PLAIN_ATTEMPTS:
                sampling = replace(sampling, forces_finish=True, top_p=1.0, epsilon=0.0)
            remaining = wanted if attempt == 0 else max(wanted, _MIN_DRAWS_ON_RETRY)
            while remaining:
                count = min(remaining, _MAX_DRAWS_PER_SEARCH)
                pending = [line for line in lines if len(draws[line.number]) < wanted]
                batch_size = max(1, options.batch_size * _DRAWS_PER_BATCH_LINE // count)
                for chunk in chunks(pending, batch_size):
                    drawn = self._draw(chunk, kind, count, sampling)
                    for line, hypotheses in zip(chunk, drawn, strict=True):
                        missing = wanted - len(draws[line.number])
                        draws[line.number] += hypotheses[:missing]
                sampling = replace(sampling, first_draw=sampling.first_draw + count)
                remaining -= count
        return draws

    def _draw(
        self, lines: list[BatchLine], kind: Kind, count: int, sampling: Sampling
    ) -> list[list[Hypothesis]]:
        """Makes `count` draws for each line, and returns those that ended, in order."""
        setup = self._setup
        inner_beam = self._options.inner_beam
        # A lattice's beam is steered to the tokenizer's own splits, and a draw must not be.
        kind = kind._replace(is_lattice=False)
        space = setup.space(lines, self._constraints, inner_beam, kind)
        sources = [line.source for line in lines]
        scorer = space.ensemble.start(sources)
        settings = BeamSettings(space.rules, count, self._options.length_penalty)
        search = BeamSearch(SamplingPolicy(scorer, settings, sampling, space.usable), sources)
        graph_key = (setup.system.ensemble(inner_beam), sampling.top_p, sampling.epsilon)
        with setup.graphs.serving(search, graph_key) as run:
            return setup.hypothesis_maker.every(scorer, search.run(run))
