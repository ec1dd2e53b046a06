"""The bounds by which inner searches skip work. None may change a result that a wide beam finds."""

import gc
import math
import weakref
from collections import Counter

import pytest
import torch
from oracles import ByPrefix, forced_score, random_model, sequences, text_tokens

from wfstdec import Decoder, Source, Transduced, Vocabulary
from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.fsts import transducer
from wfstdec.fsts.build.styles import Restyling
from wfstdec.models.inference.slots import SlotPool
from wfstdec.predictors.bridge.insertion import InsertionScorer
from wfstdec.predictors.bridge.scorer import BridgeScorer
from wfstdec.predictors.bridge.spelled import Spelled
from wfstdec.predictors.neural import NeuralScorer

PLAIN = Vocabulary.of_pieces(["▁a", "▁b", "▁c"])
SYNTAX = PLAIN.with_nonterminals(["X", "Y"])
RUNS = list(sequences(sorted(SYNTAX.nonterminals), 2))


def syntax_model(seed):
    """It allows two non-terminals in a row, so that a text has finitely many derivations."""
    model = random_model(SYNTAX, seed)

    def scores(text, prefix):
        row = list(model.function(text, prefix))
        if len(prefix) >= 2 and set(prefix[-2:]) <= SYNTAX.nonterminals:
            for token in SYNTAX.nonterminals:
                row[token] = -math.inf
        return row

    return ByPrefix(SYNTAX, scores)


def derivations(ids):
    if not ids:
        return RUNS
    return [(*run, ids[0], *rest) for run in RUNS for rest in derivations(ids[1:])]


def inside(model, inner_beam, scorer_type):
    bridge = Transduced(model, transducer(SYNTAX, PLAIN), PLAIN, inner_beam)
    assert type(bridge.start([Source("x")])) is scorer_type
    return bridge


@pytest.mark.parametrize("seed", range(4))
def test_syntax_inside_equals_enumeration(seed):
    outside = random_model(PLAIN, -seed - 1)
    model = syntax_model(seed)
    options = {"beam": 16, "nbest": 16, "max_length": 3, "length_penalty": 0, "stop": "safe"}
    predictors = [outside, inside(model, 64, InsertionScorer)]
    lines = ["first", "second"]

    results = Decoder(predictors, weights=[1, 0.7], **options).decode(lines)

    for text, result in zip(lines, results, strict=True):
        expected = {}
        for ids in sequences(text_tokens(PLAIN), 2):
            best = max(model.total(text, derivation) for derivation in derivations(ids))
            expected[PLAIN.text(ids)] = outside.total(text, ids) + 0.7 * best
        found = {hypothesis.text: hypothesis.score for hypothesis in result.hypotheses}
        assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_paths_that_cannot_enter_a_narrow_outer_beam_change_nothing(seed):
    outside = random_model(PLAIN, -seed - 1)
    model = syntax_model(seed)

    def best(bridge):
        results = Decoder([outside, bridge], beam=2, max_length=4).decode(["x", "y", "z"])
        return {(result.id, result.text): result.hypotheses[0].score for result in results}

    wanted = best(inside(model, 400, BridgeScorer))
    assert best(inside(model, 64, InsertionScorer)) == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_a_narrow_inner_beam_scores_one_real_derivation(seed):
    model = syntax_model(seed)
    narrow = inside(model, 1, InsertionScorer)

    for ids in sequences(text_tokens(PLAIN), 2):
        real = [model.total("x", derivation) for derivation in derivations(ids)]
        score = forced_score(narrow, "x", ids)
        assert min(abs(score - total) for total in real) < 1e-4


@pytest.mark.parametrize("seed", range(4))
def test_a_bridge_between_tokenizers_never_scores_above_its_bounds(seed):
    inner = Vocabulary.of_pieces(["▁", "a", "b", "ab", "▁ba", "▁abb"])
    outer = Vocabulary.of_pieces(["▁a", "▁b", "a", "b", "▁ab", "ba"])
    ensemble = Ensemble([Member("", random_model(inner, seed))], torch.device("cpu"))
    scorer = Spelled(ensemble, outer, 4, Restyling()).start([Source("x")])
    tokens = torch.tensor(text_tokens(outer))

    states = scorer.roots
    for _ in range(3):
        bounds = scorer.upper_bounds(states)[:, tokens]
        scores = scorer.score(states)[:, tokens]
        assert (scores <= bounds + 1e-4).all()
        assert (bounds[scores > -math.inf] < -0.1).any()
        rows, columns = (scores > -math.inf).nonzero().unbind(1)
        states = scorer.extend(states[rows], tokens[columns])


@pytest.mark.slow
def test_the_rows_that_syntax_inside_runs_grow_in_step_with_the_length(monkeypatch):
    rows = Counter()
    run = NeuralScorer._run

    def counted(self, states):
        rows[length] += len(states)
        run(self, states)

    monkeypatch.setattr(NeuralScorer, "_run", counted)
    for length in (40, 160):
        options = {"min_length": length, "max_length": length + 1, "threads": 1}
        (result,) = Decoder("nmt:demo-plain,nmt:demo-derivation", **options).decode(
            ["彼は医者です。"]
        )
        assert len(result.hypotheses[0].predictors["nmt"].tokens) == length

    assert rows[160] < 6 * rows[40]


@pytest.mark.parametrize("order", ["plain", "derivation,plain", "plain,derivation"])
def test_a_batchs_caches_are_freed_without_the_garbage_collector(monkeypatch, request, order):
    pools = weakref.WeakSet()
    original_init = SlotPool.__init__

    def watched_init(pool, *arguments):
        pools.add(pool)
        original_init(pool, *arguments)

    monkeypatch.setattr(SlotPool, "__init__", watched_init)
    decoder = Decoder([f"nmt:demo-{name}" for name in order.split(",")], threads=1)
    gc.disable()
    request.addfinalizer(gc.enable)

    (result,) = decoder.decode(["彼は医者です。"])

    assert result.text and not pools
