"""The optional fields of a hypothesis: token scores and alignments."""

import json
import math
from itertools import chain

import pytest
from ngram_models import estimate_arpa
from oracles import random_model, words

from wfstdec import Decoder, Transduced
from wfstdec.fsts.build.bridges import relabel_nonterminals

BOTH = "nmt:demo-plain,nmt:demo-derivation"
LINES = ["彼女は昨日新しい本を買いました。", "私は犬が好きです。"]


def assert_add_up(results):
    for hypothesis in chain.from_iterable(result.hypotheses for result in results):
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
    steps = [((), 4), ((4,), 2), ((4, 2), 1)]
    wanted = [model.function("x", prefix)[token] for prefix, token in steps]
    for part in hypothesis.predictors.values():
        assert part.token_scores == pytest.approx(wanted, abs=1e-5)


def test_an_ngram_model_scores_each_word(tmp_path):
    kenlm = pytest.importorskip("kenlm")
    path = tmp_path / "lm"
    estimate_arpa(["a b c", "a c", "b a b"], path)
    decoder = Decoder(f"ngram:{path}", token_scores=True)
    (hypothesis,) = decoder.score(None, ["a b a"])[0].hypotheses
    wanted = [score * math.log(10) for score, _, _ in kenlm.Model(str(path)).full_scores("a b a")]
    assert hypothesis.predictors["ngram"].token_scores == pytest.approx(wanted, abs=1e-4)


def aligned_words(line, hypothesis):
    """Maps each word of the output to its word of the source."""
    return {
        hypothesis.text[output_start:output_end]: line[source_start:source_end]
        for source_start, source_end, output_start, output_end in hypothesis.alignment
    }


@pytest.mark.parametrize("predictors", ["nmt:demo-plain", "nmt:demo-derivation"])
def test_alignment_joins_words_that_translate_each_other(predictors):
    line = f"  {LINES[0]} {LINES[1]}"
    decoder = Decoder(predictors, alignment=True, split_sentences="ja")
    (hypothesis,) = decoder.decode([line])[0].hypotheses
    aligned = aligned_words(line, hypothesis)
    assert set(aligned) == set(hypothesis.text.split())
    assert "昨日" in aligned["yesterday"] and "本" in aligned["book"] and "犬" in aligned["dogs"]


@pytest.mark.slow
def test_alignment_leaves_out_a_prefix():
    line = "The German minister met Obama in 2015."
    settings = {"hf": {"prefix": "translate English to German: "}}
    decoder = Decoder("hf:google-t5/t5-small", settings=settings, alignment=True)
    aligned = aligned_words(line, decoder.decode([line])[0].hypotheses[0])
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
