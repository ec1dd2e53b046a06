"""`Decoder.replace`, and calls to one decoder from several threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from wfstdec import Decoder, WfstdecError
from wfstdec.models.folder import TranslationModel

BOTH = "nmt:demo-plain,nmt:demo-derivation"
LINES = ["彼女は昨日新しい本を買いました。", "私は犬が好きです。"]


def outputs(decoder, **given):
    """Returns all the texts, with scores that compare approximately."""
    return [
        (hypothesis.text, pytest.approx(hypothesis.score, abs=1e-4))
        for result in decoder.decode(LINES, **given)
        for hypothesis in result.hypotheses
    ]


@pytest.fixture(scope="module")
def decoder():
    return Decoder(BOTH, nbest=2)


@pytest.mark.parametrize(
    "changes",
    [
        {"beam": 2, "length_penalty": 0.5},
        {"weights": [0.3, 1]},
        {"external": "nmt2"},
        {"settings": {"nmt2": {"nonterminal_factor": 0.5}}},
        {"search": "exact", "max_nodes": 50},
    ],
)
def test_replace_equals_a_new_decoder_and_loads_nothing(decoder, changes, monkeypatch):
    before = outputs(decoder)
    wanted = outputs(Decoder(BOTH, nbest=2, **changes))
    monkeypatch.setattr(TranslationModel, "load", None)
    assert outputs(decoder.replace(**changes)) == wanted != before
    assert outputs(decoder) == before


def test_replace_keeps_other_keys_and_compiled_constraints(tmp_path):
    path = tmp_path / "ban"
    path.write_text("Bought")
    first = Decoder(f"nmt:demo-plain,ban:{path},wc", settings={"ban": {"case": "any"}})
    path.unlink()
    second = first.replace(weights=[1, 1, 0], settings={"wc": {"count": "words"}})
    assert "bought" not in second.decode(LINES)[0].text
    with pytest.raises(WfstdecError, match="cannot read"):
        second.replace(settings={"ban": {"case": None}})
    with pytest.raises(WfstdecError, match="unknown key 'bean'"):
        second.replace(bean=2)


@pytest.mark.slow
def test_several_threads_may_call_one_decoder(decoder):
    calls = [{"terms": [[term], None]} for term in ("Tom", "today", "red", "Ann")] * 2
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda given: outputs(decoder, **given), calls))
    assert results == [outputs(decoder, **given) for given in calls[:4]] * 2
