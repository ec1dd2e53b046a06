"""Exact search, against enumeration."""

import itertools
import json
import math
import random

import pynini
import pytest
from oracles import (
    best_path,
    random_model,
    random_transducer,
    segmentations,
    sequences,
    text_tokens,
    words,
)

from wfstdec import Decoder, Transduced, Vocabulary, WfstdecError
from wfstdec.core.tensors import DistinctRows

SEARCHES = ["exact", "best-first"]
NARROW = {"beam": 1, "inner_beam": 1}


def assert_best(result, scores, size):
    """Checks that a result is the `size` best of `scores`, which maps every text to its score."""
    best = sorted((score for score in scores.values() if score > -math.inf), reverse=True)[:size]
    assert [hyp.score for hyp in result.hypotheses] == pytest.approx(best, abs=1e-3)
    assert len({hyp.text for hyp in result.hypotheses}) == len(best)
    assert (result.error is None) == bool(best)
    for hypothesis in result.hypotheses:
        assert hypothesis.proven is True
        assert hypothesis.score == pytest.approx(scores[hypothesis.text], abs=1e-3)


@pytest.mark.parametrize("seed", range(24))
def test_models_of_one_vocabulary_equal_enumeration(seed):
    draw = random.Random(seed).choice
    size, longest = draw([(3, 5), (20, 2)])
    vocabulary = words(size)
    models = [random_model(vocabulary, seed), random_model(vocabulary, -seed - 1, costly=seed % 2)]
    nbest = draw([1, 5, 40])
    shortest = draw([0, 2])
    power = draw([0, 0, 1, -0.5])
    options = {"min_length": shortest, "max_length": longest + 1, "length_penalty": power}
    decoder = Decoder(models, weights=[1, 0.4], search=draw(SEARCHES), nbest=nbest, **options)

    for text, result in zip("abc", decoder.decode(list("abc")), strict=True):
        scores = {
            vocabulary.text(ids): (models[0].total(text, ids) + 0.4 * models[1].total(text, ids))
            / (len(ids) + 1) ** power
            for ids in sequences(text_tokens(vocabulary), longest)
            if len(ids) >= shortest
        }
        assert_best(result, scores, nbest)


@pytest.mark.parametrize("seed", range(6, 27))
def test_any_transducer_equals_enumeration(seed):
    outer = words(2, "o")
    inner = words(3, "i")
    fst = random_transducer(seed, inner, outer, least_cost=0)
    outside = random_model(outer, seed)
    inside = random_model(inner, -seed - 1)
    predictors = [outside, Transduced(inside, fst, outer, 1)]
    nbest = 6 if seed % 3 == 0 else 1
    options = {"search": SEARCHES[seed % 2], "nbest": nbest, "max_length": 5, **NARROW}

    results = Decoder(predictors, weights=[1, 0.7], **options).decode(["a", "b"])

    for text, result in zip("ab", results, strict=True):
        scores = {}
        inner_ids = {}
        for ids in sequences(text_tokens(outer), 4):
            output = outer.text(ids)
            path_score, inner_ids[output] = best_path(fst, inside, text, ids)
            scores[output] = outside.total(text, ids) + 0.7 * path_score
        assert_best(result, scores, nbest)
        for hypothesis in result.hypotheses:
            ids = inner_ids[hypothesis.text]
            reported = hypothesis.predictors["transduced"]
            assert reported.tokens == [inner.tokens[token] for token in ids]
            assert reported.score == pytest.approx(inside.total(text, ids), abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_transducers_within_transducers_equal_enumeration(seed):
    outer, middle, inner = words(2, "o"), words(2, "m"), words(2, "i")
    first = random_transducer(seed, inner, middle, least_cost=0)
    second = random_transducer(-seed, middle, outer, least_cost=0)
    model = random_model(inner, seed)
    nested = Transduced(Transduced(model, first, middle, 1), second, outer, 1)

    (result,) = Decoder(nested, search="exact", nbest=3, max_length=3, **NARROW).decode(["x"])

    whole = pynini.compose(first, second)
    outputs = sequences(text_tokens(outer), 2)
    assert_best(result, {outer.text(i): best_path(whole, model, "x", i)[0] for i in outputs}, 3)


def best_tree(model, ids):
    """Returns the best score with up to one non-terminal before each token, and before the end."""
    gaps = [[], *([nonterminal] for nonterminal in sorted(model.vocabulary.nonterminals))]
    trees = gaps
    for token in ids:
        trees = [[*tree, token, *gap] for tree, gap in itertools.product(trees, gaps)]
    return max(model.total("x", tree) for tree in trees)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("order", [(0, 1), (1, 0), (0, 1, 2), (2, 0, 1)])
def test_syntax_models_equal_enumeration_in_any_order(seed, order):
    plain = Vocabulary.of_pieces(["▁a", "▁b"])
    vocabularies = plain, plain.with_nonterminals(["X", "Y"]), plain.with_nonterminals(["Z"])
    models = [random_model(vocabularies[index], 10 * seed + index) for index in order]
    options = {"nbest": 4, "max_length": 4, "max_nonterminals": 1, **NARROW}

    (result,) = Decoder(models, search=SEARCHES[seed % 2], **options).decode(["x"])

    outputs = sequences(text_tokens(plain), 3)
    assert_best(result, {plain.text(i): sum(best_tree(m, i) for m in models) for i in outputs}, 4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("has_syntax", [False, True])
def test_other_tokenizers_equal_enumeration(seed, has_syntax):
    outer = Vocabulary.of_pieces(["▁a", "▁b", "a", "b", "▁ab"])
    inner = Vocabulary.of_pieces(["▁a", "▁b", "a", "b", "ab", "▁ba"])
    outside = random_model(outer, seed)
    inside = random_model(inner.with_nonterminals(["X"]) if has_syntax else inner, -seed - 1)
    options = {"nbest": 5, "max_length": 3, "max_nonterminals": 1, **NARROW}

    (result,) = Decoder([outside, inside], search=SEARCHES[seed % 2], **options).decode(["x"])

    scores = {}
    for ids in sequences(text_tokens(outer), 2):
        text = outer.text(ids)
        splits = [s for s in segmentations(inner, text) if not s or inner.tokens[s[0]][0] == "▁"]
        inner_score = max(best_tree(inside, split) for split in splits)
        scores[text] = max(outside.total("x", ids) + inner_score, scores.get(text, -math.inf))
    assert_best(result, scores, 5)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("term", ["w0 w2", "absent", "w0 w1 w2 w0 w1"])
def test_text_constraints_equal_enumeration(search, term):
    plain = words(3)
    models = [random_model(plain, 0), random_model(plain.with_nonterminals(["X"]), 1)]
    options = {"search": search, "nbest": 3, "max_length": 5, "max_nonterminals": 1, **NARROW}

    (result,) = Decoder(models, **options).decode(["x"], terms=[[term]], ban=[["w1"]])

    names = {token: plain.text([token]) for token in text_tokens(plain)}
    if term == "absent":
        names[plain.unk] = term
    texts = {" ".join(map(names.get, ids)): ids for ids in sequences(names, 4)}
    allowed = {
        text: sum(best_tree(model, ids) for model in models)
        for text, ids in texts.items()
        if term in text and "w1" not in text and text.count("absent") <= 1
    }
    assert_best(result, allowed, 3)


def test_a_lattice_alone_gives_its_shortest_paths():
    costs = {"a cat": 2.0, "a dog": 0.5, "the cat sat": 1.0, "dogs": 3.0}
    lattice = pynini.union(*(pynini.accep(text, weight=cost) for text, cost in costs.items()))
    (result,) = Decoder(lattice, search="best-first", nbest=3).decode(None)
    assert_best(result, {text: -cost for text, cost in costs.items()}, 3)


@pytest.mark.parametrize("search", SEARCHES)
def test_a_budget_leaves_results_unproven_and_never_wrongly_proven(search):
    vocabulary = words(4)
    model = random_model(vocabulary, 0)
    lines = list("abcdefgh")
    options = {"min_length": 4, "max_length": 6, "length_penalty": 0, "beam": 1}
    outputs = [ids for ids in sequences(text_tokens(vocabulary), 5) if len(ids) >= 4]
    best = [max(model.total(text, ids) for ids in outputs) for text in lines]
    by_beam = Decoder(model, **options).decode(lines)
    marks = set()
    for nodes in (1, 12, 40, 600):
        decoder = Decoder(model, search=search, max_nodes=nodes, **options)
        results = decoder.decode(lines)
        for result, beam, top in zip(results, by_beam, best, strict=True):
            (hypothesis,) = result.hypotheses
            assert hypothesis.score >= beam.hypotheses[0].score - 1e-4
            assert not hypothesis.proven or hypothesis.score == pytest.approx(top, abs=1e-3)
            marks.add((nodes, hypothesis.proven))
        alone = [decoder.decode([line])[0].hypotheses for line in lines]
        assert alone == [result.hypotheses for result in results]
    assert (1, True) not in marks
    assert (600, False) not in marks


@pytest.mark.slow
def test_a_budget_bounds_the_epsilon_moves_too(toy_model, toy_lines, monkeypatch):
    """A poor bound from the beam rules out no non-terminal, so only the budget can."""
    row_counts = []
    numbers = DistinctRows.numbers

    def counted(self, rows):
        row_counts.append(len(rows))
        return numbers(self, rows)

    monkeypatch.setattr(DistinctRows, "numbers", counted)
    specs = [toy_model("plain"), toy_model("derivation")]
    nodes = 2000
    decoder = Decoder(specs, search="exact", min_length=18, max_nodes=nodes)
    (hypothesis,) = decoder.decode(toy_lines[:1])[0].hypotheses
    assert not hypothesis.proven
    assert sum(row_counts) < 30 * nodes


def test_gains_are_refused_with_their_cause():
    vocabulary = words(2)
    model = random_model(vocabulary, 0)
    gaining = Transduced(model, pynini.accep("", weight=-1), vocabulary)
    syntax = random_model(vocabulary.with_nonterminals(["X"]), 1)
    for predictors, weights, cause in [
        ([model, "wc"], [1, -0.5], "wc has a negative weight"),
        ([model, syntax], [1, -1], "byprefix2 has a negative weight"),
        ([random_model(vocabulary, 0, step_range=(-9, 1))], None, r"step_range \(-9, 1\)"),
        ([model, gaining], None, "transduced has a transducer with negative costs"),
    ]:
        with pytest.raises(WfstdecError, match=cause):
            Decoder(predictors, weights=weights, search="exact")
    lattices = [pynini.accep("w0", weight=cost) for cost in (1, -1)]
    safe, unsafe = Decoder(model, search="exact").decode(["a", "b"], fst=lattices)
    assert safe.hypotheses[0].proven
    assert "fst has rewards or negative costs" in unsafe.error


def test_the_command_marks_what_it_proved(run, refused, toy_model, toy_lines):
    text = "\n".join(toy_lines[:3])
    arguments = "decode", "--predictors", toy_model("plain"), "--format", "jsonl"

    def best(*more):
        result = run(*arguments, *more, stdin=text)
        return [json.loads(line)["hypotheses"][0] for line in result.stdout.splitlines()], result

    exact, result = best("--search", "exact")
    assert [hyp["proven"] for hyp in exact] == [True] * 3
    assert [hyp["score"] for hyp in exact] == pytest.approx(
        [hyp["predictors"]["nmt"]["score"] for hyp in exact], abs=1e-4
    )
    assert not result.stderr
    cut, result = best("--search", "exact", "--max-nodes", 1)
    assert [hyp["proven"] for hyp in cut] == [False] * 3
    assert "line 3: warning: unproven" in result.stderr
    assert "proven" not in best()[0][0]
    assert "--search beam" in refused(*arguments, "--search", "exact", "--format", "lattice")
