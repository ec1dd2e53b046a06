import json
import random
from importlib.util import find_spec

import pytest
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

WORDS = ["The", "the", "cat", "cat,", "sat", "on", "a", "mat.", "Mat", "dógs", "ran", "(far)"]


@pytest.fixture
def texts(tmp_path, monkeypatch):
    """Writes two references and two systems, as files of these names in the working folder."""
    monkeypatch.chdir(tmp_path)
    rng = random.Random(0)
    sentences = [rng.choices(WORDS, k=rng.randint(5, 12)) for _ in range(30)]
    texts = {}
    for name, noise in {"ref": 0, "ref2": 0.2, "base": 0.3, "new": 0.27}.items():
        texts[name] = [
            " ".join(rng.choice(WORDS) if rng.random() < noise else word for word in sentence)
            for sentence in sentences
        ]
        (tmp_path / name).write_text("\n".join(texts[name]) + "\n", encoding="utf-8")
    return texts


@pytest.mark.parametrize(
    ("options", "references", "bleu", "chrf"),
    [
        ([], ["ref"], BLEU(), CHRF()),
        (["-r", "ref2", "--tokenize", "none"], ["ref", "ref2"], BLEU(tokenize="none"), CHRF()),
        (["--lowercase"], ["ref"], BLEU(lowercase=True), CHRF(lowercase=True)),
    ],
)
def test_scores_and_signatures_are_sacrebleus(run, texts, options, references, bleu, chrf):
    report = json.loads(run("eval", "-r", "ref", *options, "--format", "json", "base").stdout)
    table = run("eval", "-r", "ref", *options, "base").stdout
    for metric in bleu, chrf:
        expected = metric.corpus_score(texts["base"], [texts[name] for name in references])
        assert report["systems"][0]["scores"][expected.name]["score"] == expected.score
        assert report["signatures"][expected.name] == str(metric.get_signature())
        assert f"{expected.score:.2f}" in table
        assert str(metric.get_signature()) in table


def test_the_bootstrap_is_sacrebleus(run, texts):
    systems = [(name, texts[name]) for name in ("base", "new", "ref2")]
    metrics = {"bleu": BLEU(), "chrf": CHRF()}
    signatures, results = PairedTest(systems, metrics, [texts["ref"]], "bs", n_samples=200)()
    arguments = ["eval", "-r", "ref", "--resamples", 200, "base", "new", "ref2"]
    report = json.loads(run(*arguments, "--format", "json").stdout)
    assert [system["name"] for system in report["systems"]] == results["System"]
    for metric, signature in signatures.items():
        assert report["signatures"][metric] == str(signature)
        scores = [system["scores"][metric] for system in report["systems"]]
        assert scores == [vars(result) for result in results[metric]]
    assert f"p = {results['BLEU'][1].p_value:.4f}" in run(*arguments).stdout


@pytest.mark.parametrize("systems", [[], ["-"]])
def test_standard_input_with_bom_and_crlf(run, texts, systems):
    stdin = "\ufeff" + "\r\n".join(texts["ref"])
    report = json.loads(run("eval", "-r", "ref", "--format", "json", *systems, stdin=stdin).stdout)
    scores = report["systems"][0]["scores"]
    assert [value["score"] for value in scores.values()] == pytest.approx([100, 100])


def test_blank_translations_count_as_lines(run, texts):
    report = json.loads(run("eval", "-r", "ref", "--format", "json", stdin="\n" * 30).stdout)
    assert report["systems"][0]["scores"]["BLEU"]["score"] == 0


def test_misleading_results_get_a_warning(run, texts):
    same = run("eval", "-r", "ref", "--resamples", 10, "base", "base")
    assert "ignore its p-values" in same.stderr
    assert "--tokenize none" in run("eval", "-r", "ref", stdin="a .\n" * 30).stderr
    assert not run("eval", "-r", "ref", "--tokenize", "none", stdin="a .\n" * 30).stderr


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        ([], "one line\n", "ref has 30, standard input has 1"),
        ([], "", "standard input is empty"),
        ([], b"\xff\n", "line 1: not valid UTF-8"),
        (["base", "absent"], None, "cannot read absent"),
    ],
)
def test_bad_files_are_refused(refused, texts, arguments, stdin, cause):
    assert cause in refused("eval", "-r", "ref", *arguments, stdin=stdin)


@pytest.mark.skipif(find_spec("MeCab") is not None, reason="MeCab is installed")
def test_a_missing_tokenizer_names_its_package(refused, texts):
    assert "sacrebleu[ja]" in refused("eval", "-r", "ref", "--tokenize", "ja-mecab", "base")


@pytest.mark.parametrize("seed", ["abc", "1.5", "-1", ""])
def test_a_seed_that_is_no_whole_number_is_named(seed, refused, tmp_path, monkeypatch):
    monkeypatch.setenv("SACREBLEU_SEED", seed)
    one = tmp_path / "one"
    one.write_text("a b\n")
    other = tmp_path / "other"
    other.write_text("a c\n")
    assert "SACREBLEU_SEED must be a whole number" in refused("eval", "-r", one, one, other)
