"""`wfstdec explain`."""

from pathlib import Path
from typing import Any

import click

from wfstdec.cli.decode import (
    SOME_LINES_FAILED,
    beam_options,
    job_of,
    machine_options,
    system_options,
)
from wfstdec.cli.options import PATH, TARGET_FORM

# These go into the request. All other values are those of a job, as for `decode`.
_REQUESTED = "sentence", "line", "reference", "reference_file", "form", "attention", "max_size"


@click.command()
@click.argument("sentence", required=False)
@click.option(
    "--line",
    type=click.IntRange(min=1),
    metavar="N",
    help="The sentence's 1-based line in the input, and in all other files of lines.",
)
@click.option("--reference", metavar="TEXT", help="A translation to compare with the output.")
@click.option(
    "-r", "--reference-file", type=PATH, metavar="FILE", help="Take the reference from this file."
)
@click.option(
    "--from",
    "form",
    default="plain",
    type=TARGET_FORM,
    help="The form of the reference. `tokens` are the external predictor's own.",
)
@click.option(
    "--attention/--no-attention",
    default=True,
    help="Draw attention maps, for which an hf model is loaded a second time.",
)
@click.option(
    "--max-size", default=5.0, metavar="MB", help="The page leaves out detail to fit this size."
)
@system_options
@click.option(
    "--search", default="beam", type=click.Choice(["beam", "greedy"], False), help="The search."
)
@beam_options
@machine_options
def explain(config: Path | None, **values: Any) -> None:
    """Write an HTML page that shows how one sentence is decoded.

    The sentence is SENTENCE, or a line of the input. Exit status 3 means that the page shows a
    search that found no output.
    """
    request = {name: values.pop(name) for name in _REQUESTED}
    if request["sentence"] is not None and values["input_path"]:
        raise click.UsageError("give a SENTENCE or --input, not both")
    job = job_of(config, values)
    from wfstdec.explain.job import Request, explain_to_file

    if not explain_to_file(job, config, Request(**request, output=values["output_path"])):
        raise SystemExit(SOME_LINES_FAILED)


# There is one line, and its trees are always drawn.
explain.params = [param for param in explain.params if param.name not in ("range", "tree")]
