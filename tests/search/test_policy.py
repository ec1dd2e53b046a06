"""The example in the documentation of `search.policy` is a policy that works."""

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
