"""Forced decoding, against a model's own scores for each prefix."""

import pytest
from oracles import random_model, text_tokens, words

from wfstdec import Source
from wfstdec.search.forced import force, forced_steps, token_scores

VOCABULARY = words(3)
A, B, C = text_tokens(VOCABULARY)
SOURCES = [Source(text, line) for line, text in enumerate("xyz")]
SEQUENCES = [[A, B, B, C], [], [C]]


def test_sequences_of_unequal_length_get_each_tokens_score():
    model = random_model(VOCABULARY, 0)
    by_source = token_scores(model, SOURCES, SEQUENCES)
    for source, ids, scores in zip(SOURCES, SEQUENCES, by_source, strict=True):
        steps = enumerate([*ids, VOCABULARY.eos])
        expected = [model.function(source.text, tuple(ids[:at]))[token] for at, token in steps]
        assert scores == pytest.approx(expected, abs=1e-5)


def test_the_states_are_those_before_each_last_token():
    scorer = random_model(VOCABULARY, 0).start(SOURCES)
    scores, states = force(scorer, [[*ids, VOCABULARY.eos] for ids in SEQUENCES])
    endings = scorer.score(states)[:, VOCABULARY.eos]
    assert endings.tolist() == pytest.approx([row[-1] for row in scores])


def test_a_walk_that_is_left_reads_no_more_tokens(monkeypatch):
    scorer = random_model(VOCABULARY, 0).start(SOURCES[:1])
    read = []
    extend = scorer.extend

    def recording(states, tokens):
        read.extend(tokens.tolist())
        return extend(states, tokens)

    monkeypatch.setattr(scorer, "extend", recording)
    for step in forced_steps(scorer, scorer.roots, [[A, B, C, A]]):
        if step.tokens.item() == C:
            break
    assert read == [A, B]
