"""Compares wfstdec with CTranslate2 and transformers: t5-small, English to German, beam 4."""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
from measuring import (
    Run,
    Translate,
    device,
    device_option,
    measure,
    ours,
    print_header,
    print_row,
    read,
)

MODEL = "google-t5/t5-small"
PREFIX = "translate English to German: "
MAX_LENGTH = 200
CORPORA = {"multi30k": "multi30k/test", "news": "terminology/iate"}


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
        ids = (list(map(tokenizer.token_to_id, result.hypotheses[0])) for result in results)
        return [tokenizer.decode(each) for each in ids]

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


def convert(folder: str) -> Translate:
    import transformers
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(MODEL).convert(folder, force=True)
    transformers.AutoTokenizer.from_pretrained(MODEL).backend_tokenizer.save(
        f"{folder}/tokenizer.json"
    )
    return list


def one_by_one(load: Callable[[], Translate]) -> Translate:
    """Each line waits for the answer to the last, as in an interactive program."""
    translate = load()
    return lambda lines: [translate([line])[0] for line in lines]


def wfstdec(dtype: str, threads: int) -> Callable[[], Translate]:
    settings = {"hf": {"prefix": PREFIX}}
    options = {"threads": threads, "max_length": MAX_LENGTH}
    return partial(ours, f"hf:{MODEL}", settings=settings, dtype=dtype, **options)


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


@click.command(help=__doc__)
@click.option("--data", required=True, type=Path, help="Holds multi30k/ and terminology/.")
@click.option("--lines", type=int, help="Only the first lines of each corpus.")
@click.option("--single-lines", default=50, help="Lines to translate one at a time.")
@click.option("--growth-lines", default=256, help="Lines to compare with ten times as many.")
@click.option("--dtypes", default="float32,bfloat16,int8", help="float32 must be among them.")
@click.option("--threads", default=2)
@click.option("--repeats", default=1, help="The best of this many times counts.")
@device_option
def main(
    data: Path,
    lines: int | None,
    single_lines: int,
    growth_lines: int,
    dtypes: str,
    threads: int,
    repeats: int,
) -> None:
    sources = [read(data / f"{stem}.en", lines) for stem in CORPORA.values()]
    references = [read(data / f"{stem}.de", lines) for stem in CORPORA.values()]
    few = [sources[0][:single_lines]]
    batched: dict[str, list[Run]] = {}
    single: dict[str, Run] = {}
    with tempfile.TemporaryDirectory() as folder:
        measure(partial(convert, folder), [[]])
        for dtype in dtypes.split(","):
            name = f"wfstdec {dtype}"
            batched[name] = measure(wfstdec(dtype, threads), sources, repeats)
            single[name] = measure(partial(one_by_one, wfstdec(dtype, threads)), few)[0]
            if dtype != "bfloat16":
                name, peer = f"CTranslate2 {dtype}", partial(ctranslate2, folder, dtype)
                layouts = (threads, 1, 32), (threads, 1, 64), (1, threads, 64)
                tried = [measure(partial(peer, *each), sources, repeats) for each in layouts]
                batched[name] = [max(runs, key=_speed) for runs in zip(*tried, strict=True)]
                alone = (measure(partial(peer, 1, each, 1), few)[0] for each in {1, threads})
                single[name] = max(alone, key=_speed)
    batched["generate"] = measure(partial(generate, threads, 32), sources)
    single["generate"] = measure(partial(generate, threads, 1), few)[0]

    for number, corpus in enumerate(CORPORA):
        runs = {name: each[number] for name, each in batched.items()}
        print_table(f"{corpus}, {len(sources[number])} lines", runs, references[number])
        outputs = runs["wfstdec float32"].outputs, runs["generate"].outputs
        print_differences(sources[number], *outputs, threads)
    print_table(f"One at a time, {len(few[0])} lines", single, references[0])

    many = read(data / "multi30k/train.en.gz", 10 * growth_lines)
    # Every tenth line, so that both jobs have lines of the same lengths.
    small, large = measure(wfstdec("float32", threads), [many[::10], many])
    print_header("Lines", "Seconds", "Peak MB", "× time")
    for run in (small, large):
        print_row(len(run.outputs), run.seconds, round(run.megabytes), run.seconds / small.seconds)


def _speed(run: Run) -> float:
    return run.speed


if __name__ == "__main__":
    main()
