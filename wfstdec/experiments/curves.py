"""Plots each run's dev BLEU against its passes over the data."""

import io
from collections.abc import Mapping, Sequence

from wfstdec.experiments.seeds import seeded
from wfstdec.experiments.workspace import Workspace


def learning_curves(workspace: Workspace, panels: Mapping[str, Sequence[str]]) -> bytes | None:
    """Returns an SVG image, or None without matplotlib. A run's seeds share a colour."""
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        return None
    figure = Figure(figsize=(4 * len(panels), 3.4), layout="constrained")
    axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axis, (title, runs) in zip(axes, panels.items(), strict=True):
        for colour, run in enumerate(runs):
            for seed in range(1, workspace.setup.seeds + 1):
                passes, scores = _curve(workspace, seeded(run, seed))
                if passes:
                    label = run if seed == 1 else None
                    axis.plot(passes, scores, color=f"C{colour}", linewidth=1, label=label)
        axis.set(title=title, xlabel="Passes over the data")
        axis.grid(alpha=0.3)
        if axis.get_legend_handles_labels()[0]:
            axis.legend(fontsize="small")
    axes[0].set_ylabel("Dev BLEU, greedy")
    image = io.BytesIO()
    # Text stays text, and the same curves give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "curves"}):
        figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()


def _curve(workspace: Workspace, run: str) -> tuple[list[float], list[float]]:
    events = workspace.run(run).events()
    passes_at = {event["update"]: event["passes"] for event in events if "passes" in event}
    checkpoints = [event for event in events if event["event"] == "checkpoint"]
    return [passes_at[c["update"]] for c in checkpoints], [c["dev_bleu"] for c in checkpoints]
