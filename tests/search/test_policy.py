"""The examples in the documentation of `search.policy` are policies that work."""

import re
import textwrap

import pytest
import torch
from oracles import random_model, sequences, text_tokens, words

from wfstdec import Decoder, Source, Vocabulary, WfstdecError
from wfstdec.core.ensemble import Ensemble, Member
from wfstdec.decoding.decoder import with_policy
from wfstdec.search import policy
from wfstdec.search.beam import BeamSearch
from wfstdec.search.plain import PlainPolicy
from wfstdec.search.token_rules import TokenRules

CPU = torch.device("cpu")


def documented_policy(name="TopKPolicy"):
    code = re.search(rf"^ *class {name}.*?(?=^\S)", policy.__doc__, re.M | re.S)[0]
    namespace = vars(policy) | {"PlainPolicy": PlainPolicy, "torch": torch}
    exec(textwrap.dedent(code), namespace)
    return namespace[name]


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


@pytest.mark.parametrize("seed", range(3))
def test_a_decoder_runs_it_with_the_scores_of_a_bridged_model(seed):
    letters = Vocabulary.of_characters("ab ")
    models = [random_model(Vocabulary.of_words(["a", "ab"]), seed), random_model(letters, seed)]
    decoder = Decoder(models, beam=16, nbest=16, max_length=4, stop="safe")
    used = []

    class Watched(documented_policy()):
        def should_continue(self, beam):
            used.append(beam)
            return super().should_continue(beam)

    (expected,), (result,) = decoder.decode(["x"]), with_policy(decoder, Watched).decode(["x"])

    assert used
    assert {h.text: pytest.approx(h.score, abs=1e-4) for h in result.hypotheses} == {
        h.text: h.score for h in expected.hypotheses
    }
    with pytest.raises(WfstdecError, match="without text constraints"):
        with_policy(Decoder([*models, "terms"]), Watched)


@pytest.mark.parametrize("uses_shortlist", [False, True])
@pytest.mark.parametrize("costly", [False, True])
def test_a_restricted_policy_lists_the_outputs_without_its_token(costly, uses_shortlist):
    vocabulary = words(3)
    models = [random_model(vocabulary, 0), random_model(vocabulary, 1, costly=costly)]
    sources = [Source("x", 0, max_length=4)]
    members = [Member(str(number), model) for number, model in enumerate(models)]
    scorer = Ensemble(members, CPU).start(sources)
    settings = policy.BeamSettings(TokenRules(vocabulary, CPU), width=32, stop="safe")
    restricted = documented_policy("NoTokenTwoPolicy")
    restricted.uses_shortlist = uses_shortlist

    (ends,) = BeamSearch(restricted(scorer, settings), sources).run()

    assert 2 in text_tokens(vocabulary)
    outputs = [ids for ids in sequences(text_tokens(vocabulary), 3) if 2 not in ids]
    totals = [sum(model.total("x", ids) for model in models) for ids in outputs]
    assert sorted(end.total for end in ends) == pytest.approx(sorted(totals), abs=1e-4)
