"""The rounds of tuning: decode, merge the n-best lists, and propose the next settings."""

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
from wfstdec.decoding.tasks import Input, source_of
from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import Array
from wfstdec.options import MAX_BEAM, Job, Width
from wfstdec.text.files import require_equal_lengths
from wfstdec.text.settings import Settings
from wfstdec.tuning.features import COUNTER, Features
from wfstdec.tuning.metric import Metric
from wfstdec.tuning.optimiser import optimise, probes
from wfstdec.tuning.pool import Pool
from wfstdec.tuning.space import LENGTH_PENALTY, Parameters, Point, Space, factor_key, weight_key

# Settings this near to some that were decoded, in the units of `space`, would decode alike.
_LEAST_MOVE = 0.2


class TuningOptions(Settings):
    """`docs/tuning.md` explains each."""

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
    values: Point  # of the settings that are tuned
    score: float
    errors: dict[int, str]  # of the lines that failed, by their 0-based id
    seconds: float


@dataclass(frozen=True)
class Tuning:
    metric: str
    history: list[Round]
    lower_is_better: bool = False

    @property
    def best(self) -> Round:
        """Of equals, the earliest."""
        best_of = min if self.lower_is_better else max
        return best_of(self.history, key=lambda each: each.score)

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
    """`references` has a list of lines for each reference. With None there is no source.

    The job's range applies to both, and its input and output are not used. `on_round` is shown the
    history after each decoding.
    """
    return Tuner(job, sources, references, options or TuningOptions()).run(on_round)


class Tuner:
    """Checks what it can, and then loads the predictors."""

    def __init__(
        self,
        job: Job,
        sources: Sequence[Input] | None,
        references: Sequence[Sequence[str]],
        options: TuningOptions,
    ) -> None:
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
        self._job, self._options = job, options
        self._parameters = parameters = Parameters(job, options.fix)
        count, chosen = _line_count(sources, references, job), slice(*job.range)
        self._lines = ([None] * count if sources is None else sources)[chosen]
        self._metric = _metric(options, sources, references, chosen)

        self.decoder = _load(job, parameters)
        self.decoder._require_aligned(count, {})
        system = self.decoder._system
        with_trees = [m.name for m in system.members if m.predictor.vocabulary.nonterminals]
        self._syntax_models = [name for name in parameters.models if name in with_trees]
        if not (axes := parameters.space(self._syntax_models).axes):
            raise WfstdecError("there is nothing to tune: fix fewer settings")
        tuned = {axis.key for axis in axes}
        split = [
            name
            for name in with_trees
            if factor_key(name) in tuned or parameters.start.get(factor_key(name), 1) != 1
        ]
        numbered = [
            source_of(line, number, job.max_nonterminals)
            for number, line in enumerate(self._lines, job.range[0])
        ]
        self.pool = Pool(numbered, Features(system, job, split), self._metric)

    def run(self, on_round: Callable[[Tuning], None] | None = None) -> Tuning:
        began, point = time.perf_counter(), self._parameters.start
        results = self.decode(point)
        if not any(result.text for result in results):
            cause = next((f": line {r.id + 1}: {r.error}" for r in results if r.error), "")
            raise WfstdecError(f"no line of the dev set has an output{cause}")
        space = self._parameters.space(self._syntax_models, _idle(results))
        tuning = Tuning(self._metric.name, [], self._metric.lower_is_better)
        visited = [np.zeros(len(space.axes))]
        while True:
            latest = Round(
                len(tuning.history),
                self._parameters.job_at(point),
                {axis.key: point[axis.key] for axis in space.axes},
                self._metric.score([result.text for result in results]),
                {result.id: result.error for result in results if result.error},
                time.perf_counter() - began,
            )
            tuning = replace(tuning, history=[*tuning.history, latest])
            began = time.perf_counter()
            if on_round:
                on_round(tuning)
            if latest.number == self._options.rounds or not space.axes:
                return tuning
            self._merge(results, point, is_first=not latest.number)
            if (found := self._next(space, visited, visited[tuning.best.number])) is None:
                return tuning
            visited.append(found)
            point = space.point(found)
            results = self.decode(point)

    def decode(self, point: Point, **options: object) -> list[Result]:
        """Lists all that the search finished. The search itself is that of `wfstdec decode`."""
        names = self._parameters.kinds
        weights = [point[weight_key(name)] for name in names]
        # Text predictors have no such key, and their factors never leave the start.
        factors = {
            name: {"nonterminal_factor": point[factor_key(name)]}
            for name in names
            if point[factor_key(name)] != self._parameters.start[factor_key(name)]
        }
        decoder = self.decoder.replace(
            weights=weights if self._parameters.models else [*weights, 0.0],
            settings=factors,
            length_penalty=point[LENGTH_PENALTY],
            nbest=MAX_BEAM,
            tree=False,
            **options,
        )
        results = decoder.stream(self._lines, first_id=self._job.range[0])
        return list(tqdm(results, total=len(self._lines), unit="line", disable=None, leave=False))

    def _merge(self, results: Sequence[Result], point: Point, is_first: bool) -> None:
        self.pool.add(results, point)
        beam = 1 if self._job.search == "greedy" else self._job.beam
        if is_first and self._options.list_beam > beam:
            self.pool.add(self.decode(point, search="beam", beam=self._options.list_beam), point)

    def _next(self, space: Space, visited: Sequence[Array], best: Array) -> Array | None:
        """The best settings on the lists or, if those have been decoded, a probe."""

        def scores(coordinates: Array) -> Array:
            found = self.pool.dev_scores(space.columns(coordinates))
            return -found if self._metric.lower_is_better else found

        found = optimise(scores, best, self._options.pull, self._options.seed)
        for each in map(space.clipped, [found, *probes(scores, best)]):
            if min(np.linalg.norm(each - old) for old in visited) >= _LEAST_MOVE:
                return each
        return None


def _metric(
    options: TuningOptions,
    sources: Sequence[Input] | None,
    references: Sequence[Sequence[str]],
    chosen: slice,
) -> Metric:
    texts = None if sources is None else [source_of(line, 0, 0).text for line in sources]
    languages = options.source_lang, options.target_lang
    terms = WantedTerms(options.terms, options.glossary, texts, options.match, *languages)
    measure = measure_of(options.metric, references, options.tokenize, options.lowercase, terms)
    lengths = {"the reference": len(references[0]), str(options.terms): len(measure.references[0])}
    require_equal_lengths(lengths)
    return Metric(measure, chosen)


def _line_count(
    sources: Sequence[Input] | None, references: Sequence[Sequence[str]], job: Job
) -> int:
    if not references or any(isinstance(own, str) for own in [sources, *references]):
        raise WfstdecError(
            "expected a list of source lines, and a list of lines for each reference"
        )
    lengths = {} if sources is None else {"the input": len(sources)}
    lengths |= {f"reference {number}": len(own) for number, own in enumerate(references, 1)}
    require_equal_lengths(lengths)
    if not (count := len(references[0])):
        raise WfstdecError("the dev set is empty")
    if job.range[0] >= count:
        raise WfstdecError(f"--range starts at line {job.range[0] + 1}, past the input's end")
    if not any(line.strip() for own in references for line in own[slice(*job.range)]):
        raise WfstdecError("the references are blank")
    return count


def _load(job: Job, parameters: Parameters) -> Decoder:
    predictors = list(job.predictors)
    weights = [parameters.start[weight_key(name)] for name in parameters.kinds]
    if not parameters.models:
        predictors, weights = [*predictors, f"{COUNTER}=wc"], [*weights, 0.0]
    options = job.options()
    options.update(weights=weights, nbest=1, lattice=False)
    return Decoder(predictors, **options)


def _idle(results: Sequence[Result]) -> set[str]:
    """The predictors that gave every hypothesis 0."""
    scores = [each.predictors for result in results for each in result.hypotheses]
    return {name for name in scores[0] if not any(own[name].score for own in scores)}
