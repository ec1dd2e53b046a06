"""Measures exact search on the bundled models: what it proves, its time, and the beams' errors.

Times are CPU seconds on one thread, without loading. There is no length penalty.
"""

import itertools
import time
from pathlib import Path
from typing import Any, NamedTuple

import click
from demo import PLAIN, SYNTAX
from measuring import Run, device, device_option, print_header, print_row, read

from wfstdec import Decoder, Result
from wfstdec.search.best_first import TOLERANCE

# Each system has its predictors, its number of lines, and the inner beams to try. The inner beam
# matters only with syntax inside.
SYSTEMS = {
    "plain": (PLAIN, 500, [4]),
    "outside": (f"{SYNTAX},{PLAIN}", 100, [4]),
    "inside": (f"{PLAIN},{SYNTAX}", 100, [1, 2, 4, 8]),
}
BEAMS = 1, 2, 4, 8, 16


class Decoding(NamedTuple):
    results: list[Result]
    seconds: float

    def scores(self) -> list[float]:
        return [r.hypotheses[0].score if r.hypotheses else float("-inf") for r in self.results]

    def proven(self) -> list[int]:
        return [r.id for r in self.results if r.hypotheses and r.hypotheses[0].proven]

    def below(self, other: "Decoding", lines: list[int]) -> int:
        """Counts the given lines on which this decoding scores less than the other."""
        scores = self.scores()
        other_scores = other.scores()
        return sum(scores[line] < other_scores[line] - 2 * TOLERANCE for line in lines)

    def bleu(self, references: list[str]) -> float:
        return Run([r.text for r in self.results], self.seconds, 0).bleu(references, "none")


def decode(predictors: str, lines: list[str], **options: Any) -> Decoding:
    decoder = Decoder(predictors, length_penalty=0, threads=1, device=device(), **options)
    decoder.decode(lines[:1])
    start = time.process_time()
    results = decoder.decode(lines)
    return Decoding(results, time.process_time() - start)


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(SYSTEMS)))
@click.option("--data", required=True, type=Path, help="Holds enja/test.ja and enja/test.en.")
@click.option("--split", default="test")
@click.option("--search", default="exact", type=click.Choice(["exact", "best-first"]))
@click.option("--max-nodes", type=int)
@click.option("--min-length", default=0)
@device_option
def main(names: tuple[str, ...], data: Path, split: str, min_length: int, **flags: Any) -> None:
    search_options = {key: value for key, value in flags.items() if value}
    summaries = []
    errors = []
    for name in names or SYSTEMS:
        predictors, count, inner_beams = SYSTEMS[name]
        lines, references = (read(data / f"enja/{split}.{end}", count) for end in ("ja", "en"))
        exact = decode(predictors, lines, min_length=min_length, **search_options)
        beams = {}
        for inner, beam in itertools.product(inner_beams, BEAMS):
            beams[beam, inner] = decode(
                predictors, lines, beam=beam, inner_beam=inner, min_length=min_length
            )
        proven = exact.proven()
        default_beam = beams[4, 4]
        empty = sum(not exact.results[line].text for line in proven)
        below_a_beam = sum(exact.below(decoding, proven) for decoding in beams.values())
        times = exact.seconds, exact.seconds / default_beam.seconds
        bleus = exact.bleu(references), default_beam.bleu(references)
        summaries.append([name, len(lines), len(proven), empty, below_a_beam, *times, *bleus])
        for inner in inner_beams:
            missed = (beams[beam, inner].below(exact, proven) for beam in BEAMS)
            errors.append([name, inner if len(inner_beams) > 1 else "", *missed])
    counts = "Lines", "Proven", "Empty", "Below a beam"
    print_header("System", *counts, "Seconds", "× beam 4", "BLEU", "Beam 4's")
    for row in summaries:
        print_row(*row)
    print_header("System", "Inner beam", *(f"Beam {beam}" for beam in BEAMS))
    for row in errors:
        print_row(*row)


if __name__ == "__main__":
    main()
