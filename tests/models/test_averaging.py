import pytest
import torch
import toy
from safetensors.torch import load_file
from torch import nn

from wfstdec.models.training.averaging import mean_weights


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return toy.write_corpus(tmp_path_factory.mktemp("data"), train=50, dev=5, test=0)


@pytest.fixture(scope="module")
def trained(data):
    training = {"updates": 3, "warmup": 0, "checkpoint_every": 1, "average_last": 3}
    return toy.train(data, data / "run", training=training)


@pytest.fixture(scope="module")
def checkpoints(trained):
    return sorted((trained / "checkpoints").iterdir())


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_tied_weights_and_integer_buffers_survive(dtype):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5)).to(dtype)
    network[1].weight = network[0].weight
    network.register_buffer("steps", torch.tensor(2**60 + 1))
    state = network.state_dict()
    before = {name: tensor.clone() for name, tensor in state.items()}

    mean = mean_weights(state, [state] * 3)

    torch.testing.assert_close(mean, before, rtol=0, atol=0)
    torch.testing.assert_close(dict(state), before, rtol=0, atol=0)


def test_integer_buffers_are_the_newest():
    mean = mean_weights({"steps": torch.tensor(9)}, [{"steps": torch.tensor(2)}])
    assert mean["steps"].item() == 9


def test_a_model_averaged_with_itself_is_unchanged(run, trained, tmp_path):
    run("average", trained, trained, trained, "--out", tmp_path)
    assert toy.model_files(tmp_path) == toy.model_files(trained)


def test_the_mean_of_two(run, trained, checkpoints, tmp_path):
    run("average", *checkpoints[1:], "--out", tmp_path / "named")
    run("average", trained, "--last", 2, "--out", tmp_path / "last")

    older, newer = map(weights, checkpoints[1:])
    assert not torch.allclose(older["output_bias"], newer["output_bias"])
    expected = {name: (older[name] + newer[name]) / 2 for name in newer}
    torch.testing.assert_close(weights(tmp_path / "named"), expected)
    assert toy.model_files(tmp_path / "last") == toy.model_files(tmp_path / "named")


def test_weights_can_be_stored_in_16_bits(run, trained, tmp_path):
    run("average", trained, "--dtype", "float16", "--out", tmp_path)
    expected = {name: tensor.half() for name, tensor in weights(trained).items()}
    torch.testing.assert_close(weights(tmp_path), expected, rtol=0, atol=0)


def test_a_model_is_not_written_over(refused, trained, checkpoints):
    before = toy.model_files(trained)
    assert "not an empty folder" in refused("average", checkpoints[0], "--out", trained)
    assert toy.model_files(trained) == before


def test_bad_inputs_are_refused(refused, data, trained, tmp_path):
    other = toy.train(data, tmp_path / "other", target={"subwords": 35}, training={"updates": 1})
    out = ["--out", tmp_path / "mean"]
    assert "subwords differ" in refused("average", other, trained, *out)
    assert "no model at" in refused("average", tmp_path / "absent", trained, *out)
    assert "has 3 checkpoint(s)" in refused("average", trained, "--last", 4, *out)
    assert "one run folder" in refused("average", other, trained, "--last", 1, *out)
    assert not (tmp_path / "mean").exists()
