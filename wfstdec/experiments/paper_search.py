"""The paper's tables in which the models stay the same, and the search changes."""

from dataclasses import replace
from statistics import fmean
from typing import Any

from wfstdec.experiments.scoring import MISSING, Cells, Replicas, table
from wfstdec.experiments.workspace import System, Translation, Workspace, predictor_name
from wfstdec.search.best_first import TOLERANCE

_FACTORS = 1.25, 1.5, 2.0
_BEAMS = 1, 4, 16
_INNER_BEAMS = 1, 2, 4, 8
_DEFAULT_INNER_BEAM = 4
_PROVEN_LINES = 100


def penalty_and_wellformedness(cells: Cells) -> str:
    rows = []
    for runs in ("derivation",), ("derivation", "plain"), ("tree",), ("tree", "plain"):
        free = cells.replicas(*runs)
        choices: list[tuple[Replicas, str]] = [(free, "none")]
        if len(runs) > 1:
            choices.append(_penalised(cells, free))
        for systems, factor in choices:
            wellformed = [replace(system, wellformed=True) for system in systems]
            for answer, variant in ("no", systems), ("yes", wellformed):
                scores = cells.bleu(variant), cells.against(variant, free)
                rows.append([" + ".join(runs), factor, answer, *scores])
    header = ["Models", "Non-terminal factor", "Well-formed", "Test", "Against neither"]
    note = f"The factor is the best on dev of {', '.join(map(str, _FACTORS))}."
    return table("The non-terminal penalty and well-formedness", note, header, rows)


def _penalised(cells: Cells, systems: Replicas) -> tuple[Replicas, str]:
    """Returns the systems with the factor that is best on dev over all seeds, and that factor."""

    def with_factor(system: System, factor: float) -> System:
        settings = {predictor_name(system.runs[0]): {"nonterminal_factor": factor}}
        return replace(system, options={"settings": settings}, suffix=f"factor{factor}")

    def dev_bleu(factor: float) -> float:
        return sum(cells.score(with_factor(system, factor), "dev") or 0 for system in systems)

    best = max(_FACTORS, key=dev_bleu)
    is_known = any(cells.workspace.has_finished(*system.runs) for system in systems)
    return [with_factor(system, best) for system in systems], str(best) if is_known else MISSING


def inner_beams(cells: Cells) -> str:
    rows = []
    for form in ("derivation", "pos"):
        default = cells.replicas("plain", form)
        for width in _INNER_BEAMS:
            systems = default
            if width != _DEFAULT_INNER_BEAM:
                change: dict[str, Any] = {
                    "options": {"inner_beam": width},
                    "suffix": f"inner{width}",
                }
                systems = [replace(system, **change) for system in default]
            translations = [cells.workspace.translate(system, "test") for system in systems]
            finished = [translation for translation in translations if translation]
            mean_score = cells.summary(list(map(_mean_score, finished)), ".3f")
            seconds = cells.summary([translation.cpu_seconds for translation in finished], ".0f")
            quality = cells.bleu(systems), cells.against(systems, default)
            rows.append([form, width, *quality, mean_score, seconds])
    header = ["Internal", "Inner beam", "Test", "Against 4", "Mean score", "CPU seconds"]
    return table("Inner beams", "The plain model is external, with a beam of 4.", header, rows)


def _mean_score(translation: Translation) -> float:
    scores = [score for score in translation.scores if score is not None]
    return fmean(scores) if scores else 0.0


def search_errors(cells: Cells) -> str:
    rows: list[list[object]] = []
    for runs in ("plain",), ("derivation", "plain"):
        counts = _error_counts(cells.workspace, System(runs), _DEFAULT_INNER_BEAM)
        rows.append([" + ".join(runs), "", *counts])
    for width in _INNER_BEAMS:
        counts = _error_counts(cells.workspace, System(("plain", "derivation")), width)
        rows.append(["plain + derivation", width, *counts])
    header = ["Models", "Inner beam", "Proven", "Empty", *(f"Beam {beam}" for beam in _BEAMS)]
    note = (
        f"Exact search on the first {_PROVEN_LINES} test lines, with the first seed and no length "
        "penalty. Of the lines that it proves, those whose best is empty, and those where each "
        "beam misses it."
    )
    return table("Search errors", note, header, rows)


def _error_counts(workspace: Workspace, system: System, inner_beam: int) -> list[object]:
    def translate(**options: Any) -> Translation | None:
        suffix = "-".join(f"{key}{value}" for key, value in options.items())
        variant = replace(system, options={"length_penalty": 0, **options}, suffix=suffix)
        return workspace.translate(variant, "test", _PROVEN_LINES)

    exact = translate(search="exact")
    if exact is None:
        return [MISSING] * (2 + len(_BEAMS))
    proven = [line for line, is_proven in enumerate(exact.proven) if is_proven]
    counts: list[object] = [len(proven), sum(not exact.texts[line] for line in proven)]
    for beam in _BEAMS:
        approximate = translate(beam=beam, inner_beam=inner_beam)
        assert approximate
        counts.append(sum(_is_below(approximate.scores[n], exact.scores[n]) for n in proven))
    return counts


def _is_below(score: float | None, best: float | None) -> bool:
    assert best is not None
    return score is None or score < best - 10 * TOLERANCE
