"""Stages of `rewrite` that read each other, against enumeration of their paths."""

import random

import pynini
import pytest
from oracles import best_total, random_model

from wfstdec import Decoder, Vocabulary, WfstdecError, fsts

WORDS = ["a", "b", "ab", "a b"]
CHAINED = {"rewrite2": {"input": "rewrite"}, "rewrite3": {"input": "rewrite2"}}


def random_rows(rng):
    return [(read, rng.choice(WORDS), rng.uniform(-1, 3)) for read in WORDS for _ in range(2)]


def with_words(rows):
    """Builds the rows' transducer with a symbol for each word."""
    table = pynini.SymbolTable()
    for word in ("<eps>", "ab", "b", "a"):
        table.add_symbol(word)
    listed = [(read, written, str(cost)) for read, written, cost in rows]
    fst = pynini.string_map(listed, input_token_type=table, output_token_type=table)
    return fst.set_input_symbols(table).set_output_symbols(table)


def paths(stages, text):
    """Lists each path's output, and its cost in each stage."""
    if not stages:
        return [(text, ())]
    return [
        (output, (cost, *costs))
        for read, written, cost in stages[0]
        if read == text
        for output, costs in paths(stages[1:], written)
    ]


def texts(decoder, line, **given):
    """Returns each output's score, or the error if the line fails."""
    (result,) = decoder.decode([line], **{name: [value] for name, value in given.items()})
    if result.error:
        return result.error
    return {hypothesis.text: round(hypothesis.score, 3) for hypothesis in result.hypotheses}


@pytest.mark.parametrize("seed", range(6))
def test_each_stage_has_its_own_weight_and_score(seed):
    rng = random.Random(seed)
    stages = [random_rows(rng) for _ in range(3)]
    weights = [rng.uniform(0.2, 2) for _ in stages]
    model = random_model(Vocabulary.of_words(["a", "b", "ab"]), seed)
    names = ["rewrite", "rewrite2", "rewrite3"]
    given = {
        name: [rng.choice([fsts.table, with_words])(rows)]
        for name, rows in zip(names, stages, strict=True)
    }
    decoder = Decoder(
        [model, *["rewrite"] * 3],
        weights=[1, *weights],
        settings=CHAINED,
        nbest=4,
        length_penalty=0,
    )
    (result,) = decoder.decode(["a b"], **given)

    def weighted(costs):
        return sum(weight * cost for weight, cost in zip(weights, costs, strict=True))

    best = dict(sorted(paths(stages, "a b"), key=lambda path: -weighted(path[1])))
    assert {hypothesis.text for hypothesis in result.hypotheses} == best.keys()
    for hypothesis in result.hypotheses:
        costs = best[hypothesis.text]
        total = best_total(model, "a b", hypothesis.text) - weighted(costs)
        assert hypothesis.score == pytest.approx(total, abs=1e-3)
        reported_costs = [-hypothesis.predictors[name].score for name in names]
        assert reported_costs == pytest.approx(costs, abs=1e-3)
        assert hypothesis.predictors["rewrite3"].tokens == hypothesis.text.split()
    (scored,) = decoder.score(["a b"], [result.text], **given)
    assert scored.hypotheses[0].score == pytest.approx(result.hypotheses[0].score, abs=1e-3)


def test_a_stage_reads_a_list_and_one_of_weight_zero_still_reports():
    settings = {"rewrite": {"input": "nbest"}}
    decoder = Decoder("nbest,rewrite", weights=[1, 0], settings=settings, length_penalty=0)
    rules = fsts.table([("1", "one", 7), ("2", "two", 0)])
    (result,) = decoder.decode(None, nbest=[[("1", -1), ("2", -2)]], rewrite=[rules])
    (best,) = result.hypotheses
    assert (best.text, best.score) == ("one", -1)
    assert (best.predictors["nbest"].tokens, best.predictors["rewrite"].score) == (["1"], -7)


def test_stages_that_cannot_be_composed_in_advance_decode():
    """Each counts to another prime, so together they would have over a billion states."""
    counters = [fsts.pattern(f"(a{{{prime}}})*a{{0,{prime - 1}}}") for prime in (1009, 1013, 1019)]
    decoder = Decoder(["rewrite"] * 3, settings=CHAINED)
    given = dict(zip(["rewrite", "rewrite2", "rewrite3"], counters, strict=True))
    assert texts(decoder, "aaa", **given) == {"aaa": 0}


def test_a_stage_that_can_read_nothing_fails_its_line_by_name():
    decoder = Decoder("rewrite,rewrite", settings={"rewrite2": {"input": "rewrite"}})
    error = texts(decoder, "a", rewrite=fsts.table([("a", "bc")]), rewrite2=fsts.literal("bd"))
    assert "rewrite2 can read no output of rewrite; for 'bc'" in error and "'c' after 'b'" in error


@pytest.mark.parametrize(
    ("settings", "weights", "message"),
    [
        ({"rewrite2": {"input": "nothing"}}, None, "rewrite2.input is 'nothing'"),
        ({"rewrite": {"input": "rewrite"}}, None, "rewrite.input is 'rewrite'"),
        (CHAINED | {"rewrite3": {"input": "rewrite"}}, None, "no other stage reads"),
        (CHAINED, [1, -1, 1], "rewrite2 is a stage of a cascade"),
    ],
)
def test_a_cascade_that_makes_no_sense_is_refused(settings, weights, message):
    with pytest.raises(WfstdecError, match=message):
        Decoder(["rewrite"] * 3, settings=settings, weights=weights)


@pytest.mark.parametrize("is_second", [False, True])
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("no  rule", {"no rule": 0}),
        ("(1) é1 12", {"(one) é1 12": -1}),
        ("猫1犬", {"猫one犬": -1}),
        ("1/4 of it", {"one/four of it": -3, "a quarter of it": -0.5}),
        ("uh 4 uh", {"four": -2}),
    ],
)
def test_within_text_rewrites_whole_words_and_copies_the_rest(line, expected, is_second):
    rules = fsts.table([("1", "one", 1), ("4", "four", 2), ("1/4", "a quarter", 0.5), ("uh", "")])
    keys = {"within_text": True}
    specs = ["rewrite"]
    given = {"rewrite": rules}
    if is_second:
        keys["input"] = "forced"
        specs.insert(0, "forced")
        given["forced"] = line
    decoder = Decoder(specs, settings={"rewrite": keys}, nbest=4, length_penalty=0)
    assert texts(decoder, line, **given) == expected


def test_within_text_takes_a_transducer_of_words():
    decoder = Decoder("rewrite", settings={"rewrite": {"within_text": True}}, length_penalty=0)
    assert texts(decoder, "(a b), ab", rewrite=with_words([("a b", "b", 1)])) == {"(b), ab": -1}
