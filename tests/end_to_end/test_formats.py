"""Files that earlier releases wrote still open, and mean the same. Never write them again."""

import json
import shutil
from pathlib import Path

import pytest
import toy

from wfstdec import Decoder
from wfstdec.annotation.folder import read_manifest

VERSIONS = {
    path.parent: json.loads(path.read_text())
    for path in sorted(Path(__file__).parents[1].glob("formats/*/expected.json"))
}
DECODINGS = [
    pytest.param(folder, own, id=f"{folder.name}-{name}")
    for folder, expected in VERSIONS.items()
    for name, own in expected["decodings"].items()
]
FIRST = Path(__file__).parents[1] / "formats" / "v1"
# These parts of version 1 came after its first examples.
RAW_TEXT = FIRST.with_name("v1-raw-text")


@pytest.fixture
def enter(tmp_path, monkeypatch):
    return lambda folder: monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))


@pytest.mark.parametrize(("folder", "expected"), DECODINGS)
def test_translations_and_scores_stay_the_same(run, enter, folder, expected):
    enter(folder)
    lines = run("decode", *expected["flags"].split(), "--format", "jsonl").stdout.splitlines()
    best = [json.loads(line)["hypotheses"][0] for line in lines]
    assert [[each["text"], pytest.approx(each["score"], abs=1e-3)] for each in best] == expected[
        "best"
    ]


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_run_resumes_with_its_optimiser(run, enter, folder):
    enter(folder)
    expected = VERSIONS[folder]["resume"]
    stopped = toy.logged(Path("run"), "end")[-1]["update"]
    run(*expected["command"].split())
    assert toy.logged(Path("run"), "start")[-1]["update"] == stopped
    assert toy.logged(Path("run"), "update")[-1]["loss"] == pytest.approx(
        expected["loss"], abs=1e-3
    )


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_an_unfinished_output_keeps_its_lines(run, enter, folder):
    enter(folder)
    expected = VERSIONS[folder]["unfinished"]
    run(*expected["command"].split())
    assert Path("output.txt").read_text() == expected["output"]


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_an_experiment_goes_on(run, enter, folder):
    enter(folder)
    run(*VERSIONS[folder]["experiment"].split())
    assert Path("experiment", "results.md").is_file()


def test_a_model_of_raw_text_with_learned_positions_stays_the_same():
    expected = json.loads((RAW_TEXT / "outputs.json").read_text())
    decoder = Decoder(f"nmt:{RAW_TEXT / 'model'},wellformed", tree=True)
    for result, (text, tree, score) in zip(
        decoder.decode(list(expected)), expected.values(), strict=True
    ):
        best = result.hypotheses[0]
        assert (best.text, best.tree, best.score) == (text, tree, pytest.approx(score, abs=1e-3))


def test_an_annotated_corpus_says_what_it_holds():
    manifest = read_manifest(RAW_TEXT)
    assert manifest.is_complete
    assert (manifest.request.languages, manifest.request.bleu_tokenizer) == (("ja", "en"), "13a")


@pytest.mark.parametrize(
    "name", ["rnn/config.json", "run/recipe.json", "run/checkpoints/0000100/progress.json"]
)
def test_a_later_version_is_refused(refused, enter, name):
    enter(FIRST)
    path = Path(name)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 1000}))
    command = (
        VERSIONS[FIRST]["resume"]["command"] if "run" in name else "decode --predictors nmt:rnn"
    )
    message = refused(*command.split(), stdin="")
    assert name in message and "version" in message
