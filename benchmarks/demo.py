"""Measures the bundled models, alone and together: BLEU, time and peak memory."""

from functools import partial
from pathlib import Path

import click
from measuring import (
    Run,
    device_option,
    in_own_process,
    measure,
    ours,
    print_header,
    print_row,
    read,
)

PLAIN = "nmt:demo-plain"
SYNTAX = "nmt:demo-derivation"


def seen_lines(references: list[str], training: Path) -> set[int]:
    """Numbers the references that the training text has, from 1."""
    from wfstdec.annotation.overlap import seen_in_training

    return set(seen_in_training(references, training))


@click.command(help=__doc__)
@click.option("--data", required=True, type=Path, help="Holds enja/.")
@click.option("--split", default="test")
@click.option("--threads", default=2)
@click.option("--repeats", default=3, help="The best of this many times counts.")
@device_option
def main(data: Path, split: str, threads: int, repeats: int) -> None:
    lines, references = (read(data / f"enja/{split}.{language}") for language in ("ja", "en"))

    def timed(predictors: str, lines: list[str], repeats: int, **options: int) -> Run:
        load = partial(ours, predictors, threads=threads, **options)
        return measure(load, [lines], repeats)[0]

    systems = [PLAIN, SYNTAX, f"{SYNTAX},{PLAIN}", f"{PLAIN},{SYNTAX}"]
    runs = {system: timed(system, lines, repeats) for system in systems}
    both = runs[PLAIN].seconds + runs[SYNTAX].seconds
    seen = in_own_process(seen_lines, references, data / "enja/train.en.gz")
    unseen = [row for row in range(len(references)) if row + 1 not in seen]
    print(f"{len(seen)} of {len(references)} references occur in the training text")
    costs = "Lines/s", "Time / both alone", "Peak MB", "At 10× lines"
    print_header("Predictors", "BLEU", "On unseen lines", *costs)
    for system, run in runs.items():
        long_run = timed(system, lines * 10, 1)
        peaks = round(run.megabytes), round(long_run.megabytes)
        unseen_run = run._replace(outputs=[run.outputs[row] for row in unseen])
        unseen_bleu = unseen_run.bleu([references[row] for row in unseen], "none")
        scores = run.bleu(references, "none"), unseen_bleu
        print_row(system, *scores, run.speed, run.seconds / both, *peaks)
    unbatched = timed(PLAIN, lines, 1, batch_size=1)
    print(
        f"\n{PLAIN} at --batch-size 1: {unbatched.speed:.1f} lines/s; "
        f"the default is {runs[PLAIN].speed / unbatched.speed:.1f} times as fast"
    )


if __name__ == "__main__":
    main()
