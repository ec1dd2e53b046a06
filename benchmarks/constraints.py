"""Measures searches under terms, glossaries, bans, grammars, boosts and n-gram models."""

import itertools
import random
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import click
from measuring import Translate, device, device_option, measure, ours, print_header, print_row, read
from peers import T5, T5_OPTIONS

GRAMMARS = {
    "`.*`": ".*",
    "Words and punctuation": r"\w+([ ,.:;'\"-]{1,3}\w+)*[.?!]",
    "Up to 300 characters": "[^0-9]{1,300}",
    "Lower-case letters": "[a-zäöüß]+( [a-zäöüß]+)*",
}

NAMES = ["Tom", "Alice", "Berlin", "Nakamura", "Zurich"]


def with_terms(model: str = T5, **options: Any) -> Translate:
    """Translates pairs of a line and its terms. The automata are built in the timed part."""
    from wfstdec import Decoder

    if model == T5:
        options |= T5_OPTIONS
    decoder = Decoder(model, device=device(), **options)

    def translate(pairs: list[Any]) -> list[str]:
        lines, terms = zip(*pairs, strict=True)
        return [r.text for r in decoder.decode(lines, terms=terms if any(terms) else None)]

    return translate


def sampled_terms(references: list[str], count: int) -> list[list[str]]:
    """Draws up to `count` different words from each reference."""
    generator = random.Random(count)
    term_lists = []
    for reference in references:
        words = list(dict.fromkeys(re.findall(r"\b[^\W\d]{3,}\b", reference)))
        term_lists.append(generator.sample(words, min(count, len(words))))
    return term_lists


def holds(text: str, term: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(term)}(?!\w)", text))


def holds_all(text: str, terms: list[str]) -> bool:
    return all(holds(text, term) for term in terms)


def has_a_term_after_its_end(text: str, terms: list[str], reference: str) -> bool:
    """Says whether a term is in an extra last sentence, of under four words."""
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
    """Measures the corpus's own terms, and then words drawn from the references."""
    stem = "multi30k/dev" if dev else "terminology/iate"
    sources, references = (read(data / f"{stem}.{side}", lines) for side in ("en", "de"))
    lists = {"None": [[] for _ in sources]}
    if not dev:
        lists["IATE"] = [line.split("\t") for line in read(data / f"{stem}.terms", lines)]
    lists |= {f"{count} a line": sampled_terms(references, count) for count in draw}
    jobs = [list(zip(sources, line_terms, strict=True)) for line_terms in lists.values()]
    runs = measure(partial(with_terms, threads=threads), jobs)
    print_header(
        "Terms", "Lines that hold them", "Without the constraint", "At the end", "BLEU", "× time"
    )
    for (name, line_terms), run in zip(lists.items(), runs, strict=True):
        held = sum(map(holds_all, run.outputs, line_terms))
        unaided = sum(map(holds_all, runs[0].outputs, line_terms))
        late = sum(map(has_a_term_after_its_end, run.outputs, line_terms, references))
        print_row(name, held, unaided, late, run.bleu(references), run.seconds / runs[0].seconds)


@main.command()
@device_option
@click.option("--data", required=True, type=Path, help="Holds terminology/ and multi30k/.")
@click.option("--lines", default=128)
@click.option("--threads", default=2)
def lists(data: Path, lines: int, threads: int) -> None:
    """Measures a glossary and a ban list of 10,000 entries."""
    from wfstdec import Decoder

    sources = read(data / "terminology/iate.en", lines)
    german = common_words(data, "de", 12_000)[2000:]
    entries = read(data / "terminology/iate.glossary.tsv")
    entries += [f"{word}x {word}\t{word}" for word in german[len(entries) :]]
    (free,) = measure(partial(ours, T5, threads=threads, **T5_OPTIONS), [sources])
    print_header("10,000 entries", "Seconds to load", "× time")
    with tempfile.TemporaryDirectory() as folder:
        for kind, rows in {"glossary": entries, "ban": german}.items():
            path = Path(folder) / kind
            path.write_text("\n".join(rows))
            start = time.perf_counter()
            Decoder(f"{kind}:{path},forced")
            seconds = time.perf_counter() - start
            (run,) = measure(
                partial(ours, f"{T5},{kind}:{path}", threads=threads, **T5_OPTIONS), [sources]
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
    """Measures patterns. Every line takes the same number of steps, so times compare steps."""
    sources = read(data / "multi30k/test.en", lines)
    keys = {"threads": threads, "min_length": steps - 1, "max_length": steps, **T5_OPTIONS}
    free = measure(partial(ours, T5, **keys), [sources], repeats)[0].seconds
    print_header("Pattern", "× time, first pass", "× time, best pass", "Lines that failed")
    for name, pattern in GRAMMARS.items():
        runs = measure(partial(ours, f"{T5},regex:{pattern}", **keys), [sources] * repeats)
        best = min(run.seconds for run in runs)
        print_row(name, runs[0].seconds / free, best / free, runs[0].outputs.count(""))


@main.command()
@device_option
@click.option("--data", required=True, type=Path, help="Holds enja/.")
@click.option("--threads", default=2)
def bundled(data: Path, threads: int) -> None:
    """Measures `demo-plain` under three words of each reference, a pattern, and unrelated names."""
    sources, references = (read(data / f"enja/test.{side}") for side in ("ja", "en"))
    names = [[NAMES[number % len(NAMES)]] for number in range(len(sources))]
    lists = [[[] for _ in sources], sampled_terms(references, 3), names]
    jobs = [list(zip(sources, line_terms, strict=True)) for line_terms in lists]
    free, three, named = measure(partial(with_terms, "nmt:demo-plain", threads=threads), jobs, 3)
    spec = r"nmt:demo-plain,regex:[a-z' ,]+ [.?!]"
    (pattern,) = measure(partial(ours, spec, threads=threads), [sources], 3)
    print_header("Constraint", "BLEU", "× time")
    for name, run in {"None": free, "Three terms": three, "A pattern": pattern}.items():
        print_row(name, run.bleu(references, "none"), run.seconds / free.seconds)
    glued = sum(
        name not in text.split() for text, (name,) in zip(named.outputs, names, strict=True)
    )
    print(f"\nNames that are glued to punctuation: {glued} of {len(names)}")


@main.command()
@click.option("--data", required=True, type=Path, help="Holds multi30k/.")
def masks(data: Path) -> None:
    """Times the making of a mask over GPT-2's vocabulary, at up to 300 states of each pattern."""
    import torch

    from wfstdec import Decoder
    from wfstdec.core.protocol import Source
    from wfstdec.fsts.runtime.marks import IN_TEXT
    from wfstdec.fsts.runtime.tabulating import table_of
    from wfstdec.predictors.regex import regex_source
    from wfstdec.predictors.text import token_lists
    from wfstdec.predictors.text.stand_ins import tokens_of
    from wfstdec.predictors.text.table_set import TableSet

    vocabulary = Decoder("hf:distilbert/distilgpt2", device="cpu")._system.vocabulary
    tokens = tokens_of(vocabulary, (), False, torch.device("cpu"))
    torch.set_num_threads(1)
    patterns = {
        "A date": r"\d{4}-\d{2}-\d{2}",
        "An e-mail address": r"[\w.+-]+@[\w-]+(\.[\w-]+)+",
        "`[a-zäöü ,.]+`": "[a-zäöü ,.]+",
        "`[^0-9]{0,300}`": "[^0-9]{0,300}",
        "One of 1,000 words": "|".join(common_words(data, "en", 1000)),
    }
    print_header("Pattern", "Median ms", "Slowest ms")
    for name, pattern in patterns.items():
        (automaton,) = regex_source(pattern, None, None).for_line(Source("", 0))
        table = table_of(automaton)
        if table:
            rows = TableSet([table], tokens, may_glue=False).rows
            states = range(min(301, len(table.targets)))
            jobs = [partial(rows.read, torch.tensor([[IN_TEXT, state]])) for state in states]
        else:
            # A finite language has no table, and its tokens are listed.
            nodes = [automaton.root().read(start)[0] for start in (b"man", b"", b"s", b"b", b"co")]
            jobs = [partial(token_lists.allowed, node, tokens.tries[0], True) for node in nodes]
        times = []
        for job in jobs:
            start = time.perf_counter()
            job()
            times.append(1000 * (time.perf_counter() - start))
        # The first pays for loading the kernel, or for building the trie.
        print_row(name, statistics.median(times[1:]), max(times[1:]))


@main.command()
@device_option
@click.option("--data", required=True, type=Path, help="Holds terminology/ and multi30k/.")
@click.option("--lines", default=200)
@click.option("--threads", default=2)
def scores(data: Path, lines: int, threads: int) -> None:
    """Measures `boost` with 20,000 phrases, and a German 4-gram model of Multi30k at weight 0.1."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from ngram_models import estimate_arpa

    stem = data / "terminology/iate"
    sources, references = (read(stem.with_suffix(side), lines) for side in (".en", ".de"))
    wanted = [line.split("\t") for line in read(stem.with_suffix(".terms"), lines)]
    phrases = set(itertools.chain.from_iterable(wanted))
    rare = common_words(data, "de", 15_000)[3000:]
    generator = random.Random(0)
    while len(phrases) < 20_000:
        phrases.add(" ".join(generator.sample(rare, generator.randint(1, 3))))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "boost").write_text("\n".join(phrases))
        estimate_arpa(read(data / "multi30k/train.de.gz"), Path(folder, "lm"))
        systems = {
            "None": (T5, [1]),
            "`boost`": (f"{T5},boost:{folder}/boost", [1, 1]),
            "`ngram`": (f"{T5},ngram:{folder}/lm", [1, 0.1]),
        }
        runs = {
            name: measure(
                partial(ours, spec, weights=weights, threads=threads, **T5_OPTIONS), [sources]
            )
            for name, (spec, weights) in systems.items()
        }
    print_header("Predictor", f"IATE terms held, of {sum(map(len, wanted))}", "BLEU", "× time")
    for name, (run,) in runs.items():
        held = 0
        for text, line_terms in zip(run.outputs, wanted, strict=True):
            held += sum(holds(text, term) for term in line_terms)
        print_row(name, held, run.bleu(references), run.seconds / runs["None"][0].seconds)


if __name__ == "__main__":
    main()
