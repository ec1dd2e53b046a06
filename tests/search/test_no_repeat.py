"""`--no-repeat-ngram`."""

import pytest

from wfstdec import Decoder

LOOPING = ["雨、大雨、小雨、豪雨", "犬と犬と犬と犬と犬と猫", "彼は医者です。"]


def repeats(hypothesis, size, name="nmt"):
    tokens = hypothesis.predictors[name].tokens
    ngrams = list(zip(*(tokens[at:] for at in range(size)), strict=False))
    return len(set(ngrams)) < len(ngrams)


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize(
    ("predictors", "options", "given"),
    [
        ("nmt:demo-plain", {}, {}),
        ("nmt:demo-plain", {"search": "exact", "max_nodes": 300, "min_length": 8}, {}),
        ("nmt:demo-plain,nmt:demo-derivation", {"min_length": 12}, {}),
        ("nmt:demo-plain", {"min_length": 12}, {"terms": [["Tom"]] * 3}),
    ],
)
@pytest.mark.slow
def test_no_output_repeats(predictors, options, given, size):
    decoder = Decoder(predictors, no_repeat_ngram=size, nbest=2, **options)
    for result in decoder.decode(LOOPING, **given):
        assert result.hypotheses and not any(repeats(hyp, size) for hyp in result.hypotheses)
        assert set(result.hypotheses[0].predictors) <= {"nmt", "nmt2", "terms"}


def test_the_model_does_repeat_without_it():
    assert repeats(Decoder("nmt:demo-plain").decode(LOOPING)[0].hypotheses[0], 2)


def test_a_list_loses_the_entries_that_repeat():
    entries = [[("rain rain rain", 0), ("rain and rain", -30)]]
    assert (
        Decoder("nbest", no_repeat_ngram=2).decode(None, nbest=entries)[0].text == "rain and rain"
    )


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_results_are_those_of_transformers(size):
    transformers = pytest.importorskip("transformers")
    name, prefix = "google-t5/t5-small", "translate English to German: "
    lines = ["The dog and the dog and the dog saw the dog.", "No, no, no, no, no, no, no!"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    decoder = Decoder(f"hf:{name}", settings={"hf": {"prefix": prefix}}, no_repeat_ngram=size)
    for line, result in zip(lines, decoder.decode(lines), strict=True):
        inputs = tokenizer(prefix + line, return_tensors="pt")
        ids = model.generate(**inputs, num_beams=4, no_repeat_ngram_size=size, max_new_tokens=60)
        assert (
            result.hypotheses[0].predictors["hf"].tokens
            == tokenizer.convert_ids_to_tokens(ids[0])[1:-1]
        )
