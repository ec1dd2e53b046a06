"""The metrics of `eval` and `tune`. Each is one of sacreBLEU's, or has the same interface.

That lets sacreBLEU's bootstrap test any of them, and lets `tune` sum their lines' statistics.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric, Score
from sacrebleu.utils import sum_of_lists

from wfstdec.errors import WfstdecError

NAMES = ("bleu", "chrf", "chrf++", "ter", "wer", "terms")
_EXTRAS = {"ja-mecab": "ja", "ko-mecab": "ko"}

# A list of lines for each reference.
References = Sequence[Sequence[str]]


class Measure(NamedTuple):
    """A sacreBLEU metric, with the references that it scores against."""

    name: str
    metric: Any
    references: References
    lower_is_better: bool = False


@dataclass(frozen=True)
class WantedTerms:
    """The terms of each line, from a file of them or from a glossary and the source."""

    terms: Path | None = None
    glossary: Path | None = None
    sources: Sequence[str] | None = None
    match: str = "exact"
    source_lang: str | None = None
    target_lang: str | None = None

    @property
    def are_given(self) -> bool:
        return bool(self.terms or self.glossary)


def measure_of(
    name: str, references: References, tokenize: str, lowercase: bool, terms: WantedTerms
) -> Measure:
    kind = name.strip().lower()
    if kind == "terms":
        recall = _TermRecall(terms)
        line_numbers = [str(line) for line in range(recall.line_count)]
        return Measure("Terms", recall, [line_numbers])
    if kind not in NAMES and not kind.startswith("py:"):
        raise WfstdecError(
            f"unknown metric {name!r}: there are {', '.join(NAMES)} and py:FILE:NAME"
        )
    if not references:
        raise WfstdecError(f"the metric {name} needs a reference: add -r FILE")
    if kind == "bleu":
        return Measure("BLEU", _bleu(tokenize, lowercase), references)
    if kind == "chrf":
        return Measure("chrF2", CHRF(lowercase=lowercase), references)
    if kind == "chrf++":
        return Measure("chrF2++", CHRF(word_order=2, lowercase=lowercase), references)
    if kind == "ter":
        return Measure("TER", TER(), references, lower_is_better=True)
    if kind == "wer":
        return Measure("WER", _WordErrorRate(lowercase), references, lower_is_better=True)
    user_metric = _UserMetric(name[len("py:") :])
    return Measure(user_metric.name, user_metric, references)


def _bleu(tokenize: str, lowercase: bool) -> Any:
    try:
        # `force` silences a warning whose advice names no option here. `eval` gives its own.
        return BLEU(tokenize=tokenize, lowercase=lowercase, force=True)
    except RuntimeError:
        if tokenize not in _EXTRAS:
            raise
        command = f"pip install 'sacrebleu[{_EXTRAS[tokenize]}]'"
        raise WfstdecError(f"the tokenizer {tokenize} needs MeCab: {command}") from None


class _Ratio(Metric):
    """Each line has two counts, and the score is the ratio of their sums."""

    name: str
    scale = 100.0

    def __init__(self, **settings: str) -> None:
        super().__init__()
        self._settings = settings

    @abstractmethod
    def _counts(self, hypothesis: str, references: Sequence[str]) -> list[float]: ...

    def get_signature(self) -> Any:
        signature = super().get_signature()
        signature.info.update(self._settings)
        return signature

    def _preprocess_segment(self, sent: str) -> str:
        return sent

    def _extract_reference_info(self, refs: Sequence[str]) -> dict[str, Any]:
        return {"references": refs}

    def _compute_segment_statistics(self, hypothesis: str, ref_kwargs: Any) -> list[float]:
        return self._counts(hypothesis, ref_kwargs["references"])

    def _compute_score_from_stats(self, stats: Sequence[float]) -> Any:
        part, whole = stats
        return Score(self.name, self.scale * part / max(whole, 1))

    def _aggregate_and_compute(self, stats: list[list[float]]) -> Any:
        return self._compute_score_from_stats(sum_of_lists(stats))


class _WordErrorRate(_Ratio):
    """Words are split at spaces. Of several references, the one with the fewest errors counts."""

    name = "WER"

    def __init__(self, lowercase: bool) -> None:
        super().__init__(case="lc" if lowercase else "mixed", tok="none")
        self._lowercase = lowercase

    def _preprocess_segment(self, sent: str) -> str:
        return sent.lower() if self._lowercase else sent

    def _counts(self, hypothesis: str, references: Sequence[str]) -> list[float]:
        words = hypothesis.split()
        return min(
            [Levenshtein.distance(words, reference_words), len(reference_words)]
            for reference_words in map(str.split, references)
        )


class _TermRecall(_Ratio):
    """The share of the required terms that are in the outputs, as the predictor `terms` judges.

    sacreBLEU tells a metric only a line's references, so each reference is the line's number.
    """

    name = "Terms"

    def __init__(self, wanted: WantedTerms) -> None:
        # These import torch, which the other metrics need not wait for.
        from wfstdec.core.protocol import Source
        from wfstdec.fsts.runtime.automata.phrases import RequiredPhrases
        from wfstdec.predictors.text.kinds import load_text

        if bool(wanted.terms) == bool(wanted.glossary):
            raise WfstdecError("the metric terms needs one of --terms FILE and --glossary FILE")
        if wanted.glossary and wanted.sources is None:
            raise WfstdecError("--glossary needs the source: add -i FILE")
        kind = "terms" if wanted.terms else "glossary"
        keys = {key: getattr(wanted, key) for key in ("match", "source_lang", "target_lang")}
        predictor = load_text(kind, str(wanted.terms or wanted.glossary), f"--{kind}", keys, None)
        assert predictor.for_line
        sources = wanted.sources or []
        if wanted.terms:
            sources = [""] * (predictor.lines or 0)
        self.line_count = len(sources)
        self._terms = []
        total = 0
        for line, text in enumerate(sources):
            automata = predictor.for_line(Source(text, line))
            terms = [automaton for automaton in automata if isinstance(automaton, RequiredPhrases)]
            self._terms.append(terms)
            total += sum(term.count for term in terms)
        if not total:
            raise WfstdecError(f"{wanted.terms or wanted.glossary} gives no line a term")
        super().__init__(match=wanted.match, terms=str(total))

    def _counts(self, hypothesis: str, references: Sequence[str]) -> list[float]:
        # A term that is required twice counts as two: at least one use, and at least two.
        requirements = []
        for term in self._terms[int(references[0])]:
            requirements += [term.times(count) for count in range(1, term.count + 1)]
        met = sum(requirement.score(hypothesis) == 0 for requirement in requirements)
        return [met, len(requirements)]


class _UserMetric(_Ratio):
    """The mean of a user's function of each line's output and references."""

    scale = 1.0

    def __init__(self, location: str) -> None:
        from wfstdec.predictors.user import plugins
        from wfstdec.predictors.user.guarded import blaming

        super().__init__()
        self.name = location.rpartition(":")[2]
        self._blaming = blaming
        with blaming(self.name):
            self._function = plugins.find(location)

    def _counts(self, hypothesis: str, references: Sequence[str]) -> list[float]:
        with self._blaming(self.name):
            score = float(self._function(hypothesis, list(references)))
        if not math.isfinite(score):
            raise WfstdecError(f"{self.name} gave {score} for {hypothesis[:40]!r}")
        return [score, 1]
