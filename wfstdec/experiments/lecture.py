"""The models of Bojar's lecture (2020), each against its baseline and its control."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from wfstdec.commands.parse import attachment_scores
from wfstdec.experiments.corpus import Bundled
from wfstdec.experiments.scoring import MISSING, Cells, table
from wfstdec.experiments.seeds import seeded
from wfstdec.experiments.workspace import System, Workspace
from wfstdec.models.folder import TranslationModel
from wfstdec.models.recipe import Recipe
from wfstdec.syntax.sentence_files import read_sentences
from wfstdec.syntax.sentences import as_sentence

TITLE = "Syntax in the network, at each token and in attention"
# A model of lemmas can only write tokenised text, so all are scored on that.
WRITES_RAW_TEXT = False
CURVES: dict[str, list[str]] = {}

# Under each baseline are its models, each with its control.
_MODELS: dict[str, dict[str, str | None]] = {
    "transformer": {
        "learned-positions": None,
        "parent-head": "dummy",
        "factors": "random",
        "lemma": "dummy",
    },
    "rnn": {
        "child-sum-tree-lstm": "dummy",
        "gcn": "dummy",
        "neighbourhood": "dummy",
        "neighbourhood-attended": "dummy",
    },
    "rnn-en-ja": {
        "n-ary-tree-lstm": "dummy",
        "tree-gru": "dummy",
        "bidirectional-tree-gru": "dummy",
        "coverage": None,
        "tree-coverage": "dummy",
    },
    "convolutional": {"gcn-convolutional": "dummy"},
    "bag-of-words": {"gcn-bag-of-words": "dummy"},
}
# These have both controls, and their baselines.
_TAG_MODELS = {
    "interleaved": "transformer",
    "tag-decoder": "transformer",
    "rnn-interleaved": "rnn",
    "rnn-tag-decoder": "rnn",
}
_ENSEMBLE = "transformer", "factors", "lemma"
# The most seeds of a run that one ensemble holds. A baseline's second seed shows the noise.
SEED_ENSEMBLES = dict.fromkeys(_MODELS, 2) | {"transformer": len(_ENSEMBLE)}

# The lecture's test BLEU, with no parse and with the head of each layer supervised.
_PUBLISHED_BASELINE = "36.66"
_PUBLISHED_TRUE = "36.60", "38.01", "37.87", "37.67", "37.60", "37.67"
_PUBLISHED_DUMMY = "38.14", "38.06", "37.85", "37.70", "37.47", "37.54"


def recipes(size: str, assignments: Sequence[str] = ()) -> dict[str, Bundled]:
    runs = {}

    def add(run: str, *controls: str | None) -> None:
        runs[run] = Bundled(f"enja/lecture-{run}")
        for control in filter(None, controls):
            runs[f"{run}-{control}"] = Bundled(runs[run].name, [f"syntax.control={control}"])

    for baseline, models in _MODELS.items():
        add(baseline)
        for run, control in models.items():
            add(run, control)
    for run in _TAG_MODELS:
        add(run, "random", "dummy")
    add("deep")
    depth = [key for key in assignments if key.strip().startswith("model.encoder_layers")]
    for layer in range(Recipe.load(Path(runs["deep"].name), depth).model.encoder_layers):
        supervised = Bundled("enja/lecture-deep-parent-head", [f"syntax.parent_head_layer={layer}"])
        runs[f"deep-layer{layer}"] = supervised
        runs[f"deep-layer{layer}-dummy"] = supervised.changed("syntax.control=dummy")
    return runs


def tables(cells: Cells) -> Iterator[str]:
    for section in _models, _target_tags, _layer_sweep, _ensemble:
        yield section(cells)


def _models(cells: Cells) -> str:
    rows = []
    for baseline, models in _MODELS.items():
        rows.append(_row(cells, baseline, baseline))
        if len(cells.seeds) == 1:
            rows.append(_row(cells, seeded(baseline, 2), baseline))
        for run, control in models.items():
            if control is None:
                rows.append(_row(cells, run, baseline))
            else:
                rows.append(_row(cells, run, baseline, f"{run}-{control}"))
                rows.append(_row(cells, f"{run}-{control}", baseline))
    header = ["Run", "Test", "Against baseline", "Against control", "Parameters", "Speed"]
    training = cells.workspace.recipes["transformer"].training
    ends = [f"{training.updates:,} updates"] if training.updates else []
    if training.passes:
        ends.append("1 pass" if training.passes == 1 else f"{training.passes:g} passes")
    note = (
        f"Every run makes {' or at most '.join(ends)}. Baselines are in bold, each above its "
        "models. Speed is that of training, as a multiple of the baseline's."
    )
    return table("Models", note, header, rows)


def _row(cells: Cells, run: str, baseline: str, control: str | None = None) -> list[object]:
    systems = cells.replicas(run)
    speed, usual_speed = cells.speed(run), cells.speed(baseline)
    return [
        f"**{run}**" if run == baseline else run,
        cells.bleu(systems),
        cells.against(systems, cells.replicas(baseline)),
        cells.against(systems, cells.replicas(control)) if control else "",
        f"{cells.workspace.cost(run).parameters:,}" if speed else MISSING,
        f"{speed / usual_speed:.2f}" if speed and usual_speed else MISSING,
    ]


def _target_tags(cells: Cells) -> str:
    rows = []
    for run, baseline in _TAG_MODELS.items():
        correct, random, single = (cells.replicas(run + end) for end in ("", "-random", "-dummy"))
        scores = map(cells.bleu, (cells.replicas(baseline), correct, random, single))
        rows.append([run, *scores, cells.against(correct, single), cells.against(random, single)])
    header = ["Model", "No tags", "Correct", "Random", "Single"]
    header += ["Correct against single", "Random against single"]
    note = "Test BLEU. Random interleaved tags are decoded with `sum_tags`, which is their default."
    return table("Target tags", note, header, rows)


def _layer_sweep(cells: Cells) -> str:
    baseline = cells.replicas("deep")
    best_head = _attachment(cells, "deep")
    rows = [["none", cells.bleu(baseline), "", best_head, "", "", "", _PUBLISHED_BASELINE]]
    for layer in range(cells.workspace.recipes["deep"].model.encoder_layers):
        row = [str(layer)]
        for run in f"deep-layer{layer}", f"deep-layer{layer}-dummy":
            systems = cells.replicas(run)
            row += [cells.bleu(systems), cells.against(systems, baseline), _attachment(cells, run)]
        is_published = layer < len(_PUBLISHED_TRUE)
        row.append(f"{_PUBLISHED_TRUE[layer]}, {_PUBLISHED_DUMMY[layer]}" if is_published else "")
        rows.append(row)
    header = ["Layer", "True parse", "Against none", "UAS", "Dummy parse", "Against none", "UAS"]
    note = (
        "Test BLEU of a deeper encoder, with one head of one layer supervised. UAS is that head's. "
        "With no supervision, it is that of the head that parses best on dev."
    )
    return table("The parsing head, by layer", note, [*header, "Lecture"], rows)


def _attachment(cells: Cells, run: str) -> str:
    names = [seeded(run, seed) for seed in cells.seeds]
    scores = [_uas(cells.workspace, name) for name in names if cells.workspace.has_finished(name)]
    return f"{fmean(scores):.1f}" if scores else MISSING


def _uas(workspace: Workspace, run: str) -> float:
    def measure() -> Any:
        model = TranslationModel.load(workspace.run(run).path)
        scores = {}
        for split in ("dev", "test"):
            sentences = read_sentences(workspace.source_path("parent-head", split))
            scores[split], supervised = attachment_scores(model, map(as_sentence, sentences))
        return scores["test"][supervised or max(scores["dev"], key=scores["dev"].__getitem__)]

    return float(workspace.once(f"{run}.attachment", System((run,)), measure))


def _ensemble(cells: Cells) -> str:
    together = cells.replicas(*_ENSEMBLE)
    others = {run: cells.replicas(run) for run in _ENSEMBLE}
    others["three seeds of transformer"] = cells.seed_ensembles("transformer", len(_ENSEMBLE))
    rows = [
        [name, cells.bleu(systems), cells.against(together, systems)]
        for name, systems in others.items()
    ]
    rows.append([", ".join(_ENSEMBLE), cells.bleu(together), ""])
    header = ["Models", "Test", "The last row against it"]
    return table("An ensemble", "Equal weights. The plain model is external.", header, rows)
