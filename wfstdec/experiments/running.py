"""Trains a study's runs in turn, and rewrites its report after each."""

from pathlib import Path

import torch

from wfstdec.experiments import paper
from wfstdec.experiments.curves import learning_curves
from wfstdec.experiments.scoring import MISSING, SIGNIFICANT, Cells
from wfstdec.experiments.workspace import Setup, Workspace, say
from wfstdec.models.folder import write_atomically

_REPORT, _CURVES = "results.md", "curves.svg"


def run_study(setup: Setup) -> Path:
    """Returns the report's path."""
    workspace = Workspace(setup, paper.recipes(setup.size))
    # Denormal numbers are very slow on a CPU, and too small to matter.
    torch.set_flush_denormal(True)
    if setup.threads:
        torch.set_num_threads(setup.threads)
    runs = [] if setup.no_train else setup.only or workspace.recipes
    # Runs that other processes hold are left to them, and are waited for at the end.
    for wait in (False, True):
        for run in runs:
            if not workspace.has_finished(run) and workspace.train(run, wait):
                _report(workspace)
    if not _report(workspace):
        say("warning: the learning curves need matplotlib: pip install 'wfstdec[plots]'")
    return setup.out / _REPORT


def _report(workspace: Workspace) -> bool:
    """Says whether it could plot the curves."""
    cells, out = Cells(workspace), workspace.setup.out
    sections = list(paper.tables(cells))
    legend = (
        f"Scores are BLEU, with a beam of 4. † marks a difference on test with p < {SIGNIFICANT} "
        f"by the paired bootstrap. {MISSING} waits for a run to finish."
    )
    signatures = [f"sacreBLEU: `{signature}`" for signature in sorted(cells.signatures)]
    with workspace.lock("report"):
        if image := learning_curves(workspace, paper.CURVES):
            write_atomically(out / _CURVES, image)
            sections.append(f"## Learning curves\n\n![Dev BLEU by passes]({_CURVES})")
        text = "\n\n".join([f"# {paper.TITLE}", legend, *signatures, *sections])
        write_atomically(out / _REPORT, f"{text}\n".encode())
    return image is not None
