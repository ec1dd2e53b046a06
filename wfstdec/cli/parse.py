"""`wfstdec parse`."""

from pathlib import Path
from typing import Any

import click

from wfstdec.cli.decode import SOME_LINES_FAILED, input_format_option
from wfstdec.cli.options import input_option, output_option


@click.command()
@click.argument("model")
@input_option
@input_format_option
@output_option
@click.option(
    "--head",
    type=(int, int),
    metavar="LAYER HEAD",
    help="Both count from 0.  [default: the supervised head]",
)
@click.option("--uas", is_flag=True, help="Print each head's UAS against the input's parses.")
@click.option(
    "--max-words",
    default=256,
    type=click.IntRange(min=1),
    metavar="N",
    help="A longer sentence fails.",
)
def parse(
    model: str,
    input_path: Path | None,
    input_format: Any,
    output_path: Path | None,
    head: tuple[int, int] | None,
    uas: bool,
    max_words: int,
) -> None:
    """Write the dependency parse that an attention head of MODEL gives, as CoNLL-U."""
    if uas and head:
        raise click.UsageError("--uas measures every head: leave out --head")
    from wfstdec.commands.parse import parse_file, report_heads
    from wfstdec.predictors.kinds import trained_model
    from wfstdec.text.files import line_writer

    loaded = trained_model(model.removeprefix("nmt:"))
    if uas:
        with line_writer(output_path, [input_path]) as write:
            for line in report_heads(loaded, input_path, input_format, max_words):
                write(line)
    elif parse_file(loaded, head, input_path, input_format, output_path, max_words):
        raise SystemExit(SOME_LINES_FAILED)
