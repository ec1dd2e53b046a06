"""Sampling, against enumeration of the distribution that the manual gives, and MBR."""

import math
import re
from collections import Counter

import pytest
import sacrebleu
from oracles import random_model, words

from wfstdec import Decoder, Vocabulary, WfstdecError

VOCABULARY = words(3)
TOKENS = [VOCABULARY.eos, 2, 3, 4]
LONGEST = 3
DRAWS = 4000
LINES = ["彼は医者です。", "私は毎朝公園を散歩します。", "雨が降っていたので、私たちは家にいた。"]


def enumerated(step_scores, may_go_on=None, temperature=1, top_p=1, epsilon=0):
    """Returns each text's probability, given that its draw reaches no dead end."""
    by_text = {}

    def grow(prefix, probability):
        tokens = TOKENS[:1] if len(prefix) == LONGEST else TOKENS
        tokens = [token for token in tokens if not may_go_on or may_go_on(prefix, token)]
        weights = {token: math.exp(step_scores(prefix, token) / temperature) for token in tokens}
        kept = {}
        for token in sorted(weights, key=weights.get, reverse=True):
            if sum(kept.values()) < top_p * sum(weights.values()):
                kept[token] = weights[token]
        least = min(epsilon * sum(kept.values()), max(kept.values(), default=0))
        kept = {token: weight for token, weight in kept.items() if weight >= least}
        for token, weight in kept.items():
            share = probability * weight / sum(kept.values())
            if token == VOCABULARY.eos:
                by_text[VOCABULARY.text(prefix)] = share
            else:
                grow((*prefix, token), share)

    grow((), 1.0)
    return {text: probability / sum(by_text.values()) for text, probability in by_text.items()}


def assert_sampled(predictors, expected, given=None, **options):
    decoder = Decoder(predictors, search="sample", nbest=DRAWS, max_length=LONGEST + 1, **options)
    (result,) = decoder.decode(["x"], **given or {})
    counts = Counter(hyp.text for hyp in result.hypotheses)
    assert counts.total() == DRAWS and counts.keys() <= expected.keys()
    for text, probability in expected.items():
        deviation = math.sqrt(DRAWS * probability * (1 - probability))
        assert abs(counts[text] - DRAWS * probability) <= 4 * deviation + 2, text


def scores_of(*weighted):
    def step_scores(prefix, token):
        return sum(weight * model.function("x", prefix)[token] for model, weight in weighted)

    return step_scores


@pytest.mark.parametrize(
    "shaping",
    [{}, {"temperature": 0.5}, {"top_p": 0.8}, {"epsilon": 0.2}, {"temperature": 2, "top_p": 0.7}],
)
def test_a_model_alone(shaping):
    model = random_model(VOCABULARY, 0)
    assert_sampled([model], enumerated(scores_of((model, 1)), **shaping), **shaping)


@pytest.mark.parametrize("costly", [False, True])
def test_an_ensemble(costly):
    first, second = random_model(VOCABULARY, 1), random_model(VOCABULARY, 2, costly=costly)
    expected = enumerated(scores_of((first, 1), (second, 0.5)), temperature=0.8)
    assert_sampled([first, second], expected, weights=[1, 0.5], temperature=0.8)


def test_through_a_bridge():
    """The inner model has the same words under other ids, so each text has one inner path."""
    outer = random_model(VOCABULARY, 3)
    reordered = Vocabulary.of_words(["w2", "w1", "w0"])
    inner = random_model(reordered, 4)

    def step_scores(prefix, token):
        *before, last = (reordered.ids[VOCABULARY.tokens[i]] for i in (*prefix, token))
        return outer.function("x", prefix)[token] + inner.function("x", tuple(before))[last]

    assert_sampled([outer, inner], enumerated(step_scores))


def test_a_mixture():
    first, second = random_model(VOCABULARY, 5), random_model(VOCABULARY, 6)

    def step_scores(prefix, token):
        one, other = (math.exp(model.function("x", prefix)[token]) for model in (first, second))
        return math.log(0.75 * one + 0.25 * other)

    assert_sampled([first, second], enumerated(step_scores), weights=[3, 1], combine="probability")


@pytest.mark.parametrize("pattern", ["(w[01] )*w2", "w0 w[12]|w1( w1)?"])
def test_under_a_pattern(pattern):
    model = random_model(VOCABULARY, 7)

    def may_go_on(prefix, token):
        text = VOCABULARY.text((*prefix, token))
        endings = [""] if token == VOCABULARY.eos else ["", " w1", " w2"]
        return any(re.fullmatch(pattern, text + ending) for ending in endings)

    expected = enumerated(scores_of((model, 1)), may_go_on)
    assert_sampled([model], expected, {"regex": [pattern]})


def test_under_a_ban():
    model = random_model(VOCABULARY, 8)

    def may_go_on(prefix, token):
        return "w0 w1" not in VOCABULARY.text((*prefix, token))

    assert_sampled([model], enumerated(scores_of((model, 1)), may_go_on), {"ban": [["w0 w1"]]})


def drawn(decoder, lines, **keys):
    return [[hyp.text for hyp in result.hypotheses] for result in decoder.stream(lines, **keys)]


@pytest.mark.parametrize("terms", [None, [["Tom"], None, ["Zoë", "home"]]])
def test_draws_depend_on_the_seed_and_the_line_alone(terms):
    decoder = Decoder("nmt:demo-plain", search="sample", nbest=6, seed=1)
    together = drawn(decoder, LINES, terms=terms)
    assert len(set(together[2])) > 1
    for number, line in enumerate(LINES):
        line_terms = [terms[number]] if terms else None
        assert drawn(decoder, [line], first_id=number, terms=line_terms) == [together[number]]
    assert drawn(decoder.replace(seed=2), LINES, terms=terms) != together
    assert drawn(decoder, LINES, first_id=5, terms=terms) != together


@pytest.mark.parametrize(
    "predictors",
    ["nmt:demo-plain", "nmt:demo-plain,nmt:demo-derivation", "nmt:demo-derivation,nmt:demo-plain"],
)
def test_every_draw_meets_the_constraints_and_has_its_true_score(predictors):
    decoder = Decoder(predictors, search="sample", nbest=6, length_penalty=0, top_p=0.9)
    given = {"terms": [["teacher", "Tom"]], "ban": [["doctor"]], "prefix": ["he"]}
    (result,) = decoder.decode(LINES[:1], **given)
    assert len(result.hypotheses) == 6
    for hyp in result.hypotheses:
        assert re.match(r"he\b(?=.*\bteacher\b)(?=.*\bTom\b)(?!.*\bdoctor\b)", hyp.text)
        assert hyp.score == pytest.approx(sum(p.score for p in hyp.predictors.values()), abs=1e-3)


def test_a_pattern_that_no_draw_would_finish_by_itself():
    decoder = Decoder("nmt:demo-plain", search="sample", nbest=3)
    (result,) = decoder.decode(LINES[:1], regex=[".* zebra"])
    assert [hyp.text.endswith(" zebra") for hyp in result.hypotheses] == [True] * 3


@pytest.mark.parametrize("search", [{"beam": 8}, {"search": "sample", "samples": 8}])
def test_mbr_takes_the_best_expected_chrf(search):
    decoder = Decoder("nmt:demo-plain", nbest=8, **search)
    chosen = decoder.replace(select="mbr", nbest=1).decode(LINES)
    for result, choice in zip(decoder.decode(LINES), chosen, strict=True):

        def expected(text, result=result):
            return sum(
                sacrebleu.sentence_chrf(text, [hyp.text]).score
                * (math.exp(hyp.predictors["nmt"].score) if "beam" in search else 1)
                for hyp in result.hypotheses
            )

        assert len(choice.hypotheses) == 1
        assert expected(choice.text) == pytest.approx(
            max(expected(h.text) for h in result.hypotheses)
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search": "exact", "samples": 4}, "--samples needs --search sample"),
        ({"top_p": 0.5}, "--top-p needs --search sample"),
        ({"search": "sample", "samples": 2, "nbest": 3}, "at least as many --samples"),
        ({"search": "sample", "lattice": True}, "a lattice shows"),
        ({"search": "greedy", "select": "mbr"}, "--select mbr needs"),
        ({"search": "exact", "select": "mbr"}, "--select mbr needs"),
        ({"search": "sample", "temperature": 0}, "temperature"),
    ],
)
def test_contradictions_are_refused_before_any_model_loads(options, message):
    with pytest.raises(WfstdecError, match=message):
        Decoder("nmt:no-such-model", **options)
