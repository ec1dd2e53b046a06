"""Searches under lists and lattices with real tokenizers, against scoring each path."""

import itertools
import random

import pynini
import pytest

from wfstdec import Decoder, fsts

ENGLISH = """the a nine hundred eleven one right now please call weather whether their there
    nineteen eighty-four thousand unbelievable Massachusetts naïve ! , e-mail"""
SOURCES = {"hf:distilbert/distilgpt2": None, "nmt:demo-plain": ["彼は医者です。"]}
LOWER_CASE = "he she is was a the doctor dentist physician unbelievable extraordinary . ? 's"


@pytest.fixture(scope="module", params=SOURCES)
def model(request):
    if request.param.startswith("hf"):
        pytest.importorskip("transformers")
    return request.param


def slots_of(rng, model, count, width):
    words = (ENGLISH if model.startswith("hf") else LOWER_CASE).split()
    return [rng.sample(words, width) for _ in range(count)]


def lattice_of(slots):
    fst = fsts.word_list(slots[0])
    for words in slots[1:]:
        fst += " " + fsts.word_list(words)
    return fst


def own_scores(decoder, model, texts):
    lines = SOURCES[model] and SOURCES[model] * len(texts)
    return {each.text: each.hypotheses[0].score for each in decoder.score(lines, texts)}


@pytest.mark.slow
@pytest.mark.parametrize("length_penalty", [0, 1])
def test_a_small_lattice_gives_the_list_of_enumeration(model, length_penalty):
    decoder = Decoder(model, nbest=4, length_penalty=length_penalty)
    for seed in range(3):
        slots = slots_of(random.Random(seed), model, 3, 3)
        expected = own_scores(decoder, model, [*map(" ".join, itertools.product(*slots))])
        best = dict(sorted(expected.items(), key=lambda pair: -pair[1])[:4])
        (result,) = decoder.decode(SOURCES[model], fst=[lattice_of(slots)])
        assert {each.text: each.score for each in result.hypotheses} == pytest.approx(
            best, abs=1e-3
        )


@pytest.mark.slow
@pytest.mark.parametrize("length_penalty", [0, 1])
def test_a_large_lattice_has_no_score_below_the_own_splits(model, length_penalty):
    decoder = Decoder(model, nbest=4, length_penalty=length_penalty, max_length=30)
    slots = slots_of(random.Random(0), model, 5, 4)
    for fst in (lattice_of(slots), lattice_of(slots) + (" " + pynini.union("a", "the")).star):
        (result,) = decoder.decode(SOURCES[model], fst=[fst])
        expected = own_scores(decoder, model, [each.text for each in result.hypotheses])
        assert len(expected) == 4
        assert all(each.score >= expected[each.text] - 1e-3 for each in result.hypotheses)


@pytest.mark.slow
def test_a_large_lattice_gives_enumerations_winner():
    model = "nmt:demo-plain"
    decoder = Decoder(model, length_penalty=0)
    for seed in range(4):
        slots = slots_of(random.Random(seed), model, 5, 4)
        expected = own_scores(decoder, model, [*map(" ".join, itertools.product(*slots))])
        (result,) = decoder.decode(SOURCES[model], fst=[lattice_of(slots)])
        assert result.hypotheses[0].score >= max(expected.values()) - 1e-3


# The first word of each slot is the true one. It has many pieces, and the others are common words.
CONFUSIONS = [
    """Kirkuk,/kitchen/kick/truck Iraq's/trash/reads/raise oil-rich/which/oil/rich
    northern/north/other/mother city,/city/sit/security was/has/as/saw quiet/quite/quilt/suit
    on/one/in/no Tuesday./today/Sunday/used""",
    """Mr./or/more/Mother Okonkwo,/know/look/cook 41,/at/a/I of/off/if/for Fresno,/fresh/rest/frost
    Calif.,/life/half/calf is/his/it/in competing/coming/camping/completing for/four/form/of
    the/them/he/they title./little/tile/tide""",
]


@pytest.mark.slow
@pytest.mark.parametrize("length_penalty", [0, 1])
def test_rare_words_are_not_crowded_out_by_short_ones(length_penalty):
    pytest.importorskip("transformers")
    decoder = Decoder("hf:distilbert/distilgpt2", length_penalty=length_penalty)
    lattices = [[slot.split("/") for slot in text.split()] for text in CONFUSIONS]
    truths = decoder.score(None, [" ".join(slot[0] for slot in slots) for slots in lattices])
    results = decoder.decode(None, fst=list(map(lattice_of, lattices)))
    for found, truth in zip(results, truths, strict=True):
        assert found.hypotheses[0].score >= truth.hypotheses[0].score - 1e-3


@pytest.mark.slow
def test_a_language_model_prefers_its_own_split_of_a_long_number():
    pytest.importorskip("transformers")
    texts = ["Please call nine hundred eleven right now.", "Please call nine one one right now."]
    decoder = Decoder(
        [fsts.word_list(texts), "hf:distilbert/distilgpt2"], nbest=2, length_penalty=0
    )
    (result,) = decoder.decode(None)
    assert [each.text for each in result.hypotheses] == texts
    assert "Ġhundred" in result.hypotheses[0].predictors["hf"].tokens


def test_a_term_that_the_model_does_not_expect_stands_apart():
    names = ["Tom", "Mary", "Zorblat", "kyoto"]
    decoder = Decoder("nmt:demo-plain")
    results = decoder.decode(["彼は医者です。"] * 4, terms=[[name] for name in names])
    assert all(name in each.text.split() for name, each in zip(names, results, strict=True))
    quoted = ["(Tom)", '"Tom"', "a .Tom"]
    held = decoder.decode(["彼は医者です。"] * 3, forced=quoted, terms=[["Tom"]] * 3)
    assert [each.text for each in held] == quoted


def test_a_banned_word_is_not_got_round_by_a_misspelling():
    lines = ["私はテニスをするのが好きです。", "彼は図書館へ行った。", "彼女は先生です。"]
    banned = ["tennis", "library", "teacher"]
    decoder = Decoder("nmt:demo-plain")
    assert all(word in each.text for word, each in zip(banned, decoder.decode(lines), strict=True))
    results = decoder.decode(lines, ban=[[word] for word in banned])
    for word, each in zip(banned, results, strict=True):
        # The plural is a word of its own, and is not banned.
        assert {other for other in each.text.split() if word in other} <= {f"{word}s"}
