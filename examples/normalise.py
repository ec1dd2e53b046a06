"""Text normalisation: NeMo's grammar offers the readings, and a language model picks one.

    pip install --no-deps nemo_text_processing
    pip install inflect editdistance cdifflib joblib sacremoses
    echo 'The train leaves on 1/4 at 5pm.' | python examples/normalise.py say
    python examples/normalise.py evaluate EngConf.txt

The first run compiles the grammars, which takes several minutes, and keeps them in --cache.
"""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

import click
import pynini
from pynini.lib import pynutil

from wfstdec import Decoder, Result, fsts

# The grammar charges about 100 for each word that it leaves alone.
GRAMMAR_WEIGHT = 0.1
MOST_READINGS = 1000
# Scores that differ by less than this count as equal.
TOLERANCE = 0.01


def nemo(cache: Path, deterministic: bool):
    from nemo_text_processing.text_normalization.normalize import Normalizer

    return Normalizer(
        input_case="cased",
        lang="en",
        cache_dir=str(cache),
        deterministic=deterministic,
        lm=not deterministic,
    )


def grammar_file(cache: Path) -> Path:
    """NeMo writes the grammar into its cache when it first compiles it."""
    path = cache / "_cased_en_tn_False_deterministic_lm.far"
    if not path.exists():
        nemo(cache, deterministic=False)
    return path


def tidying() -> pynini.Fst:
    """Drops the marks round each reading, puts punctuation back, and refuses any digit."""
    any_byte = pynini.union(*(f"[{byte}]" for byte in range(1, 256))).star.optimize()
    closing = pynini.union(*map(fsts.literal, ".,;:!?)"))
    rules = [
        pynini.cdrewrite(pynutil.delete(pynini.union("< ", " >")), "", "", any_byte),
        pynini.cdrewrite(pynutil.delete(" "), "", closing, any_byte),
        pynini.cdrewrite(pynutil.delete(" "), "(", "", any_byte),
    ]
    return (rules[0] @ rules[1] @ rules[2] @ fsts.pattern("[^0-9]*")).optimize()


def normaliser(cache: Path, model: str, weight: float) -> Decoder:
    tidying().write(cache / "tidy.fst")
    stages = [f"grammar=rewrite:{grammar_file(cache)}", f"tidy=rewrite:{cache / 'tidy.fst'}"]
    return Decoder(
        [*stages, f"lm=hf:{model}"],
        weights=[weight, 1, 1],
        settings={"tidy": {"input": "grammar"}},
        length_penalty=0,
    )


def labelled(path: Path) -> list[tuple[str, list[str]]]:
    """Reads each sentence with its right readings, from lines that end in `~~RAW` and `~~1`."""
    sentences = []
    for line in path.read_text(encoding="utf-8-sig").splitlines():
        text, _, label = line.strip().rpartition("~~")
        if label == "RAW":
            sentences.append((text, []))
        elif label == "1":
            sentences[-1][1].append(text)
    return sentences


def letters_of(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


def is_right(text: str, readings: list[str]) -> bool:
    """Only the letters count, so `p m` and `PM` are one."""
    return letters_of(text) in map(letters_of, readings)


def cheapest_readings(decoder: Decoder, line: str) -> dict[str, float]:
    """Returns the cheapest readings of a line, each with its weighted cost in the grammar."""
    readings = decoder.constraint_fst(line).rmepsilon()
    paths = pynini.shortestpath(readings, nshortest=MOST_READINGS, unique=True).paths()
    return {text: float(cost) for _, text, cost in paths.items()}


def best_score(language_model: Decoder, readings: dict[str, float]) -> float:
    scored = language_model.score(None, sorted(readings))
    return max(result.hypotheses[0].score - readings[result.text] for result in scored)


@click.group(help=__doc__)
@click.option("--cache", type=Path, default="nemo-grammars", show_default=True)
@click.option("--model", default="distilbert/distilgpt2", show_default=True)
@click.option("--weight", default=GRAMMAR_WEIGHT, show_default=True, help="The grammar's weight.")
@click.pass_context
def main(context: click.Context, **settings) -> None:
    settings["cache"].mkdir(parents=True, exist_ok=True)
    context.obj = settings


@main.command()
@click.pass_obj
def say(settings: dict) -> None:
    """Normalises standard input."""
    for result in normaliser(**settings).stream(line.strip() for line in sys.stdin):
        click.echo(result.error or result.text, err=bool(result.error))


@main.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("--dev", is_flag=True, help="Use every fourth sentence, and not the others.")
@click.option("--enumerate", "enumerates", is_flag=True, help="Also score each reading.")
@click.pass_obj
def evaluate(settings: dict, path: Path, dev: bool, enumerates: bool) -> None:
    """Counts the right readings, on sentences in the form of NeMo's EngConf.txt."""
    sentences = [pair for n, pair in enumerate(labelled(path)) if (n % 4 == 0) == dev]
    lines, readings = zip(*sentences, strict=True)
    decoder = normaliser(**settings)
    results = decoder.decode(lines)
    outputs = {
        "Deterministic grammar": map(nemo(settings["cache"], True).normalize, lines),
        "All readings, with the language model": (result.text for result in results),
    }
    for name, texts in outputs.items():
        click.echo(f"{name}: {sum(map(is_right, texts, readings))} of {len(lines)} right")
    if enumerates:
        compare_with_enumeration(decoder, settings["model"], lines, results)


def compare_with_enumeration(
    decoder: Decoder, model: str, lines: Sequence[str], results: list[Result]
) -> None:
    """Counts the lines on which the search found the best of the readings, scored one by one."""
    language_model = Decoder(f"hf:{model}", length_penalty=0)
    unbeaten = cut_short = 0
    for line, result in zip(lines, results, strict=True):
        if not result.error:
            listed = cheapest_readings(decoder, line)
            cut_short += len(listed) == MOST_READINGS
            unbeaten += result.hypotheses[0].score > best_score(language_model, listed) - TOLERANCE
    click.echo(f"No enumerated reading beats the winner: {unbeaten} of {len(lines)}")
    click.echo(f"Only the {MOST_READINGS} cheapest were enumerated: {cut_short} of {len(lines)}")


if __name__ == "__main__":
    main()
