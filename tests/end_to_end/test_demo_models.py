"""The bundled models, which are also stored examples of model format version 1."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from statistics import median

import pytest
import sacrebleu
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from wfstdec import Decoder, WfstdecError
from wfstdec.syntax.trees import parse_tree
from wfstdec.text.files import read_lines

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PLAIN, SYNTAX = "nmt:demo-plain", "nmt:demo-derivation"


@pytest.mark.parametrize("predictors", [PLAIN, SYNTAX, f"{PLAIN},{SYNTAX}", f"{SYNTAX},{PLAIN}"])
def test_japanese_is_read_with_or_without_spaces(predictors):
    results = Decoder(predictors).decode(["彼は医者です。", "彼 は 医者 で す 。"])
    assert [result.text for result in results] == ["he is a doctor ."] * 2


@pytest.mark.parametrize("models", [SYNTAX, f"{PLAIN},{SYNTAX}"])
def test_a_tree_keeps_the_characters_that_its_model_lacks(models):
    decoder, source = Decoder(f"{models},wellformed,terms", tree=True), ["彼は医者です。"]
    (decoded,) = decoder.decode(source, terms=[["Tom"]])
    (scored,) = decoder.score(source, ["Tom is a 医者 ."], terms=[["Tom"]])
    for result in (decoded, scored):
        assert "Tom" in result.text
        assert parse_tree(result.hypotheses[0].tree).words() == result.text.split()


def test_the_demo_lines_are_further_from_training_than_most_test_lines(shared_data):
    def lines(path):
        return ["".join(line.split()) for line in read_lines(path)]

    def distance(line):
        return process.extractOne(line, training, scorer=Levenshtein.normalized_distance)[1]

    training = lines(shared_data / "enja" / "train.ja.gz")
    usual = median(map(distance, lines(shared_data / "enja" / "test.ja")[:200]))
    assert min(map(distance, lines(ROOT / "examples" / "demo.ja"))) > usual


def test_misplaced_options_and_huge_weights_are_named():
    with pytest.raises(WfstdecError, match=r"replace\(beam="):
        Decoder(PLAIN).decode(["彼は医者です。"], beam=8)
    with pytest.raises(WfstdecError, match="weights must lie within"):
        Decoder(PLAIN, weights=[1e39])


def test_each_ensemble_beats_both_of_its_models(shared_data):
    lines, references = (
        (shared_data / "enja" / f"dev.{side}").read_text().splitlines() for side in ("ja", "en")
    )

    def bleu(predictors):
        texts = [result.text for result in Decoder(predictors).decode(lines)]
        return sacrebleu.corpus_bleu(texts, [references], tokenize="none", force=True).score

    assert min(bleu(f"{PLAIN},{SYNTAX}"), bleu(f"{SYNTAX},{PLAIN}")) > max(
        bleu(PLAIN), bleu(SYNTAX)
    )


def test_the_wheel_has_one_import_name_and_runs_the_ensemble(tmp_path):
    # `site` is the built manual. `build` cannot go by its name, since `fsts/` has one too.
    ignored = shutil.ignore_patterns(".*", "site", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=ignored)
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site")

    command = [sys.executable, "-m", "wfstdec", "decode", "--predictors", f"{SYNTAX},{PLAIN}"]
    result = subprocess.run(command, cwd=site, input="彼は医者です。".encode(), capture_output=True)

    assert result.stdout == b"he is a doctor .\n"
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["wfstdec"]
    assert (site / "wfstdec" / "py.typed").is_file()
    demo = site / "wfstdec" / "models" / "demo"
    assert sum(path.stat().st_size for path in demo.rglob("*")) <= 16_000_000
    assert json.loads((demo / "demo-plain" / "config.json").read_text())["format_version"] == 1
