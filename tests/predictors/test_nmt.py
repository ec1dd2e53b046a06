"""Trained models in the search: caches, reported scores, ensembles and scoring."""

import random
import weakref
from pathlib import Path

import pytest
import torch
import toy
from toy import own_score, training_pass

from wfstdec import Decoder, Source
from wfstdec.models.folder import TranslationModel
from wfstdec.predictors.nmt import Nmt

pytestmark = pytest.mark.slow


def load(spec):
    return TranslationModel.load(Path(spec.removeprefix("nmt:")))


def outputs(results):
    return [[(h.text, pytest.approx(h.score, abs=1e-4)) for h in r.hypotheses] for r in results]


def test_the_cache_gives_the_training_pass_in_any_order_of_use(toy_model, toy_lines):
    model, generator = load(toy_model("derivation")), random.Random(0)
    size = len(model.target.vocabulary)
    scorer = Nmt(model).start([Source(line) for line in toy_lines])
    known = [
        (state, line, []) for state, line in zip(scorer.roots.tolist(), toy_lines, strict=True)
    ]

    for turn in range(40):
        parents = generator.choices(known[-12:], k=5)
        tokens = [generator.randrange(2, size) for _ in parents]
        new = scorer.extend(torch.tensor([p[0] for p in parents]), torch.tensor(tokens)).tolist()
        known += [(s, p[1], [*p[2], t]) for s, p, t in zip(new, parents, tokens, strict=True)]
        asked = generator.choices(known, k=4)
        states = torch.tensor([state for state, _, _ in asked])
        expected = torch.stack([training_pass(model, line, ids)[-1] for _, line, ids in asked])
        candidates = torch.tensor([generator.sample(range(size), 1 + turn % 7) for _ in asked])
        if turn % 2:
            torch.testing.assert_close(scorer.score(states), expected, atol=1e-4, rtol=0)
        found = scorer.score(states, candidates)
        torch.testing.assert_close(found, expected.gather(1, candidates), atol=1e-4, rtol=0)
        if turn % 5 == 0:
            scorer.retain(states[:2])


def test_learned_positions_are_trained_and_decoded(toy_data, toy_lines, tmp_path):
    changes = {"model": {"positions": "learned", "max_positions": 5}}
    first, last = (
        load(str(toy.train(toy_data, tmp_path / f"m{n}", training={"updates": n}, **changes)))
        for n in (1, 60)
    )
    for side in ("source_embedding", "target_embedding"):
        before, after = (getattr(model.network, side).positions for model in (first, last))
        assert (before - after).abs().amax(1).min() > 0.01
    results = Decoder(Nmt(last), length_penalty=0).decode(toy_lines)
    for line, result in zip(toy_lines, results, strict=True):
        (scores,) = result.hypotheses[0].predictors.values()
        assert scores.score == pytest.approx(own_score(last, line, scores.tokens), abs=1e-3)
    assert max(len(result.text.split()) for result in results) > 5


def test_random_tags_are_summed_unless_a_key_says_otherwise(toy_data, toy_lines, tmp_path):
    changes = {"syntax": {"control": "random"}, "training": {"updates": 150}}
    spec = f"nmt:{toy.train(toy_data, tmp_path / 'random', 'pos', **changes)}"

    def gain_over_the_network(**keys):
        decoder = Decoder([spec, "wellformed"], settings={"nmt": keys}, min_length=3)
        reported = decoder.decode(toy_lines[:1])[0].hypotheses[0].predictors["nmt"]
        return reported.score - own_score(load(spec), toy_lines[0], reported.tokens)

    assert gain_over_the_network() == gain_over_the_network(sum_tags=True) > 1
    assert gain_over_the_network(sum_tags=False) == pytest.approx(0, abs=1e-3)


SYSTEMS = [
    [("plain",)],
    [("derivation",), ("plain",)],
    [("plain",), ("derivation",)],
    [("plain", 35), ("derivation",)],
    [("derivation",), ("plain", 35)],
    [("pos",), ("tree",), ("derivation",), ("plain",)],
]


@pytest.mark.parametrize("system", SYSTEMS, ids=str)
@pytest.mark.parametrize("max_length", [None, 3])
def test_reported_scores_are_the_models_own(toy_model, toy_lines, system, max_length):
    specs = [toy_model(*each) for each in system]
    weights = [0.9, 0.5, 0.3, 0.2][: len(specs)]
    decoder = Decoder(specs, weights=weights, nbest=3, max_length=max_length)

    for line, result in zip(toy_lines, decoder.decode(toy_lines[:4]), strict=False):
        assert result.hypotheses, result.error
        for hypothesis in result.hypotheses:
            total, lengths = 0, []
            reports = hypothesis.predictors.values()
            for model, weight, own in zip(map(load, specs), weights, reports, strict=True):
                vocabulary = model.target.vocabulary
                ids = [vocabulary.ids[token] for token in own.tokens]
                assert vocabulary.text(ids) == hypothesis.text
                assert own.score == pytest.approx(own_score(model, line, own.tokens), abs=1e-3)
                total += weight * own.score
                lengths.append(1 + sum(token not in vocabulary.nonterminals for token in ids))
            assert hypothesis.score == pytest.approx(total / lengths[0], abs=1e-3)
            assert hypothesis.truncated == (lengths[0] == max_length)


@pytest.mark.parametrize("system", SYSTEMS[:4], ids=str)
def test_results_do_not_depend_on_batch_size_or_order(toy_model, toy_lines, system):
    specs = [toy_model(*each) for each in system]
    lines = [*toy_lines[:4], " ".join(toy_lines)]

    alone = Decoder(specs, nbest=3, batch_size=1, threads=1).decode(lines)
    together = Decoder(specs, nbest=3, threads=1).decode(lines[::-1])[::-1]
    threaded = Decoder(specs, nbest=3, batch_size=2, threads=2).decode(lines)

    assert outputs(alone) == [[(h.text, h.score) for h in r.hypotheses] for r in together]
    assert outputs(alone) == [[(h.text, h.score) for h in r.hypotheses] for r in threaded]


@pytest.mark.parametrize("form", ["plain", "derivation"])
def test_a_model_ensembled_with_itself_is_unchanged(toy_model, toy_lines, form):
    alone = Decoder(toy_model(form), nbest=4).decode(toy_lines)
    twice = Decoder([toy_model(form)] * 2, weights=[0.5, 0.5], nbest=4).decode(toy_lines)
    assert outputs(alone) == [[(h.text, h.score) for h in r.hypotheses] for r in twice]


@pytest.mark.parametrize("system", SYSTEMS[:3], ids=str)
def test_scoring_an_output_gives_its_search_score(toy_model, toy_lines, system):
    decoder = Decoder([toy_model(*each) for each in system])
    best = [result.hypotheses[0] for result in decoder.decode(toy_lines)]

    tokens = [" ".join(hypothesis.predictors["nmt"].tokens) for hypothesis in best]
    scored = decoder.score(toy_lines, tokens, form="tokens")

    assert outputs(scored) == [[(hypothesis.text, hypothesis.score)] for hypothesis in best]


def test_a_given_tree_is_scored_in_every_representation(toy_model, toy_data, toy_lines):
    specs = [toy_model(form) for form in ("plain", "tree", "derivation", "pos")]
    trees = (toy_data / "test.ptb").read_text().splitlines()[: len(toy_lines)]

    results = Decoder(specs, tree=True).score(toy_lines, trees, form="ptb")

    for line, tree, result in zip(toy_lines, trees, results, strict=True):
        (hypothesis,) = result.hypotheses
        assert hypothesis.tree == tree
        for spec, own in zip(specs, hypothesis.predictors.values(), strict=True):
            assert own.score == pytest.approx(own_score(load(spec), line, own.tokens), abs=1e-3)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("form", ["plain", "pos"])
def test_half_precision_stays_close(toy_model, toy_lines, dtype, form):
    specs = [toy_model(form), toy_model("derivation")]
    full, half = (Decoder(specs, dtype=each).decode(toy_lines[:3]) for each in ("float32", dtype))
    scores = [[result.hypotheses[0].score for result in results] for results in (full, half)]
    assert scores[0] != scores[1]
    assert scores[0] == pytest.approx(scores[1], abs=0.1)


def test_a_decoder_keeps_no_second_copy_of_the_layers(monkeypatch):
    read, matrices = TranslationModel.load, []

    def watched(folder):
        model = read(folder)
        layers = [*model.network.encoder.parameters(), *model.network.decoder.parameters()]
        matrices.extend(weakref.ref(each.untyped_storage()) for each in layers if each.ndim == 2)
        return model

    monkeypatch.setattr(TranslationModel, "load", staticmethod(watched))
    decoder = Decoder("nmt:demo-plain")

    assert matrices
    assert all(matrix() is None for matrix in matrices)
    assert decoder.decode(["彼は医者です。"])[0].text == "he is a doctor ."
