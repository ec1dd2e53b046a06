"""Annotates tokenised lines with Stanza or spaCy, and gives one record for each line.

    python annotate.py stanza en ptb < train.en > train.en.ptb
    python annotate.py stanza ja conllu < train.ja > train.ja.conllu
    python annotate.py spacy en_core_web_sm conllu < train.en > train.en.conllu

The parser neither splits nor joins words or lines. A blank line gives a failed tree, `(())`, or in
CoNLL-U, which has no empty sentence, the one word `_`.
"""

import itertools
import sys

import click

BATCH = 1000


def stanza_annotator(language, form):
    import stanza

    steps = "tokenize,pos," + ("constituency" if form == "ptb" else "lemma,depparse")
    pipeline = stanza.Pipeline(language, processors=steps, tokenize_pretokenized=True)

    def annotate(batch):
        for sentence in pipeline(batch).sentences:
            if form == "ptb":
                yield str(sentence.constituency)
            else:
                words = sentence.words
                yield conllu(
                    (w.text, w.lemma, w.upos, w.xpos, w.feats, w.head, w.deprel) for w in words
                )

    return annotate


def spacy_annotator(model, form):
    import spacy
    from spacy.tokens import Doc

    if form == "ptb":
        raise click.UsageError("spaCy has no constituency parser: use stanza")
    pipeline = spacy.load(model)

    def row(token):
        head = 0 if token.head == token else token.head.i + 1
        return token.text, token.lemma_, token.pos_, token.tag_, token.morph, head, token.dep_

    def annotate(batch):
        docs = (
            Doc(pipeline.vocab, words, sent_starts=[not n for n in range(len(words))])
            for words in batch
        )
        return (conllu(map(row, doc)) for doc in pipeline.pipe(docs))

    return annotate


def conllu(rows):
    lines = ((number, *row, None, None) for number, row in enumerate(rows, 1))
    cells = (["" if cell is None else str(cell) for cell in line] for line in lines)
    return "".join("\t".join(cell or "_" for cell in own) + "\n" for own in cells)


@click.command(help=__doc__)
@click.argument("tool", type=click.Choice(["stanza", "spacy"]))
@click.argument("model")
@click.argument("form", type=click.Choice(["ptb", "conllu"]))
def main(tool, model, form):
    annotate = (stanza_annotator if tool == "stanza" else spacy_annotator)(model, form)
    # Read as bytes, so that only LF ends a line.
    lines = (line.decode("utf-8-sig").split() for line in sys.stdin.buffer)
    while batch := list(itertools.islice(lines, BATCH)):
        records = annotate([words or ["_"] for words in batch])
        for words, record in zip(batch, records, strict=True):
            click.echo((record if words or form == "conllu" else "(())").encode())


if __name__ == "__main__":
    main()
