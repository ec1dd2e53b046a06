"""Annotates tokenised lines with Stanza or spaCy, and gives one record for each line.

    python annotate.py stanza en ptb < train.en > train.en.ptb
    python annotate.py spacy en_core_web_sm conllu < train.en > train.en.conllu

For a whole parallel corpus, use `wfstdec annotate`. This is one side of it, as a filter: it suits
new input for a model that reads a parse.
"""

import itertools

import click

from wfstdec import WfstdecError
from wfstdec.annotation.job import CHUNK
from wfstdec.annotation.parsers import load_parser
from wfstdec.annotation.records import Annotator
from wfstdec.text.files import read_lines


def print_records(annotator, form):
    lines = (" ".join(line.split()) for line in read_lines(None))
    while chunk := list(itertools.islice(lines, CHUNK)):
        parses = iter(annotator.annotate([line for line in chunk if line]))
        for line in chunk:
            records = next(parses) if line else annotator.unparsed(line)
            if isinstance(records, str):
                click.echo(f"warning: no parse for {line!r}: {records}", err=True)
                records = annotator.unparsed(line)
            click.echo(getattr(records, form).encode())


@click.command(help=__doc__)
@click.argument("tool", type=click.Choice(["stanza", "spacy"]))
@click.argument("model")
@click.argument("form", type=click.Choice(["ptb", "conllu"]))
@click.option("--raw", is_flag=True, help="Tokenise the lines too.")
def main(tool, model, form, raw):
    try:
        print_records(Annotator(load_parser(f"{tool}:{model}"), "upos", tokenised=not raw), form)
    except WfstdecError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
