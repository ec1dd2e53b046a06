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
        held = _TermsHeld(terms)
        return Measure("Terms", held, [list(map(str, range(held.lines)))])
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
    own = _UserMetric(name[len("py:") :])
    return Measure(own.name, own, references)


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
    """Words are parted by spaces. Of several references, the one with the fewest errors counts."""

    name = "WER"

    def __init__(self, lowercase: bool) -> None:
        super().__init__(case="lc" if lowercase else "mixed", tok="none")
        self._lowercase = lowercase

    def _preprocess_segment(self, sent: str) -> str:
        return sent.lower() if self._lowercase else sent

    def _counts(self, hypothesis: str, references: Sequence[str]) -> list[float]:
        wanted = (reference.split() for reference in references)
        return min([Levenshtein.distance(hypothesis.split(), each), len(each)] for each in wanted)


class _TermsHeld(_Ratio):
    """Its references are the lines' numbers. A term is held if the predictor would accept it."""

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
        sources = [""] * (predictor.lines or 0) if wanted.terms else wanted.sources or []
        by_line = (predictor.for_line(Source(text, line)) for line, text in enumerate(sources))
        self._terms = [[x for x in every if isinstance(x, RequiredPhrases)] for every in by_line]
        self.lines = len(sources)
        total = sum(term.count for terms in self._terms for term in terms)
        if not total:
            raise WfstdecError(f"{wanted.terms or wanted.glossary} gives no line a term")
        super().__init__(match=wanted.match, terms=str(total))

    def _counts(self, hypothesis: str, references: Sequence[str]) -> list[float]:
        terms = self._terms[int(references[0])]
        uses = [term.times(count + 1) for term in terms for count in range(term.count)]
        return [sum(use.score(hypothesis) == 0 for use in uses), len(uses)]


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
