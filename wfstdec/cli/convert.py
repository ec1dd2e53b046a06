"""`wfstdec convert`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from wfstdec.cli.options import input_option, output_option

if TYPE_CHECKING:
    from wfstdec.commands.convert import FileForm

_FORM = click.Choice(["ptb", "plain", "tree", "rules", "derivation", "pos"])


@click.command()
@click.option("--from", "source", type=_FORM, required=True, help="The form of the input.")
@click.option("--to", "target", type=_FORM, required=True, help="The form of the output.")
@input_option
@output_option
@click.option(
    "--tags",
    metavar="'TAG TAG...'",
    help="The part-of-speech tags, separated by spaces, which tell words from labels when reading "
    "a derivation or rules. The default is the Penn Treebank's.",
)
def convert(
    source: "FileForm",
    target: "FileForm",
    input_path: Path | None,
    output_path: Path | None,
    tags: str | None,
) -> None:
    """Convert trees between their representations.

    \b
    ptb         (ROOT (S (NP (PRP we)) (VP (VBD won))))
    plain       we won
    tree        (ROOT (S (NP (PRP we ) ) (VP (VBD won ) ) ) )
    rules       ROOT→S ; S→NP VP ; NP→PRP ; PRP→we ; VP→VBD ; VBD→won
    derivation  S</R> NP VP</R> PRP</R> we VBD</R> won
    pos         PRP we VBD won

    The output has one line a tree. Input in ptb may span lines, and loses its function tags and
    traces. A failed parse such as (()) gives a blank line. So does a blank line, unless the trees
    span lines. A malformed tree ends the run, and leaves the file of --output as it was.

    The forms plain and pos hold no tree: pos converts to plain, and neither to any other.
    """
    from wfstdec.commands.convert import convert_file
    from wfstdec.syntax.derivations import PENN_TAGS

    tag_set = PENN_TAGS if tags is None else frozenset(tags.split())
    for note in convert_file(source, target, input_path, output_path, tag_set):
        click.echo(note, err=True)
