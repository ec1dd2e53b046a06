"""The runs and tables of Saunders et al. (2018), with the paper's own figures beside ours."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any

from wfstdec.experiments.corpus import Bundled
from wfstdec.experiments.scoring import MISSING, Cells, table
from wfstdec.experiments.workspace import System, Workspace, predictor_name, say
from wfstdec.options import Job
from wfstdec.search.best_first import TOLERANCE
from wfstdec.tuning.tuner import TuningOptions, tune

TITLE = "Multi-representation ensembles and delayed SGD updates"
_FORMS = "plain", "tree", "derivation", "pos"
_VARIANTS = "{}-seed2", "rnn-{}", "{}-undelayed", "{}-undelayed-slow"
_RUNS = [*_FORMS, *(each.format(form) for each in _VARIANTS for form in ("plain", "derivation"))]
CURVES = {
    "Plain": ["plain", "plain-undelayed", "plain-undelayed-slow"],
    "Derivation": ["derivation", "derivation-undelayed", "derivation-undelayed-slow"],
    "Single models": [*_FORMS, "rnn-plain", "rnn-derivation"],
}
_FACTORS = 1.25, 1.5, 2.0
_BEAMS, _INNER_BEAMS = (1, 4, 16), (1, 2, 4, 8)
_PROVEN_LINES = 100


def recipes(size: str) -> dict[str, Bundled]:
    return {
        run: Bundled(f"enja/small-{run}" if size == "small" else f"paper/{run}") for run in _RUNS
    }


def _of(*runs: str) -> System:
    return System(runs)


_PLAIN, _TWO_SEEDS = _of("plain"), _of("plain", "plain-seed2")


def tables(cells: Cells) -> Iterator[str]:
    for section in (
        _lengths,
        _delayed_updates,
        _single_models,
        _ensembles,
        _penalty_and_wellformedness,
        _inner_beams,
        _search_errors,
        _budgets,
    ):
        yield section(cells)


def _lengths(cells: Cells) -> str:
    rows = []
    for form, papers in zip(_FORMS, (27.5, 120.0, 73.8, 53.3), strict=True):
        own, plain = (cells.workspace.run(run).events()[:1] for run in (form, "plain"))
        ours = [MISSING] * 2
        if own and plain:
            length = own[0]["mean_target_length"]
            ours = [f"{length:.1f}", f"{length / plain[0]['mean_target_length']:.1f}"]
        rows.append([form, *ours, papers, f"{papers / 27.5:.1f}"])
    header = ["Representation", "Mean length", "× plain", "Paper", "× plain"]
    return table("Table 1: lengths", "Tokens in a training target.", header, rows)


def _delayed_updates(cells: Cells) -> str:
    rows = []
    for form, papers in (("plain", (27.5, 27.2, 28.9)), ("derivation", (25.6, 25.6, 28.7))):
        for ending, figure in zip(("-undelayed-slow", "-undelayed", ""), papers, strict=True):
            system, training = _of(form + ending), cells.workspace.recipes[form + ending].training
            scores = cells.bleu(system, "dev"), cells.bleu(system)
            change = cells.against(system, _of(f"{form}-undelayed"))
            rate = f"{training.learning_rate:g}"
            rows.append([form, training.batches_per_update, rate, *scores, change, figure])
    header = ["Representation", "Batches", "Peak rate", "Dev", "Test", "Against 1 batch", "Paper"]
    note = "Transformers, by the batches in an update. All make the same passes over the data."
    return table("Table 3: delayed updates", note, header, rows)


def _single_models(cells: Cells) -> str:
    papers = {"rnn-plain": 21.2, "rnn-derivation": 21.2, "plain": 28.9, "tree": 28.4}
    papers |= {"derivation": 28.7, "pos": 29.1}
    rows = []
    for run in [*papers, "plain-seed2", "derivation-seed2"]:
        system, is_rnn = _of(run), run.startswith("rnn-")
        change = cells.against(system, _of("rnn-plain") if is_rnn else _PLAIN)
        names = "RNN" if is_rnn else "Transformer", run.removeprefix("rnn-")
        rows.append(
            [*names, cells.bleu(system, "dev"), cells.bleu(system), change, papers.get(run, "")]
        )
    header = ["Network", "Representation", "Dev", "Test", "Against its plain", "Paper"]
    return table("Table 4: single models", "The second seeds show the noise.", header, rows)


def _ensembles(cells: Cells) -> str:
    systems: list[tuple[System | None, object]] = [
        (_TWO_SEEDS, 29.2),
        (_of("derivation", "derivation-seed2"), 28.8),
        (_of("tree", "plain"), 28.9),
        (_of("plain", "derivation"), 28.8),
        (_of("derivation", "plain"), "29.4†"),
        (_of("pos", "plain"), 29.3),
        (_of("plain", "pos"), "29.4†"),
        (_of("plain", "derivation", "pos", "tree"), ""),
    ]
    pair = _of("derivation", "plain")
    rows = []
    for system, figure in [*systems, (_tuned(cells.workspace, pair), "")]:
        system = system or replace(pair, suffix="tuned")
        inside = ", ".join(system.runs[1:]) + f" ({system.suffix})" * bool(system.suffix)
        scores = cells.bleu(system, "dev"), cells.bleu(system)
        changes = cells.against(system, _PLAIN), cells.against(system, _TWO_SEEDS)
        rows.append([system.runs[0], inside, *scores, *changes, figure])
    header = ["External", "Internal", "Dev", "Test", "Against plain", "Against two seeds", "Paper"]
    note = "Equal weights and no non-terminal penalty, but for the row that `tune` fitted on dev."
    return table("Table 5: ensembles", note, header, rows)


def _tuned(workspace: Workspace, system: System) -> System | None:
    if not workspace.has_finished(*system.runs):
        return None

    def fit() -> dict[str, Any]:
        say(f"tuning {system.name}")
        setup, run = workspace.setup, system.runs[0]
        job = Job(predictors=workspace.specs(system), device=setup.device, threads=setup.threads)
        dev = workspace.sources(system, "dev"), [workspace.references(run, "dev")]
        options = tune(job, *dev, TuningOptions(tokenize=setup.tokenize)).job.options()
        return {key: options[key] for key in ("weights", "settings", "length_penalty")}

    options = workspace.once(f"{system.name}.tuning-{workspace.setup.tokenize}", system, fit)
    return replace(system, options=options, suffix="tuned")


def _penalty_and_wellformedness(cells: Cells) -> str:
    rows = []
    for form in ("derivation", "tree"):
        for plain in (_of(form), _of(form, "plain")):
            choices = [(plain, "none")]
            if len(plain.runs) > 1:
                choices.append(_penalised(cells, plain))
            for system, factor in choices:
                for each in (system, replace(system, wellformed=True)):
                    names = " + ".join(each.runs), factor, "yes" if each.wellformed else "no"
                    rows.append([*names, cells.bleu(each), cells.against(each, plain)])
    header = ["Models", "Non-terminal factor", "Well-formed", "Test", "Against neither"]
    note = f"The factor is the best on dev of {', '.join(map(str, _FACTORS))}."
    return table("The non-terminal penalty and well-formedness", note, header, rows)


def _penalised(cells: Cells, system: System) -> tuple[System, str]:
    def by(factor: float) -> System:
        settings = {predictor_name(system.runs[0]): {"nonterminal_factor": factor}}
        return replace(system, options={"settings": settings}, suffix=f"factor{factor}")

    best = max(_FACTORS, key=lambda factor: cells.score(by(factor), "dev") or 0)
    return by(best), str(best) if cells.workspace.has_finished(*system.runs) else MISSING


def _inner_beams(cells: Cells) -> str:
    rows = []
    for form in ("derivation", "pos"):
        usual = _of("plain", form)
        for width in _INNER_BEAMS:
            other = replace(usual, options={"inner_beam": width}, suffix=f"inner{width}")
            system = usual if width == 4 else other
            found = cells.workspace.translate(system, "test")
            scores = [score for score in found.scores if score is not None] if found else []
            mean = f"{fmean(scores):.3f}" if scores else MISSING
            change = cells.against(system, usual)
            rows.append([form, width, cells.bleu(system), change, mean, cells.seconds(system)])
    header = ["Internal", "Inner beam", "Test", "Against 4", "Mean score", "CPU seconds"]
    return table("Inner beams", "The plain model is external, with a beam of 4.", header, rows)


def _search_errors(cells: Cells) -> str:
    def translate(system: System, **options: Any) -> Any:
        suffix = "-".join(f"{key}{value}" for key, value in options.items())
        own = replace(system, options={"length_penalty": 0, **options}, suffix=suffix)
        return cells.workspace.translate(own, "test", _PROVEN_LINES)

    rows = []
    for system in (_PLAIN, _of("derivation", "plain"), _of("plain", "derivation")):
        exact, is_nested = translate(system, search="exact"), system.runs[1:] == ("derivation",)
        for width in _INNER_BEAMS if is_nested else (4,):
            counts: list[object] = [MISSING] * (2 + len(_BEAMS))
            if exact:
                proven = [line for line, holds in enumerate(exact.proven) if holds]
                counts = [len(proven), sum(not exact.texts[line] for line in proven)]
                for beam in _BEAMS:
                    scores = translate(system, beam=beam, inner_beam=width).scores
                    counts.append(sum(_is_below(scores[n], exact.scores[n]) for n in proven))
            rows.append([" + ".join(system.runs), width if is_nested else "", *counts])
    header = ["Models", "Inner beam", "Proven", "Empty", *(f"Beam {beam}" for beam in _BEAMS)]
    note = (
        f"Exact search on the first {_PROVEN_LINES} test lines, with no length penalty. Of the "
        "lines that it proves, those whose best is empty, and those where each beam misses it."
    )
    return table("Search errors", note, header, rows)


def _is_below(score: float | None, best: float) -> bool:
    return score is None or score < best - 10 * TOLERANCE


def _budgets(cells: Cells) -> str:
    budgets = {run: cells.budget(run) for run in _RUNS}
    rows = [[run, *budget.values()] for run, budget in budgets.items()]
    note = "CPU time is that of the updates, summed over threads."
    return table("Budgets", note, ["Run", *budgets["plain"]], rows)
