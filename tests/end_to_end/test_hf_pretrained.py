"""`hf` on real checkpoints, which are downloaded from the Hugging Face Hub."""

import json

import pytest
from checkpoints import own_score, transformers

from wfstdec import Decoder

pytestmark = pytest.mark.slow

T5, GPT2, SMOL = (
    "google-t5/t5-small",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)
PREFIX = "translate English to German: "
LINES = ["The house is small.", "Two men are fishing on a frozen lake.", "It costs 5 € (or less)!"]


def reference(name):
    auto = transformers.AutoModelForSeq2SeqLM if name == T5 else transformers.AutoModelForCausalLM
    try:
        return auto.from_pretrained(
            name, dtype="float32"
        ), transformers.AutoTokenizer.from_pretrained(name)
    except OSError:
        pytest.skip(f"cannot download {name}")


def test_t5_gives_what_generate_gives():
    model, tokenizer = reference(T5)
    inputs = tokenizer([PREFIX + line for line in LINES], padding=True, return_tensors="pt")
    keys = {"return_dict_in_generate": True, "output_scores": True}
    expected = model.generate(**inputs, num_beams=4, num_return_sequences=2, max_length=50, **keys)

    settings = {"hf": {"source_lang": "en", "target_lang": "de"}}
    results = Decoder(f"hf:{T5}", settings=settings, nbest=2).decode(LINES)

    found = [hypothesis for result in results for hypothesis in result.hypotheses]
    texts = tokenizer.batch_decode(expected.sequences, skip_special_tokens=True)
    assert [hypothesis.text for hypothesis in found] == texts
    assert [h.score for h in found] == pytest.approx(expected.sequences_scores.tolist(), abs=1e-4)


def test_a_special_tokens_name_in_a_target_is_text():
    reference(T5)
    (result,) = Decoder(f"hf:{T5}").score(["a"], ["Eine </s> Katze"])
    assert "".join(result.hypotheses[0].predictors["hf"].tokens) == "▁Eine▁<unk>/s>▁Katze"


def test_gpt2_inside_t5_spells_the_output_with_its_own_score(run):
    model, tokenizer = reference(GPT2)
    command = ["decode", "--predictors", f"hf:{T5},hf:{GPT2}", "--predictor-weights", "1,0.1"]
    command += ["--set", f"hf.prefix={PREFIX}", "--format", "jsonl", "--nbest", 4]

    records = map(json.loads, run(*command, stdin="\n".join(LINES[::2])).stdout.splitlines())

    for record, word in zip(records, ["Haus", "€"], strict=True):
        texts = [hypothesis["text"] for hypothesis in record["hypotheses"]]
        assert word in texts[0]
        assert len(set(texts)) == len(texts) > 1
        for hypothesis in record["hypotheses"]:
            own, end = hypothesis["predictors"]["hf2"], tokenizer.eos_token_id
            ids = tokenizer.convert_tokens_to_ids(own["tokens"])
            assert tokenizer.decode(ids) == hypothesis["text"]
            assert own["score"] == pytest.approx(own_score(model, None, [end], ids, end), abs=2e-3)


def test_a_chat_model_translates_through_its_template():
    model, tokenizer = reference(SMOL)
    prefix, line = "Translate to French: ", "Thank you very much."
    decoder = Decoder(f"hf:{SMOL}", settings={"hf": {"prefix": prefix}}, search="greedy")

    (result,) = decoder.decode([line])

    chat = [{"role": "user", "content": prefix + line}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    start = inputs["input_ids"][0].tolist()
    *ids, end = model.generate(**inputs, max_new_tokens=25)[0, len(start) :].tolist()
    own = result.hypotheses[0].predictors["hf"]
    assert own.tokens == tokenizer.convert_ids_to_tokens(ids)
    assert own.score == pytest.approx(own_score(model, None, start, ids, end), abs=2e-3)
