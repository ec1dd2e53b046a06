"""A checkpoint's languages, chat template, adapter and generation config, against transformers."""

import json

import checkpoints
import pytest
import torch
from checkpoints import TEXT, assert_scores_as, load, log_probabilities, own_score, transformers

from wfstdec import Decoder, Source, WfstdecError
from wfstdec.testing import check_predictor

pytestmark = pytest.mark.slow

PAD = 1


@pytest.fixture(scope="module")
def tokenizer():
    return checkpoints.tokenizer("bpe")


def read_by(predictor, line="a cat"):
    """The tokens that the model reads before it writes."""
    source, before = predictor.context(Source(line))
    return source or before


@pytest.mark.parametrize("name", ["marian", "t5", "pegasus", "gemma2"])
def test_renormalised_scores_leave_out_the_banned_tokens(tmp_path, tokenizer, name):
    rules = {"bad_words_ids": [[PAD]], "suppress_tokens": list(range(4, 40))}
    model = checkpoints.save(tmp_path, name, tokenizer, renormalize_logits=True, **rules)
    predictor = load(tmp_path, prompt="{source}", stop=[])

    scorer = predictor.start([Source("a cat")])

    keys = {"max_new_tokens": 1, "output_scores": True, "return_dict_in_generate": True}
    (expected,) = model.generate(**tokenizer(["a cat"], return_tensors="pt"), **keys).scores
    torch.testing.assert_close(scorer.score(scorer.roots), expected, atol=2e-4, rtol=0)
    check_predictor(predictor, steps=2)


@pytest.mark.parametrize("dtype", ["float32", "int8", "float16"])
def test_marians_padding_logit_changes_no_score(tmp_path, tokenizer, dtype):
    rules = {"renormalize_logits": True, "bad_words_ids": [[PAD]]}
    model = checkpoints.save(tmp_path, "marian", tokenizer, **rules)

    def score(**keys):
        decoder = Decoder(f"hf:{tmp_path}", settings={"hf": keys}, dtype=dtype)
        return decoder.score(["a cat"], ["the dog"])[0].hypotheses[0].predictors["hf"].score

    before = score()
    model.final_logits_bias[0, PAD] += 8
    model.save_pretrained(tmp_path)
    assert score() == pytest.approx(before, abs=1e-4)
    assert score(generation_config=False) < before - 1


def marian(folder, codes, **keys):
    """Saves a model whose source side has these language codes, and returns its tokenizer."""
    checkpoints.multilingual_tokenizer("marian", folder)
    ids = json.loads((folder / "pieces.json").read_text())
    pieces = [piece for piece in ids if not piece.startswith(">>")]
    for side, names in (("from", pieces + codes), ("into", pieces)):
        (folder / side).write_text(json.dumps({name: n for n, name in enumerate(names)}))
    splitter = str(folder / "pieces.model")
    target = str(folder / "into") if keys.get("separate_vocabs") else None
    tokenizer = transformers.MarianTokenizer(
        splitter, splitter, str(folder / "from"), target, **keys
    )
    checkpoints.save(folder, "marian", tokenizer)
    return tokenizer


@pytest.mark.parametrize("separate_vocabs", [False, True])
def test_marian_reads_its_target_language(tmp_path, separate_vocabs, caplog):
    tokenizer = marian(tmp_path, [">>deu<<", ">>fra<<"], separate_vocabs=separate_vocabs)

    read = read_by(load(tmp_path, target_lang="fra"))

    assert read[0] == tokenizer.encoder[">>fra<<"]
    assert read == tokenizer(">>fra<< a cat")["input_ids"]
    load(tmp_path, prefix=">>deu<< ")
    assert not caplog.text
    load(tmp_path)
    assert "writes several languages, so set the key target_lang" in caplog.text
    with pytest.raises(WfstdecError, match=r"no language 'klingon'; its codes include deu, fra"):
        load(tmp_path, target_lang="klingon")


def test_a_bilingual_marian_model_refuses_other_languages(tmp_path, caplog):
    tokenizer = marian(tmp_path, [], source_lang="en", target_lang="de")

    predictor = load(tmp_path, source_lang="en-GB", target_lang="de")

    assert read_by(predictor) == tokenizer("a cat")["input_ids"]
    assert not caplog.text
    with pytest.raises(WfstdecError, match="source_lang is ja, and the model's is en"):
        load(tmp_path, source_lang="ja")
    with pytest.raises(WfstdecError, match="target_lang is klingon, and the model's is de"):
        load(tmp_path, target_lang="klingon")


def test_a_marian_model_of_a_language_family_only_warns(tmp_path, caplog):
    marian(tmp_path, [], source_lang="roa")
    load(tmp_path, source_lang="fr", target_lang="en")
    assert "source_lang is fr, and the model's is roa" in caplog.text
    assert "target_lang has no effect" in caplog.text


def test_one_language_is_enough_if_it_leaves_t5_one_task(tmp_path, tokenizer):
    prefixes = {"translation_en_to_de": "Zwei: ", "translation_en_to_fr": "two: "}
    tasks = {name: {"prefix": prefix} for name, prefix in prefixes.items()}
    checkpoints.save(tmp_path, "t5", tokenizer, {"task_specific_params": tasks})

    assert read_by(load(tmp_path, target_lang="de")) == tokenizer("Zwei: a cat")["input_ids"]
    with pytest.raises(WfstdecError, match="en to de, en to fr: set the key target_lang too"):
        load(tmp_path, source_lang="en")
    with pytest.raises(WfstdecError, match=r"no codes for any language to ja: .*it has en to de"):
        load(tmp_path, target_lang="ja")


def test_a_chat_template_that_takes_the_languages(tmp_path):
    tokenizer = checkpoints.tokenizer("byte_level")
    tokenizer.chat_template = (
        "{% set part = messages[0].content[0] %}"
        "{% if part is string %}{{ raise_exception('Give a list.') }}{% endif %}"
        "{{ part.source_lang_code }}-{{ part.target_lang_code }}: {{ part.text | trim }}<s>"
    )
    checkpoints.save(tmp_path, "llama", tokenizer)

    predictor = load(tmp_path, source_lang="en", target_lang="de")

    assert read_by(predictor) == tokenizer("en-de: a cat<s>")["input_ids"]
    with pytest.raises(WfstdecError, match=r"failed \(Give a list\): set the keys source_lang"):
        load(tmp_path, chat=True)
    with pytest.raises(WfstdecError, match="needs source_lang and target_lang"):
        load(tmp_path, target_lang="de")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ raise_exception('No users.') }}", "failed (No users)"),
        ("{{ messages[0].content + 1 }}", "failed"),
        ("{% for part in messages[0].content %}{{ part.text }}{% endfor %}", "leaves out the"),
    ],
)
def test_a_chat_template_that_fails(tmp_path, refused, template, cause):
    tokenizer = checkpoints.tokenizer("byte_level")
    tokenizer.chat_template = template
    checkpoints.save(tmp_path, "llama", tokenizer)
    command = ["decode", "--predictors", f"hf:{tmp_path}", "--set", "hf.prefix=Say "]
    message = refused(*command, stdin="a\n")
    assert f"chat template {cause}" in message
    assert "chat=false" in message


@pytest.mark.parametrize("name", ["marian", "gpt2"])
def test_a_token_with_no_embedding_fails_only_its_line(tmp_path, name):
    tokenizer = checkpoints.tokenizer("byte_level")
    checkpoints.save(tmp_path, name, tokenizer)
    tokenizer.add_tokens([f"<new{number}>" for number in range(9)])
    tokenizer.save_pretrained(tmp_path)
    decoder = Decoder(f"hf:{tmp_path}", settings={"hf": {"prompt": "{source}"}}, max_length=12)

    bad, good = decoder.decode(["a <new8>", "a cat"])

    assert "token '<new8>', and the model has no embedding for it" in bad.error
    assert good.error is None
    (spelled,) = decoder.score(["a cat"], ["<new8>"])
    assert "".join(spelled.hypotheses[0].predictors["hf"].tokens) == "<new8>"


def test_a_checkpoint_with_and_without_a_prompt_scores_the_same_tokens(tmp_path, caplog):
    tokenizer = checkpoints.tokenizer("byte_level")
    model = checkpoints.save(tmp_path, "gpt2", tokenizer)
    specs = f"mt=hf:{tmp_path},lm=hf:{tmp_path}"
    settings = {"mt": {"prompt": "{source} ="}}
    decoder = Decoder(specs, weights=[1, -0.2], settings=settings, min_length=3, max_length=5)

    (decoded,) = decoder.decode(["cat"])
    (scored,) = decoder.score(["cat"], ["the dog"])

    assert "another tokenizer" not in caplog.text
    for result in (decoded, scored):
        reported = result.hypotheses[0].predictors
        assert reported["lm"].tokens == reported["mt"].tokens
        ids = tokenizer.convert_tokens_to_ids(reported["lm"].tokens)
        assert reported["lm"].score == pytest.approx(own_score(model, None, [0], ids, 2), abs=1e-3)


@pytest.mark.parametrize("name", ["marian", "llama"])
@pytest.mark.parametrize("saved_in", ["base", "adapter"])
def test_a_lora_adapter_is_applied(tmp_path, tokenizer, name, saved_in):
    peft = pytest.importorskip("peft")
    base = checkpoints.save(tmp_path / "base", name, tokenizer)
    base.name_or_path = str(tmp_path / "base")
    before = log_probabilities(base, [5, 6], [2], [])
    settings = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(base, settings)
    adapted.save_pretrained(tmp_path / saved_in)
    merged = adapted.merge_and_unload().eval()

    assert (log_probabilities(merged, [5, 6], [2], []) - before).abs().max() > 0.05
    assert_scores_as(merged, tokenizer, tmp_path / saved_in, TEXT[1])


def test_an_adapter_that_cannot_be_applied_is_refused(tmp_path, tokenizer, monkeypatch):
    checkpoints.save(tmp_path / "whole", "marian", tokenizer)
    (tmp_path / "alone").mkdir()
    adapter = json.dumps({"peft_type": "LORA", "base_model_name_or_path": str(tmp_path / "gone")})
    has_peft = "wfstdec.models.pretrained.loading.is_peft_available"

    monkeypatch.setattr(has_peft, lambda: False)
    for folder in (tmp_path / "whole", tmp_path / "alone"):
        (folder / "adapter_config.json").write_text(adapter)
        with pytest.raises(WfstdecError, match=r"holds an adapter.*pip install peft"):
            load(folder)
    monkeypatch.setattr(has_peft, lambda: True)
    with pytest.raises(
        WfstdecError, match=r"only an adapter, and its base model \(.*gone\) is not"
    ):
        load(tmp_path / "alone")
