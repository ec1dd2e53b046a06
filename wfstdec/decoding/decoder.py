"""The Python interface: text in, results out."""

import copy
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, get_args

import pynini

from wfstdec.core.results import Result
from wfstdec.core.sharing import LoadCache
from wfstdec.decoding.batch_search import BatchSearcher
from wfstdec.decoding.batching import Batcher, Line
from wfstdec.decoding.constraints import Constraints
from wfstdec.decoding.input_lines import Input, TaskMaker, source_of
from wfstdec.decoding.loading import Given
from wfstdec.decoding.system import System
from wfstdec.decoding.targets import TargetForm, TargetScorer
from wfstdec.decoding.text_warnings import LostTextWarnings, UnknownTokenWarnings
from wfstdec.errors import WfstdecError
from wfstdec.models.folder import TranslationModel
from wfstdec.options import Options
from wfstdec.predictors.nmt import Nmt
from wfstdec.search.policy import Policy
from wfstdec.text.files import require_equal_lengths

_log = logging.getLogger("wfstdec")


class Decoder:
    """Translates and scores with a weighted combination of predictors.

    A predictor is a SPEC, several joined by commas, a `Predictor`, or a `pynini.Fst`. `settings`
    holds each predictor's keys by its name. The `options` are those of `wfstdec decode`, with
    underscores.
    """

    def __init__(
        self,
        predictors: Given | Sequence[Given],
        *,
        weights: Sequence[float] | None = None,
        settings: Mapping[str, Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        listed = predictors if isinstance(predictors, list | tuple) else [predictors]
        self._predictors: Sequence[Any] = list(listed)
        self._assemble(weights, settings or {}, options, LoadCache())
        beam = self._searcher.beam
        nbest = self._options.nbest
        if nbest > beam and self._options.search in ("beam", "greedy"):
            _log.warning(f"warning: a beam of {beam} may find fewer than {nbest} outputs")

    def replace(self, **changes: Any) -> Self:
        """Returns a decoder with other options, `weights` or `settings`, and loads nothing again.

        `settings` change only the keys that they name. None gives a key or option its default.
        """
        if "predictors" in changes:
            raise WfstdecError("replace keeps the predictors: make a new Decoder for others")
        weights = changes.pop("weights", self._weights)
        settings = {name: dict(keys) for name, keys in self._settings.items()}
        for name, keys in (changes.pop("settings", None) or {}).items():
            if keys is None:
                settings[name] = {}
            else:
                settings[name] = _without_none(settings.get(name, {}) | dict(keys))
        options = _without_none(self._given_options | changes)
        other = copy.copy(self)
        other._assemble(weights, settings, options, self._system.shared)
        return other

    def _assemble(
        self,
        weights: Sequence[float] | None,
        settings: Mapping[str, Mapping[str, Any]],
        options: Mapping[str, Any],
        shared: LoadCache,
    ) -> None:
        if isinstance(weights, int | float):
            raise WfstdecError("weights is a list, with a number for each predictor")
        self._weights = None if weights is None else list(weights)
        self._settings = {name: dict(keys) for name, keys in settings.items()}
        # Some defaults depend on other options, so `replace` starts from those that were given.
        self._given_options = dict(options)
        self._options = Options.checked(options, "options")
        self._system = System(self._predictors, weights, settings, self._options, shared)
        self._target_scorer = TargetScorer(self._system)
        self._searcher = BatchSearcher(self._system, self._target_scorer, self._options)
        self._unknown_token_warnings = UnknownTokenWarnings(self._system)
        # Decoders that `replace` makes do not repeat the warnings that their parent has given.
        translators = self._system.translators().values()
        self._lost_text_warnings = shared.get(
            ("lost text", self._options.split_sentences, *translators),
            lambda: LostTextWarnings(self._system, self._options),
        )

    @property
    def aligned_files(self) -> dict[str, int]:
        """The line counts, by name, of the predictors' files that must match the input."""
        return self._system.aligned_files(())

    def decode(self, lines: Iterable[Input] | None, **per_line: Iterable[Any]) -> list[Result]:
        """Returns one result for each line. A line that fails has an `error`, and raises nothing.

        A line is a string or, for a model that reads annotation, a `Sentence`.

        `per_line` gives a text predictor, by its name, a value for each line, as in
        `terms=[["Hund"], []]`. With None for `lines` there is no source, and the predictors' data
        sets the number of lines.
        """
        given = _per_line_lists(per_line)
        if lines is None:
            lines = [None] * self._system.line_count(given)
        lines = _as_list(lines)
        self._require_aligned(len(lines), given)
        results = list(self.stream(lines, **given))
        for summary in self._summaries():
            _log.info(summary)
        return results

    def stream(
        self,
        lines: Iterable[Input],
        *,
        first_id: int = 0,
        window: int | None = None,
        **per_line: Any,
    ) -> Iterator[Result]:
        """Like `decode`, but holds only `window` lines at a time, which it sorts into batches."""
        numbered = (Line(number, line) for number, line in enumerate(lines, first_id))
        return self._batcher("plain", _per_line_lists(per_line), first_id).stream(numbered, window)

    def score(
        self,
        lines: Iterable[Input] | None,
        targets: Iterable[str],
        *,
        form: TargetForm = "plain",
        first_id: int | None = None,
        **per_line: Iterable[Any],
    ) -> list[Result]:
        """Scores a given translation of each line. `first_id` marks a part of a longer input."""
        if form not in get_args(TargetForm):
            raise WfstdecError(f"form must be one of {', '.join(get_args(TargetForm))}")
        targets = _as_list(targets)
        given = _per_line_lists(per_line)
        lines = [None] * len(targets) if lines is None else _as_list(lines)
        if first_id is None:
            self._require_aligned(len(lines), given)
            first_id = 0
        require_equal_lengths({"the input": len(lines), "the target": len(targets)})
        numbered = map(Line, itertools.count(first_id), lines, targets)
        return list(self._batcher(form, given, first_id).stream(numbered))

    def constraint_fst(self, source: Input = None, **values: Any) -> pynini.Fst:
        """Returns one line's text constraints as an acceptor of bytes with their weighted costs.

        `values` are that line's, as in `terms=["Hund"]`. A file with a line for each input gives
        its first. Predictors that only score, such as `boost` and `ngram`, are left out.
        """
        given = {name: [value] for name, value in values.items()}
        constraints = Constraints(self._system, given, 0)
        readers = [member.name for member in constraints.members if member.source.reads_source]
        if source is None and readers:
            raise WfstdecError(f"{readers[0]} reads the source, and there is none")
        return constraints.fst(source_of(source, 0, self._options.max_nonterminals))

    def _files(self) -> list[Path]:
        """Returns all the files that the predictors read, which no output may replace."""
        text_files = [path for member in self._system.texts for path in member.source.files]
        return [*map(Path, self.aligned_files), *text_files, *self._system.mapping_files]

    def _summaries(self) -> list[str]:
        return [member.source.summary() for member in self._system.texts if member.source.summary]

    def _require_aligned(self, count: int, given: Mapping[str, Sequence[Any]]) -> None:
        counts = {name: len(values) for name, values in given.items()}
        require_equal_lengths({"the input": count, **counts, **self._system.aligned_files(given)})

    def _batcher(self, form: TargetForm, given: Mapping[str, Any], first_id: int) -> Batcher:
        constraints = Constraints(self._system, given, first_id)
        return Batcher(
            TaskMaker(self._system, constraints, self._target_scorer, self._options),
            self._searcher,
            constraints,
            self._unknown_token_warnings,
            self._lost_text_warnings,
            form,
            self._options,
            self._system.device,
        )


def _without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _as_list(lines: Iterable[Any]) -> list[Any]:
    if isinstance(lines, str | Mapping) or not isinstance(lines, Iterable):
        got = "one string" if isinstance(lines, str) else f"one {type(lines).__name__}"
        raise WfstdecError(f"expected a list with an entry for each line, and got {got}")
    return list(lines)


def _per_line_lists(per_line: Mapping[str, Iterable[Any]]) -> dict[str, Any]:
    for name, values in per_line.items():
        is_option = name in Options.model_fields or name in ("weights", "settings")
        if is_option and isinstance(values, str | int | float | Mapping):
            raise WfstdecError(f"{name} is an option of the decoder: use replace({name}=...) first")
    return {name: _as_list(values) for name, values in per_line.items() if values is not None}


def with_policy(decoder: Decoder, policy: type[Policy]) -> Decoder:
    """Returns a decoder whose beam search selects by this policy. `replace` does not keep it."""
    if decoder._options.search not in ("beam", "greedy") or decoder._system.texts:
        raise WfstdecError("a policy takes the place of the beam search without text constraints")
    other = decoder.replace()
    other._searcher.unconstrained_policy = policy
    return other


def translate_greedily(model: TranslationModel, sources: Sequence[Input]) -> list[str]:
    """Makes the trainer's dev translations, on the device where the model is."""
    decoder = Decoder(Nmt(model), search="greedy", device=str(model.network.output_bias.device))
    # The warnings advise flags of `decode`, and would come again at each checkpoint.
    _log.addFilter(_drop_record)
    try:
        return [result.text for result in decoder.decode(sources)]
    finally:
        _log.removeFilter(_drop_record)


def _drop_record(record: logging.LogRecord) -> bool:
    return False
