"""TER, WER, terms and users' own metrics, in `eval` and `tune`."""

import json
import tomllib

import pytest
import sacrebleu
import toy

REFERENCES = ["the big dogs bark loudly", "a cat sleeps", "rain"]
OUTPUTS = ["loudly the big dogs bark", "a Cat sleeps here", ""]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy.write_lines(tmp_path / "ref", REFERENCES)
    toy.write_lines(tmp_path / "out", OUTPUTS)
    toy.write_lines(tmp_path / "terms", ["dog\tbark\tbark", "cat|Cat", ""])
    (tmp_path / "mine.py").write_text(
        "def short(text, references):\n    return -len(text.split())\n"
    )


def scores(run, *arguments):
    systems = json.loads(run("eval", "--format", "json", *arguments).stdout)["systems"]
    return {name: result["score"] for name, result in systems[-1]["scores"].items()}


@pytest.mark.parametrize("systems", [["out"], ["ref", "out"]])
def test_the_metrics(run, systems):
    names = ["TER", "wer", "chrf++", "py:mine.py:short"]
    by_metric = scores(
        run, "-r", "ref", *(f"--metric={n}" for n in names), "--terms", "terms", *systems
    )
    assert by_metric == pytest.approx(
        {
            "TER": sacrebleu.corpus_ter(OUTPUTS, [REFERENCES]).score,
            "WER": 100 * (2 + 2 + 1) / 9,
            "chrF2++": sacrebleu.corpus_chrf(OUTPUTS, [REFERENCES], word_order=2).score,
            "short": -3,
            "Terms": 100 * 2 / 4,
        }
    )


def test_terms_in_their_forms_and_from_a_glossary(run, tmp_path):
    inflected = "--match", "inflected", "--target-lang", "en"
    assert scores(run, "--terms", "terms", *inflected, "out") == {"Terms": 75}
    toy.write_lines(tmp_path / "glossary.csv", ["ja,en", "犬,dog", "雨,rain"])
    toy.write_lines(tmp_path / "source", ["犬", "猫", "雨"])
    by_metric = scores(run, "--glossary", "glossary.csv", "-i", "source", *inflected[:2], "out")
    assert by_metric == {"Terms": 50}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-r ref --metric comet out", "unknown metric 'comet'"),
        ("-r ref --metric terms out", "needs one of --terms"),
        ("--terms terms --metric wer out", "needs a reference"),
        ("--glossary terms out", "needs the source"),
        ("-r ref --terms mine.py out", "unequal numbers of lines"),
        ("-r ref --metric py:mine.py:long out", "defines no long"),
    ],
)
def test_refusals(refused, arguments, message):
    assert message in refused("eval", *arguments.split())


@pytest.mark.parametrize("metric", ["wer", "py:mine.py:short"])
def test_tuning_moves_a_metric_the_right_way(run, tmp_path, metric):
    toy.write_lines(tmp_path / "ref", ["he"])
    toy.write_lines(
        tmp_path / "list", ["0 ||| he is ||| f= 0 ||| -1", "0 ||| he ||| f= 0 ||| -1.1"]
    )
    system = "--no-source", "--predictors", "nbest:list,wc", "--predictor-weights", "1,0.01"
    assert run("decode", *system).stdout == "he is\n"
    run("tune", *system, "-r", "ref", "--metric", metric, "--pull", "0.01", "-o", "job.toml")
    assert tomllib.loads((tmp_path / "job.toml").read_text())
    assert run("decode", "--config", "job.toml").stdout == "he\n"
