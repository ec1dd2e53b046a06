"""Options that several commands share."""

from pathlib import Path
from typing import Any

import click

from wfstdec.text.overwriting import check_input, check_output


class FileOrStream(click.Path):
    """A path, or None for `-`. Whoever opens it reports what is wrong with it."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return None if value == "-" else Path(str(value))


def _checked_input(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    check_input(path)
    return path


def _checked_output(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    if path:
        check_output(path)
    return path


PATH = click.Path(path_type=Path)
TARGET_FORM = click.Choice(
    ["plain", "ptb", "tree", "derivation", "pos", "tokens"], case_sensitive=False
)

input_option = click.option(
    "-i",
    "--input",
    "input_path",
    type=FileOrStream(),
    metavar="FILE",
    callback=_checked_input,
    help="Read this file, gzipped or not, instead of standard input.",
)
output_option = click.option(
    "-o",
    "--output",
    "output_path",
    type=FileOrStream(),
    metavar="FILE",
    callback=_checked_output,
    help="Write this file instead of standard output.",
)
device_option = click.option(
    "--device", default="auto", help="cpu, cuda, cuda:1, ...; auto takes a GPU if there is one."
)
threads_option = click.option(
    "--threads",
    default=None,
    type=click.IntRange(min=1),
    metavar="N",
    help="CPU threads.  [default: one for each core]",
)
