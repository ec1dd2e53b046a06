"""Tokenizers of every family, and the bridges between any two of them."""

import itertools
from functools import cache

import checkpoints
import pytest
from checkpoints import FAMILIES, TEXT
from oracles import random_model

from wfstdec import Decoder
from wfstdec.models.pretrained.spelling import Spellings, target_ids

pytestmark = pytest.mark.slow

tokenizer = cache(checkpoints.tokenizer)


@cache
def vocabulary(family):
    splitter = tokenizer(family)
    spellings = Spellings(splitter, len(splitter) + 2, splitter.eos_token_id)
    return spellings.vocabulary(follows_prompt=False)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_tokenizers_own_split_spells_its_text(family):
    for text in TEXT[:4]:
        spelled = vocabulary(family).text(target_ids(tokenizer(family), text))
        assert spelled == text or family == "wordpiece"
        assert spelled.replace(" ", "") == text.replace(" ", "")


def test_a_byte_tokenizer_spells_its_text():
    byt5 = checkpoints.transformers.ByT5Tokenizer()
    byte_vocabulary = Spellings(byt5, len(byt5), byt5.eos_token_id).vocabulary(follows_prompt=False)
    assert byte_vocabulary.text(target_ids(byt5, "một 🙂")) == "một 🙂"


@pytest.mark.parametrize(("outer", "inner"), list(itertools.permutations(FAMILIES, 2)))
def test_any_two_are_bridged(outer, inner):
    models = [
        random_model(vocabulary(f), seed, end_bias=2) for seed, f in enumerate((outer, inner))
    ]

    (result,) = Decoder(models, beam=2, nbest=2, min_length=2, max_length=4).decode(["x"])

    assert len({hypothesis.text for hypothesis in result.hypotheses}) == len(result.hypotheses) > 0
    for hypothesis in result.hypotheses:
        reported = hypothesis.predictors["byprefix2"]
        ids = [models[1].vocabulary.ids[token] for token in reported.tokens]
        assert reported.score == pytest.approx(models[1].total("x", ids), abs=1e-3)
        assert "\ufffd" not in hypothesis.text
        if "<unk>" not in reported.tokens and "wordpiece" not in (outer, inner):
            assert tokenizer(inner).decode(ids).strip() == hypothesis.text


def inner_tokens(family, text):
    model = random_model(vocabulary(family), 0)
    (result,) = Decoder([random_model(vocabulary("byte_level"), 1), model]).score(["x"], [text])
    return result.hypotheses[0].predictors["byprefix2"].tokens


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("text", ["a 猫", "猫 a", "a…", "a３ cat", "🙂🙂"])
def test_text_is_never_normalised_and_what_has_no_token_is_unknown(family, text):
    tokens = inner_tokens(family, text)
    spelled = vocabulary(family).text(vocabulary(family).ids[token] for token in tokens)
    if family.startswith("byte"):
        assert spelled == text
    else:
        assert "<unk>" in tokens
        assert "." not in spelled and "3" not in spelled


@pytest.mark.parametrize(("family", "has_space"), [("bpe", True), ("byte_level", False)])
def test_the_first_word_has_a_space_if_the_tokenizer_gives_it_one(family, has_space):
    first = vocabulary(family).ids[inner_tokens(family, "the dog")[0]]
    assert vocabulary(family).spellings[first].startswith(b" ") == has_space


def test_wordpiece_splits_off_punctuation():
    assert "##." not in vocabulary("wordpiece").ids
    assert inner_tokens("wordpiece", "a cat.")[-1] == "."
