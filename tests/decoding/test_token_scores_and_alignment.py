"""`Decoder.replace`, token scores, alignments, and mixtures of probabilities."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from ngram_models import estimate_arpa
from oracles import random_model, sequences, words

from wfstdec import Decoder, Transduced, WfstdecError
from wfstdec.fsts.build.bridges import relabel_nonterminals
from wfstdec.models.folder import TranslationModel

BOTH = "nmt:demo-plain,nmt:demo-derivation"
LINES = ["彼女は昨日新しい本を買いました。", "私は犬が好きです。"]


def found(decoder, **given):
    return [
        (each.text, pytest.approx(each.score, abs=1e-4))
        for result in decoder.decode(LINES, **given)
        for each in result.hypotheses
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
    before = found(decoder)
    wanted = found(Decoder(BOTH, nbest=2, **changes))
    monkeypatch.setattr(TranslationModel, "load", None)
    assert found(decoder.replace(**changes)) == wanted != before
    assert found(decoder) == before


def test_replace_keeps_other_keys_and_compiled_constraints(tmp_path):
    (path := tmp_path / "ban").write_text("Bought")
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
        results = list(pool.map(lambda given: found(decoder, **given), calls))
    assert results == [found(decoder, **given) for given in calls[:4]] * 2


def assert_add_up(results):
    for hypothesis in (each for result in results for each in result.hypotheses):
        for part in hypothesis.predictors.values():
            assert len(part.token_scores) == len(part.tokens) + 1
            assert sum(part.token_scores) == pytest.approx(part.score, abs=1e-3)


@pytest.mark.parametrize(
    "options",
    [{}, {"external": "nmt2"}, {"search": "sample"}, {"split_sentences": "ja"}],
)
def test_token_scores_add_up(options):
    decoder = Decoder(f"{BOTH},wc", token_scores=True, nbest=2, **options)
    lines = [*LINES, "".join(LINES), ""]
    assert_add_up(decoder.decode(lines, terms=[["Zoë"], None, None, None]))
    assert_add_up(decoder.score(LINES, ["she bought it .", "i like dogs ."]))


def test_token_scores_are_the_models_own():
    model = random_model(words(3), 0)
    wrapped = Transduced(model, relabel_nonterminals(words(3), words(3)), words(3))
    decoder = Decoder([model, wrapped], token_scores=True)
    (hypothesis,) = decoder.score(["x"], ["w2 w0"])[0].hypotheses
    wanted = [model.function("x", p)[token] for p, token in [((), 4), ((4,), 2), ((4, 2), 1)]]
    for part in hypothesis.predictors.values():
        assert part.token_scores == pytest.approx(wanted, abs=1e-5)


def test_an_ngram_model_scores_each_word(tmp_path):
    kenlm = pytest.importorskip("kenlm")
    estimate_arpa(["a b c", "a c", "b a b"], path := tmp_path / "lm")
    decoder = Decoder(f"ngram:{path}", token_scores=True)
    (hypothesis,) = decoder.score(None, ["a b a"])[0].hypotheses
    wanted = [score * math.log(10) for score, _, _ in kenlm.Model(str(path)).full_scores("a b a")]
    assert hypothesis.predictors["ngram"].token_scores == pytest.approx(wanted, abs=1e-4)


def pairs(line, hypothesis):
    return {hypothesis.text[c:d]: line[a:b] for a, b, c, d in hypothesis.alignment}


@pytest.mark.parametrize("predictors", ["nmt:demo-plain", "nmt:demo-derivation"])
def test_alignment_joins_words_that_translate_each_other(predictors):
    line = f"  {LINES[0]} {LINES[1]}"
    decoder = Decoder(predictors, alignment=True, split_sentences="ja")
    (hypothesis,) = decoder.decode([line])[0].hypotheses
    aligned = pairs(line, hypothesis)
    assert set(aligned) == set(hypothesis.text.split())
    assert "昨日" in aligned["yesterday"] and "本" in aligned["book"] and "犬" in aligned["dogs"]


@pytest.mark.slow
def test_alignment_leaves_out_a_prefix():
    line = "The German minister met Obama in 2015."
    settings = {"hf": {"prefix": "translate English to German: "}}
    decoder = Decoder("hf:google-t5/t5-small", settings=settings, alignment=True)
    aligned = pairs(line, decoder.decode([line])[0].hypotheses[0])
    assert [aligned[w] for w in ("deutsche", "Obama", "2015")] == ["German", "Obama", "2015"]


def test_details_are_printed_as_json(run, refused):
    command = "decode", "--predictors", "nmt:demo-plain"
    (plain,) = json.loads(run(*command, "--format", "jsonl", stdin=LINES[1]).stdout)["hypotheses"]
    assert "alignment" not in plain and "token_scores" not in plain["predictors"]["nmt"]
    result = run(*command, "--token-scores", "--alignment", stdin=LINES[1])
    (detailed,) = json.loads(result.stdout)["hypotheses"]
    assert len(detailed["alignment"]) == len(detailed["text"].split())
    assert detailed["predictors"]["nmt"]["token_scores"]
    assert "need --format jsonl" in refused(*command, "--alignment", "--format", "text")
    assert "needs an nmt or hf model" in refused("decode", "--predictors", "regex:a", "--alignment")


@pytest.mark.parametrize("search", [{"beam": 100}, {"search": "exact"}])
def test_a_mixture_equals_enumeration(search):
    vocabulary = words(3)
    models = [random_model(vocabulary, seed, end_bias=-2) for seed in (0, 1)]

    def total(ids):
        steps = enumerate([*ids, vocabulary.eos])
        by_model = ([math.exp(m.function("x", ids[:at])[t]) for m in models] for at, t in steps)
        return sum(math.log(0.2 * first + 0.8 * second) for first, second in by_model)

    options = {"max_length": 4, "min_length": 2, "length_penalty": 0, **search}
    decoder = Decoder(models, weights=[1, 4], combine="probability", **options)
    (hypothesis,) = decoder.decode(["x"])[0].hypotheses
    best = max((ids for ids in sequences([2, 3, 4], 3) if len(ids) > 1), key=total)
    assert (hypothesis.text, hypothesis.score) == (
        vocabulary.text(best),
        pytest.approx(total(best)),
    )
    scores = [part.score for part in hypothesis.predictors.values()]
    assert scores == pytest.approx([model.total("x", best) for model in models])
    (scored,) = decoder.score(["x"], [hypothesis.text])[0].hypotheses
    assert scored.score == pytest.approx(hypothesis.score)


def test_a_model_mixed_with_itself_is_that_model():
    given = {"terms": [["Tom"], None]}
    mixed = Decoder("nmt:demo-plain,nmt:demo-plain", combine="probability")
    assert found(mixed, **given) == found(Decoder("nmt:demo-plain"), **given)


@pytest.mark.parametrize(
    ("predictors", "weights", "message"),
    [
        (BOTH, None, "nmt2 has other tokens"),
        ("nmt:demo-plain," * 2, [1, -1], "nmt2 has a negative"),
    ],
)
def test_what_cannot_be_mixed_is_named(predictors, weights, message):
    with pytest.raises(WfstdecError, match=message):
        Decoder(predictors.strip(","), weights=weights, combine="probability")
