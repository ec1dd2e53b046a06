"""`wfstdec tune`."""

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
from wfstdec.cli.evaluate import evaluate

_AS_IN_EVAL = (
    *("references", "tokenize", "lowercase"),
    *("terms", "glossary", "match", "source_lang", "target_lang"),
)


@click.command(params=[each for each in evaluate.params if each.name in _AS_IN_EVAL])
@click.option(
    "--metric",
    metavar="NAME",
    default="bleu",
    help="The score to improve: bleu, chrf, chrf++, ter, wer, terms, or py:FILE:NAME.",
)
@click.option(
    "--rounds", default=4, metavar="N", help="The most decodings after that of the start."
)
@click.option(
    "--fix",
    multiple=True,
    metavar="SETTING",
    help="Hold length_penalty, NAME.weight, NAME.nonterminal_factor, or with NAME both of those. "
    "May be repeated.",
)
@click.option(
    "--pull",
    default=0.3,
    metavar="X",
    help="The points of the metric that doubling a weight must gain. Raise it for a small dev set.",
)
@click.option(
    "--list-beam",
    default=4,
    metavar="N",
    help="Fill the first n-best lists with this beam, if it is wider than --beam.",
)
@click.option("--seed", default=0, metavar="N", help="The optimiser's seed.")
@system_options
@beam_options
@machine_options
def tune(
    config: Path | None, references: tuple[Path, ...], output_path: Path | None, **values: Any
) -> None:
    """Tune weights and penalties on a dev set, and write a config for decode.

    The input is the dev set's source, and the output is the config: the best settings that were
    decoded, of which the given ones are the first. Exit status 3 means that some lines fail with
    those settings.
    """
    from wfstdec.tuning import TuningOptions
    from wfstdec.tuning.files import tune_files

    if not references:
        raise click.UsageError("Missing option '-r' / '--reference'.")
    tuning = {key: values.pop(key) for key in TuningOptions.model_fields}
    options = TuningOptions.checked(tuning, "options")
    if tune_files(job_of(config, values), config, references, output_path, options):
        raise SystemExit(SOME_LINES_FAILED)
