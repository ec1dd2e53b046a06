"""The cells of the tables: BLEU, the paired bootstrap, and what a run cost."""

from collections.abc import Iterable, Sequence
from functools import cache

from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest

from wfstdec.experiments.workspace import System, Workspace

MISSING = "…"
SIGNIFICANT = 0.05
_RESAMPLES = 1000

_Lines = tuple[str, ...]


class Cells:
    """A cell is `MISSING` until its runs have finished."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.signatures: set[str] = set()

    def score(self, system: System, split: str = "test") -> float | None:
        if not (texts := self._texts(system, split)):
            return None
        return _bleu(*texts, self.workspace.setup.tokenize)

    def bleu(self, system: System, split: str = "test") -> str:
        return MISSING if (score := self.score(system, split)) is None else f"{score:.1f}"

    def against(self, system: System, baseline: System) -> str:
        """The difference in test BLEU and its p-value, with a dagger if that is significant."""
        if system == baseline:
            return ""
        own, other = self._texts(system, "test"), self._texts(baseline, "test")
        if not (own and other):
            return MISSING
        difference, p, signature = _paired(other[0], *own, self.workspace.setup.tokenize)
        self.signatures.add(signature)
        return f"{difference:+z.1f}{'†' * (p < SIGNIFICANT)} (p = {p:.3f})"

    def seconds(self, system: System) -> str:
        found = self.workspace.translate(system, "test")
        return f"{found.cpu_seconds:.0f}" if found else MISSING

    def speed(self, run: str) -> float | None:
        """Training pairs a CPU second."""
        if not self.workspace.has_finished(run):
            return None
        events = self.workspace.run(run).events()
        updates = [event for event in events if event["event"] == "update"]
        seconds = sum(event["cpu_seconds"] for event in updates)
        return updates[-1]["passes"] * events[0]["pairs"] / max(seconds, 0.01)

    def budget(self, run: str) -> dict[str, str]:
        """By the names of its columns."""
        names = "Parameters", "Passes", "Updates", "CPU minutes", "Tokens a CPU second"
        if not self.workspace.has_finished(run):
            return dict.fromkeys(names, MISSING)
        events = self.workspace.run(run).events()
        start, updates = events[0], [event for event in events if event["event"] == "update"]
        seconds = sum(event["cpu_seconds"] for event in updates)
        tokens = updates[-1]["passes"] * start["pairs"] * (start["mean_target_length"] + 1)
        values = (
            f"{start['parameters']:,}",
            f"{updates[-1]['passes']:.1f}",
            f"{updates[-1]['update']:,}",
            f"{seconds / 60:.1f}",
            f"{tokens / max(seconds, 0.01):,.0f}",
        )
        return dict(zip(names, values, strict=True))

    def _texts(self, system: System, split: str) -> tuple[_Lines, _Lines] | None:
        if not (found := self.workspace.translate(system, split)):
            return None
        return tuple(found.texts), tuple(self.workspace.references(system.runs[0], split))


def table(title: str, note: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A section of Markdown."""
    lines = [header, ["---"] * len(header), *rows]
    body = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
    return "\n\n".join(filter(None, [f"## {title}", note, body]))


@cache
def _bleu(texts: _Lines, references: _Lines, tokenize: str) -> float:
    return float(BLEU(tokenize=tokenize, force=True).corpus_score(texts, [references]).score)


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
