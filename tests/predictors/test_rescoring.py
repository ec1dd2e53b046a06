"""`forced`, `nbest`, `bow`, `ngramc`, `kenlm`, `rewrite`, and decoding with no source."""

import itertools
import json
import math

import pynini
import pytest
from oracles import best_total, random_model

from wfstdec import Decoder, Vocabulary, WfstdecError, fsts

PIECES = Vocabulary.of_pieces(["▁", "a", "b", "c", "▁a", "▁b", "ab", "b▁a"])
WORDS = Vocabulary.of_words(["a", "b", "ab", "c"])
WIDE = {"beam": 400, "nbest": 400, "length_penalty": 0, "stop": "safe"}
TEXTS = ["a b", "a b ab", "b a", "ab c a", "c", "a a b"]
# Each n-gram's log probability and back-off, in base 10.
ARPA = {
    "<unk>": (-2.0, 0), "<s>": (-99, -0.4), "</s>": (-0.9, 0), "a": (-0.5, -0.3), "b": (-0.7, -0.2),
    "ab": (-1.1, -0.1), "<s> a": (-0.2, -0.25), "a b": (-1.6, -0.15), "b </s>": (-0.3, 0),
    "<s> a b": (-0.1, None),
}  # fmt: skip


@pytest.fixture
def arpa(tmp_path):
    pytest.importorskip("kenlm")
    orders = [[ngram for ngram in ARPA if ngram.count(" ") == n] for n in range(3)]
    lines = ["\\data\\", *(f"ngram {n}={len(ngrams)}" for n, ngrams in enumerate(orders, 1))]
    for n, ngrams in enumerate(orders, 1):
        lines += ["", f"\\{n}-grams:"]
        for ngram in ngrams:
            log_probability, backoff = ARPA[ngram]
            entry = f"{log_probability}\t{ngram}"
            lines.append(entry if backoff is None else f"{entry}\t{backoff}")
    path = tmp_path / "lm.arpa"
    path.write_text("\n".join([*lines, "", "\\end\\", ""]))
    return path


def arpa_score(text):
    def backed_off(ngram):
        name = " ".join(ngram)
        if name in ARPA:
            return ARPA[name][0]
        return ARPA.get(" ".join(ngram[:-1]), (0, 0))[1] + backed_off(ngram[1:])

    words = ["<s>", *(word if word in ARPA else "<unk>" for word in text.split()), "</s>"]
    ngrams = (words[max(at - 2, 0) : at + 1] for at in range(1, len(words)))
    return math.log(10) * sum(map(backed_off, ngrams))


def scores(result):
    return {hypothesis.text: hypothesis.score for hypothesis in result.hypotheses}


@pytest.mark.parametrize("weight", [0.6, -0.3])
@pytest.mark.parametrize("vocabulary", [PIECES, WORDS])
@pytest.mark.slow
def test_kenlm_gives_the_arpa_scores_of_words_whatever_the_tokens(vocabulary, weight, arpa):
    model = random_model(vocabulary, 0)
    decoder = Decoder([model, f"kenlm:{arpa}"], weights=[1, weight], **WIDE)
    (result,) = decoder.decode(["x"], nbest=[TEXTS])
    expected = {text: best_total(model, "x", text) + weight * arpa_score(text) for text in TEXTS}
    assert scores(result) == pytest.approx(expected, abs=1e-3)
    reported = result.hypotheses[0].predictors["kenlm"]
    assert reported.score == pytest.approx(arpa_score(result.text))
    assert reported.tokens == result.text.split()


def test_kenlm_reads_other_styles_and_reports_words_that_it_lacks(arpa, caplog):
    def scored(**keys):
        (result,) = Decoder(f"kenlm:{arpa}", settings={"kenlm": keys}).score(None, ["A B. Ab"])
        return result.hypotheses[0].predictors["kenlm"].score

    assert scored(transducer="lowercase+tokenised") == pytest.approx(arpa_score("a b . ab"))
    assert not caplog.text
    assert scored(unknown_score=-1) == pytest.approx(arpa_score("x x x") - 3)
    assert "3 of the 3 tokens that kenlm read" in caplog.text


def test_lattices_are_rescored_by_a_language_model_alone(run, arpa, tmp_path):
    costs = {"a b": 2.0, "b a": 0.5, "ab b": 0.1}
    arcs = "".join(
        f"0 {n} {text.split()[0]} {cost}\n{n} 9 {text.split()[1]}\n"
        for n, (text, cost) in enumerate(costs.items(), 1)
    )
    for line in (1, 3):
        (tmp_path / f"{line}.txt").write_text(f"{arcs}9 10 </s>\n10\n")
    predictors = f"fst:{tmp_path}/%d.txt,kenlm:{arpa}"
    result = run(
        "decode",
        "--no-source",
        "--predictors",
        predictors,
        "--format",
        "jsonl",
        "--nbest",
        4,
        status=3,
    )
    first, missing, third = map(json.loads, result.stdout.splitlines())
    found = {hypothesis["text"]: hypothesis["score"] for hypothesis in first["hypotheses"]}
    assert found == pytest.approx({t: (arpa_score(t) - c) / 3 for t, c in costs.items()}, abs=1e-4)
    assert third["hypotheses"] == first["hypotheses"] and "2.txt" in missing["error"]
    assert result.stderr.startswith("line 2: fst: cannot read")


@pytest.mark.parametrize("vocabulary", [PIECES, WORDS])
def test_ngram_rewards_count_every_use(vocabulary, tmp_path):
    values = {"a": 0.5, "a b": 2.0, "<s> a a": 1.5, "b </s>": -0.7, "ab c a": 4.0, "c": 0.25}
    path = tmp_path / "1.txt"
    path.write_text("".join(f"{k} : {v}\r\n\r\n" for k, v in values.items()))
    model = random_model(vocabulary, 1)

    def reward(text):
        words = ["<s>", *text.split(), "</s>"]
        spans = itertools.combinations(range(len(words) + 1), 2)
        return sum(values.get(" ".join(words[start:end]), 0) for start, end in spans)

    (result,) = Decoder([model, f"ngramc:{tmp_path}/%d.txt"], **WIDE).decode(["x"], nbest=[TEXTS])
    expected = {text: best_total(model, "x", text) + reward(text) for text in TEXTS}
    assert scores(result) == pytest.approx(expected, abs=1e-3)
    path.write_text("a : 1\nb\n")
    with pytest.raises(WfstdecError, match=r"1\.txt, line 2"):
        Decoder([model, f"ngramc:{path}"])


@pytest.mark.parametrize("vocabulary", [PIECES, WORDS])
def test_a_bag_gives_every_order_of_its_words(vocabulary):
    model = random_model(vocabulary, 2)
    words = ["a", "ab", "a", "c"]
    (result,) = Decoder(model, **WIDE).decode(["x"], bow=[words])
    orders = set(map(" ".join, itertools.permutations(words)))
    assert scores(result) == pytest.approx({t: best_total(model, "x", t) for t in orders}, abs=1e-3)


def test_forced_decoding_scores_as_score_does(toy_model, toy_data, toy_lines):
    references = (toy_data / "test.tgt").read_text().splitlines()[:8]
    decoder = Decoder(toy_model("plain", 35))
    forced = decoder.decode(toy_lines, forced=references)
    for found, scored in zip(
        forced, decoder.score(toy_lines, references, forced=references), strict=True
    ):
        assert found.text == scored.text
        assert found.hypotheses[0].score == pytest.approx(scored.hypotheses[0].score, abs=1e-4)
    assert decoder.score(["x"], ["a"], ban=[["a"]])[0].error == "ban forbids this translation"


def test_our_own_nbest_lists_read_back(run, refused, toy_model, toy_lines, tmp_path):
    source = "".join(f"{line}\n" for line in toy_lines[:3])
    path = tmp_path / "lists"
    model = "--predictors", toy_model("plain")
    run("decode", *model, "--format", "nbest", "-o", path, stdin=source)
    alone = "decode", "--no-source", "--predictors", f"nbest:{path}", "--length-penalty", 0
    assert run(*alone).stdout == run("decode", *model, stdin=source).stdout

    path.write_text(
        "0 ||| <s> &#124;&#124;&#124; ||| lm= -1 -2 tm: -9 ||| -5 ||| 0-0\r\n\r\n"
        "0 ||| b ||| lm= -4 tm: 0 ||| -4\r\n"
    )
    assert run(*alone).stdout == "b\n"
    assert run(*alone, "--set", "nbest.feature=lm").stdout == "<s> |||\n"
    assert "line 1: there is no feature x" in refused(*alone, "--set", "nbest.feature=x")
    path.write_text("0 ||| a ||| f= 1 ||| 0\nb\n")
    assert "lists, line 2: expected" in refused(*alone)


def test_a_model_picks_among_a_transducers_outputs(tmp_path):
    rewriting = fsts.table([("1", "a"), ("1", "ab", 0.5), ("um", "", 0.2)], within_text=True)
    path = str(tmp_path / "rules.fst")
    rewriting.write(path)
    model = random_model(PIECES, 3)
    source = "b um 1"
    (result,) = Decoder([model, f"rewrite:{path}"], **WIDE).decode([source])
    costs = {"b a": 0.2, "b ab": 0.7}
    found = {text: score for text, score in scores(result).items() if text in costs}
    assert found == pytest.approx({t: best_total(model, source, t) - c for t, c in costs.items()})
    assert scores(result).keys() == {f"b {x}{y}" for x in ("", "um ") for y in ("1", "a", "ab")}


def test_a_source_that_the_transducer_cannot_read_names_its_line_and_symbol(run, tmp_path):
    path = str(tmp_path / "copy.fst")
    fsts.pattern("[a-z ]+").write(path)
    result = run("decode", "--predictors", f"rewrite:{path}", stdin="ok\n\nsee <p>\n", status=3)
    assert result.stdout == "ok\n\n\n"
    assert (
        result.stderr == f"line 3: rewrite: {path}: the transducer cannot read '<' after 'see '\n"
    )


@pytest.mark.parametrize("text", ["một dógs", "日本語の文", "a 😀 [1]"])
@pytest.mark.parametrize("labels", ["bytes", "utf8"])
def test_any_script_goes_through_either_kind_of_label(text, labels):
    fst = pynini.accep(pynini.escape(text), token_type=labels.removesuffix("s"))
    for kind, model in itertools.product(("fst", "rewrite"), ([], [random_model(PIECES, 0)])):
        decoder = Decoder([*model, kind], settings={kind: {"labels": labels}})
        assert decoder.decode([text], **{kind: [fst]})[0].text == text


def test_what_needs_a_source_or_a_model_says_so(refused, toy_model, tmp_path):
    path = tmp_path / "lines"
    path.write_text("a\n")
    for extra, message in [(toy_model("plain"), "nmt reads the source"), ("copy", "copy reads")]:
        assert message in refused("decode", "--no-source", "--predictors", f"forced:{path},{extra}")
    assert "add a model" in refused("decode", "--predictors", f"terms:{path}", stdin="x\n")
    assert "exclude each other" in refused(
        "decode", "--no-source", "-i", path, "--predictors", "wc"
    )
