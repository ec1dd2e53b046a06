"""`hf` on small random checkpoints, against transformers."""

import json
import random
import sys

import checkpoints
import pytest
import torch
from checkpoints import GENERIC, NATIVE, TEXT, load, log_probabilities, own_score, transformers
from oracles import forced_score

from wfstdec import Decoder, Source, WfstdecError
from wfstdec.testing import check_predictor

pytestmark = pytest.mark.slow

LINES = TEXT[:3]


@pytest.fixture(scope="module")
def tokenizer():
    return checkpoints.tokenizer("bpe")


def best(folder, lines=LINES, max_length=6, **keys):
    """Returns the model's score and tokens for the best output of each line."""
    decoder = Decoder(f"hf:{folder}", settings={"hf": keys}, max_length=max_length)
    return [result.hypotheses[0].predictors["hf"] for result in decoder.decode(lines)]


@pytest.mark.parametrize(
    ("name", "portable"), [*((n, False) for n in NATIVE | GENERIC), ("t5", True), ("bart", True)]
)
def test_cached_steps_give_transformers_logits(
    tmp_path, tokenizer, name, portable, monkeypatch, caplog
):
    monkeypatch.setenv("WFSTDEC_PORTABLE", str(int(portable)))
    model = checkpoints.save(tmp_path, name, tokenizer)
    generator = random.Random(0)
    predictor = load(tmp_path, prompt="{source}", stop=[])
    scorer = predictor.start([Source(line) for line in LINES])
    # Each entry is a state, its source, and its output so far.
    known = [(state, line, []) for state, line in zip(scorer.roots.tolist(), LINES, strict=True)]

    def expected(line, ids):
        source = tokenizer(line)["input_ids"]
        start = [model.config.decoder_start_token_id] if model.config.is_encoder_decoder else source
        return log_probabilities(model, source, start, ids)[-1]

    for turn in range(14):
        parents = generator.choices(known[-3:], k=3)
        tokens = [generator.randrange(4, len(tokenizer)) for _ in parents]
        parent_states = torch.tensor([state for state, _, _ in parents])
        children = scorer.extend(parent_states, torch.tensor(tokens)).tolist()
        for child, (_, line, ids), token in zip(children, parents, tokens, strict=True):
            known.append((child, line, [*ids, token]))
        asked = [known[-1], *generator.choices(known, k=3)]
        states = torch.tensor([state for state, _, _ in asked])
        wanted = torch.stack([expected(line, ids) for _, line, ids in asked])
        torch.testing.assert_close(scorer.score(states), wanted, atol=2e-4, rtol=0)
        if turn % 5 == 0:
            scorer.retain(states[:1])
    assert ("whole prefix" in caplog.text) == (name == "mamba")
    check_predictor(predictor, steps=2)


@pytest.mark.parametrize("name", ["t5", "marian", "umt5", "gpt2"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int8"])
def test_lower_precision_stays_close(tmp_path, tokenizer, name, dtype):
    checkpoints.save(tmp_path, name, tokenizer)
    predictors = [load(tmp_path, dtype="float32"), load(tmp_path, dtype=dtype)]
    scorers = [predictor.start([Source("a cat")]) for predictor in predictors]
    full, low = (scorer.score(scorer.roots) for scorer in scorers)
    assert 0 < (full - low).abs().mean() < 0.05 * full.std()


@pytest.mark.parametrize(
    "rules",
    [
        {"forced_bos_token_id": 9},
        {"suppress_tokens": list(range(4, 60))},
        {"begin_suppress_tokens": list(range(4, 70))},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 2},
        {"bad_words_ids": [[token] * (1 + token % 2) for token in range(4, 80)]},
    ],
    ids=lambda rules: next(iter(rules)),
)
def test_the_generation_config_is_honoured(tmp_path, tokenizer, rules):
    model = checkpoints.save(tmp_path, "bart", tokenizer, **rules)
    never = [0, 1, 2, 3, *range(len(tokenizer), model.config.vocab_size)]
    forced = int("forced_bos_token_id" in rules)
    decoder = Decoder(f"hf:{tmp_path}", search="greedy", min_length=6, max_length=7)

    (result,) = decoder.decode(LINES[:1])

    inputs = tokenizer(LINES[:1], return_tensors="pt")
    suppressed = never + rules.get("suppress_tokens", [])
    ids = model.generate(**inputs, max_new_tokens=6 + forced, suppress_tokens=suppressed)
    ids = ids[0].tolist()
    reported = result.hypotheses[0].predictors["hf"]
    assert reported.tokens == tokenizer.convert_ids_to_tokens(ids[1 + forced :])
    source = inputs["input_ids"][0].tolist()
    expected = own_score(model, source, ids[: 1 + forced], ids[1 + forced :], eos=2)
    assert reported.score == pytest.approx(expected, abs=1e-3)
    check_predictor(load(tmp_path))


def test_a_minimum_length_in_the_generation_config_holds_unless_switched_off(tmp_path, tokenizer):
    checkpoints.save(tmp_path, "bart", tokenizer, min_length=5)
    predictors = [load(tmp_path, generation_config=is_on) for is_on in (True, False)]
    for length, allowed in ((3, [False, True]), (4, [True, True])):
        results = [
            Decoder([p]).score(["a"], [" ".join("a" * length)], form="tokens") for p in predictors
        ]
        assert [result.error is None for (result,) in results] == allowed


@pytest.mark.parametrize(
    ("family", "name", "source_lang", "target_lang"),
    [
        ("nllb", "m2m_100", "fra_Latn", "deu_Latn"),
        ("m2m_100", "m2m_100", "fr", "de"),
        ("mbart50", "mbart", "fr_XX", "de_DE"),
        ("mbart", "mbart", "fr_XX", "de_DE"),
        ("marian", "marian", "eng", "deu"),
    ],
)
def test_language_codes(tmp_path, family, name, source_lang, target_lang):
    tokenizer = checkpoints.multilingual_tokenizer(family, tmp_path)
    model = checkpoints.save(tmp_path, name, tokenizer)

    (reported,) = best(tmp_path, LINES[:1], source_lang=source_lang, target_lang=target_lang)

    if family == "marian":
        source = tokenizer(f">>deu<< {LINES[0]}")["input_ids"]
        start = [2]
    else:
        tokenizer.src_lang = source_lang
        code = tokenizer.convert_tokens_to_ids("__de__" if family == "m2m_100" else target_lang)
        source = tokenizer(LINES[0])["input_ids"]
        start = [code] if family == "mbart" else [2, code]
        with pytest.raises(WfstdecError, match="target_lang"):
            load(tmp_path, source_lang=source_lang)
    ids = tokenizer.convert_tokens_to_ids(reported.tokens)
    assert reported.score == pytest.approx(own_score(model, source, start, ids, 2), abs=1e-3)
    assert not any(token[:2] in ("__", ">>") or "_" in token[2:4] for token in reported.tokens)
    with pytest.raises(WfstdecError, match=r"hf: .*no language 'xx'.*codes include"):
        load(tmp_path, source_lang=source_lang, target_lang="xx")


def test_a_language_model_ignores_the_source(tmp_path, tokenizer):
    model = checkpoints.save(tmp_path, "gpt2", tokenizer)
    first, second, _ = best(tmp_path)
    ids = tokenizer.convert_tokens_to_ids(first.tokens)
    assert first.tokens == second.tokens
    assert first.score == pytest.approx(own_score(model, None, [0], ids, 2), abs=1e-3)


@pytest.mark.parametrize(
    ("keys", "prompt", "ends"),
    [
        ({"prompt": "{source}\\nZwei {target_lang}:", "target_lang": "a"}, "cat\nZwei a:", "\n"),
        ({"prompt": "{source} =", "stop": ";"}, "cat =", ";"),
        ({"prefix": "See: "}, "<s>user See: cat</s><s>", ""),
        ({"prefix": "See: ", "chat": False}, "See: cat\n", "\n"),
    ],
)
def test_a_causal_model_reads_its_prompt_and_stops(tmp_path, keys, prompt, ends):
    tokenizer = checkpoints.tokenizer("byte_level")
    tokenizer.chat_template = "<s>{{ messages[0].role }} {{ messages[0].content }}</s><s>"
    model = checkpoints.save(tmp_path, "llama", tokenizer)

    (reported,) = best(tmp_path, ["cat"], **keys)

    ids = tokenizer.convert_tokens_to_ids(reported.tokens)
    start = tokenizer(prompt)["input_ids"]
    scores = [own_score(model, None, start, ids, end) for end in [2, *tokenizer(ends)["input_ids"]]]
    assert reported.score == pytest.approx(max(scores), abs=1e-3)


def test_a_token_that_holds_text_and_the_stop_ends_the_output(tmp_path):
    tokenizer = checkpoints.tokenizer("byte_level")
    tokenizer.add_tokens([".\n"])
    model = checkpoints.save(tmp_path, "llama", tokenizer)
    settings = {"hf": {"prompt": "{source}"}}
    decoder = Decoder(f"hf:{tmp_path}", settings=settings)
    predictor = load(tmp_path, **settings["hf"])
    ids = tokenizer("a.\n")["input_ids"]

    scorer = predictor.start([Source("cat")])
    state = scorer.roots
    for token in ids:
        state = scorer.extend(state, torch.tensor([token]))

    assert predictor.vocabulary.text(ids) == "a."
    assert scorer.score(state)[0].isfinite().nonzero().tolist() == [[2]]
    assert forced_score(predictor, "cat", ids) == pytest.approx(
        own_score(model, None, tokenizer("cat")["input_ids"], ids[:-1], ids[-1]), abs=1e-3
    )
    assert forced_score(predictor, "cat", [*ids, ids[0]]) == -torch.inf
    assert "\n" not in decoder.decode(["cat"])[0].text


def test_a_fairseq_model_with_a_larger_target_vocabulary(tmp_path, caplog):
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    sides = {}
    for side, letters in (("src", "act"), ("tgt", "zyxwvutsrqponm")):
        names = [*specials, *letters, *(f"{letter}</w>" for letter in letters)]
        sides[side] = {name: index for index, name in enumerate(names)}
        (tmp_path / side).write_text(json.dumps(sides[side]))
    (tmp_path / "merges").write_text("")
    files = (str(tmp_path / name) for name in ("src", "tgt", "merges"))
    tokenizer = transformers.FSMTTokenizer(["en", "de"], *files)
    sizes = {f"{side}_vocab_size": len(ids) for side, ids in sides.items()}
    config = transformers.FSMTConfig(
        langs=["en", "de"], **sizes, **checkpoints.SEQ2SEQ, init_std=0.3
    )
    model = transformers.FSMTForConditionalGeneration(config).eval()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)

    (result,) = Decoder(f"hf:{tmp_path}").score(["a cat"], ["mon toy"])

    reported = result.hypotheses[0].predictors["hf"]
    ids = [sides["tgt"][token] for token in reported.tokens]
    assert "".join(reported.tokens).removesuffix("</w>") == "mon</w>toy"
    assert reported.score == pytest.approx(
        own_score(model, tokenizer("a cat")["input_ids"], [2], ids, 2), abs=1e-3
    )
    assert "whole prefix" not in caplog.text
    load(tmp_path, source_lang="en", target_lang="de")
    with pytest.raises(WfstdecError, match="target_lang is fr, and the model's is de"):
        load(tmp_path, source_lang="en", target_lang="fr")


def test_a_special_token_in_the_source_is_text(tmp_path):
    tokenizer = checkpoints.tokenizer("byte_level")
    model = checkpoints.save(tmp_path, "bart", tokenizer)
    (reported,) = best(tmp_path, ["a </s> {source} b"], prefix="<s>")
    source = [0, *tokenizer("a </s> {source} b", split_special_tokens=True)["input_ids"]]
    ids = tokenizer.convert_tokens_to_ids(reported.tokens)
    assert reported.score == pytest.approx(own_score(model, source, [2], ids, 2), abs=1e-3)


@pytest.mark.parametrize("name", ["marian", "gpt2", "mpt"])
def test_the_models_positions_bound_the_source_and_the_output(tmp_path, tokenizer, name):
    checkpoints.save(tmp_path, name, tokenizer, suppress_tokens=[])
    settings = {"mt": {"prompt": "{source}"}}
    decoder = Decoder(f"mt=hf:{tmp_path},wc", weights=[1, -50], settings=settings, max_length=500)

    short, long = decoder.decode(["the", " ".join(["the"] * 71)])

    assert short.hypotheses[0].truncated
    assert len(short.hypotheses[0].predictors["mt"].tokens) == 63
    assert long.error == (
        "mt: the source takes 71 tokens, and the model has 64 positions: split the line"
    )
    assert "mt: the target has 70 tokens" in decoder.score(["the"], ["the " * 70])[0].error


def test_mistakes_name_the_predictor_and_the_remedy(tmp_path, tokenizer, refused, toy_model):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 90}
    transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(tmp_path / "bert")
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).save_pretrained(
        tmp_path / "bare"
    )
    checkpoints.save(tmp_path / "gpt2", "gpt2", tokenizer)
    checkpoints.save(tmp_path / "cut", "gpt2", tokenizer)
    (tmp_path / "cut" / "model.safetensors").write_bytes(b"half")
    for folder, keys, cause in [
        (tmp_path / "bert", [], "encoder-only model, which cannot score the next token: use a"),
        (tmp_path / "bare", [], "no tokenizer: save one"),
        (tmp_path / "cut", [], "cannot load the weights"),
        (tmp_path / "absent", [], "no such folder; give a model's name"),
        ("not a name!", [], "give a model's name"),
        (toy_model("plain").removeprefix("nmt:"), [], "write nmt:"),
        (tmp_path / "gpt2", ["--set", "lm.prompt=Say"], "must hold {source}"),
        (tmp_path / "gpt2", ["--set", "lm.chat=true"], "no chat template"),
        (tmp_path / "gpt2", ["--set", "lm.stop=zzz"], "no token holds the stop"),
        (tmp_path / "gpt2", ["--set", "lm.target_lang=de"], "through its prompt"),
    ]:
        message = refused("decode", "--predictors", f"lm=hf:{folder}", *keys, stdin="a\n")
        assert message.startswith("Error: lm: ")
        assert cause in message


def test_remote_code_runs_only_on_request(tmp_path, refused, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    command = ["decode", "--predictors", f"hf:{tmp_path}"]

    assert "trust_remote_code=true" in refused(*command, stdin="y\n")
    assert not (tmp_path / "ran").exists()
    refused(*command, "--set", "hf.trust_remote_code=true", stdin="a\n")
    assert (tmp_path / "ran").exists()


def test_a_missing_extra_is_named(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.delitem(sys.modules, "wfstdec.models.pretrained.loading", raising=False)
    assert "hf: needs the hf extra" in refused("decode", "--predictors", "hf:x", stdin="a\n")
