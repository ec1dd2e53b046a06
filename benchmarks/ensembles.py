"""Measures t5-small joined with models of other tokenizers, on Multi30k."""

from functools import partial
from pathlib import Path
from typing import Any

import click
from measuring import Translate, device, device_option, measure, ours, print_header, print_row, read
from peers import T5, T5_OPTIONS

GPT2 = "hf:openai-community/gpt2"


def results(predictors: str, **options: Any) -> Translate:
    """Loads a decoder that gives whole results, where `ours` gives only their texts."""
    from wfstdec import Decoder

    return Decoder(predictors, device=device(), **options).decode


def language_model(**options: Any) -> Translate:
    """Scores texts token by token, with a cache."""
    from wfstdec import Decoder

    decoder = Decoder(GPT2, device=device(), batch_size=256, **options)
    return lambda texts: decoder.score(texts, texts)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@device_option
@click.option("--data", required=True, type=Path, help="Holds multi30k/.")
@click.option("--lines", default=100)
@click.option("--weight", default=0.1, help="GPT-2's weight. That of t5-small is 1.")
@click.option("--threads", default=2)
def gpt2(data: Path, lines: int, weight: float, threads: int) -> None:
    """Times GPT-2 inside the search, against translating first and scoring afterwards."""
    sources, references = (read(data / f"multi30k/test.{side}", lines) for side in ("en", "de"))
    (alone,) = measure(partial(results, T5, nbest=4, threads=threads, **T5_OPTIONS), [sources])
    texts = [hypothesis.text for result in alone.outputs for hypothesis in result.hypotheses]
    (scoring,) = measure(partial(language_model, threads=threads), [texts])
    load = partial(results, f"{T5},{GPT2}", weights=[1, weight], threads=threads, **T5_OPTIONS)
    (nested,) = measure(load, [sources])

    print_header(f"{len(sources)} lines", "Seconds", "Peak MB", "BLEU")
    for name, run in {"t5-small": alone, "with GPT-2 inside": nested}.items():
        bleu = run._replace(outputs=[result.text for result in run.outputs]).bleu(references)
        print_row(name, run.seconds, round(run.megabytes), bleu)
    print_row("GPT-2 on t5-small's 4-best lists", scoring.seconds, round(scoring.megabytes), "")
    print(f"\nTime against the sum: {nested.seconds / (alone.seconds + scoring.seconds):.2f}")
    print(f"Lines that failed: {sum(result.error is not None for result in nested.outputs)}")


@main.command()
@device_option
@click.option("--data", required=True, type=Path, help="Holds multi30k/.")
@click.option("--model", required=True, type=Path, help="A model trained on Multi30k.")
@click.option("--control", type=Path, help="The same from another seed, to join it instead.")
@click.option("--weights", default="0.25,0.5,1", help="The model's weights to try on dev.")
@click.option("--dev-lines", type=int)
@click.option("--threads", default=2)
def trained(
    data: Path, model: Path, control: Path | None, weights: str, dev_lines: int | None, threads: int
) -> None:
    """Chooses the trained model's weight on dev, and scores each system on test."""
    both = partial(ours, f"{T5},nmt:{model}", threads=threads, **T5_OPTIONS)
    sources, references = (read(data / f"multi30k/dev.{side}", dev_lines) for side in ("en", "de"))
    print_header("Weight", "Dev BLEU")
    scores = {}
    for weight in map(float, weights.split(",")):
        scores[weight] = measure(partial(both, weights=[1, weight]), [sources])[0].bleu(references)
        print_row(weight, scores[weight])
    best = max(scores, key=scores.__getitem__)

    sources, references = (read(data / f"multi30k/test.{side}") for side in ("en", "de"))
    print_header("System", "Test BLEU", "Lines/s", "Empty lines")
    systems = {
        "t5-small": partial(ours, T5, threads=threads, **T5_OPTIONS),
        "trained": partial(ours, f"nmt:{model}", threads=threads),
        f"both, weights 1,{best:g}": partial(both, weights=[1, best]),
    }
    if control:
        systems["two seeds"] = partial(ours, f"nmt:{model},nmt:{control}", threads=threads)
    for name, load in systems.items():
        (run,) = measure(load, [sources])
        print_row(name, run.bleu(references), run.speed, run.outputs.count(""))


if __name__ == "__main__":
    main()
