"""The example in the documentation of `search.policy` is a policy that works."""

import re
import textwrap

import pytest
import torch
from oracles import random_model, sequences, text_tokens, words

from wfstdec import Source
from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.search import policy
from wfstdec.search.beam import BeamSearch
from wfstdec.search.token_rules import TokenRules

CPU = torch.device("cpu")


def documented_policy():
    code = re.search(r"^ *class TopKPolicy.*?(?=^It is run)", policy.__doc__, re.M | re.S)[0]
    namespace = dict(vars(policy))
    exec(textwrap.dedent(code), namespace)
    return namespace["TopKPolicy"]


def test_with_a_wide_beam_the_documented_policy_lists_every_output():
    vocabulary = words(2)
    model = random_model(vocabulary, 0)
    sources = [Source("x", 0, max_length=2), Source("y", 1, max_length=4)]
    scorer = Ensemble([Member("model", model)], CPU).start(sources)
    settings = policy.BeamSettings(TokenRules(vocabulary, CPU), width=16)

    results = BeamSearch(documented_policy()(scorer, settings), sources).run()

    for source, ends in zip(sources, results, strict=True):
        outputs = sequences(text_tokens(vocabulary), source.max_length - 1)
        scores = [model.total(source.text, ids) / (len(ids) + 1) for ids in outputs]
        assert [end.score for end in ends] == pytest.approx(sorted(scores, reverse=True), abs=1e-4)
