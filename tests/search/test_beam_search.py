"""The outer search, against references and on the faults that other decoders have had."""

import math
import random

import pytest
import torch
from oracles import (
    ByPrefix,
    language,
    random_model,
    sequences,
    text_tokens,
    transformers_beam_search,
    words,
)

from wfstdec import Decoder, Vocabulary
from wfstdec.search.candidates import top

SOURCES = [f"source {number}" for number in range(12)]


def nbest(result):
    return [(hyp.text, pytest.approx(hyp.score, abs=1e-4)) for hyp in result.hypotheses]


@pytest.mark.parametrize("beam", [1, 2, 4])
@pytest.mark.parametrize("length_penalty", [0.0, 1.0, 2.0])
def test_the_default_is_transformers_rule(beam, length_penalty):
    model = random_model(words(9), seed=beam)
    decoder = Decoder(model, beam=beam, nbest=beam, length_penalty=length_penalty, max_length=9)

    for text, result in zip(SOURCES, decoder.decode(SOURCES), strict=True):
        expected = transformers_beam_search(model, text, beam, length_penalty, 9)
        assert [(model.vocabulary.text(ids), score) for score, ids in expected] == nbest(result)


def test_greedy_takes_the_best_token_at_each_step():
    model = random_model(words(5), seed=0, end_bias=1)
    allowed = [model.vocabulary.eos, *text_tokens(model.vocabulary)]

    for text, result in zip(SOURCES, Decoder(model, search="greedy").decode(SOURCES), strict=True):
        ids = ()
        while True:
            best = max(allowed, key=model.function(text, ids).__getitem__)
            if best == model.vocabulary.eos:
                break
            ids += (best,)
        assert result.text == model.vocabulary.text(ids)


@pytest.mark.parametrize("weights", [[1, 1, 0], [0.3, 2, -1.5], [1, -0.5, 0.7]])
def test_a_wide_safe_beam_finds_the_best_of_all_outputs(weights):
    vocabulary = words(3)
    first = random_model(vocabulary, 1)
    second = random_model(vocabulary, 2)
    options = {"beam": 100, "stop": "safe", "max_length": 5, "min_length": 1, "nbest": 3}
    decoder = Decoder([first, second, "wc"], weights=weights, **options)

    for text, result in zip(SOURCES[:4], decoder.decode(SOURCES[:4]), strict=True):
        scored = []
        for ids in filter(None, sequences(text_tokens(vocabulary), 4)):
            parts = first.total(text, ids), second.total(text, ids), -len(ids)
            total = sum(weight * part for weight, part in zip(weights, parts, strict=True))
            scored.append((vocabulary.text(ids), total / (len(ids) + 1)))
        assert sorted(scored, key=lambda pair: -pair[1])[:3] == nbest(result)


def test_a_shortlist_gives_the_result_of_scoring_everything():
    vocabulary = words(150)
    cheap = random_model(vocabulary, 1, end_bias=2)
    decoders = [
        Decoder([cheap, random_model(vocabulary, 2, end_bias=2, costly=costly)], max_length=5)
        for costly in (False, True)
    ]
    dense, shortlisted = (decoder.decode(SOURCES[:6]) for decoder in decoders)
    assert [result.text for result in dense] == [result.text for result in shortlisted]


@pytest.mark.parametrize("size", [10, 2048, 5003])
def test_top_by_blocks_is_topk(size):
    torch.manual_seed(size)
    totals = torch.randn(7, 3)
    scores = torch.randn(7, 3, size)
    scores[0, 1, -1] = scores[1, 2, :8] = 9
    values, columns = top(totals, scores, 8)
    sums = (scores + totals[:, :, None]).flatten(1)
    assert torch.equal(values, sums.topk(8).values)
    assert torch.equal(sums.gather(1, columns), values)


@pytest.mark.parametrize("weight", [1, 0, -1])
def test_a_beam_wider_than_the_language_finds_only_the_language(weight):
    vocabulary = words(4)
    model = random_model(vocabulary, 0)
    two = language(vocabulary, [["w1", "w2"], ["w3"]])

    (result,) = Decoder([model, two], weights=[1, weight], beam=8, nbest=8).decode(["x"])
    (failure,) = Decoder([model, language(vocabulary, [])], beam=8).decode(["x"])

    assert sorted(hypothesis.text for hypothesis in result.hypotheses) == ["w1 w2", "w3"]
    assert failure.hypotheses == []
    assert "no output satisfies" in failure.error


def test_results_do_not_depend_on_batch_mates():
    model = random_model(words(6), seed=3)
    lines = [*SOURCES, "long " * 60]
    alone = {line: Decoder(model, nbest=4).decode([line])[0] for line in lines}
    random.Random(0).shuffle(lines)

    for batch_size, threads in (3, 1), (3, 2), (64, 1):
        results = Decoder(model, nbest=4, batch_size=batch_size, threads=threads).decode(lines)
        assert [result.id for result in results] == list(range(len(lines)))
        assert [r.hypotheses for r in results] == [alone[line].hypotheses for line in lines]


def test_a_model_that_never_ends_stops_at_each_lines_own_limit():
    model = random_model(words(6), seed=0, end_bias=-100)
    lines = ["one", "one two three four"]

    for line, result in zip(lines, Decoder(model).decode(lines), strict=True):
        (best,) = result.hypotheses
        ids = [model.vocabulary.ids[word] for word in best.text.split()]
        assert len(ids) + 1 == 3 * len(line.split()) + 10
        assert best.truncated
        assert best.predictors["byprefix"].score == pytest.approx(model.total(line, ids), abs=1e-3)


def test_the_safe_rule_waits_for_a_late_longer_output():
    vocabulary = words(1)

    def scores(text, prefix):  # <unk>, </s>, w0
        ending = {0: -1.0, 9: 0.0}.get(len(prefix), -50.0)
        return [-math.inf, ending, -3.0 if not prefix else -0.01]

    model = ByPrefix(vocabulary, scores)
    (hasty,) = Decoder(model, beam=1, max_length=12).decode(["x"])
    (safe,) = Decoder(model, beam=1, max_length=12, stop="safe").decode(["x"])

    assert (hasty.text, safe.text) == ("", " ".join(["w0"] * 9))
    assert safe.hypotheses[0].score > hasty.hypotheses[0].score


@pytest.mark.parametrize("stop", ["transformers", "safe"])
def test_the_best_does_not_depend_on_the_nbest_size(stop):
    model = random_model(words(6), seed=5)
    one, four = (Decoder(model, stop=stop, nbest=n, max_length=8).decode(SOURCES) for n in (1, 4))
    assert [result.hypotheses for result in one] == [result.hypotheses[:1] for result in four]


@pytest.mark.parametrize("max_length", [2, 3, 4, 20])
def test_no_output_ends_in_the_middle_of_a_word_or_holds_an_unknown(max_length):
    vocabulary = Vocabulary.of_pieces(["▁", "a"])

    def scores(text, prefix):  # <unk> and a bare word start are the favourites
        return [0.0, -0.1 if prefix[-1:] == (2,) else -9.0, -0.1, -5.0]

    decoder = Decoder(ByPrefix(vocabulary, scores), max_length=max_length, min_length=1, nbest=4)
    (result,) = decoder.decode(["x"])

    assert result.hypotheses
    for hypothesis in result.hypotheses:
        tokens = hypothesis.predictors["byprefix"].tokens
        assert tokens[-1] == "a"
        assert "<unk>" not in tokens
        assert hypothesis.text


def test_segmentations_of_one_text_are_one_entry_with_the_best_score():
    vocabulary = Vocabulary.of_pieces(["▁ab", "▁a", "b"])
    model = random_model(vocabulary, 0)
    allowed = language(vocabulary, [["▁ab"], ["▁a", "b"], ["▁a"]])

    (result,) = Decoder([model, allowed], beam=8, nbest=8, length_penalty=0).decode(["x"])

    best = max(model.total("x", [2]), model.total("x", [3, 4]))
    assert sorted(nbest(result), key=lambda e: e[0]) == [("a", model.total("x", [3])), ("ab", best)]


def test_the_nonterminal_factor_steers_the_search_and_leaves_the_reported_score():
    vocabulary = Vocabulary.of_pieces(["▁a", "▁b"], ["NP"])
    model = ByPrefix(vocabulary, lambda text, prefix: [-math.inf, -1.0, -1.0, -2.0, -2.0])
    allowed = language(vocabulary, [["NP", "▁a"], ["▁b"]])

    def best(factor):
        settings = {"byprefix": {"nonterminal_factor": factor}}
        return Decoder([model, allowed], settings=settings).decode(["x"])[0].hypotheses[0]

    assert (best(1).text, best(1).score) == ("b", -3 / 2)
    assert (best(0.25).text, best(0.25).score) == ("a", (-0.5 - 2) / 2)
    assert best(0.25).predictors["byprefix"].score == -4


def test_runs_of_nonterminals_have_their_own_limit():
    vocabulary = Vocabulary.of_pieces(["▁a"], ["NP"])
    model = ByPrefix(vocabulary, lambda text, prefix: [-math.inf, -90.0, -5.0, 0.0])

    (result,) = Decoder(model, search="greedy", max_length=3, max_nonterminals=2).decode(["x"])

    assert result.hypotheses[0].predictors["byprefix"].tokens == ["NP", "NP", "▁a"] * 2 + ["NP"] * 2


def test_cheap_non_terminals_do_not_crowd_out_a_costly_word():
    vocabulary = Vocabulary.of_pieces(["▁a"], ["X", "Y"])

    def scores(text, prefix):
        words = prefix.count(2)
        return [-math.inf, -3.0 if words == 3 else -math.inf, -3.0, -1.0, -1.0]

    decoder = Decoder([ByPrefix(vocabulary, scores)], beam=2, max_length=4, max_nonterminals=20)
    (best,) = decoder.decode(["x"])[0].hypotheses
    assert best.text == "a a a"
    assert len(best.predictors["byprefix"].tokens) < 20
    assert best.score == pytest.approx(best.predictors["byprefix"].score / 4)
