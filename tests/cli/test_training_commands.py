"""`wfstdec train`, and its models in the other commands."""

import json

import pytest
import torch
import toy
from safetensors.torch import load_file

from wfstdec.models.training.run_folder import RunFolder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return toy.write_corpus(tmp_path_factory.mktemp("data"))


@pytest.fixture(autouse=True)
def restore_torch_settings():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
    torch.set_flush_denormal(False)


@pytest.mark.parametrize("representation", ["plain", "derivation"])
def test_a_tiny_model_learns_the_toy_task(run, data, tmp_path, representation):
    recipe, out = toy.write_recipe(tmp_path / "toy.toml", representation), tmp_path / "model"

    training = run("train", recipe, "--data", data, "--out", out, "--threads", 1)
    decoding = run("decode", "--predictors", f"nmt:{out}", stdin=(data / "test.src").read_bytes())
    options = ["-r", data / "test.tgt", "--tokenize", "none", "--format", "json"]
    report = json.loads(run("eval", *options, stdin=decoding.stdout).stdout)

    assert training.stdout == ""
    assert toy.logged(out, "end")[0]["dev_bleu"] > 80
    assert report["systems"][0]["scores"]["BLEU"]["score"] > 80


def test_options_reach_the_trainer(run, data, tmp_path):
    recipe, out = toy.write_recipe(tmp_path / "toy.toml"), tmp_path / "model"
    command = ["train", recipe, "--data", data, "--out", out, "--device", "cpu", "--threads", 1]
    command += ["--set", "training.saved_dtype=float16", "--set", "model.width=16"]

    run(*command, "--max-updates", 2)
    run(*command, "--max-updates", 3, "--resume")

    assert torch.get_num_threads() == 1
    assert [start["update"] for start in toy.logged(out, "start")] == [0, 2]
    assert [end["update"] for end in toy.logged(out, "end")] == [2, 3]
    norm = load_file(out / "model.safetensors")["encoder_norm.weight"]
    assert (norm.dtype, len(norm)) == (torch.float16, 16)


def test_bad_input_gets_one_line(refused, data, tmp_path):
    recipe = toy.write_recipe(tmp_path / "toy.toml")
    places = ["--data", data, "--out", tmp_path / "model"]

    assert "train.ja.gz" in refused("train", "enja/demo-plain", *places)
    assert "bundled recipe" in refused("train", "absent.toml", *places)
    assert "unequal" in refused("train", recipe, *places, "--set", "source.train=dev.src")
    assert "not available" in refused("train", recipe, *places, "--device", "abacus")
    assert "--max-updates" in refused("train", recipe, *places, "--max-updates", 0, status=2)
    assert not (tmp_path / "model").exists()


def test_a_second_job_in_a_folder_is_refused(run, refused, data, tmp_path):
    recipe, out = toy.write_recipe(tmp_path / "toy.toml"), tmp_path / "model"
    command = ["train", recipe, "--data", data, "--out", out, "--max-updates", 1, "--resume"]

    with RunFolder(out).held():
        for _ in range(2):
            assert "another run is training" in refused(*command)
    run(*command)

    assert [end["update"] for end in toy.logged(out, "end")] == [1]
