"""The runs and tables of Saunders et al. (2018), with the paper's own figures beside ours."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from wfstdec.experiments.corpus import Bundled
from wfstdec.experiments.paper_search import inner_beams, penalty_and_wellformedness, search_errors
from wfstdec.experiments.scoring import MISSING, UNSEEN, Cells, Replicas, literal, table
from wfstdec.experiments.seeds import seeded
from wfstdec.experiments.workspace import System, Workspace, say
from wfstdec.options import Job
from wfstdec.tuning.tuner import TuningOptions, tune

TITLE = "Multi-representation ensembles and delayed SGD updates"
WRITES_RAW_TEXT = True
# The most seeds of a run that one ensemble holds.
SEED_ENSEMBLES = {"plain": 4, "derivation": 2}
_FORMS = "plain", "tree", "derivation", "pos"
_RUNS = [
    *_FORMS,
    *("rnn-plain", "rnn-derivation"),
    *("plain-undelayed", "derivation-undelayed"),
    *("plain-undelayed-slow", "derivation-undelayed-slow"),
]
CURVES = {
    "Plain": ["plain", "plain-undelayed", "plain-undelayed-slow"],
    "Derivation": ["derivation", "derivation-undelayed", "derivation-undelayed-slow"],
    "Single models": [*_FORMS, "rnn-plain", "rnn-derivation"],
}
_SAMPLES = 3


def recipes(size: str, assignments: Sequence[str] = ()) -> dict[str, Bundled]:
    prefix = "enja/small-" if size == "small" else "paper/"
    return {run: Bundled(prefix + run) for run in _RUNS}


def tables(cells: Cells) -> Iterator[str]:
    for section in (
        _claims,
        _lengths,
        _samples,
        _delayed_updates,
        _single_models,
        _ensembles,
        penalty_and_wellformedness,
        inner_beams,
        search_errors,
        _budgets,
    ):
        yield section(cells)


def _claims(cells: Cells) -> str:
    def row(name: str, systems: Replicas, control: str, controls: Replicas) -> list[str]:
        columns = [name, control]
        for split in ("test", UNSEEN):
            gains = cells.gains(systems, controls, split)
            columns += [cells.summary(gains, "+z.1f"), cells.verdict(gains)]
        by_seed = " ".join(f"{gain:+z.1f}" for gain in cells.gains(systems, controls))
        return [*columns, by_seed]

    delayed, undelayed = cells.replicas("derivation"), cells.replicas("derivation-undelayed")
    rows = [row("derivation, 8 batches an update", delayed, "1 batch", undelayed)]
    two_plain = cells.seed_ensembles("plain", 2)
    for form in ("derivation", "pos"):
        for pair in (form, "plain"), ("plain", form):
            rows.append(row(" + ".join(pair), cells.replicas(*pair), "two plain seeds", two_plain))
    header = ["System", "Against", "Gain", "Claim", "Gain, unseen", "Claim, unseen", "By seed"]
    lines = len(cells.workspace.references("plain", "test"))
    seen = lines - len(cells.workspace.unseen_lines("plain"))
    note = (
        "The first model of a pair is external. A claim holds if every seed gains, and a paired "
        "t-test over the seeds gives a one-sided p < 0.05, so one seed decides nothing. The unseen "
        f"lines leave out the {seen} of {lines} whose references occur in the training text."
    )
    return table("The two main claims", note, header, rows)


def _lengths(cells: Cells) -> str:
    def mean_length(run: str) -> float | None:
        events = cells.workspace.run(run).events()
        return events[0]["mean_target_length"] if events else None

    published = {"plain": 27.5, "tree": 120.0, "derivation": 73.8, "pos": 53.3}
    plain = mean_length("plain")
    rows = []
    for form, figure in published.items():
        length = mean_length(form)
        ours = [f"{length:.1f}", f"{length / plain:.1f}"] if length and plain else [MISSING] * 2
        rows.append([form, *ours, figure, f"{figure / published['plain']:.1f}"])
    header = ["Representation", "Mean length", "× plain", "Paper", "× plain"]
    return table("Table 1: lengths", "Tokens in a training target.", header, rows)


def _samples(cells: Cells) -> str:
    """The rule looks at no output, so it cannot favour a model."""
    workspace = cells.workspace
    references = workspace.references("plain", "test")
    by_length = sorted(workspace.unseen_lines("plain"), key=lambda line: -len(references[line]))
    rows = []
    for line in by_length[:_SAMPLES]:
        rows.append([line + 1, "reference", literal(references[line])])
        for run in _RUNS:
            translation = workspace.translate(System((run,)), "test")
            if translation:
                rows.append(["", run, literal(translation.texts[line])])
    note = (
        f"The test lines with the {_SAMPLES} longest references, in characters, among those that "
        "do not occur in the training text. The models are those of the first seed."
    )
    return table("Table 2: samples", note, ["Line", "Model", "Output"], rows)


def _delayed_updates(cells: Cells) -> str:
    published = {"plain": (27.5, 27.2, 28.9), "derivation": (25.6, 25.6, 28.7)}
    rows = []
    for form, figures in published.items():
        for ending, figure in zip(("-undelayed-slow", "-undelayed", ""), figures, strict=True):
            systems = cells.replicas(form + ending)
            training = cells.workspace.recipes[form + ending].training
            settings = training.batches_per_update, f"{training.learning_rate:g}"
            scores = cells.bleu(systems, "dev"), cells.bleu(systems)
            change = cells.against(systems, cells.replicas(f"{form}-undelayed"))
            rows.append([form, *settings, *scores, change, figure])
    header = ["Representation", "Batches", "Peak rate", "Dev", "Test", "Against 1 batch", "Paper"]
    note = "Transformers, by the batches in an update."
    return table("Table 3: delayed updates", note, header, rows)


def _single_models(cells: Cells) -> str:
    published: dict[str, object] = {"rnn-plain": 21.2, "rnn-derivation": 21.2, "plain": 28.9}
    published |= {"tree": 28.4, "derivation": 28.7, "pos": 29.1}
    note = ""
    if len(cells.seeds) == 1:
        published |= {"plain-seed2": "", "derivation-seed2": ""}
        note = "The second seeds show the noise."
    rows = []
    for run, figure in published.items():
        systems = cells.replicas(run)
        network, plain = ("RNN", "rnn-plain") if "rnn" in run else ("Transformer", "plain")
        scores = cells.bleu(systems, "dev"), cells.bleu(systems)
        change = cells.against(systems, cells.replicas(plain))
        rows.append([network, run.removeprefix("rnn-"), *scores, change, figure])
    header = ["Network", "Representation", "Dev", "Test", "Against its plain", "Paper"]
    return table("Table 4: single models", note, header, rows)


def _ensembles(cells: Cells) -> str:
    tuned = [_tuned(cells.workspace, pair) for pair in cells.replicas("derivation", "plain")]
    published: list[tuple[Replicas, object]] = [
        (cells.seed_ensembles("plain", 2), 29.2),
        (cells.seed_ensembles("derivation", 2), 28.8),
        (cells.replicas("tree", "plain"), 28.9),
        (cells.replicas("plain", "derivation"), 28.8),
        (cells.replicas("derivation", "plain"), "29.4†"),
        (tuned, ""),
        (cells.replicas("pos", "plain"), 29.3),
        (cells.replicas("plain", "pos"), "29.4†"),
        (cells.seed_ensembles("plain", 4), ""),
        (cells.replicas("plain", "derivation", "pos", "tree"), ""),
    ]
    rows = []
    for systems, figure in published:
        external, *internal = systems[0].runs
        inside = ", ".join(internal) + (" (tuned)" if systems is tuned else "")
        scores = cells.bleu(systems, "dev"), cells.bleu(systems)
        controls = cells.replicas("plain"), cells.seed_ensembles("plain", 1 + len(internal))
        changes = [cells.against(systems, control) for control in controls]
        rows.append([external, inside, *scores, *changes, figure])
    header = ["External", "Internal", "Dev", "Test", "Against plain"]
    header += ["Against as many plain seeds", "Paper"]
    note = "Equal weights and no non-terminal penalty, but for the row that `tune` fitted on dev."
    note += " The paper's † is its own, for a significant gain on plain."
    if len(cells.seeds) > 1:
        note += " The ensembles of four plain seeds share members, so a † comes easily there."
    return table("Table 5: ensembles", note, header, rows)


def _tuned(workspace: Workspace, system: System) -> System:
    def fit() -> dict[str, Any]:
        say(f"tuning {system.name}")
        setup = workspace.setup
        job = Job(predictors=workspace.specs(system), device=setup.device, threads=setup.threads)
        sources = workspace.sources(system, "dev")
        references = [workspace.references(system.runs[0], "dev")]
        result = tune(job, sources, references, TuningOptions(tokenize=workspace.tokenize))
        options = result.job.options()
        return {key: options[key] for key in ("weights", "settings", "length_penalty")}

    if not workspace.has_finished(*system.runs):
        return replace(system, suffix="tuned")
    options = workspace.once(f"{system.name}.tuning-{workspace.tokenize}", system, fit)
    return replace(system, options=options, suffix="tuned")


def _budgets(cells: Cells) -> str:
    workspace = cells.workspace
    rows = []
    for run in _RUNS:
        names = [seeded(run, seed) for seed in cells.seeds]
        costs = [workspace.cost(name) for name in names if workspace.has_finished(name)]
        rows.append(
            [
                run,
                f"{costs[0].parameters:,}" if costs else MISSING,
                cells.summary([cost.passes for cost in costs]),
                cells.summary([cost.updates for cost in costs], ",.0f"),
                cells.summary([cost.cpu_seconds / 60 for cost in costs]),
                cells.summary([cost.tokens / cost.cpu_seconds for cost in costs], ",.0f"),
            ]
        )
    header = ["Run", "Parameters", "Passes", "Updates", "CPU minutes", "Tokens a CPU second"]
    return table("Budgets", "CPU time is that of the updates, summed over threads.", header, rows)
