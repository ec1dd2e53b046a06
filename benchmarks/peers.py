"""Compares wfstdec with CTranslate2 and transformers: t5-small, English to German, beam 4."""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
from measuring import (
    Run,
    Translate,
    device,
    device_option,
    in_own_process,
    measure,
    ours,
    print_header,
    print_row,
    read,
)

MODEL = "google-t5/t5-small"
PREFIX = "translate English to German: "
T5 = f"hf:{MODEL}"
T5_OPTIONS = {"settings": {"hf": {"prefix": PREFIX}}}
MAX_LENGTH = 200
CORPORA = {"multi30k": "multi30k/test", "news": "terminology/iate"}
# A layout is tried on enough lines to fill the largest batch twice.
_TRIAL_LINES = 128
_SINGLE_TRIAL_LINES = 10


class Layout(NamedTuple):
    """How CTranslate2 uses the cores."""

    workers: int
    threads: int
    batch: int


def ctranslate2(folder: str, dtype: str, workers: int, threads: int, batch: int) -> Translate:
    # Its converters import these if they can, and they would count as its memory.
    sys.modules.update(dict.fromkeys(["torch", "transformers"]))
    import ctranslate2
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    kind, _, index = device().partition(":")
    translator = ctranslate2.Translator(
        folder,
        kind,
        device_index=int(index or 0),
        compute_type=dtype,
        inter_threads=workers,
        intra_threads=threads,
    )

    def translate(lines: list[str]) -> list[str]:
        sources = [tokenizer.encode(PREFIX + line).tokens for line in lines]
        results = translator.translate_batch(
            sources, beam_size=4, max_batch_size=batch, max_decoding_length=MAX_LENGTH
        )
        outputs = (list(map(tokenizer.token_to_id, result.hypotheses[0])) for result in results)
        return [tokenizer.decode(ids) for ids in outputs]

    return translate


def generate(threads: int, batch: int, may_write_unknown: bool = True) -> Translate:
    import torch
    import transformers

    torch.set_num_threads(threads)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL).to(device())
    if not may_write_unknown:
        model.generation_config.suppress_tokens = [tokenizer.unk_token_id]

    def translate(lines: list[str]) -> list[str]:
        order = sorted(range(len(lines)), key=lambda index: len(tokenizer.tokenize(lines[index])))
        outputs: dict[int, str] = {}
        for start in range(0, len(order), batch):
            part = order[start : start + batch]
            inputs = tokenizer([PREFIX + lines[i] for i in part], padding=True, return_tensors="pt")
            ids = model.generate(**inputs.to(device()), num_beams=4, max_new_tokens=MAX_LENGTH)
            texts = tokenizer.batch_decode(
                ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            outputs |= zip(part, texts, strict=True)
        return [outputs[index] for index in range(len(lines))]

    return translate


def convert(folder: str) -> None:
    """Writes CTranslate2's copy of the model, and its tokenizer."""
    import transformers
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(MODEL).convert(folder, force=True)
    transformers.AutoTokenizer.from_pretrained(MODEL).backend_tokenizer.save(
        f"{folder}/tokenizer.json"
    )


def one_by_one(load: Callable[[], Translate]) -> Translate:
    """Each line waits for the answer to the last, as in an interactive program."""
    translate = load()
    return lambda lines: [translate([line])[0] for line in lines]


def wfstdec(dtype: str, threads: int) -> Callable[[], Translate]:
    return partial(ours, T5, dtype=dtype, threads=threads, max_length=MAX_LENGTH, **T5_OPTIONS)


def fastest_layout(
    peer: Callable[..., Translate], layouts: list[Layout], trial: list[str]
) -> Callable[[], Translate]:
    speeds = {layout: measure(partial(peer, *layout), [trial])[0].speed for layout in layouts}
    for layout, speed in speeds.items():
        print(f"  {layout}: {speed:.2f} lines/s", flush=True)
    return partial(peer, *max(speeds, key=speeds.__getitem__))


def middle_lines(lines: list[str], count: int) -> list[str]:
    """Returns lines of nearly one length, as a long job's batches have, to favour no batch size."""
    start = max(len(lines) - count, 0) // 2
    return sorted(lines, key=len)[start : start + count]


def in_turn(
    systems: dict[str, Callable[[], Translate]], lines: list[str], repeats: int
) -> dict[str, Run]:
    """Returns each system's best run. They take turns, so that a slow spell hits them all."""
    runs = defaultdict(list)
    for _ in range(repeats):
        for name, load in systems.items():
            runs[name] += measure(load, [lines])
    return {name: min(runs[name], key=lambda run: run.seconds) for name in runs}


def compare(
    folder: str,
    lines: list[str],
    dtypes: list[str],
    threads: int,
    repeats: int,
    with_generate: bool,
    is_batched: bool,
) -> dict[str, Run]:
    if is_batched:
        layouts = [Layout(threads, 1, batch) for batch in (16, 32, 64)] + [Layout(1, threads, 64)]
        trial = middle_lines(lines, _TRIAL_LINES)
    else:
        layouts = [Layout(1, count, 1) for count in sorted({1, threads})]
        trial = middle_lines(lines, _SINGLE_TRIAL_LINES)
    runs = {}
    for dtype in dtypes:
        systems = {f"wfstdec {dtype}": wfstdec(dtype, threads)}
        if dtype != "bfloat16":
            print(f"\nCTranslate2 {dtype}, on {len(trial)} lines of middling length:")
            peer = partial(ctranslate2, folder, dtype)
            systems[f"CTranslate2 {dtype}"] = fastest_layout(peer, layouts, trial)
        if not is_batched:
            systems = {name: partial(one_by_one, load) for name, load in systems.items()}
        runs |= in_turn(systems, lines, repeats)
    if with_generate:
        (runs["generate"],) = measure(partial(generate, threads, 32 if is_batched else 1), [lines])
    return runs


def print_table(title: str, runs: dict[str, Run], references: list[str]) -> None:
    peers = [name for name in runs if not name.startswith("wfstdec")]
    print_header(title, "Lines/s", "BLEU", "Peak MB", *(f"× {peer}" for peer in peers))
    for name, run in runs.items():
        ratios = (run.speed / runs[peer].speed for peer in peers)
        print_row(name, run.speed, run.bleu(references), round(run.megabytes), *ratios)


def print_differences(sources: list[str], mine: list[str], theirs: list[str], threads: int) -> None:
    """wfstdec never writes the unknown token, so lines that differ are generated without it too."""
    different = [index for index, text in enumerate(mine) if text != theirs[index]]
    print(f"\nIdentical to generate: {1 - len(different) / len(mine):.1%}")
    (again,) = measure(partial(generate, threads, 32, False), [[sources[i] for i in different]])
    left = [(i, text) for i, text in zip(different, again.outputs, strict=True) if text != mine[i]]
    print(f"With <unk> suppressed, {len(left)} of those {len(different)} lines still differ")
    for index, text in left:
        print(f"  line {index + 1}\n    wfstdec:  {mine[index]}\n    generate: {text}")


def print_growth(many: list[str], dtype: str, threads: int) -> None:
    # The small job takes every tenth line, so that both jobs have lines of the same lengths.
    small, large = measure(wfstdec(dtype, threads), [many[::10], many])
    print_header(f"Lines, {dtype}", "Seconds", "Peak MB", "× time", "× peak")
    for run in (small, large):
        ratios = run.seconds / small.seconds, run.megabytes / small.megabytes
        print_row(len(run.outputs), run.seconds, round(run.megabytes), *ratios)


@click.command(help=__doc__)
@click.option("--data", required=True, type=Path, help="Holds multi30k/ and terminology/.")
@click.option("--lines", type=int, help="Only the first lines of each corpus. 0 skips them.")
@click.option("--single-lines", default=50, help="Lines to translate one at a time, or 0.")
@click.option("--growth-lines", default=256, help="Lines to compare with ten times as many, or 0.")
@click.option("--dtypes", default="float32,bfloat16,int8", help="Growth is measured in the first.")
@click.option("--threads", default=2)
@click.option("--repeats", default=1, help="The best of this many times counts.")
@click.option("--generate/--no-generate", "with_generate", default=True, help="It is the slowest.")
@device_option
def main(
    data: Path,
    lines: int | None,
    single_lines: int,
    growth_lines: int,
    dtypes: str,
    threads: int,
    repeats: int,
    with_generate: bool,
) -> None:
    precisions = dtypes.split(",")
    settings = precisions, threads, repeats, with_generate
    with tempfile.TemporaryDirectory() as folder:
        in_own_process(convert, folder)
        corpora = {} if lines == 0 else CORPORA
        for corpus, stem in corpora.items():
            sources = read(data / f"{stem}.en", lines)
            runs = compare(folder, sources, *settings, is_batched=True)
            print_table(f"{corpus}, {len(sources)} lines", runs, read(data / f"{stem}.de"))
            if with_generate and "float32" in precisions:
                outputs = runs["wfstdec float32"].outputs, runs["generate"].outputs
                print_differences(sources, *outputs, threads)
        if single_lines:
            stem = CORPORA["multi30k"]
            sources = read(data / f"{stem}.en", single_lines)
            runs = compare(folder, sources, *settings, is_batched=False)
            print_table(f"One at a time, {len(sources)} lines", runs, read(data / f"{stem}.de"))
    if growth_lines:
        print_growth(read(data / "multi30k/train.en.gz", 10 * growth_lines), precisions[0], threads)


if __name__ == "__main__":
    main()
