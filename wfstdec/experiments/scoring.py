"""The cells of the tables: BLEU over seeds, the tests of a difference, and what a run cost."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest

from wfstdec.experiments.seeds import ensemble_seeds, mean_and_spread, seeded, verdict
from wfstdec.experiments.workspace import System, Workspace

MISSING = "…"
SIGNIFICANT = 0.05
# The test lines whose references are not in the training text.
UNSEEN = "unseen"
_RESAMPLES = 1000

_Lines = tuple[str, ...]
# One system for each seed.
Replicas = Sequence[System]


class Cells:
    """A cell is `MISSING` until its runs have finished for some seed."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.seeds = range(1, workspace.setup.seeds + 1)
        # The bootstrap's signature, if it is used, says all that BLEU's does.
        self.signature = ""

    def replicas(self, *runs: str) -> list[System]:
        """Returns the ensemble of these runs, or the one run, for each seed."""
        return [System(tuple(seeded(run, seed) for run in runs)) for seed in self.seeds]

    def seed_ensembles(self, run: str, members: int) -> list[System]:
        """Returns for each seed the control of an ensemble: as many models, all of one kind."""
        rings = [ensemble_seeds(seed, members, len(self.seeds)) for seed in self.seeds]
        return [System(tuple(seeded(run, seed) for seed in ring)) for ring in rings]

    def score(self, system: System, split: str = "test") -> float | None:
        texts = self._texts(system, split)
        if texts is None:
            return None
        score, signature = _bleu(*texts, self.workspace.tokenize)
        self.signature = self.signature or signature
        return score

    def bleu(self, systems: Replicas, split: str = "test") -> str:
        scores = [self.score(system, split) for system in systems]
        return self.summary([score for score in scores if score is not None])

    def gains(self, systems: Replicas, baselines: Replicas, split: str = "test") -> list[float]:
        """Lists the difference in BLEU for each seed in which both have finished."""
        gains = []
        for system, baseline in zip(systems, baselines, strict=True):
            after, before = self.score(system, split), self.score(baseline, split)
            if after is not None and before is not None:
                gains.append(after - before)
        return gains

    def against(self, systems: Replicas, baselines: Replicas) -> str:
        """Prints the difference in test BLEU, with a dagger if it is significant."""
        if systems == baselines:
            return ""
        if len(self.seeds) == 1:
            return self._bootstrapped(systems[0], baselines[0])
        gains = self.gains(systems, baselines)
        dagger = "†" if self.verdict(gains) in ("holds", "reversed") else ""
        return self.summary(gains, "+z.1f") + dagger

    def verdict(self, gains: Sequence[float]) -> str:
        """Waits for every seed, since a verdict that may come early is wrong more often."""
        return verdict(gains) if len(gains) == len(self.seeds) else MISSING

    def summary(self, values: Sequence[float], form: str = ".1f") -> str:
        """Prints one value for each seed, and says so if some seeds are still missing."""
        if not values:
            return MISSING
        lack = "" if len(values) == len(self.seeds) else f" ({len(values)} of {len(self.seeds)})"
        return mean_and_spread(values, form) + lack

    def speed(self, run: str) -> float | None:
        """Returns the training pairs a CPU second."""
        if not self.workspace.has_finished(run):
            return None
        cost = self.workspace.cost(run)
        return cost.passes * cost.pairs / cost.cpu_seconds

    def _bootstrapped(self, system: System, baseline: System) -> str:
        after, before = self._texts(system, "test"), self._texts(baseline, "test")
        if after is None or before is None:
            return MISSING
        difference, p, self.signature = _paired(before[0], *after, self.workspace.tokenize)
        dagger = "†" if p < SIGNIFICANT else ""
        return f"{difference:+z.1f}{dagger} (p = {p:.3f})"

    def _texts(self, system: System, split: str) -> tuple[_Lines, _Lines] | None:
        """Returns the outputs and their references."""
        file_split = "test" if split == UNSEEN else split
        translation = self.workspace.translate(system, file_split)
        if translation is None:
            return None
        references = self.workspace.references(system.runs[0], file_split)
        lines: Sequence[int] = range(len(references))
        if split == UNSEEN:
            lines = self.workspace.unseen_lines(system.runs[0])
        if not lines:
            return None
        return tuple(translation.texts[n] for n in lines), tuple(references[n] for n in lines)


def table(title: str, note: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Makes a section of Markdown."""
    lines = [header, ["---"] * len(header), *rows]
    body = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
    return "\n\n".join(filter(None, [f"## {title}", note, body]))


def literal(text: str) -> str:
    """Escapes a sentence, so that Markdown shows it as it is."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)


@cache
def _bleu(texts: _Lines, references: _Lines, tokenize: str) -> tuple[float, str]:
    metric = BLEU(tokenize=tokenize, force=True)
    score = metric.corpus_score(texts, [references]).score
    return float(score), str(metric.get_signature())


@cache
def _paired(
    baseline: _Lines, texts: _Lines, references: _Lines, tokenize: str
) -> tuple[float, float, str]:
    metrics = {"BLEU": BLEU(tokenize=tokenize, force=True)}
    systems = [("baseline", baseline), ("system", texts)]
    signatures, results = PairedTest(systems, metrics, [references], "bs", _RESAMPLES)()
    before, after = results["BLEU"]
    # sacreBLEU counts only resamples that differ by more, so equal scores would be significant.
    p = 1.0 if after.score == before.score else float(after.p_value)
    return after.score - before.score, p, str(signatures["BLEU"])
