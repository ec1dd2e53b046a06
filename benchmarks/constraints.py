"""Measures t5-small under terms, glossaries, bans, grammars and large lattices."""

import random
import re
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import click
from measuring import Translate, device, device_option, measure, ours, print_header, print_row, read
from peers import MODEL, PREFIX

T5 = f"hf:{MODEL}"
KEYS = {"settings": {"hf": {"prefix": PREFIX}}}
GRAMMARS = {
    "`.*`": ".*",
    "Words and punctuation": r"\w+([ ,.:;'\"-]{1,3}\w+)*[.?!]",
    "Up to 300 characters": "[^0-9]{1,300}",
    "Lower-case letters": "[a-zäöüß]+( [a-zäöüß]+)*",
}


def with_terms(**options: Any) -> Translate:
    """Translates pairs of a line and its terms. The automata are built in the timed part."""
    from wfstdec import Decoder

    decoder = Decoder(T5, device=device(), **options, **KEYS)

    def translate(pairs: list[Any]) -> list[str]:
        lines, terms = zip(*pairs, strict=True)
        return [r.text for r in decoder.decode(lines, terms=terms if any(terms) else None)]

    return translate


def loading_too(spec: str, with_model: bool, **options: Any) -> Translate:
    """Loads a predictor in the timed part, beside a model that is loaded already."""
    from wfstdec import Decoder
    from wfstdec.decoding.loading import entries, load
    from wfstdec.options import Options

    models = [
        load(entry, Options(device=device())).made
        for entry in entries([T5], None, KEYS["settings"])
        if with_model
    ]
    return lambda lines: [
        r.text for r in Decoder([*models, spec], device=device(), **options).decode(lines)
    ]


def sampled_terms(references: list[str], count: int) -> list[list[str]]:
    """Words of each reference, in no particular order: as many as it has, up to `count`."""
    generator = random.Random(count)
    words = (list(dict.fromkeys(re.findall(r"\b[^\W\d]{3,}\b", each))) for each in references)
    return [generator.sample(own, min(count, len(own))) for own in words]


def holds(text: str, term: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(term)}(?!\w)", text))


def has_a_term_after_its_end(text: str, terms: list[str], reference: str) -> bool:
    """A term stands in a last stretch of under four words, after a full stop that is too many."""
    *earlier, last = re.split(r"(?<=[.?!])\s*(?=\w)", text)
    is_extra = len(earlier) >= len(re.split(r"(?<=[.?!])\s*(?=\w)", reference))
    return is_extra and len(last.split()) < 4 and any(holds(last, term) for term in terms)


def common_words(data: Path, language: str, count: int) -> list[str]:
    text = " ".join(read(data / f"multi30k/train.{language}.gz"))
    return [word for word, _ in Counter(re.findall(r"[^\W\d]+", text)).most_common(count)]


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@device_option
@click.option("--data", required=True, type=Path, help="Holds terminology/ and multi30k/.")
@click.option("--dev", is_flag=True, help="Use Multi30k's dev set, on which the search is tuned.")
@click.option("--lines", type=int)
@click.option("--draw", multiple=True, type=int, help="Also draw this many terms a line.")
@click.option("--threads", default=2)
def terms(data: Path, dev: bool, lines: int | None, draw: tuple[int, ...], threads: int) -> None:
    """The corpus's own terms, and then words drawn from the references."""
    stem = "multi30k/dev" if dev else "terminology/iate"
    sources, references = (read(data / f"{stem}.{side}", lines) for side in ("en", "de"))
    lists = {"None": [[] for _ in sources]}
    if not dev:
        lists["IATE"] = [line.split("\t") for line in read(data / f"{stem}.terms", lines)]
    lists |= {f"{count} a line": sampled_terms(references, count) for count in draw}
    jobs = [list(zip(sources, own, strict=True)) for own in lists.values()]
    runs = measure(partial(with_terms, threads=threads), jobs)
    print_header(
        "Terms", "Lines that hold them", "Without the constraint", "At the end", "BLEU", "× time"
    )
    for (name, own), run in zip(lists.items(), runs, strict=True):
        held, unaided = (
            sum(
                all(holds(text, t) for t in wanted) for text, wanted in zip(texts, own, strict=True)
            )
            for texts in (run.outputs, runs[0].outputs)
        )
        late = sum(map(has_a_term_after_its_end, run.outputs, own, references))
        print_row(name, held, unaided, late, run.bleu(references), run.seconds / runs[0].seconds)


@main.command()
@device_option
@click.option("--data", required=True, type=Path, help="Holds terminology/ and multi30k/.")
@click.option("--lines", default=128)
@click.option("--threads", default=2)
def lists(data: Path, lines: int, threads: int) -> None:
    """A glossary and a ban list of 10,000 entries."""
    from wfstdec import Decoder

    sources = read(data / "terminology/iate.en", lines)
    german = common_words(data, "de", 12_000)[2000:]
    entries = read(data / "terminology/iate.glossary.tsv")
    entries += [f"{word}x {word}\t{word}" for word in german[len(entries) :]]
    (free,) = measure(partial(ours, T5, threads=threads, **KEYS), [sources])
    print_header("10,000 entries", "Seconds to load", "× time")
    with tempfile.TemporaryDirectory() as folder:
        for kind, rows in {"glossary": entries, "ban": german}.items():
            (path := Path(folder) / kind).write_text("\n".join(rows))
            start = time.perf_counter()
            Decoder(f"{kind}:{path},forced")
            seconds = time.perf_counter() - start
            (run,) = measure(
                partial(ours, f"{T5},{kind}:{path}", threads=threads, **KEYS), [sources]
            )
            print_row(f"`{kind}`", seconds, run.seconds / free.seconds)


@main.command()
@device_option
@click.option("--data", required=True, type=Path, help="Holds multi30k/.")
@click.option("--lines", default=256)
@click.option("--steps", default=20)
@click.option("--threads", default=2)
@click.option("--repeats", default=3, help="The first includes building what the search reads.")
def grammars(data: Path, lines: int, steps: int, threads: int, repeats: int) -> None:
    """Every line takes the same number of steps, so times are in the ratio of a step's."""
    sources = read(data / "multi30k/test.en", lines)
    keys = {"threads": threads, "min_length": steps - 1, "max_length": steps, **KEYS}
    free = measure(partial(ours, T5, **keys), [sources], repeats)[0].seconds
    print_header("Pattern", "× time, first pass", "× time, best pass", "Lines that failed")
    for name, pattern in GRAMMARS.items():
        runs = measure(partial(ours, f"{T5},regex:{pattern}", **keys), [sources] * repeats)
        best = min(run.seconds for run in runs)
        print_row(name, runs[0].seconds / free, best / free, runs[0].outputs.count(""))


@main.command()
@device_option
@click.option("--data", required=True, type=Path, help="Holds multi30k/.")
@click.option("--threads", default=2)
def lattices(data: Path, threads: int) -> None:
    """Random lattices of a million arcs, loaded and decoded."""
    import numpy as np
    import pynini

    from wfstdec.fsts.io.arrays import ARC, ArcArrays

    symbols, generator = pynini.SymbolTable(), np.random.default_rng(0)
    for word in ("<eps>", *common_words(data, "de", 15_000)):
        symbols.add_symbol(word)

    def lattice(layers: int, width: int, has_words: bool) -> pynini.Fst:
        size, arcs = 1 + layers * width, np.zeros(10**6, ARC)
        sources = np.sort(np.arange(len(arcs)) % (size - width))
        arcs["target"] = (
            1 + (sources + width - 1) // width * width + generator.integers(width, size=len(arcs))
        )
        labels = generator.integers(*((1, 15_001) if has_words else (97, 123)), len(arcs))
        arcs["ilabel"], arcs["olabel"], arcs["cost"] = (
            labels,
            labels,
            5 * generator.random(len(arcs)),
        )
        finals = np.where(np.arange(size) >= size - width, 0, np.inf)
        table = symbols if has_words else None
        return (
            ArcArrays(0, finals, sources, arcs)
            .fst()
            .set_input_symbols(table)
            .set_output_symbols(table)
        )

    shapes = {
        "Words: 40 layers of 250 states": (40, 250, True),
        "Words: 40 layers of 5,000 states": (40, 5000, True),
        "Words: 50 slots of 20,000 arcs": (50, 1, True),
        "Letters: 100 layers of 100 states": (100, 100, False),
    }
    print_header("A million arcs", "Seconds alone", "Peak MB", "Seconds with t5-small", "Peak MB")
    with tempfile.TemporaryDirectory() as folder:
        for name, shape in shapes.items():
            lattice(*shape).write(path := f"{folder}/lattice.fst")
            cells: list[object] = []
            for with_model in (False, True):
                load = partial(loading_too, f"fst:{path}", with_model, threads=threads)
                (run,) = measure(load, [["A man in a blue shirt is standing on a ladder."]])
                assert run.outputs[0], "the line failed"
                cells += [run.seconds, round(run.megabytes)]
            print_row(name, *cells)


if __name__ == "__main__":
    main()
