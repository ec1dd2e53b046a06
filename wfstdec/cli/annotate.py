"""`wfstdec annotate`."""

from typing import Any

import click

from wfstdec.cli.options import PATH

_POSITIVE = click.IntRange(min=1)


@click.command()
@click.argument("source", type=PATH)
@click.argument("target", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="DIR", help="The folder for the corpus.")
@click.option(
    "--languages",
    nargs=2,
    metavar="SOURCE TARGET",
    help="ISO codes.  [default: how the files' names end]",
)
@click.option("--dev", type=PATH, nargs=2, metavar="SOURCE TARGET", help="The files of a dev set.")
@click.option(
    "--test", type=PATH, nargs=2, metavar="SOURCE TARGET", help="The files of a test set."
)
@click.option(
    "--dev-size",
    type=_POSITIVE,
    default=1000,
    metavar="N",
    help="Without --dev, hold out so many pairs for it.",
)
@click.option(
    "--test-size",
    type=_POSITIVE,
    default=1000,
    metavar="N",
    help="Without --test, hold out so many pairs for it.",
)
@click.option(
    "--source-parser",
    metavar="PARSER",
    help="As --target-parser, or none. Only models with source syntax need one.",
)
@click.option(
    "--target-parser",
    metavar="PARSER",
    help="spacy:MODEL or stanza:LANGUAGE.  [default: spaCy's small model, or GiNZA for Japanese]",
)
@click.option("--tokenised", is_flag=True, help="The text is tokenised, so keep its words.")
@click.option(
    "--tags",
    type=click.Choice(["upos", "xpos"], case_sensitive=False),
    default="upos",
    help="The tags of projected trees: universal ones, or the language's own.",
)
@click.option(
    "--max-words",
    type=_POSITIVE,
    default=100,
    metavar="N",
    help="Drop a training pair that has more words on either side.",
)
@click.option("--seed", type=int, default=1, metavar="N", help="Chooses the pairs to hold out.")
def annotate(**values: Any) -> None:
    """Split, tokenise and parse raw parallel text, for `train` and `experiment`.

    Line n of TARGET translates line n of SOURCE. Either may be gzipped. --out also gets a recipe
    for each representation. If the job is stopped, repeat the command to go on.
    """
    from wfstdec.annotation.job import AnnotationOptions, annotate_corpus

    for line in annotate_corpus(AnnotationOptions(**values)):
        click.echo(line, err=True)
