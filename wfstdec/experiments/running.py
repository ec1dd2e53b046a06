"""Trains a study's runs in turn, and rewrites its report after each."""

from pathlib import Path
from types import ModuleType

import torch

from wfstdec.errors import WfstdecError
from wfstdec.experiments import lecture, paper
from wfstdec.experiments.curves import learning_curves
from wfstdec.experiments.scoring import MISSING, SIGNIFICANT, Cells
from wfstdec.experiments.workspace import Setup, Workspace, say
from wfstdec.text.files import write_atomically

_REPORT, _CURVES = "results.md", "curves.svg"


def run_study(setup: Setup) -> Path:
    """Returns the report's path."""
    study = lecture if setup.study == "lecture" else paper
    if study is lecture and setup.size != "small":
        raise WfstdecError("the lecture's models have one size: change it with --set model.KEY=N")
    workspace = Workspace(setup, study.recipes(setup.size))
    # Denormal numbers are very slow on a CPU, and too small to matter.
    torch.set_flush_denormal(True)
    if setup.threads:
        torch.set_num_threads(setup.threads)
    runs = [] if setup.no_train else setup.only or workspace.recipes
    # Runs that other processes hold are left to them, and are waited for at the end.
    for wait in (False, True):
        for run in runs:
            if not workspace.has_finished(run) and workspace.train(run, wait):
                _report(workspace, study)
    if not _report(workspace, study):
        say("warning: the learning curves need matplotlib: pip install 'wfstdec[plots]'")
    return setup.out / _REPORT


def _report(workspace: Workspace, study: ModuleType) -> bool:
    """Says whether it could plot the curves."""
    cells, out = Cells(workspace), workspace.setup.out
    sections = list(study.tables(cells))
    legend = (
        f"Scores are BLEU, with a beam of 4. † marks a difference on test with p < {SIGNIFICANT} "
        f"by the paired bootstrap. {MISSING} waits for a run to finish."
    )
    signatures = [f"sacreBLEU: `{signature}`" for signature in sorted(cells.signatures)]
    with workspace.lock("report"):
        if image := study.CURVES and learning_curves(workspace, study.CURVES):
            write_atomically(out / _CURVES, image)
            sections.append(f"## Learning curves\n\n![Dev BLEU by passes]({_CURVES})")
        text = "\n\n".join([f"# {study.TITLE}", legend, *signatures, *sections])
        write_atomically(out / _REPORT, f"{text}\n".encode())
    return image is not None
