"""Scores files of translations, and compares systems by sacreBLEU's paired bootstrap."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sacrebleu.significance import PairedTest

from wfstdec.commands.metrics import Measure, WantedTerms, measure_of
from wfstdec.errors import WfstdecError
from wfstdec.text.files import display_name, read_lines, require_equal_lengths
from wfstdec.text.spreadsheets import QUOTED_LINES_WARNING, seems_quoted


@dataclass(frozen=True)
class MetricScore:
    """`mean` and `ci`, half the width of its 95% interval, are taken over bootstrap resamples."""

    score: float
    mean: float | None = None
    ci: float | None = None
    p_value: float | None = None

    def __str__(self) -> str:
        text = f"{self.score:.2f}"
        if self.mean is not None:
            text += f" ({self.mean:.2f} ± {self.ci:.2f})"
        if self.p_value is not None:
            text += f" p = {self.p_value:.4f}"
        return text


@dataclass(frozen=True)
class SystemScores:
    name: str
    scores: dict[str, MetricScore]


@dataclass(frozen=True)
class Evaluation:
    """Scores and signatures are keyed by metric. The first system is the baseline."""

    systems: list[SystemScores]
    signatures: dict[str, str]
    warnings: list[str]

    def as_json(self) -> str:
        return json.dumps(asdict(self), ensure_ascii=False, indent=2)

    def as_text(self) -> str:
        rows = [["system", *self.signatures]]
        rows += [[system.name, *map(str, system.scores.values())] for system in self.systems]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        signatures = [f"{metric}: {signature}" for metric, signature in self.signatures.items()]
        return "\n".join([*table, "", *signatures])


def evaluate_files(
    reference_paths: Sequence[Path],
    system_paths: Sequence[Path | None],
    *,
    tokenize: str = "13a",
    lowercase: bool = False,
    resamples: int = 1000,
    metrics: Sequence[str] = (),
    terms: WantedTerms | None = None,
) -> Evaluation:
    """Scores each system, and tests any after the first against it. None is standard input."""
    terms = terms or WantedTerms()
    names = list(metrics)
    if not names and (reference_paths or not terms.are_given):
        names = ["bleu", "chrf"]
    if terms.are_given:
        names.append("terms")
    # A pipe can be read only once, however often it is named.
    texts = {path: _read_text(path) for path in dict.fromkeys([*reference_paths, *system_paths])}
    references = [texts[path] for path in reference_paths]
    systems = [(display_name(path), texts[path]) for path in system_paths]
    measures = {}
    for name in dict.fromkeys(names):
        measure = measure_of(name, references, tokenize, lowercase, terms)
        measures[measure.name] = measure
    lengths = {display_name(path): len(lines) for path, lines in texts.items()}
    if "Terms" in measures:
        lengths[str(terms.terms or "the source")] = len(measures["Terms"].references[0])
    require_equal_lengths(lengths)

    table = [SystemScores(system, {}) for system, _ in systems]
    signatures = {}
    for name, measure in measures.items():
        scores, signatures[name] = _scores(measure, systems, resamples)
        for row, score in zip(table, scores, strict=True):
            row.scores[name] = score
    is_tokenising = "BLEU" in measures and tokenize != "none"
    warnings = [*_system_warnings(systems, is_tokenising), *_quoting_warnings(texts)]
    return Evaluation(table, signatures, warnings)


def _scores(
    measure: Measure, systems: list[tuple[str, list[str]]], resamples: int
) -> tuple[list[MetricScore], str]:
    """Returns each system's score, and the metric's signature."""
    name, metric, references, _ = measure
    if len(systems) == 1:
        result = metric.corpus_score(systems[0][1], references)
        return [_metric_score(result)], str(metric.get_signature())
    _require_seed()
    try:
        signatures, results = PairedTest(systems, {name: metric}, references, "bs", resamples)()
    except (MemoryError, OverflowError, ValueError):  # NumPy's, for too large an array
        raise WfstdecError(
            f"{resamples:,} resamples of {len(references[0]):,} lines do not fit in memory: "
            "lower --resamples"
        ) from None
    return list(map(_metric_score, results[name])), str(signatures[name])


def _require_seed() -> None:
    seed = os.environ.get("SACREBLEU_SEED", "1")
    if seed.lower() != "none" and not seed.strip().isdecimal():
        raise WfstdecError(f"SACREBLEU_SEED must be a whole number or None, not {seed!r}")


def _read_text(path: Path | None) -> list[str]:
    lines = [line.rstrip() for line in read_lines(path)]
    if not lines:
        raise WfstdecError(f"{display_name(path)} is empty")
    return lines


def _metric_score(result: Any) -> MetricScore:
    """Converts sacreBLEU's `Score`, or its `Result` of a test, which holds NumPy numbers."""

    def optional(name: str) -> float | None:
        value = getattr(result, name, None)
        return None if value is None else float(value)

    return MetricScore(float(result.score), optional("mean"), optional("ci"), optional("p_value"))


def _quoting_warnings(texts: dict[Path | None, list[str]]) -> Iterator[str]:
    """Quotes may be text, so those that a spreadsheet seems to have added are only pointed out."""
    quoted = [path for path, lines in texts.items() if seems_quoted(lines)]
    if len(quoted) == len(texts):
        return
    for path in quoted:
        yield f"{display_name(path)} {QUOTED_LINES_WARNING}"


def _system_warnings(systems: list[tuple[str, list[str]]], is_tokenising: bool) -> Iterator[str]:
    baseline = systems[0][1]
    for name, lines in systems[1:]:
        if lines == baseline:
            # sacreBLEU counts resampled differences strictly above 0, so p is as low as it can be.
            yield f"{name} is the same text as the baseline: ignore its p-values"
    for name, lines in systems:
        if is_tokenising and 2 * sum(line.endswith(" .") for line in lines) > len(lines):
            yield f"{name} looks tokenised: detokenise it, or give --tokenize none"
