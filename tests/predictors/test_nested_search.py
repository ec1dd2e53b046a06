"""The nested search, against enumeration of Eq. 1 of Saunders et al. (2018)."""

import math

import pynini
import pytest
from oracles import (
    best_path,
    chain,
    forced_score,
    language,
    paths,
    random_model,
    random_transducer,
    sequences,
    text_tokens,
    words,
)

from wfstdec import Decoder, Transduced, Vocabulary, WfstdecError
from wfstdec.fsts import transducer

WIDE = 2000


@pytest.mark.parametrize("seed", range(6, 46))
@pytest.mark.slow
def test_wide_beams_equal_enumeration(seed):
    outer, inner = words(2, "o"), words(3, "i")
    fst = random_transducer(seed, inner, outer)
    outside = random_model(outer, seed)
    inside = random_model(inner, -seed - 1)
    predictors = [outside, Transduced(inside, fst, outer, WIDE)]
    options = {"beam": 40, "nbest": 40, "max_length": 5, "length_penalty": 0, "stop": "safe"}
    lines = ["first", "second"]

    results = Decoder(predictors, weights=[1, 0.7], **options).decode(lines)

    for text, result in zip(lines, results, strict=True):
        expected = {}
        for ids in sequences(text_tokens(outer), 4):
            score, inner_ids = best_path(fst, inside, text, ids)
            if inner_ids is not None:
                expected[outer.text(ids)] = outside.total(text, ids) + 0.7 * score, inner_ids
        assert expected
        assert {hypothesis.text for hypothesis in result.hypotheses} == set(expected)
        for hypothesis in result.hypotheses:
            score, inner_ids = expected[hypothesis.text]
            reported = hypothesis.predictors["transduced"]
            assert hypothesis.score == pytest.approx(score, abs=1e-4)
            assert reported.tokens == [inner.tokens[token] for token in inner_ids]
            assert reported.score == pytest.approx(inside.total(text, inner_ids), abs=1e-4)


@pytest.mark.parametrize("seed", range(6, 21))
@pytest.mark.slow
def test_a_narrow_inner_beam_still_scores_one_real_path(seed):
    outer, inner = words(2, "o"), words(3, "i")
    fst = random_transducer(seed, inner, outer)
    inside = random_model(inner, seed)
    narrow = Transduced(inside, fst, outer, inner_beam=1)

    for ids in sequences(text_tokens(outer), 3):
        real = [
            inside.total("x", i) - cost for i, _, cost in paths(pynini.compose(fst, chain(ids)))
        ]
        score = forced_score(narrow, "x", ids)
        assert score == -math.inf or score in [pytest.approx(total, abs=1e-4) for total in real]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
def test_transduced_predictors_nest(seed):
    outer, middle, inner = words(2, "o"), words(2, "m"), words(2, "i")
    first = random_transducer(seed, inner, middle)
    second = random_transducer(-seed, middle, outer)
    model = random_model(inner, seed)
    nested = Transduced(Transduced(model, first, middle, WIDE), second, outer, WIDE)

    for ids in sequences(text_tokens(outer), 2):
        expected, _ = best_path(pynini.compose(first, second), model, "x", ids)
        assert forced_score(nested, "x", ids) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0), (2, 0, 1)])
def test_three_subword_vocabularies_equal_enumeration(order):
    pieces = [
        ["▁a", "▁b", "a", "b", "▁ab"],
        ["▁", "a", "b", "ab", "▁ba"],
        ["▁a", "▁b", "a", "b", "ba"],
    ]
    models = [random_model(Vocabulary.of_pieces(pieces[index]), index) for index in order]
    outside, *others = models
    outer = outside.vocabulary
    options = {"beam": 200, "nbest": 200, "max_length": 4, "length_penalty": 0, "stop": "safe"}

    (result,) = Decoder(models, inner_beam=200, **options).decode(["x"])

    bridges = [transducer(model.vocabulary, outer) for model in others]
    expected = {}
    for ids in sequences(text_tokens(outer), 3):
        inside = [
            best_path(f, model, "x", ids)[0] for f, model in zip(bridges, others, strict=True)
        ]
        score = outside.total("x", ids) + sum(inside)
        has_empty_word = "▁▁" in "".join(outer.tokens[token] for token in ids) + "▁"
        if score > expected.get(outer.text(ids), -math.inf) and not has_empty_word:
            expected[outer.text(ids)] = score
    assert len(expected) > 10
    found = {hypothesis.text: hypothesis.score for hypothesis in result.hypotheses}
    assert found == pytest.approx(expected, abs=1e-4)


def test_predictors_of_one_representation_agree_on_one_tree():
    plain = Vocabulary.of_pieces(["▁a"])
    syntax = plain.with_nonterminals(["X", "Y"])
    model = random_model(syntax, 0)
    only_yx = language(syntax, [["Y", "X", "▁a"]])

    (result,) = Decoder([random_model(plain, 1), model, only_yx]).decode(["x"])

    scores = result.hypotheses[0].predictors
    assert scores["byprefix2"].tokens == scores["byprefix3"].tokens == ["Y", "X", "▁a"]
    assert scores["byprefix2"].score == pytest.approx(model.total("x", [4, 3, 2]), abs=1e-4)


def test_a_cycle_of_epsilons_ends_at_the_depth_limit():
    vocabulary = words(1)
    fst = chain([2])
    fst.add_arc(0, pynini.Arc(0, 0, -1, 0))  # each turn gains 1
    model = random_model(vocabulary, 0)

    score = forced_score(Transduced(model, fst, vocabulary, max_depth=5), "x", [2])

    assert score == pytest.approx(model.total("x", [2]) + 5, abs=1e-4)


@pytest.mark.parametrize(
    ("fst", "cause"),
    [(pynini.Fst(), "no path"), (chain([7]), "input label 8"), (chain([1]), "end of sentence")],
)
def test_a_transducer_that_does_not_fit_is_refused(fst, cause):
    with pytest.raises(WfstdecError, match=cause):
        Transduced(random_model(words(2), 0), fst, words(2))
