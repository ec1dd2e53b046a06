"""Measures searches under lists and lattices: against scoring each path, and at great size."""

import difflib
import itertools
import math
import random
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import click
from constraints import common_words
from measuring import Translate, device, device_option, measure, print_header, print_row, read
from peers import T5, T5_OPTIONS

LANGUAGE_MODEL = "hf:distilbert/distilgpt2"
# Scores that differ by less than this are equal but for rounding.
TOLERANCE = 1e-3
# The news sentences after these are the dev set.
TEST_SENTENCES = 60


def confusions(data: Path, dev: bool, count: int, most_paths: int) -> list[list[list[str]]]:
    """Returns a confusion network for each sentence: a slot for each true word, which comes first.

    The others are the words of Multi30k that are spelled most like it, up to 4 in a slot.
    """
    generator = random.Random(0)
    lexicon = common_words(data, "en", 3000)
    lines = read(data / "terminology/iate.en")
    sentences = [words for words in map(str.split, lines) if 8 <= len(words) <= 20]
    sentences = (sentences[TEST_SENTENCES:] if dev else sentences[:TEST_SENTENCES])[:count]
    lattices = []
    for words in sentences:
        slots = [[word] for word in words]
        for slot in generator.sample(slots, len(slots)):
            similar = difflib.get_close_matches(slot[0], lexicon, 5, cutoff=0.3)
            rivals = [word for word in similar if word != slot[0]]
            for word in rivals[:3]:
                paths_with_word = math.prod(map(len, slots)) // len(slot) * (len(slot) + 1)
                if paths_with_word <= most_paths:
                    slot.append(word)
        lattices.append(slots)
    return lattices


def as_fst(slots: list[list[str]]) -> Any:
    from wfstdec import fsts

    fst = fsts.word_list(slots[0])
    for slot in slots[1:]:
        fst += " " + fsts.word_list(slot)
    return fst


def timed(function: Any, *arguments: Any, **keys: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    result = function(*arguments, **keys)
    return result, time.perf_counter() - start


def loading_too(spec: str, with_model: bool, **options: Any) -> Translate:
    """Loads a predictor in the timed part, beside a model that is loaded already."""
    from wfstdec import Decoder
    from wfstdec.decoding.loading import entries, load
    from wfstdec.options import Options

    models = [
        load(entry, Options(device=device())).predictor
        for entry in entries([T5], None, T5_OPTIONS["settings"])
        if with_model
    ]
    return lambda lines: [
        r.text for r in Decoder([*models, spec], device=device(), **options).decode(lines)
    ]


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@device_option
@click.option("--data", required=True, type=Path, help="Holds terminology/ and multi30k/.")
@click.option("--lines", default=20)
@click.option("--threads", default=2)
def small(data: Path, lines: int, threads: int) -> None:
    """Compares a search of up to 100 paths, as a lattice and as a list, with scoring each path."""
    from wfstdec import Decoder

    lattices = confusions(data, False, lines, 100)
    paths = [[*map(" ".join, itertools.product(*slots))] for slots in lattices]
    inputs = {"fst": [*map(as_fst, lattices)], "nbest": paths}
    print_header("Input", "Length penalty", "Wrong winners", "Lower scores", "Lost", "× time")
    for length_penalty in (0, 1):
        options = {"length_penalty": length_penalty, "threads": threads, "device": device()}
        decoder = Decoder(LANGUAGE_MODEL, nbest=4, **options)
        decoder.score(None, paths[0][:4])
        results, scoring = timed(decoder.score, None, list(itertools.chain(*paths)))
        scores = {result.text: result.hypotheses[0].score for result in results}
        for name, values in inputs.items():
            results, seconds = timed(decoder.decode, None, **{name: values})
            wrong = lower = lost = 0
            for result, texts in zip(results, paths, strict=True):
                wrong += scores[result.text] < max(map(scores.__getitem__, texts)) - TOLERANCE
                lower += sum(h.score < scores[h.text] - TOLERANCE for h in result.hypotheses)
                lost += min(4, len(texts)) - len(result.hypotheses)
            print_row(f"`{name}`", length_penalty, wrong, lower, lost, seconds / scoring)


@main.command()
@device_option
@click.option("--data", required=True, type=Path, help="Holds terminology/ and multi30k/.")
@click.option("--dev", is_flag=True, help="Use other sentences, on which the search is tuned.")
@click.option("--lines", default=60)
@click.option("--threads", default=2)
def large(data: Path, dev: bool, lines: int, threads: int) -> None:
    """Counts winners below the true sentence, among 4,096 paths and with 4 words in every slot."""
    from wfstdec import Decoder

    print_header("Paths, at most", "Length penalty", "Below the true sentence", "Seconds a line")
    for most_paths, length_penalty in itertools.product((4**6, 4**20), (0, 1)):
        lattices = confusions(data, dev, lines, most_paths)
        options = {"length_penalty": length_penalty, "threads": threads, "device": device()}
        decoder = Decoder(LANGUAGE_MODEL, **options)
        truths = decoder.score(None, [" ".join(slot[0] for slot in slots) for slots in lattices])
        results, seconds = timed(decoder.decode, None, fst=[*map(as_fst, lattices)])
        below = sum(
            result.hypotheses[0].score < truth.hypotheses[0].score - TOLERANCE
            for result, truth in zip(results, truths, strict=True)
        )
        print_row(f"{most_paths:.0e}", length_penalty, f"{below} of {lines}", seconds / lines)


@main.command()
@device_option
@click.option("--data", required=True, type=Path, help="Holds multi30k/.")
@click.option("--threads", default=2)
def million(data: Path, threads: int) -> None:
    """Loads and decodes random lattices of a million arcs."""
    import numpy as np
    import pynini

    from wfstdec.fsts.io.arrays import ARC, ArcArrays

    generator = np.random.default_rng(0)
    symbols = pynini.SymbolTable()
    for word in ("<eps>", *common_words(data, "de", 15_000)):
        symbols.add_symbol(word)

    def lattice(layers: int, width: int, has_words: bool) -> pynini.Fst:
        """State 0 starts, and each arc leads to a random one of the next layer's states."""
        size = 1 + layers * width
        arcs = np.zeros(10**6, ARC)
        sources = np.sort(np.arange(len(arcs)) % (size - width))
        next_layer_starts = 1 + (sources + width - 1) // width * width
        arcs["target"] = next_layer_starts + generator.integers(width, size=len(arcs))
        label_range = (1, 15_001) if has_words else (ord("a"), ord("z") + 1)
        arcs["ilabel"] = arcs["olabel"] = generator.integers(*label_range, len(arcs))
        arcs["cost"] = 5 * generator.random(len(arcs))
        finals = np.where(np.arange(size) >= size - width, 0, np.inf)
        table = symbols if has_words else None
        fst = ArcArrays(0, finals, sources, arcs).fst()
        return fst.set_input_symbols(table).set_output_symbols(table)

    shapes = {
        "Words: 40 layers of 250 states": (40, 250, True),
        "Words: 40 layers of 5,000 states": (40, 5000, True),
        "Words: 50 slots of 20,000 arcs": (50, 1, True),
        "Letters: 100 layers of 100 states": (100, 100, False),
    }
    print_header("A million arcs", "Seconds alone", "Peak MB", "Seconds with t5-small", "Peak MB")
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/lattice.fst"
        for name, shape in shapes.items():
            lattice(*shape).write(path)
            cells: list[object] = []
            for with_model in (False, True):
                load = partial(loading_too, f"fst:{path}", with_model, threads=threads)
                (run,) = measure(load, [["A man in a blue shirt is standing on a ladder."]])
                assert run.outputs[0], "the line failed"
                cells += [run.seconds, round(run.megabytes)]
            print_row(name, *cells)


if __name__ == "__main__":
    main()
