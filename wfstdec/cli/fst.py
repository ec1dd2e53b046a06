"""`wfstdec fst`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from wfstdec.cli.decode import SOME_LINES_FAILED
from wfstdec.cli.options import PATH, input_option, output_option

if TYPE_CHECKING:
    from wfstdec.commands.fst import FstFile


def _fst_file(command: Any) -> Any:
    labels = click.Choice(["bytes", "utf8", "words", "pieces"], case_sensitive=False)
    for option in (
        click.option("--rule", metavar="KEY", help="Which FST of a FAR, or of a file of lattices."),
        click.option("--labels", type=labels, help="What labels are.  [default: by the symbols]"),
        click.option("--symbols", type=PATH, help="A symbol table for both sides."),
        click.argument("path", type=PATH, metavar="FST"),
    ):
        command = option(command)
    return command


def _opened(values: dict[str, Any]) -> "FstFile":
    from wfstdec.commands.fst import FstFile

    return FstFile(**values)


@click.group()
def fst() -> None:
    """Build, inspect, draw and apply FSTs."""


@fst.command()
@click.option(
    "--from",
    "inner",
    metavar="TOKENS",
    help="The input side of a transducer: a model's SPEC, spm:FILE, words:FILE or text.",
)
@click.option("--to", "outer", metavar="TOKENS", help="Its output side, likewise.")
@click.option("--words", type=PATH, help="An acceptor of the entries of a list, one a line.")
@click.option("--sequences", is_flag=True, help="With --words: any number, joined by spaces.")
@click.option("--table", type=PATH, help="A transducer from rows of input, output and a cost.")
@click.option("--within-text", is_flag=True, help="With --table: copy text, and may map its words.")
@click.option(
    "--header/--no-header", default=None, help="With --table: whether it has a header row."
)
@click.option(
    "--pynini",
    "is_string_file",
    is_flag=True,
    help="With --table: it is a string file of pynini's.",
)
@click.option("--pattern", metavar="REGEX", help="An acceptor of a Python regular expression.")
@output_option
def build(output_path: Path | None, **values: Any) -> None:
    """Build an FST, and write it as OpenFst binary."""
    from wfstdec.commands.fst import build_file

    build_file(output_path, **values)


@fst.command()
@_fst_file
def info(**values: Any) -> None:
    """Print an FST's size and properties."""
    for line in _opened(values).described():
        click.echo(line)


@fst.command()
@_fst_file
@click.option(
    "--format",
    "form",
    type=click.Choice(["svg", "dot"], case_sensitive=False),
    help="[default: dot for a .dot or .gv file, else svg]",
)
@output_option
def draw(form: str | None, output_path: Path | None, **values: Any) -> None:
    """Draw an FST."""
    _opened(values).draw(form, output_path)


@fst.command()
@_fst_file
@click.argument("texts", nargs=-1, metavar="[TEXT]...")
@click.option(
    "--nbest",
    type=click.IntRange(1, 100_000),
    help="Print up to this many outputs for each text, as `id ||| text ||| cost= C ||| score`.",
)
@input_option
@output_option
def apply(
    texts: tuple[str, ...],
    nbest: int | None,
    input_path: Path | None,
    output_path: Path | None,
    **values: Any,
) -> None:
    """Print the cheapest output for each TEXT, or for each input line.

    Exit status 3 means that some had no output.
    """
    if _opened(values).apply(texts, nbest, input_path, output_path):
        raise SystemExit(SOME_LINES_FAILED)
