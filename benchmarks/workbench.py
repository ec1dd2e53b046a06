"""Measures sweeps, sampling, MBR, and a prompted language model."""

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import click
import sacrebleu
from measuring import (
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
from peers import MAX_LENGTH, PREFIX, T5, T5_OPTIONS, convert

LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLM_LENGTH = 48
SAMPLES = 32
MBR_SYSTEMS: dict[str, dict[str, Any]] = {
    "Beam 4": {},
    "Beam 16": {"beam": 16},
    "MBR over beam 16": {"beam": 16, "select": "mbr"},
    "MBR over 64 samples": {"search": "sample", "samples": 64, "select": "mbr"},
}

data_option = click.option("--data", required=True, type=Path, help="Holds enja/ and multi30k/.")
threads_option = click.option("--threads", default=2)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@device_option
@data_option
def sweep(data: Path) -> None:
    """Makes twelve decoders by `replace`, and compares each with one loaded afresh."""
    from wfstdec import Decoder

    lines = read(data / "multi30k/test.en", 8)
    start = time.perf_counter()
    first = Decoder(f"{T5},wc", device=device(), **T5_OPTIONS)
    print(f"Loading: {time.perf_counter() - start:.2f} s")
    times = []
    equal = 0
    searches = [(1, PREFIX), (4, PREFIX), (8, PREFIX), (4, "translate English to French: ")]
    for beam, prefix in searches:
        for weight in (-0.5, 0, 0.5):
            changes = {"beam": beam, "weights": [1, weight], "settings": {"hf": {"prefix": prefix}}}
            start = time.perf_counter()
            replaced = first.replace(**changes)
            times.append(1000 * (time.perf_counter() - start))
            fresh = Decoder(f"{T5},wc", device=device(), **changes)
            equal += replaced.decode(lines) == fresh.decode(lines)
    print(f"The slowest replace: {max(times):.1f} ms. Equal results: {equal} of {len(times)}")


def sampling_peer(folder: str, workers: int, threads: int, batch: int) -> Translate:
    import ctranslate2
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
    translator = ctranslate2.Translator(
        folder, device().partition(":")[0], inter_threads=workers, intra_threads=threads
    )

    def translate(lines: list[str]) -> list[Any]:
        results = translator.translate_batch(
            [tokenizer.encode(PREFIX + line).tokens for line in lines],
            beam_size=1,
            sampling_topk=0,
            num_hypotheses=SAMPLES,
            max_batch_size=batch,
            max_decoding_length=MAX_LENGTH,
        )
        return [result.hypotheses for result in results]

    return translate


@main.command()
@device_option
@data_option
@threads_option
@click.option("--lines", default=32)
def sampling(data: Path, threads: int, lines: int) -> None:
    """Draws 32 samples a line with t5-small, from the whole distribution."""
    sources = read(data / "multi30k/test.en", lines)
    options = {"search": "sample", "nbest": SAMPLES, "max_length": MAX_LENGTH, "threads": threads}
    print_header("System", "Lines/s")
    print_row("wfstdec", measure(partial(ours, T5, **options, **T5_OPTIONS), [sources])[0].speed)
    with tempfile.TemporaryDirectory() as folder:
        in_own_process(convert, folder)
        for layout in [(threads, 1, 4), (1, threads, 16)]:
            (run,) = measure(partial(sampling_peer, folder, *layout), [sources])
            print_row("CTranslate2, {} × {} threads, batches of {}".format(*layout), run.speed)


@main.command()
@device_option
@data_option
@threads_option
@click.option("--split", default="test")
def mbr(data: Path, threads: int, split: str) -> None:
    """Compares MBR with beam search on `demo-plain`, with settings that were chosen on dev."""
    sources, references = (read(data / f"enja/{split}.{side}") for side in ("ja", "en"))
    print_header("Search", "chrF", "BLEU", "Seconds")
    for name, options in MBR_SYSTEMS.items():
        (run,) = measure(partial(ours, "nmt:demo-plain", threads=threads, **options), [sources])
        chrf = sacrebleu.corpus_chrf(run.outputs, [references]).score
        print_row(name, chrf, run.bleu(references, "none"), run.seconds)


def llm_generate(prompt: str, threads: int, batch: int) -> Translate:
    import torch
    import transformers

    torch.set_num_threads(threads)
    tokenizer = transformers.AutoTokenizer.from_pretrained(LLM, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(LLM, dtype=torch.float32).to(device())
    ends = line_ends(tokenizer)

    def translate(lines: list[str]) -> list[str]:
        outputs = []
        for start in range(0, len(lines), batch):
            prompts = [prompt.format(source=line) for line in lines[start : start + batch]]
            inputs = tokenizer(prompts, padding=True, return_tensors="pt").to(device())
            ids = model.generate(
                **inputs, num_beams=4, max_new_tokens=LLM_LENGTH, eos_token_id=ends
            )
            outputs += tokenizer.batch_decode(ids[:, inputs.input_ids.shape[1] :], True)
        return list(map(first_line, outputs))

    return translate


def llm_ctranslate2(folder: str, prompt: str, threads: int, batch: int) -> Translate:
    """Its `static_prompt` keeps the examples' keys and values, as wfstdec does."""
    import ctranslate2
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(LLM)
    generator = ctranslate2.Generator(folder, device().partition(":")[0], intra_threads=threads)
    examples, _, last = prompt.rpartition("German:")
    ends = line_ends(tokenizer)

    def translate(lines: list[str]) -> list[str]:
        results = generator.generate_batch(
            [tokenizer.tokenize("German:" + last.format(source=line)) for line in lines],
            static_prompt=tokenizer.tokenize(examples),
            include_prompt_in_result=False,
            beam_size=4,
            max_batch_size=batch,
            max_length=LLM_LENGTH,
            end_token=ends,
        )
        return [first_line(tokenizer.decode(result.sequences_ids[0])) for result in results]

    return translate


def convert_llm(folder: str) -> None:
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(LLM).convert(folder, force=True, quantization="float32")


def line_ends(tokenizer: Any) -> list[int]:
    """Returns the tokens that end a translation."""
    texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    return [tokenizer.eos_token_id, *(token for token, text in enumerate(texts) if "\n" in text)]


def first_line(text: str) -> str:
    return " ".join(text.partition("\n")[0].split())


@main.command()
@device_option
@data_option
@threads_option
@click.option("--lines", default=50)
def llm(data: Path, threads: int, lines: int) -> None:
    """Translates German to English with SmolLM2 at beam 4, with five examples in its prompt."""
    examples = zip(*(read(data / f"multi30k/dev.{side}", 5) for side in ("de", "en")), strict=True)
    prompt = "".join(f"German: {source}\nEnglish: {target}\n" for source, target in examples)
    prompt += "German: {source}\nEnglish:"
    sources = read(data / "multi30k/test.de", lines)
    options = {"settings": {"hf": {"prompt": prompt}}, "max_length": LLM_LENGTH, "threads": threads}
    with tempfile.TemporaryDirectory() as folder:
        in_own_process(convert_llm, folder)
        systems = {
            "`generate`": partial(llm_generate, prompt, threads, 8),
            "wfstdec": partial(ours, f"hf:{LLM}", **options),
            "CTranslate2": partial(llm_ctranslate2, folder, prompt, threads, 16),
        }
        runs = {name: measure(load, [sources])[0] for name, load in systems.items()}
    print_header("System", "Lines/s", "Peak MB", "Outputs equal to `generate`'s")
    for name, run in runs.items():
        equal = sum(map(str.__eq__, run.outputs, runs["`generate`"].outputs))
        print_row(name, run.speed, round(run.megabytes), equal)
    for theirs, mine in zip(runs["`generate`"].outputs, runs["wfstdec"].outputs, strict=True):
        if theirs != mine:
            print(f"\n{theirs}\n{mine}")


if __name__ == "__main__":
    main()
