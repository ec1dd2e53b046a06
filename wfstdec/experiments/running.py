"""Trains a study's runs in turn, and rewrites its report after each."""

from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

from wfstdec.errors import WfstdecError
from wfstdec.experiments import lecture, paper
from wfstdec.experiments.corpus import Bundled
from wfstdec.experiments.curves import learning_curves
from wfstdec.experiments.scoring import MISSING, SIGNIFICANT, Cells
from wfstdec.experiments.seeds import ensemble_seeds, seeded
from wfstdec.experiments.workspace import Setup, Workspace, say
from wfstdec.models.training.process import prepare_process
from wfstdec.text.files import write_atomically

_REPORT, _CURVES = "results.md", "curves.svg"


def run_study(setup: Setup) -> Path:
    """Returns the report's path."""
    study = lecture if setup.study == "lecture" else paper
    if study is lecture and setup.size != "small":
        raise WfstdecError("the lecture's models have one size: change it with --set model.KEY=N")
    first_seed = study.recipes(setup.size, setup.assignments)
    runs = with_seeds(first_seed, setup.seeds, study.SEED_ENSEMBLES)
    workspace = Workspace(setup, runs, study.WRITES_RAW_TEXT)
    prepare_process(setup.threads)
    # Runs that other processes hold are left to them, and are waited for at the end.
    for wait in (False, True):
        for run in _runs_to_train(setup, runs):
            if not workspace.has_finished(run) and workspace.train(run, wait):
                _write_report(workspace, study)
    has_curves = _write_report(workspace, study)
    if study.CURVES and not has_curves:
        say("warning: the learning curves need matplotlib: install wfstdec's extra plots")
    return setup.out / _REPORT


def with_seeds(
    runs: Mapping[str, Bundled], seeds: int, seed_ensembles: Mapping[str, int]
) -> dict[str, Bundled]:
    """Lists the runs seed by seed, so that each seed is a finished result before the next starts.

    Last come the further seeds that only the ensembles of seeds need.
    """
    wanted = [(run, seed) for seed in range(1, seeds + 1) for run in runs]
    for run, members in seed_ensembles.items():
        for seed in range(1, seeds + 1):
            wanted += [(run, member) for member in ensemble_seeds(seed, members, seeds)]
    return {seeded(run, seed): runs[run].changed(f"training.seed={seed}") for run, seed in wanted}


def _runs_to_train(setup: Setup, runs: Mapping[str, Bundled]) -> list[str]:
    if setup.no_train:
        return []
    if not setup.only:
        return list(runs)
    # Two seeds make only one pair, so the second's control needs a third.
    last = 3 if setup.seeds == 2 else setup.seeds
    named = [seeded(run, seed) for seed in range(1, last + 1) for run in setup.only]
    return [run for run in named if run in runs]


def _write_report(workspace: Workspace, study: ModuleType) -> bool:
    """Says whether it plotted the curves."""
    cells = Cells(workspace)
    out = workspace.setup.out
    sections = list(study.tables(cells))
    signatures = [f"sacreBLEU: `{cells.signature}`"] if cells.signature else []
    with workspace.lock("report"):
        image = learning_curves(workspace, study.CURVES) if study.CURVES else None
        if image:
            write_atomically(out / _CURVES, image)
            sections.append(f"## Learning curves\n\n![Dev BLEU by passes]({_CURVES})")
        parts = [f"# {study.TITLE}", _legend(workspace.setup.seeds), *signatures, *sections]
        write_atomically(out / _REPORT, ("\n\n".join(parts) + "\n").encode())
    return image is not None


def _legend(seeds: int) -> str:
    if seeds == 1:
        meaning = (
            f"† marks a difference on test with p < {SIGNIFICANT} by the paired bootstrap, which "
            "knows nothing of the noise of training: for that, add --seeds."
        )
    else:
        meaning = (
            f"Each is the mean and standard deviation over {seeds} seeds. † marks a difference on "
            f"test that every seed has, with a one-sided p < {SIGNIFICANT} by a paired t-test. "
            "Either direction counts, so chance marks up to twice that share of comparisons."
        )
    return f"Scores are BLEU, with a beam of 4. {meaning} {MISSING} waits for a run to finish."
