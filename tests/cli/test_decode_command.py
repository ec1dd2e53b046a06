"""`wfstdec decode` and `wfstdec score`, as a user runs them."""

import json
import subprocess
import sys
from dataclasses import asdict

import pytest
import toy

from wfstdec import Decoder
from wfstdec.cli import decode as decode_command
from wfstdec.options import Options
from wfstdec.syntax.trees import parse_tree


@pytest.fixture(scope="module")
def ensemble(toy_model):
    return ["--predictors", f"{toy_model('derivation')},{toy_model('plain')}"]


@pytest.fixture(scope="module")
def source(toy_lines):
    return "".join(f"{line}\n" for line in toy_lines[:3])


def records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_the_three_formats_and_python_agree(run, ensemble, source):
    text = run("decode", *ensemble, stdin=source).stdout.splitlines()
    nbest = run("decode", *ensemble, "--format", "nbest", stdin=source).stdout.splitlines()
    jsonl = records(run("decode", *ensemble, "--format", "jsonl", "--nbest", 4, stdin=source))
    results = list(map(asdict, Decoder(ensemble[1], nbest=4).decode(source.splitlines())))

    for hypothesis in (h for result in results for h in result["hypotheses"]):
        assert hypothesis.pop("tree") is hypothesis.pop("proven") is None
        assert hypothesis.pop("alignment") is None
        assert all(own.pop("token_scores") is None for own in hypothesis["predictors"].values())
    assert all(result.pop("lattice") is None for result in results)
    assert jsonl == results
    assert list(jsonl[0]) == ["id", "error", "hypotheses"]
    assert list(jsonl[0]["hypotheses"][0]) == ["text", "score", "truncated", "predictors"]
    assert text == [record["hypotheses"][0]["text"] for record in jsonl]
    assert "</R>" not in "".join(text)
    assert nbest == [
        f"{record['id']} ||| {h['text']} ||| nmt= {h['predictors']['nmt']['score']:.6f} "
        f"nmt2= {h['predictors']['nmt2']['score']:.6f} ||| {h['score']:.6f}"
        for record in jsonl
        for h in record["hypotheses"]
    ]


@pytest.mark.parametrize("external", ["nmt", "nmt2"])
def test_trees_are_printed_with_syntax_outside_or_inside(run, ensemble, source, external):
    command = ["decode", *ensemble, "--predictors", "wellformed", "--external", external]
    text = run(*command, stdin=source).stdout.splitlines()
    trees = run(*command, "--tree", stdin=source).stdout.splitlines()

    assert [" ".join(parse_tree(tree).words()) for tree in trees] == text
    assert all(tree.startswith("(ROOT (S (NP") for tree in trees)


def test_line_n_answers_line_n(run, ensemble, toy_lines):
    first, second = (line.encode() for line in toy_lines[:2])
    clean = run("decode", *ensemble, stdin=first + b"\n" + second).stdout.splitlines()
    lines = [b"\xef\xbb\xbf" + first, b"", b"  ", b"\xff", "猫 ".encode() * 2000, second]

    result = run("decode", *ensemble, stdin=b"\r\n".join(lines), status=3)

    assert result.stdout.splitlines() == [clean[0], "", "", "", "", clean[1]]
    assert [line[:22] for line in result.stderr.splitlines()] == [
        "line 4: not valid UTF-",
        "line 5: the source has",
    ]


def test_a_range_keeps_its_line_numbers(run, ensemble, source):
    command = ["decode", *ensemble, "--format", "jsonl", "--batch-size", 1]
    part = records(run(*command, "--range", "2:3", stdin=source))
    assert part == records(run(*command, stdin=source))[1:]


def test_a_model_can_read_a_source_of_its_own(run, refused, toy_model, toy_lines, tmp_path):
    toy.write_lines(other := tmp_path / "other.src", toy_lines[3:6])
    command = ["decode", "--predictors", f"own={toy_model('plain')}"]

    own = run(*command, "--set", f"own.source={other}", stdin="a\nb\nc\n")

    assert own.stdout == run(*command, "-i", other).stdout
    assert "unequal" in refused(*command, "--set", f"own.source={other}", stdin="a\n")


def test_a_config_says_the_same_and_the_command_line_wins(run, ensemble, source, tmp_path):
    lines = [f"predictors = {json.dumps([ensemble[1], 'wc'])}", "predictor-weights = [1, 0.5, -1]"]
    lines += ['format = "nbest"', "beam = 2", "[set.nmt]", "nonterminal_factor = 0.5"]
    (config := tmp_path / "job.toml").write_text("\ufeff" + "\r\n".join(lines))
    flags = [*ensemble, "--predictors", "wc", "--predictor-weights", "1,0.5,-1"]
    flags += ["--format", "nbest", "--set", "nmt.nonterminal_factor=0.5"]

    by_config = run("decode", "--config", config, stdin=source).stdout
    overridden = run("decode", "--config", config, "--beam", 3, stdin=source).stdout

    assert by_config == run("decode", *flags, "--beam", 2, stdin=source).stdout
    assert overridden == run("decode", *flags, "--beam", 3, stdin=source).stdout != by_config


def test_a_config_asks_for_lattices_by_their_format(run, ensemble, source, tmp_path):
    (config := tmp_path / "job.toml").write_text("lattice = true\n")
    refused = run("decode", *ensemble, "--config", config, stdin=source, status=1)
    assert 'format = "lattice"' in refused.stderr


def test_score_prefers_the_reference_and_fails_only_a_bad_line(run, ensemble, toy_data, tmp_path):
    sources, targets, trees = (
        (toy_data / f"test.{suffix}").read_text().splitlines()[:1]
        for suffix in ("src", "tgt", "ptb")
    )
    stdin = f"{sources[0]}\n" * 2
    toy.write_lines(text := tmp_path / "text", [targets[0], "dog dog the"])
    toy.write_lines(ptb := tmp_path / "ptb", [trees[0], "(ROOT (S"])

    good, bad = records(run("score", *ensemble, "-t", text, "--format", "jsonl", stdin=stdin))
    parsed = run("score", *ensemble, "-t", ptb, "--from", "ptb", stdin=stdin, status=3)

    assert good["hypotheses"][0]["score"] > bad["hypotheses"][0]["score"]
    assert parsed.stdout.startswith(f"0 ||| {targets[0]} ||| nmt= ")
    assert parsed.stderr.startswith("line 2: ")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "no predictors"),
        ("--predictors nnt:x", "unknown kind of predictor 'nnt'"),
        ("--predictors MODEL,wcc", "unknown kind of predictor 'wcc'"),
        ("--predictors =", "bad predictor"),
        ("--predictors nmt", "nmt:DIR"),
        ("--predictors nmt:absent", "no model at absent"),
        ("--predictors nmt:.", "it has no config.json"),
        ("--predictors wc", "add a model"),
        ("--predictors MODEL,wellformed", "needs a model of trees"),
        ("--predictors a=MODEL,a=wc", "two predictors are named 'a'"),
        ("--predictors MODEL --predictor-weights 1,2", "2 weight(s) for 1 predictor(s)"),
        ("--predictors MODEL --predictor-weights one", "predictor_weights"),
        ("--predictors MODEL --set nmt.colour=1", "unknown key 'colour'"),
        ("--predictors MODEL --set lm.device=cpu", "no predictor is named 'lm'"),
        ("--predictors MODEL --external lm", "external predictor must be one of nmt"),
        ("--predictors MODEL --beam 0", "beam"),
        ("--predictors MODEL --range 3:1", "A:B"),
        ("--predictors MODEL --tree", "add a model of trees"),
        ("--predictors MODEL -i absent.txt", "cannot read absent.txt"),
        ("--predictors MODEL --config absent.toml", "cannot read absent.toml"),
    ],
)
def test_a_mistake_gets_one_line_with_its_cause(refused, toy_model, arguments, cause):
    filled = [each.replace("MODEL", toy_model("plain")) for each in arguments.split()]
    assert cause in refused("decode", *filled, stdin="猫\n")


def test_files_are_checked_before_any_is_written(refused, ensemble, source, tmp_path):
    (path := tmp_path / "source").write_text(source)
    (short := tmp_path / "short").write_text("one\n")

    assert "also an input" in refused("decode", *ensemble, "-i", path, "-o", path)
    assert "unequal" in refused("score", *ensemble, "-i", path, "-t", short)
    assert path.read_text() == source


def test_the_help_shows_the_real_defaults():
    shown = {option.name: option.default for option in decode_command.params}
    shown["lattice"] = shown.pop("format") == "lattice"
    for name, field in Options.model_fields.items():
        assert shown[name] in (field.default, None), name


def test_help_does_not_import_torch():
    script = (
        "import sys; from wfstdec.cli import main\n"
        "for name in [[], *([name] for name in main.commands)]:\n"
        "    main([*name, '--help'], standalone_mode=False)\n"
        "sys.exit('torch' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "--inner-beam" in result.stdout
