"""Measures glossaries that inflect, on software manuals, and the cost of a large termbase."""

import json
import random
import string
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import click
import sacrebleu
from measuring import Translate, device, device_option, measure, print_header, print_row, read
from peers import PREFIX, T5, T5_OPTIONS

INFLECTED = {"match": "inflected", "source_lang": "en", "target_lang": "de"}
DEV_LINES = 100


def with_glossaries(keys: dict[str, Any], threads: int) -> Translate:
    """Translates records, each with its own glossary. The automata are built in the timed part."""
    from wfstdec import Decoder

    settings = {"hf": {"prefix": PREFIX}, "glossary": keys}
    decoder = Decoder(f"{T5},glossary", settings=settings, device=device(), threads=threads)

    def translate(records: list[Any]) -> list[str]:
        glossaries = [record["proper"] for record in records]
        results = decoder.decode([record["en"] for record in records], glossary=glossaries)
        return [result.text for result in results]

    return translate


def unconstrained(threads: int) -> Translate:
    from wfstdec import Decoder

    decoder = Decoder(T5, device=device(), threads=threads, **T5_OPTIONS)

    def translate(records: list[Any]) -> list[str]:
        return [result.text for result in decoder.decode([record["en"] for record in records])]

    return translate


def unmatched_and_refused(keys: dict[str, Any], records: list[Any]) -> tuple[list[Any], list[Any]]:
    """Returns the records in which no entry matches, and those whose reference is refused."""
    from wfstdec import Decoder

    decoder = Decoder("glossary,forced", settings={"glossary": keys})
    sources = [record["en"] for record in records]
    glossaries = [record["proper"] for record in records]
    references = [record["de"] for record in records]
    # The output "?" holds no term, so it is allowed only where no entry matches.
    with_no_term = decoder.decode(sources, glossary=glossaries, forced=["?"] * len(records))
    with_reference = decoder.decode(sources, glossary=glossaries, forced=references)
    return (
        [record for record, result in zip(records, with_no_term, strict=True) if not result.error],
        [record for record, result in zip(records, with_reference, strict=True) if result.error],
    )


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@device_option
@click.option("--data", required=True, type=Path, help="Holds terminology/.")
@click.option("--dev", is_flag=True, help="Use the first 100 lines, and not the rest.")
@click.option("--threads", default=2)
@click.option("--show", is_flag=True, help="List the references that are refused.")
def wmt25(data: Path, dev: bool, threads: int, show: bool) -> None:
    """Compares exact and inflected matching on the terminology task of WMT25."""
    records = list(map(json.loads, read(data / "terminology/wmt25.jsonl")))
    records = records[:DEV_LINES] if dev else records[DEV_LINES:]
    references = [record["de"] for record in records]
    wanted = []
    for line, record in enumerate(records):
        wanted += [(line, term.lower()) for term in record["proper"].values()]
    (baseline,) = measure(partial(unconstrained, threads), [records], 2)
    print_header(
        *("Glossary", "Terms as substrings, %", "chrF++", "BLEU", "× time"),
        *("Lines with no match", "References refused"),
    )
    for name, keys in {"None": None, "`exact`": {}, "`inflected`": INFLECTED}.items():
        if keys is None:
            run = baseline
            unmatched = refused = []
        else:
            (run,) = measure(partial(with_glossaries, keys, threads), [records], 2)
            unmatched, refused = unmatched_and_refused(keys, records)
        held = 100 * sum(term in run.outputs[line].lower() for line, term in wanted) / len(wanted)
        chrf = sacrebleu.corpus_chrf(run.outputs, [references], word_order=2).score
        quality = held, chrf, run.bleu(references)
        print_row(name, *quality, run.seconds / baseline.seconds, len(unmatched), len(refused))
    if show:
        for record in refused:
            print(record["proper"], record["de"])


@main.command()
@click.option("--data", required=True, type=Path, help="Holds terminology/.")
def termbase(data: Path) -> None:
    """Times the IATE glossary's loading and each line's automata, alone and in a large termbase."""
    from wfstdec.core.protocol import Source
    from wfstdec.predictors.text.kinds import load_text

    sources = read(data / "terminology/iate.en")
    real = read(data / "terminology/iate.glossary.tsv")
    generator = random.Random(0)
    words = " ".join(sources).lower().split()

    def made_up() -> str:
        rare = "".join(generator.choices(string.ascii_lowercase, k=8))
        return f"{' '.join(generator.sample(words, generator.randint(0, 2)))} {rare}\t{rare}"

    print_header("Entries", "Match", "Seconds to load", "ms a line")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "glossary.tsv")
        # The large one goes first, so that it pays for loading the lemma tables.
        for keys in ({}, INFLECTED):
            for size in (100_000, len(real)):
                path.write_text("\n".join([*real, *(made_up() for _ in range(size - len(real)))]))
                start = time.perf_counter()
                glossary = load_text("glossary", str(path), "glossary", keys, None)
                loading = time.perf_counter() - start
                # Only the second pass counts, since the first fills the caches.
                for _ in range(2):
                    start = time.perf_counter()
                    for line, text in enumerate(sources):
                        glossary.for_line(Source(text, line))
                per_line = 1000 * (time.perf_counter() - start) / len(sources)
                print_row(size, keys.get("match", "exact"), loading, per_line)


if __name__ == "__main__":
    main()
