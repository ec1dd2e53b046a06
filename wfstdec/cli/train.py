"""`wfstdec train` and `wfstdec average`."""

from contextlib import ExitStack
from pathlib import Path

import click

from wfstdec.cli.options import PATH, device_option, threads_option

_POSITIVE = click.IntRange(min=1)


@click.command()
@click.argument("config", type=PATH)
@click.option(
    "--data", type=PATH, required=True, metavar="DIR", help="The folder of the recipe's files."
)
@click.option(
    "--out", type=PATH, required=True, metavar="DIR", help="The folder for the run and its model."
)
@click.option(
    "--max-updates",
    type=_POSITIVE,
    metavar="N",
    help="Stop after N updates in all, instead of the recipe's training.updates.",
)
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a key of the recipe, such as training.seed=2. May be repeated.",
)
@click.option("--resume", is_flag=True, help="Go on from the last checkpoint in --out, if any.")
@device_option
@threads_option
def train(
    config: Path,
    data: Path,
    out: Path,
    max_updates: int | None,
    assignments: tuple[str, ...],
    resume: bool,
    device: str,
    threads: int | None,
) -> None:
    """Train a model from a recipe.

    CONFIG is a TOML file, or the name of a bundled recipe such as enja/demo-plain. When the run
    ends, --out is a model for `decode --predictors nmt:DIR`.
    """
    from wfstdec.core.devices import resolve_device
    from wfstdec.core.processes import joined
    from wfstdec.decoding.decoder import translate_greedily
    from wfstdec.models.recipe import Recipe
    from wfstdec.models.training.process import prepare_process
    from wfstdec.models.training.run_folder import RunFolder
    from wfstdec.models.training.trainer import Trainer

    recipe = Recipe.load(config, assignments)
    prepare_process(threads)
    chosen = resolve_device(device)
    backend = "cpu:gloo,cuda:nccl" if chosen.type == "cuda" else "gloo"
    with joined(backend) as team, ExitStack() as locks:
        resume = resume or team.is_restarted
        team.on_leader(lambda: locks.enter_context(RunFolder(out).held()))
        Trainer(recipe, data, out, translate_greedily, chosen, resume, team).train(max_updates)


@click.command()
@click.argument("folders", type=PATH, nargs=-1, required=True, metavar="MODEL...")
@click.option(
    "--out", type=PATH, required=True, metavar="DIR", help="A new or empty folder for the mean."
)
@click.option(
    "--last", type=_POSITIVE, metavar="N", help="Average the last N checkpoints of one run folder."
)
@click.option(
    "--dtype",
    type=click.Choice(["float32", "float16"]),
    default="float32",
    help="How the weights are stored.",
)
def average(folders: tuple[Path, ...], out: Path, last: int | None, dtype: str) -> None:
    """Average the weights of checkpoints.

    Each MODEL is a model or checkpoint folder. All must have the same config and subwords.
    """
    import torch

    from wfstdec.models.training.averaging import write_average

    averaged = write_average(folders, out, getattr(torch, dtype), last)
    click.echo(f"wrote {out}, the mean of {len(averaged)} model(s)", err=True)
