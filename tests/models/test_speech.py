"""Whisper, on synthetic speech."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import transformers

from wfstdec import Decoder, WfstdecError

pytestmark = pytest.mark.slow

MODEL = "openai/whisper-tiny"
CLIPS = Path(__file__).parents[2] / "examples" / "speech"
WEATHER = str(CLIPS / "weather.ogg")
NAME = str(CLIPS / "name.ogg")


@pytest.fixture(scope="module")
def decoder():
    return Decoder(f"hf:{MODEL}")


@pytest.mark.parametrize("keys", [{}, {"source_lang": "German", "target_lang": "en"}])
def test_the_text_is_that_of_transformers(decoder, keys):
    processor = transformers.AutoProcessor.from_pretrained(MODEL)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(MODEL)
    clips = [soxr.resample(*soundfile.read(path), 16000) for path in (WEATHER, NAME)]
    features = processor(clips, sampling_rate=16000, return_tensors="pt").input_features
    task = {"language": "de", "task": "translate"} if keys else {}
    wanted = processor.batch_decode(model.generate(features, num_beams=4, **task), True)
    results = decoder.replace(settings={"hf": keys}).decode([WEATHER, NAME])
    assert [result.text for result in results] == [text.strip() for text in wanted]


def test_text_predictors_steer_it(decoder):
    (free,) = decoder.decode([NAME])
    assert "Catrin Mayer" not in free.text
    (boosted,) = decoder.decode([NAME], boost=[{"Catrin Mayer": 12, "Ann Smith": 12}])
    assert boosted.text == "Please send the report to Catrin Mayer."
    (lower,) = decoder.decode([WEATHER], regex=["[a-z ]+"])
    assert lower.text == "the weather will be fine tomorrow"


def test_a_language_model_joins_it():
    decoder = Decoder(f"hf:{MODEL},hf:distilbert/distilgpt2", weights=[1, 0.1], token_scores=True)
    (hypothesis,) = decoder.decode([WEATHER])[0].hypotheses
    assert hypothesis.text == "The weather will be fine tomorrow."
    for part in hypothesis.predictors.values():
        assert sum(part.token_scores) == pytest.approx(part.score, abs=1e-3)


def test_a_bad_file_fails_its_own_line(decoder, tmp_path):
    samples, rate = soundfile.read(WEATHER)
    soundfile.write(tmp_path / "stereo.wav", np.stack([samples, samples], 1), rate)
    soundfile.write(tmp_path / "long.flac", np.zeros(31 * 8000), 8000)
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 8000)
    (tmp_path / "text.wav").write_text("no sound")
    names = "missing.wav", "long.flac", "stereo.wav", "text.wav", "empty.wav"
    missing, long, stereo, text, empty = decoder.decode([str(tmp_path / name) for name in names])
    assert stereo.text == "The weather will be fine tomorrow."
    assert "cannot read" in missing.error and "missing.wav" in missing.error
    assert "lasts 31.0 s, and the model hears 30 s" in long.error
    assert "as audio" in text.error and "no sound" in empty.error


def test_damaged_files_fail_their_lines_when_none_is_sound(decoder, tmp_path):
    cut = tmp_path / "cut.flac"
    soundfile.write(cut, *soundfile.read(WEATHER))
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    soundfile.write(tmp_path / "nan.wav", np.full(800, np.nan), 8000, "FLOAT")
    (tmp_path / "a.raw").write_bytes(bytes(800))
    names = "cut.flac", "nan.wav", "a.raw"
    results = decoder.decode([str(tmp_path / name) for name in names])
    assert all(name in result.error for name, result in zip(names, results, strict=True))


def test_a_glossary_is_not_matched_against_the_name_of_a_file(decoder):
    with pytest.raises(WfstdecError, match="glossary reads the source's text"):
        decoder.decode([str(WEATHER)], glossary=[{"weather": "Wetter"}])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"settings": {"hf": {"target_lang": "de"}}}, "or English"),
        ({"settings": {"hf": {"source_lang": "zu"}}}, "does not know"),
        ({"alignment": True}, "reads the source's text"),
        ({"split_sentences": "en"}, "leave out --split-sentences"),
    ],
)
def test_what_speech_cannot_do_is_refused(decoder, changes, message):
    with pytest.raises(WfstdecError, match=message):
        decoder.replace(**changes)
