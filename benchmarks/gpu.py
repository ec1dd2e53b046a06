"""Compares wfstdec with CTranslate2 and transformers on one device, then times the ensembles.

The model is OPUS-MT, English to German, at beam 4: in float16 on a GPU, and float32 on a CPU.
Times run from text to text, and leave out loading.
"""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
from demo import PLAIN, SYNTAX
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

BEAM = 4
ENSEMBLES = {
    "Plain": PLAIN,
    "Syntax": SYNTAX,
    "Syntax outside": f"{SYNTAX},{PLAIN}",
    "Syntax inside": f"{PLAIN},{SYNTAX}",
}


@dataclass(frozen=True)
class Setting:
    """What every system is given."""

    model: str
    converted: str  # the folder of CTranslate2's copy
    dtype: str
    threads: int
    max_length: int


def wfstdec(setting: Setting, batch: int) -> Translate:
    return ours(
        f"hf:{setting.model}",
        beam=BEAM,
        batch_size=batch,
        dtype=setting.dtype,
        threads=setting.threads,
        max_length=setting.max_length,
    )


def ctranslate2(setting: Setting, batch: int) -> Translate:
    import ctranslate2
    from sentencepiece import SentencePieceProcessor

    source_subwords = SentencePieceProcessor(f"{setting.converted}/source.spm")
    target_subwords = SentencePieceProcessor(f"{setting.converted}/target.spm")
    kind, _, index = device().partition(":")
    translator = ctranslate2.Translator(
        setting.converted,
        kind,
        device_index=int(index or 0),
        compute_type=setting.dtype,
        intra_threads=setting.threads,
    )

    def translate(lines: list[str]) -> list[str]:
        sources = [[*pieces, "</s>"] for pieces in source_subwords.encode(lines, out_type=str)]
        results = translator.translate_batch(
            sources, beam_size=BEAM, max_batch_size=batch, max_decoding_length=setting.max_length
        )
        return [target_subwords.decode_pieces(result.hypotheses[0]) for result in results]

    return translate


def generate(setting: Setting, batch: int) -> Translate:
    import torch
    import transformers

    torch.set_num_threads(setting.threads)
    tokenizer = transformers.AutoTokenizer.from_pretrained(setting.model)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(setting.model, dtype=setting.dtype)
    model.to(device())

    def translate(lines: list[str]) -> list[str]:
        sources = tokenizer(lines)["input_ids"]
        # The other two systems also make their batches of lines of similar length.
        order = sorted(range(len(lines)), key=lambda number: len(sources[number]))
        outputs: dict[int, str] = {}
        for start in range(0, len(order), batch):
            numbers = order[start : start + batch]
            inputs = tokenizer.pad({"input_ids": [sources[number] for number in numbers]})
            inputs = inputs.convert_to_tensors("pt").to(device())
            ids = model.generate(**inputs, num_beams=BEAM, max_length=setting.max_length + 1)
            texts = tokenizer.batch_decode(ids.tolist(), skip_special_tokens=True)
            outputs.update(zip(numbers, texts, strict=True))
        return [outputs[number] for number in range(len(lines))]

    return translate


PEERS = {"CTranslate2": ctranslate2, "transformers": generate}


def convert(setting: Setting) -> None:
    import transformers
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(setting.model).convert(setting.converted, force=True)
    transformers.AutoTokenizer.from_pretrained(setting.model).save_pretrained(setting.converted)


def train(multi30k: Path, folder: Path, updates: int) -> None:
    import marian

    marian.train(multi30k, folder, updates, device())


def device_name() -> str:
    import torch

    name = torch.cuda.get_device_name(device()) if device().startswith("cuda") else device()
    return f"{name}, torch {torch.__version__}"


def held_out(folder: Path, language: str) -> list[str]:
    """Joins the test and dev sets, since one alone would fill few of the largest batches."""
    return read(folder / f"test.{language}") + read(folder / f"dev.{language}")


def print_comparison(title: str, runs: dict[str, Run], references: list[str]) -> None:
    """Words a line and equal lines show whether the systems did the same work."""
    baseline = runs["wfstdec"]
    print_header(title, "Lines/s", "wfstdec's speed / this", "BLEU", "Words a line", "Same lines")
    for name, run in runs.items():
        count = len(run.outputs)
        words = sum(len(text.split()) for text in run.outputs) / count
        same = sum(a == b for a, b in zip(run.outputs, baseline.outputs, strict=True)) / count
        ratio = baseline.speed / run.speed
        print_row(name, run.speed, ratio, run.bleu(references), words, f"{same:.1%}")


@click.command(help=__doc__)
@click.option(
    "--data",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Holds multi30k/ and enja/.",
)
@click.option("--model", default="Helsinki-NLP/opus-mt-en-de", help="A Marian name or folder.")
@click.option(
    "--train",
    "trained",
    type=click.Path(file_okay=False, path_type=Path),
    help="Use a model of that shape in this folder instead, and train it if it is not there.",
)
@click.option("--updates", default=4000, type=click.IntRange(1), help="Updates for --train.")
@click.option("--batch", "batches", multiple=True, default=[1, 64, 512], type=click.IntRange(1))
@click.option("--without", multiple=True, type=click.Choice([*PEERS, "ensembles"]))
@click.option("--lines", type=click.IntRange(1), help="Only the first lines of each corpus.")
@click.option("--single-lines", default=100, type=click.IntRange(1), help="Lines at batch 1.")
@click.option("--max-length", default=128, help="The most tokens in an output of OPUS-MT.")
@click.option("--threads", default=2)
@click.option("--repeats", default=3, type=click.IntRange(1), help="The best time counts.")
@device_option
def main(
    data: Path,
    model: str,
    trained: Path | None,
    updates: int,
    batches: tuple[int, ...],
    without: tuple[str, ...],
    lines: int | None,
    single_lines: int,
    max_length: int,
    threads: int,
    repeats: int,
) -> None:
    def timed(load: Callable[[], Translate], sources: list[str], batch: int) -> Run:
        return measure(load, [sources[:single_lines] if batch == 1 else sources], repeats)[0]

    sources = held_out(data / "multi30k", "en")[:lines]
    references = held_out(data / "multi30k", "de")
    # This process must hold none of the GPU's memory while the systems are measured.
    if trained:
        model = str(trained)
        if not (trained / "model.safetensors").exists():
            in_own_process(train, data / "multi30k", trained, updates)
    dtype = "float32" if device() == "cpu" else "float16"
    print(f"{in_own_process(device_name)}, {dtype}, {model}")

    systems = {"wfstdec": wfstdec} | {name: PEERS[name] for name in PEERS if name not in without}
    with tempfile.TemporaryDirectory() as converted:
        setting = Setting(model, converted, dtype, threads, max_length)
        if "CTranslate2" in systems:
            in_own_process(convert, setting)
        for batch in batches:
            loads = {name: partial(load, setting, batch) for name, load in systems.items()}
            runs = {name: timed(load, sources, batch) for name, load in loads.items()}
            title = f"Batch {batch}, {len(runs['wfstdec'].outputs)} lines"
            print_comparison(title, runs, references)

    if "ensembles" in without:
        return
    sources = held_out(data / "enja", "ja")[:lines]
    references = held_out(data / "enja", "en")
    for batch in batches:
        options = {"batch_size": batch, "dtype": dtype, "threads": threads}
        loads = {name: partial(ours, specs, **options) for name, specs in ENSEMBLES.items()}
        runs = {name: timed(load, sources, batch) for name, load in loads.items()}
        both = runs["Plain"].seconds + runs["Syntax"].seconds
        title = f"Bundled models, batch {batch}, {len(runs['Plain'].outputs)} lines"
        print_header(title, "Lines/s", "BLEU", "Time / both alone")
        for name, run in runs.items():
            print_row(name, run.speed, run.bleu(references, "none"), run.seconds / both)


if __name__ == "__main__":
    main()
