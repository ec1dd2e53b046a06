"""The rounds of tuning: decode, merge the n-best lists, and propose the next settings."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from tqdm import tqdm

from wfstdec.commands.metrics import WantedTerms, measure_of
from wfstdec.core.results import Result
from wfstdec.decoding.decoder import Decoder
from wfstdec.decoding.input_lines import Input, source_of
from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import Array
from wfstdec.options import MAX_BEAM, Job, Width
from wfstdec.text.files import require_equal_lengths
from wfstdec.text.settings import Settings
from wfstdec.tuning.features import COUNTER, Features
from wfstdec.tuning.metric import Metric
from wfstdec.tuning.optimiser import optimise, probes
from wfstdec.tuning.pool import Pool
from wfstdec.tuning.space import FACTOR, LENGTH_PENALTY, Parameters, Point, Space, factor_key

# Settings this near to some that were decoded, in the units of `space`, would decode alike.
_MIN_MOVE = 0.2


class TuningOptions(Settings):
    """`docs/commands.md` explains these, as the flags of `tune`."""

    metric: str = "bleu"
    tokenize: str = "13a"
    lowercase: bool = False
    terms: Path | None = None
    glossary: Path | None = None
    match: Literal["exact", "inflected"] = "exact"
    source_lang: str | None = None
    target_lang: str | None = None
    rounds: NonNegativeInt = 4
    fix: Sequence[str] = ()
    pull: NonNegativeFloat = 0.3
    list_beam: Width = 4
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0


@dataclass(frozen=True)
class Round:
    """One decoding of the dev set. Round 0 has the user's settings."""

    number: int
    job: Job
    values: Point  # only the settings that are tuned
    score: float
    errors: dict[int, str]  # why lines failed, by their 0-based id
    seconds: float


@dataclass(frozen=True)
class Tuning:
    metric: str
    history: list[Round]
    lower_is_better: bool = False

    @property
    def best(self) -> Round:
        """The round with the best score. A tie goes to the earliest."""
        best_of = min if self.lower_is_better else max
        return best_of(self.history, key=lambda round_: round_.score)

    @property
    def job(self) -> Job:
        return self.best.job


def tune(
    job: Job,
    sources: Sequence[Input] | None,
    references: Sequence[Sequence[str]],
    options: TuningOptions | None = None,
    on_round: Callable[[Tuning], None] | None = None,
) -> Tuning:
    """Tunes a job's weights and penalties on a dev set, and returns every round.

    `references` has a list of lines for each reference. `sources` is None if there is no source.
    The job's range applies to both, and its input and output are not used. `on_round` is shown the
    history after each decoding.
    """
    return Tuner(job, sources, references, options or TuningOptions()).run(on_round)


class Tuner:
    """One run of tuning. Whatever can be checked is checked before the predictors are loaded."""

    def __init__(
        self,
        job: Job,
        sources: Sequence[Input] | None,
        references: Sequence[Sequence[str]],
        options: TuningOptions,
    ) -> None:
        _require_tunable(job)
        self._job = job
        self._options = options
        self._parameters = Parameters(job, options.fix)
        line_count = _checked_line_count(sources, references, job)
        dev_lines = slice(*job.range)
        all_lines = [None] * line_count if sources is None else sources
        self._lines = all_lines[dev_lines]
        self._metric = _metric(options, sources, references, dev_lines)

        self.decoder = _load(job, self._parameters)
        self.decoder._require_aligned(line_count, {})
        system = self.decoder._system
        with_nonterminals = [
            member.name for member in system.members if member.predictor.vocabulary.nonterminals
        ]
        self._syntax_models = [
            name for name in self._parameters.models if name in with_nonterminals
        ]
        tuned_keys = {axis.key for axis in self._parameters.space(self._syntax_models).axes}
        if not tuned_keys:
            raise WfstdecError("there is nothing to tune: fix fewer settings")
        start = self._parameters.start
        with_factors = [
            name
            for name in with_nonterminals
            if factor_key(name) in tuned_keys or start.get(factor_key(name), 1) != 1
        ]
        dev_sources = [
            source_of(line, number, job.max_nonterminals)
            for number, line in enumerate(self._lines, job.range[0])
        ]
        self.pool = Pool(dev_sources, Features(system, job, with_factors), self._metric)

    def run(self, on_round: Callable[[Tuning], None] | None = None) -> Tuning:
        began = time.perf_counter()
        point = self._parameters.start
        results = self.decode(point)
        _require_output(results)
        space = self._parameters.space(self._syntax_models, _always_zero(results))
        tuning = Tuning(self._metric.name, [], self._metric.lower_is_better)
        visited = [np.zeros(len(space.axes))]  # the coordinates of each round
        while True:
            latest = Round(
                number=len(tuning.history),
                job=self._parameters.job_at(point),
                values={axis.key: point[axis.key] for axis in space.axes},
                score=self._metric.score([result.text for result in results]),
                errors={result.id: result.error for result in results if result.error},
                seconds=time.perf_counter() - began,
            )
            tuning = replace(tuning, history=[*tuning.history, latest])
            began = time.perf_counter()
            if on_round:
                on_round(tuning)
            if latest.number == self._options.rounds or not space.axes:
                return tuning
            self.pool.add(results, point)
            if latest.number == 0:
                self._add_wider_lists(point)
            coordinates = self._propose(space, visited, visited[tuning.best.number])
            if coordinates is None:
                return tuning
            visited.append(coordinates)
            point = space.point(coordinates)
            results = self.decode(point)

    def decode(self, point: Point, **options: object) -> list[Result]:
        """Lists all that the search finished. The search itself is that of `wfstdec decode`."""
        factors = self._parameters.changed_factors(point)
        decoder = self.decoder.replace(
            weights=_decoder_weights(self._parameters, point),
            settings={name: {FACTOR: factor} for name, factor in factors.items()},
            length_penalty=point[LENGTH_PENALTY],
            nbest=MAX_BEAM,
            tree=False,
            **options,
        )
        results = decoder.stream(self._lines, first_id=self._job.range[0])
        return list(tqdm(results, total=len(self._lines), unit="line", disable=None, leave=False))

    def _add_wider_lists(self, point: Point) -> None:
        """A narrow search lists too few hypotheses to choose among, so a wider one adds its own."""
        beam = 1 if self._job.search == "greedy" else self._job.beam
        if self._options.list_beam > beam:
            self.pool.add(self.decode(point, search="beam", beam=self._options.list_beam), point)

    def _propose(self, space: Space, visited: Sequence[Array], best: Array) -> Array | None:
        """Returns the coordinates to decode next, or None if nothing new is left to try.

        They are the optimum on the merged lists or, if that has been decoded, a probe.
        """

        def objective(coordinates: Array) -> Array:
            scores = self.pool.dev_scores(space.columns(coordinates))
            return -scores if self._metric.lower_is_better else scores

        optimum = optimise(objective, best, self._options.pull, self._options.seed)
        for candidate in map(space.clipped, [optimum, *probes(objective, best)]):
            if min(np.linalg.norm(candidate - earlier) for earlier in visited) >= _MIN_MOVE:
                return candidate
        return None


def _require_tunable(job: Job) -> None:
    if job.is_exact:
        raise WfstdecError(
            f"tune rescores a beam's lists, and the {job.search} search has none: "
            "leave search out of the config, and give it to decode"
        )
    if job.search == "sample" or job.select == "mbr" or job.combine == "probability":
        raise WfstdecError(
            "tune takes a beam's best by a sum of weighted scores: leave sampling, MBR and "
            "--combine probability out of the config, and give them to decode"
        )
    if job.split_sentences:
        raise WfstdecError("tune takes a sentence a line: give --split-sentences to decode")


def _require_output(results: Sequence[Result]) -> None:
    if any(result.text for result in results):
        return
    causes = (f": line {result.id + 1}: {result.error}" for result in results if result.error)
    raise WfstdecError(f"no line of the dev set has an output{next(causes, '')}")


def _metric(
    options: TuningOptions,
    sources: Sequence[Input] | None,
    references: Sequence[Sequence[str]],
    dev_lines: slice,
) -> Metric:
    terms = WantedTerms(
        terms=options.terms,
        glossary=options.glossary,
        sources=None if sources is None else [source_of(line, 0, 0).text for line in sources],
        match=options.match,
        source_lang=options.source_lang,
        target_lang=options.target_lang,
    )
    measure = measure_of(options.metric, references, options.tokenize, options.lowercase, terms)
    lengths = {"the reference": len(references[0]), str(options.terms): len(measure.references[0])}
    require_equal_lengths(lengths)
    return Metric(measure, dev_lines)


def _checked_line_count(
    sources: Sequence[Input] | None, references: Sequence[Sequence[str]], job: Job
) -> int:
    """Returns the number of lines before the range applies. Raises if the dev set is useless."""
    if not references or any(isinstance(lines, str) for lines in [sources, *references]):
        raise WfstdecError(
            "expected a list of source lines, and a list of lines for each reference"
        )
    lengths = {} if sources is None else {"the input": len(sources)}
    lengths |= {f"reference {number}": len(lines) for number, lines in enumerate(references, 1)}
    require_equal_lengths(lengths)
    count = len(references[0])
    if not count:
        raise WfstdecError("the dev set is empty")
    if job.range[0] >= count:
        raise WfstdecError(f"--range starts at line {job.range[0] + 1}, past the input's end")
    dev_references = itertools.chain.from_iterable(lines[slice(*job.range)] for lines in references)
    if not any(line.strip() for line in dev_references):
        raise WfstdecError("the references are blank")
    return count


def _load(job: Job, parameters: Parameters) -> Decoder:
    predictors = list(job.predictors)
    if not parameters.models:
        predictors.append(f"{COUNTER}=wc")
    options = job.options()
    options.update(weights=_decoder_weights(parameters, parameters.start), nbest=1, lattice=False)
    return Decoder(predictors, **options)


def _decoder_weights(parameters: Parameters, point: Point) -> list[float]:
    """With no model, the decoder also has the counter of tokens, whose weight is 0."""
    weights = parameters.weights(point)
    return weights if parameters.models else [*weights, 0.0]


def _always_zero(results: Sequence[Result]) -> set[str]:
    """Returns the names of the predictors that gave every hypothesis 0."""
    hypotheses = itertools.chain.from_iterable(result.hypotheses for result in results)
    reports = [hypothesis.predictors for hypothesis in hypotheses]
    return {name for name in reports[0] if not any(report[name].score for report in reports)}
