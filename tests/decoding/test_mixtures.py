"""`--combine probability` mixes the models' probabilities."""

import math

import pytest
from oracles import random_model, sequences, words

from wfstdec import Decoder, WfstdecError

BOTH = "nmt:demo-plain,nmt:demo-derivation"
LINES = ["彼女は昨日新しい本を買いました。", "私は犬が好きです。"]


@pytest.mark.parametrize("search", [{"beam": 100}, {"search": "exact"}])
def test_a_mixture_equals_enumeration(search):
    vocabulary = words(3)
    models = [random_model(vocabulary, seed, end_bias=-2) for seed in (0, 1)]

    def total(ids):
        score = 0.0
        for index, token in enumerate([*ids, vocabulary.eos]):
            first, second = (math.exp(model.function("x", ids[:index])[token]) for model in models)
            score += math.log(0.2 * first + 0.8 * second)
        return score

    options = {"max_length": 4, "min_length": 2, "length_penalty": 0, **search}
    decoder = Decoder(models, weights=[1, 4], combine="probability", **options)
    (hypothesis,) = decoder.decode(["x"])[0].hypotheses
    best = max((ids for ids in sequences([2, 3, 4], 3) if len(ids) > 1), key=total)
    assert hypothesis.text == vocabulary.text(best)
    assert hypothesis.score == pytest.approx(total(best))
    scores = [part.score for part in hypothesis.predictors.values()]
    assert scores == pytest.approx([model.total("x", best) for model in models])
    (scored,) = decoder.score(["x"], [hypothesis.text])[0].hypotheses
    assert scored.score == pytest.approx(hypothesis.score)


def test_a_model_mixed_with_itself_is_that_model():
    given = {"terms": [["Tom"], None]}
    mixed = Decoder("nmt:demo-plain,nmt:demo-plain", combine="probability").decode(LINES, **given)
    alone = Decoder("nmt:demo-plain").decode(LINES, **given)
    for result, wanted in zip(mixed, alone, strict=True):
        assert result.text == wanted.text
        assert result.hypotheses[0].score == pytest.approx(wanted.hypotheses[0].score, abs=1e-4)


@pytest.mark.parametrize(
    ("predictors", "weights", "message"),
    [
        (BOTH, None, "nmt2 has other tokens"),
        ("nmt:demo-plain,nmt:demo-plain", [1, -1], "nmt2 has a negative"),
    ],
)
def test_what_cannot_be_mixed_is_named(predictors, weights, message):
    with pytest.raises(WfstdecError, match=message):
        Decoder(predictors, weights=weights, combine="probability")
