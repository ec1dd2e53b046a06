"""Measures Whisper against transformers, and under `boost`, on speech that Piper synthesises.

Half of the clips are captions of Multi30k in which a rare name replaces "A man" or "A woman". The
names are a word list's capitalised words that Whisper's tokenizer splits into three or more pieces.
"""

import random
import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
from measuring import Translate, device, device_option, measure, ours, print_header, print_row, read
from rapidfuzz.distance import Levenshtein

MODEL = "openai/whisper-tiny"
VOICES = ["ljspeech/medium/en_US-ljspeech-medium", "john/medium/en_US-john-medium"]
NAMES = 1000
_PERSON = re.compile(r"^An? (\w+ )?(man|woman|person|boy|girl|lady|guy|child) (?=is |[a-z]+s )")


class Clip(NamedTuple):
    path: str
    text: str
    name: str | None


def rare_names(words: Path) -> list[str]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(MODEL)
    listed = [word for word in read(words) if re.fullmatch("[A-Z][a-z]{5,}", word)]
    rare = [w for w in listed if len(tokenizer.encode(f" {w}", add_special_tokens=False)) >= 3]
    return random.Random(0).sample(rare, NAMES)


def make_clips(captions: list[str], names: list[str], count: int, folder: Path) -> list[Clip]:
    """Synthesises `count` clips with a name and as many without, unless the folder has them."""
    import numpy as np
    import soundfile
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice

    voices = []
    for voice in VOICES:
        hf_hub_download("rhasspy/piper-voices", f"en/en_US/{voice}.onnx.json")
        weights = hf_hub_download("rhasspy/piper-voices", f"en/en_US/{voice}.onnx")
        voices.append(PiperVoice.load(weights))
    with_person = [caption for caption in captions if _PERSON.match(caption)][:count]
    texts = [(_PERSON.sub(f"{n} ", text), n) for text, n in zip(with_person, names, strict=False)]
    texts += [(text, None) for text in captions if text not in with_person][:count]
    folder.mkdir(parents=True, exist_ok=True)
    clips = []
    for number, (text, name) in enumerate(texts):
        path = folder / f"{number}.wav"
        if not path.exists():
            voice = voices[number % len(voices)]
            samples = np.concatenate([part.audio_float_array for part in voice.synthesize(text)])
            soundfile.write(path, samples, voice.config.sample_rate)
        clips.append(Clip(str(path), text, name))
    return clips


def generate(threads: int) -> Translate:
    import soundfile
    import soxr
    import torch
    import transformers

    torch.set_num_threads(threads)
    processor = transformers.AutoProcessor.from_pretrained(MODEL)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(MODEL).to(device())

    def transcribe(paths: list[str]) -> list[str]:
        texts = []
        for start in range(0, len(paths), 8):
            sounds = [soxr.resample(*soundfile.read(p), 16000) for p in paths[start : start + 8]]
            features = processor(sounds, sampling_rate=16000, return_tensors="pt").input_features
            ids = model.generate(features.to(device()), num_beams=4, language="en")
            texts += processor.batch_decode(ids, skip_special_tokens=True)
        return [text.strip() for text in texts]

    return transcribe


def words_of(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower())


def errors(clips: list[Clip], outputs: list[str]) -> tuple[int, float]:
    """Returns the number of names missed, and the other clips' WER without case or punctuation."""
    pairs = list(zip(clips, outputs, strict=True))
    missed = sum(c.name.lower() not in words_of(text) for c, text in pairs if c.name)
    plain = [(words_of(clip.text), words_of(text)) for clip, text in pairs if not clip.name]
    edits = sum(Levenshtein.distance(*pair) for pair in plain)
    return missed, 100 * edits / sum(len(wanted) for wanted, _ in plain)


@click.command(help=__doc__)
@device_option
@click.option("--data", required=True, type=Path, help="Holds multi30k/.")
@click.option("--clips", "folder", required=True, type=Path, help="The speech is kept here.")
@click.option("--words", default="/usr/share/dict/words", type=Path)
@click.option("--dev", is_flag=True, help="Use other captions and names, and leave out generate.")
@click.option("--count", default=100, help="Clips with a name, and clips without.")
@click.option("--reward", "rewards", multiple=True, type=float, default=[10])
@click.option("--threads", default=2)
def main(
    data: Path, folder: Path, words: Path, dev: bool, count: int, rewards: list[float], threads: int
) -> None:
    split = "dev" if dev else "test"
    names = rare_names(words)
    captions = read(data / f"multi30k/{split}.en")
    clips = make_clips(captions, names[::-1] if dev else names, count, folder / split)
    (folder / "names.txt").write_text("\n".join(names))
    paths = [clip.path for clip in clips]

    english = {"hf": {"source_lang": "en"}}
    systems = {} if dev else {"`generate`": partial(generate, threads)}
    systems["wfstdec"] = partial(ours, f"hf:{MODEL}", settings=english, threads=threads)
    for reward in rewards:
        keys = {"settings": english | {"boost": {"reward": reward}}, "threads": threads}
        spec = f"hf:{MODEL},boost:{folder}/names.txt"
        systems[f"With `boost`, reward {reward:g}"] = partial(ours, spec, **keys)
    print_header("System", "Clips/s", "Equal to the first", "Names missed", "WER without names")
    first = None
    for name, load in systems.items():
        (run,) = measure(load, [paths])
        if first is None:
            first = run.outputs
        equal = sum(map(str.__eq__, run.outputs, first))
        print_row(name, run.speed, equal, *errors(clips, run.outputs))


if __name__ == "__main__":
    main()
