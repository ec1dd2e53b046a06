"""Measures the bundled models, alone and together: BLEU, time and peak memory."""

from functools import partial
from pathlib import Path

import click
from measuring import Run, device_option, measure, ours, print_header, print_row, read

PLAIN = "nmt:demo-plain"
SYNTAX = "nmt:demo-derivation"


@click.command(help=__doc__)
@click.option("--data", required=True, type=Path, help="Holds enja/test.ja and enja/test.en.")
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
    print_header("Predictors", "BLEU", "Lines/s", "Time / both alone", "Peak MB", "At 10× lines")
    for system, run in runs.items():
        long_run = timed(system, lines * 10, 1)
        peaks = round(run.megabytes), round(long_run.megabytes)
        print_row(system, run.bleu(references, "none"), run.speed, run.seconds / both, *peaks)
    unbatched = timed(PLAIN, lines, 1, batch_size=1)
    print(
        f"\n{PLAIN} at --batch-size 1: {unbatched.speed:.1f} lines/s; "
        f"the default is {runs[PLAIN].speed / unbatched.speed:.1f} times as fast"
    )


if __name__ == "__main__":
    main()
