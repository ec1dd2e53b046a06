"""Checkpoints, resuming and stopping."""

import shutil

import pytest
import torch
import toy
from safetensors.torch import load_file

from wfstdec.errors import WfstdecError
from wfstdec.models.training.averaging import average_models
from wfstdec.models.training.optimiser import Optimiser
from wfstdec.text.files import read_lines

pytestmark = pytest.mark.slow

TRAINING = {
    "updates": 14,
    "batch_tokens": 200,
    "batches_per_update": 2,
    "warmup": 2,
    "weight_decay": 0.05,
    "checkpoint_every": 4,
    "average_last": 3,
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return toy.write_corpus(tmp_path_factory.mktemp("data"), train=100, dev=5, test=0)


@pytest.fixture(scope="module")
def train(data):
    def start(out, data=data, training=None, **options):
        settings = TRAINING | (training or {})
        return toy.train(data, out, model={"dropout": 0.2}, training=settings, **options)

    return start


@pytest.fixture(scope="module")
def unbroken(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken") / "run")


@pytest.fixture
def finished(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "run")


def checkpoints(out):
    return sorted(int(path.name) for path in (out / "checkpoints").iterdir())


def getting_right(data, counts):
    """A translator that gets the next of `counts` dev sentences right at each call."""
    references, counts = list(read_lines(data / "dev.tgt")), iter(counts)

    def translate(model, sources):
        right = next(counts)
        return [*references[:right], *sources[right:]]

    return translate


def test_the_model_is_the_mean_of_the_last_checkpoints(unbroken):
    assert checkpoints(unbroken) == toy.logged(unbroken, "end")[0]["averaged"] == [8, 12, 14]
    mean = average_models(sorted((unbroken / "checkpoints").iterdir())).network.state_dict()
    torch.testing.assert_close(load_file(unbroken / "model.safetensors"), dict(mean))


def test_a_run_holds_no_pickle_and_one_optimiser_state(unbroken):
    suffixes = {path.suffix for path in unbroken.rglob("*")}
    assert suffixes == {"", ".json", ".jsonl", ".model", ".safetensors"}
    assert [path.parent.name for path in unbroken.rglob("optimiser.*")] == ["0000014"]


@pytest.mark.parametrize("stops", [[8], [13], [1, 5, 6, 11], [9, 3], [None]], ids=str)
def test_resuming_gives_the_weights_of_an_unbroken_run(train, unbroken, tmp_path, stops):
    out = tmp_path / "run"
    for stop in [*stops, None]:
        train(out, max_updates=stop, resume=True)
    assert toy.model_files(out) == toy.model_files(unbroken)
    assert checkpoints(out) == checkpoints(unbroken)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_resuming_in_mixed_precision(train, tmp_path, precision):
    training = {"precision": precision, "updates": 6, "batch_tokens": 50}
    whole = train(tmp_path / "whole", training=training)
    out = train(tmp_path / "run", training=training, max_updates=3)
    train(out, training=training, resume=True)
    assert toy.logged(out, "start")[0]["precision"] == precision
    assert toy.model_files(out) == toy.model_files(whole)
    state = "checkpoints/0000006/optimiser.safetensors"
    assert (out / state).read_bytes() == (whole / state).read_bytes()


@pytest.mark.parametrize("calls", [0, 2])
def test_resuming_after_an_interruption(train, data, unbroken, tmp_path, calls):
    out = tmp_path / "run"
    with pytest.raises(StopIteration):
        train(out, translate=getting_right(data, [0] * calls))
    (out / "checkpoints" / ".partial").mkdir()
    (out / "checkpoints" / ".partial" / "provisional").touch()

    assert toy.model_files(train(out, resume=True)) == toy.model_files(unbroken)


def test_a_finished_run_can_be_lengthened(train, tmp_path):
    schedule = {"schedule": "inverse-sqrt"}
    out = train(tmp_path / "run", training=schedule | {"updates": 10})
    train(out, training=schedule, resume=True)
    assert toy.model_files(out) == toy.model_files(train(tmp_path / "whole", training=schedule))


def test_translating_does_not_disturb_training(train, unbroken, tmp_path):
    out = train(tmp_path / "run", translate=lambda _, lines: [str(torch.rand(1)) for _ in lines])
    assert toy.model_files(out) == toy.model_files(unbroken)


def test_early_stopping_keeps_the_best_checkpoint(train, data, tmp_path):
    training = {"updates": 100, "checkpoint_every": 2, "patience": 2, "average_last": 1}
    translate = getting_right(data, [2, 1, 4, 4, 3, 5, 5])
    out = train(tmp_path / "run", training=training, translate=translate)
    train(out, training=training, translate=translate, resume=True)

    first, again = toy.logged(out, "end")
    assert first == again
    assert (first["update"], first["best_update"], first["stopped_early"]) == (10, 6, True)
    assert first["dev_bleu"] == pytest.approx(100)
    assert checkpoints(out) == [6, 8, 10]


def test_a_gain_below_min_gain_uses_up_patience(train, data, tmp_path):
    training = {"updates": 10, "checkpoint_every": 2, "patience": 2, "average_last": 1}
    ends = []
    for gain in (0, 99):
        translate = getting_right(data, [1, 2, 3, 4, 5, 5])
        out = train(
            tmp_path / f"g{gain}", training=training | {"min_gain": gain}, translate=translate
        )
        ends += [(end["update"], end["best_update"]) for end in toy.logged(out, "end")]
    assert ends == [(10, 10), (6, 2)]


def test_a_pause_does_not_use_up_patience(train, tmp_path):
    for stop in (5, 6, None):
        out = train(tmp_path / "run", training={"patience": 2}, max_updates=stop, resume=True)
    assert [end["update"] for end in toy.logged(out, "end")] == [5, 6, 12]


def test_diverged_weights_are_not_saved(train, tmp_path):
    training = {"learning_rate": 1e30, "checkpoint_every": 1}
    with pytest.raises(WfstdecError, match=r"at update 1: lower training\.learning_rate"):
        train(tmp_path / "run", training=training)
    assert checkpoints(tmp_path / "run") == []
    assert checkpoints(train(tmp_path / "run", max_updates=1, resume=True)) == [1]


def test_batches_are_halved_until_they_fit_in_memory(data, train, tmp_path, monkeypatch):
    def losses(name):
        out = toy.train(data, tmp_path / name, training=TRAINING)
        return [event["loss"] for event in toy.logged(out, "update")]

    def within_memory(self, batches, tokens):
        if max(len(batch.source) for batch in batches) > room:
            torch.empty(2**60)
        return accumulate(self, batches, tokens)

    whole, accumulate, room = losses("whole"), Optimiser.accumulate, 7
    monkeypatch.setattr(Optimiser, "accumulate", within_memory)
    assert losses("halved") == pytest.approx(whole, rel=1e-4)
    room = 0
    with pytest.raises(WfstdecError, match=r"out of memory.*training\.batch_tokens"):
        train(tmp_path / "run")


def test_a_run_is_not_written_over(train, unbroken, finished):
    with pytest.raises(WfstdecError, match="add --resume"):
        train(finished)
    with pytest.raises(WfstdecError, match=r"started with training\.seed = 1"):
        train(finished, training={"seed": 2}, resume=True)
    shutil.rmtree(finished / "checkpoints")
    with pytest.raises(WfstdecError, match="a model but no checkpoint"):
        train(finished, resume=True)
    (finished / "recipe.json").unlink()
    with pytest.raises(WfstdecError, match="not an empty folder"):
        train(finished, resume=True)
    assert toy.model_files(finished) == toy.model_files(unbroken)


def test_resuming_needs_the_same_pairs(train, finished, tmp_path):
    other = toy.write_corpus(tmp_path / "other", train=100, dev=5, test=0, seed=1)
    with pytest.raises(WfstdecError, match=r"train\.tgt are not the pairs"):
        train(finished, data=other, resume=True)


def test_a_damaged_checkpoint_is_named(train, finished):
    (finished / "checkpoints/0000014/optimiser.safetensors").write_bytes(b"cut short")
    with pytest.raises(WfstdecError, match=r"cannot read .*0000014/optimiser"):
        train(finished, resume=True)
