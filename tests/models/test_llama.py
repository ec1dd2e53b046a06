"""Decoder-only models on the project's own network, against transformers."""

import pytest
import torch
import transformers

from wfstdec import Decoder
from wfstdec.models.inference import causal
from wfstdec.models.pretrained import native

pytestmark = pytest.mark.slow

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "English: Thank you.\nFrench: Merci.\nEnglish: {source}\nFrench:"
LINES = ["Good morning.", "The cat is black and the dog is white.", "I"]
LLAMA_3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SMALL = {
    "llama": {"tie_word_embeddings": False, "attention_bias": True, "head_dim": 16},
    "llama 3": {
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 100.0,
            **LLAMA_3,
            "original_max_position_embeddings": 16,
        }
    },
    "llama linear": {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0}},
    "qwen2": {"tie_word_embeddings": True},
    "mistral": {"sliding_window": None},
    "mistral with a window": {"sliding_window": 4},
}


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(SMOL)


def assert_scores_as(model, tokenizer, name, prompt=PROMPT):
    settings = {"hf": {"prompt": prompt, "stop": []}}
    decoder = Decoder(f"hf:{name}", settings=settings, max_length=6, nbest=2, token_scores=True)
    for line, result in zip(LINES, decoder.decode(LINES), strict=True):
        before = tokenizer(prompt.format(source=line))["input_ids"]
        for hypothesis in result.hypotheses:
            part = hypothesis.predictors["hf"]
            ids = [*tokenizer.convert_tokens_to_ids(part.tokens), tokenizer.eos_token_id]
            with torch.no_grad():
                logits = model(torch.tensor([before + ids])).logits[0, len(before) - 1 : -1]
            wanted = logits.log_softmax(1)[range(len(ids)), ids].tolist()
            assert part.token_scores == pytest.approx(wanted, abs=2e-3)
            assert part.score == pytest.approx(sum(wanted), abs=5e-3)


@pytest.mark.parametrize(("kind", "portable"), [*((kind, "0") for kind in SMALL), ("llama", "1")])
def test_small_models_of_each_family(tmp_path, tokenizer, kind, portable, monkeypatch):
    monkeypatch.setenv("WFSTDEC_PORTABLE", portable)
    sizes = {"hidden_size": 48, "intermediate_size": 40, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 6, "num_key_value_heads": 2, "vocab_size": len(tokenizer)}
    sizes["eos_token_id"] = tokenizer.eos_token_id
    config = transformers.AutoConfig.for_model(kind.split()[0], **sizes, **SMALL[kind])
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert native.Llama.suits(config) == ("window" not in kind)
    assert_scores_as(model, transformers.AutoTokenizer.from_pretrained(tmp_path), tmp_path)


def test_smollm(tokenizer):
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    assert_scores_as(model, tokenizer, SMOL)


def test_two_prompts_share_a_load_and_each_is_read_once(monkeypatch):
    loads = []
    lengths_read = []
    load = native.load
    prefill = causal._prefill

    def counted_load(*arguments):
        loads.append(arguments)
        return load(*arguments)

    def counted_prefill(network, prefix, suffixes):
        lengths_read.extend(len(suffix.tokens) for suffix in suffixes)
        return prefill(network, prefix, suffixes)

    monkeypatch.setattr(native, "load", counted_load)
    monkeypatch.setattr(causal, "_prefill", counted_prefill)
    settings = {"hf": {"prompt": PROMPT}, "hf2": {"prompt": PROMPT.replace("French", "English")}}
    decoder = Decoder(f"hf:{SMOL},hf:{SMOL}", weights=[1, -0.2], settings=settings, batch_size=1)
    (hypothesis,), _ = (result.hypotheses for result in decoder.decode(["Good morning.", "Yes."]))
    assert len(loads) == 1
    assert sum(length > 10 for length in lengths_read) == 2
    first, second = hypothesis.predictors.values()
    assert first.tokens == second.tokens
    total = first.score - 0.2 * second.score
    assert hypothesis.score == pytest.approx(total / (len(first.tokens) + 1), abs=1e-3)

    chat = decoder.replace(settings={"hf2": {"prompt": None, "prefix": "Translate to French: "}})
    assert len(loads) == 1 and len(chat._system.groups) == 1
