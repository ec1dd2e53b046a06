"""Plots each run's dev BLEU against its passes over the data."""

import io
from collections.abc import Mapping, Sequence

from wfstdec.experiments.workspace import Workspace


def learning_curves(workspace: Workspace, panels: Mapping[str, Sequence[str]]) -> bytes | None:
    """An SVG image, or None without matplotlib."""
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        return None
    figure = Figure(figsize=(4 * len(panels), 3.4), layout="constrained")
    axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axis, (title, runs) in zip(axes, panels.items(), strict=True):
        for run in runs:
            events = workspace.run(run).events()
            passes = {event["update"]: event["passes"] for event in events if "passes" in event}
            points = [(passes[e["update"]], e["dev_bleu"]) for e in events if "dev_loss" in e]
            if points:
                axis.plot(*zip(*points, strict=True), marker=".", label=run)
        axis.set(title=title, xlabel="Passes over the data")
        axis.grid(alpha=0.3)
        if axis.lines:
            axis.legend(fontsize="small")
    axes[0].set_ylabel("Dev BLEU, greedy")
    image = io.BytesIO()
    # Text stays text, and the same curves give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "curves"}):
        figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()
