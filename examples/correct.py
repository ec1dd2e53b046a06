"""Spelling correction: an edit transducer, a lexicon and a language model, as a cascade.

    echo 'Teh talks brok down on Mondya.' | python examples/correct.py fix
    python examples/correct.py evaluate news.en

The lexicon is a word list such as that of Debian's package `wamerican`.
"""

import random
import re
import string
import sys
import tempfile
from pathlib import Path

import click
import pynini
from pynini.lib import pynutil

from wfstdec import Decoder, fsts

# These are the costs, in nats, of an edit and of leaving a word that the lexicon lacks.
EDIT_WEIGHT = 9.0
UNKNOWN_WEIGHT = 4.0
# The first stage puts this before each word that it edits, and the second takes it away.
EDITED = "[1]"
WORD = re.compile("[A-Za-z]+")


def each_word(rule: pynini.Fst) -> pynini.Fst:
    """Applies a rule to every run of letters, and copies what stands between them."""
    gap = fsts.pattern(r"[^A-Za-z\x01]+")
    return (gap.ques + (rule + gap).star + rule.ques).optimize()


def edits() -> pynini.Fst:
    """Copies a word, or at a cost of 1 inserts, deletes, replaces or swaps letters once."""
    letters = fsts.pattern("[A-Za-z]*")
    typed = fsts.pattern("[a-z]")
    pairs = [a + b for a in string.ascii_letters for b in string.ascii_letters if a != b]
    swap = pynini.string_map((pair, pair[::-1]) for pair in pairs)
    edit = pynutil.insert(typed) | pynutil.delete(typed) | pynini.cross(typed, typed) | swap
    edited = pynutil.insert(EDITED, weight=1) + letters + edit + letters
    word = fsts.pattern("[A-Za-z]+")
    return each_word(word | (word @ edited))


def lexicon(words: list[str]) -> pynini.Fst:
    """An edited word must be a known one. Any other may be unknown, at a cost of 1."""
    words = [word for word in words if WORD.fullmatch(word)]
    known = fsts.word_list([*words, *map(str.capitalize, words)])
    unknown = pynutil.add_weight(fsts.pattern("[A-Za-z]+"), 1)
    return each_word(pynutil.delete(EDITED) + known | known | unknown)


def corrector(words: Path, model: str, edit_weight: float, unknown_weight: float) -> Decoder:
    """The lexicon reads what the edits write, and the language model scores what it lets pass."""
    with tempfile.TemporaryDirectory() as folder:
        edits().write(f"{folder}/edits.fst")
        lexicon(words.read_text(encoding="utf-8-sig").split()).write(f"{folder}/lexicon.fst")
        stages = [f"{name}=rewrite:{folder}/{name}.fst" for name in ("edits", "lexicon")]
        return Decoder(
            [*stages, f"lm=hf:{model}"],
            weights=[edit_weight, unknown_weight, 1],
            settings={"lexicon": {"input": "edits"}},
            length_penalty=0,
        )


def mistyped(line: str, generator: random.Random, rate: float) -> str:
    """Gives one typing error each to a share of the words that have three letters or more."""

    def mistype(match: re.Match) -> str:
        word = match[0]
        if len(word) < 3 or generator.random() >= rate:
            return word
        at = generator.randrange(1, len(word))
        before, letter, after = word[:at], word[at], word[at + 1 :]
        other = generator.choice(string.ascii_lowercase)
        deleted = before + after
        replaced = before + other + after
        inserted = before + other + letter + after
        swapped = before[:-1] + letter + before[-1] + after
        return generator.choice([deleted, replaced, inserted, swapped])

    return WORD.sub(mistype, line)


@click.group(help=__doc__)
@click.option(
    "--words", type=click.Path(exists=True, path_type=Path), default="/usr/share/dict/words"
)
@click.option("--model", default="distilbert/distilgpt2", show_default=True)
@click.option("--edit-weight", default=EDIT_WEIGHT, show_default=True)
@click.option("--unknown-weight", default=UNKNOWN_WEIGHT, show_default=True)
@click.pass_context
def main(context: click.Context, **settings) -> None:
    context.obj = settings


@main.command()
@click.pass_obj
def fix(settings: dict) -> None:
    """Corrects standard input."""
    for result in corrector(**settings).stream(line.strip() for line in sys.stdin):
        click.echo(result.error or result.text, err=bool(result.error))


@main.command()
@click.argument("clean", type=click.File(encoding="utf-8-sig"))
@click.option("--rate", default=0.1, show_default=True, help="The share of words to mistype.")
@click.option("--seed", default=0, show_default=True)
@click.pass_obj
def evaluate(settings: dict, clean, rate: float, seed: int) -> None:
    """Mistypes clean text, corrects it, and counts the words that are wrong."""
    generator = random.Random(seed)
    truths = [" ".join(line.split()) for line in clean]
    typed = [mistyped(line, generator, rate) for line in truths]
    fixed = [result.text for result in corrector(**settings).decode(typed)]
    # No edit splits or joins words, so the three versions stay aligned.
    versions = [WORD.findall(" ".join(lines)) for lines in (truths, typed, fixed)]
    words = list(zip(*versions, strict=True))
    wrong_before = sum(given != truth for truth, given, _ in words)
    wrong_after = sum(output != truth for truth, _, output in words)
    spoiled = sum(given == truth and output != truth for truth, given, output in words)
    click.echo(f"Wrong words of {len(words)}: {wrong_before} before, {wrong_after} after")
    click.echo(f"Clean words changed: {spoiled} of {len(words) - wrong_before}")


if __name__ == "__main__":
    main()
