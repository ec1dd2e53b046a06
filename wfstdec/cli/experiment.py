"""`wfstdec experiment`."""

from pathlib import Path
from typing import Any

import click

from wfstdec.cli.options import PATH, device_option, threads_option


@click.command()
@click.argument("study", type=click.Choice(["paper", "lecture"]), default="paper")
@click.option(
    "--data",
    type=PATH,
    required=True,
    metavar="DIR",
    help="A folder from `annotate`, or one with {train,dev,test}.SOURCE and .TARGET, gzipped or "
    "not, and their parses, with .ptb or .conllu added.",
)
@click.option(
    "--out", type=PATH, required=True, metavar="DIR", help="For models, translations and tables."
)
@click.option(
    "--languages",
    nargs=2,
    metavar="SOURCE TARGET",
    help="How the files' names end.  [default: as `annotate` recorded, or ja en]",
)
@click.option(
    "--size",
    type=click.Choice(["small", "paper"]),
    default="small",
    help="Models of a million parameters, or the paper's.",
)
@click.option(
    "--seeds",
    type=click.IntRange(1, 100),
    default=1,
    metavar="N",
    help="Train every run N times, and report means and spreads.",
)
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Override a key of every recipe that has it, such as training.passes=10. May be repeated.",
)
@click.option(
    "--only",
    multiple=True,
    metavar="RUN",
    help="Train this run in each seed, and no other that is not named. May be repeated.",
)
@click.option("--no-train", is_flag=True, help="Fill the tables from the runs that have finished.")
@click.option(
    "--tokenize",
    type=click.Choice(["none", "13a", "intl", "char", "zh"]),
    help="BLEU's tokenizer.  [default: the language's for raw text from `annotate`, or none]",
)
@device_option
@threads_option
def experiment(**values: Any) -> None:
    """Rerun the paper of Saunders et al. (2018), or Bojar's lecture (2020), on a parsed corpus.

    It trains the models, decodes, and writes results.md and curves.svg in --out. Work that is done
    is skipped, so repeat the command to go on, or run it several times at once to share the work.
    """
    from wfstdec.experiments.running import run_study
    from wfstdec.experiments.workspace import Setup

    report: Path = run_study(Setup(**values))
    click.echo(f"wrote {report}", err=True)
