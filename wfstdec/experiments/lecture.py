"""The models of Bojar's lecture (2020), each against its baseline and its control."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from wfstdec.commands.parse import attachment_scores
from wfstdec.experiments.corpus import Bundled
from wfstdec.experiments.scoring import MISSING, Cells, table
from wfstdec.experiments.workspace import System, Workspace
from wfstdec.models.folder import TranslationModel
from wfstdec.syntax.sentence_files import read_sentences
from wfstdec.syntax.sentences import as_sentence

TITLE = "Syntax in the network, at each token and in attention"
CURVES: dict[str, list[str]] = {}


class _Model(NamedTuple):
    name: str
    controls: tuple[str, ...]  # it is compared with the first


# By their baselines. Random tags in the output itself swamp so short a run with noise, so
# interleaving is compared with a dummy tag.
_MODELS = {
    "transformer": [
        _Model("parent-head", ("dummy",)),
        _Model("factors", ("random",)),
        _Model("lemma", ("dummy",)),
        _Model("interleaved", ("dummy", "random")),
        _Model("tag-decoder", ("random",)),
    ],
    "rnn": [
        _Model("child-sum-tree-lstm", ("dummy",)),
        _Model("gcn", ("dummy",)),
        _Model("neighbourhood", ("dummy",)),
        _Model("neighbourhood-attended", ("dummy",)),
        _Model("rnn-interleaved", ("dummy",)),
        _Model("rnn-tag-decoder", ("random",)),
    ],
    "rnn-en-ja": [
        _Model("n-ary-tree-lstm", ("dummy",)),
        _Model("tree-gru", ("dummy",)),
        _Model("bidirectional-tree-gru", ("dummy",)),
        _Model("coverage", ()),
        _Model("tree-coverage", ("dummy",)),
    ],
    "convolutional": [_Model("gcn-convolutional", ("dummy",))],
    "bag-of-words": [_Model("gcn-bag-of-words", ("dummy",))],
}
_LECTURE = {
    "transformer": "36.66",
    "parent-head": "38.01, UAS 90.78",
    "parent-head-dummy": "38.06, UAS 99.99",
}
_ENSEMBLE = "transformer", "factors", "lemma"


def recipes(size: str) -> dict[str, Bundled]:
    runs = {}
    for baseline, models in _MODELS.items():
        runs[baseline] = Bundled(f"enja/lecture-{baseline}")
        runs[f"{baseline}-seed2"] = Bundled(f"enja/lecture-{baseline}", ["training.seed=2"])
        for name, controls in models:
            runs[name] = Bundled(f"enja/lecture-{name}")
            for control in controls:
                runs[f"{name}-{control}"] = Bundled(runs[name].name, [f"syntax.control={control}"])
    return runs


def tables(cells: Cells) -> Iterator[str]:
    rows = []
    for baseline, models in _MODELS.items():
        rows += [_row(cells, run, baseline) for run in (baseline, f"{baseline}-seed2")]
        for name, controls in models:
            own = [f"{name}-{control}" for control in controls]
            rows.append(_row(cells, name, baseline, *own[:1]))
            rows += [_row(cells, run, baseline) for run in own]
    header = ["Run", "Test", "Against baseline", "Against control", "Parameters"]
    header += ["Pairs a CPU second", "× baseline", "UAS", "Best other head", "Lecture"]
    training = cells.workspace.recipes["transformer"].training
    ends = [f"{training.updates:,} updates"] if training.updates else []
    ends += [f"{training.passes:g} passes"] if training.passes else []
    note = (
        f"Every run makes {' or at most '.join(ends)}. Baselines are in bold, each above its "
        "models. UAS is the supervised head's, and the best other head is chosen on dev."
    )
    yield table("Models", note, header, rows)

    together = System(_ENSEMBLE)
    rows = [
        [run, cells.bleu(System((run,))), cells.against(together, System((run,)))]
        for run in _ENSEMBLE
    ]
    rows.append(["all three", cells.bleu(together), ""])
    header = ["Models", "Test", "All three against it"]
    yield table("An ensemble", "Equal weights. The plain model is external.", header, rows)


def _row(cells: Cells, run: str, baseline: str, control: str | None = None) -> list[object]:
    system, speed, usual = System((run,)), cells.speed(run), cells.speed(baseline)
    return [
        f"**{run}**" if run == baseline else run,
        cells.bleu(system),
        cells.against(system, System((baseline,))),
        cells.against(system, System((control,))) if control else "",
        cells.budget(run)["Parameters"],
        f"{speed:,.0f}" if speed else MISSING,
        f"{speed / usual:.2f}" if speed and usual else MISSING,
        *(_attachment(cells.workspace, run) if baseline == "transformer" else ("", "")),
        _LECTURE.get(run, ""),
    ]


def _attachment(workspace: Workspace, run: str) -> list[str]:
    """Only for the runs whose attention the lecture asks about."""
    if not run.startswith(("transformer", "parent-head")):
        return ["", ""]
    if not workspace.has_finished(run):
        return [MISSING] * 2

    def measure() -> Any:
        model = TranslationModel.load(workspace.run(run).path)
        paths = (workspace.source_path("parent-head", split) for split in ("dev", "test"))
        (dev, supervised), (test, _) = (
            attachment_scores(model, map(as_sentence, read_sentences(path))) for path in paths
        )
        others = (head for head in dev if head != supervised)
        best = max(others, key=dev.__getitem__, default=None)
        return [f"{test[head]:.1f}" if head else "" for head in (supervised, best)]

    return workspace.once(f"{run}.uas", System((run,)), measure)
