"""Two local processes against one."""

import re
import sys

import processes
import pytest
import torch
import toy
from safetensors.torch import load_file

pytestmark = pytest.mark.slow
SCORE = re.compile(r"-?\d+\.\d+")

KILLER = """
import os, signal
from pathlib import Path
from wfstdec.decoding.batch_search import BatchSearcher
from wfstdec.predictors.kinds import trained_model
from wfstdec.predictors.nmt import Nmt

def load(folder):
    def solve(self, tasks, constraints, solve=BatchSearcher.solve, calls=[]):
        rank, attempt = map(os.environ.get, ("RANK", "TORCHELASTIC_RESTART_COUNT"))
        if (rank, attempt, len(calls)) == ("1", "0", 3):
            os.kill(os.getpid(), signal.SIGKILL)
        calls.append(tasks)
        with Path(__file__).with_name(f"{rank}-{attempt}.log").open("a") as log:
            print(*(task.source.line for task in tasks), file=log)
        return solve(self, tasks, constraints)

    BatchSearcher.solve = solve
    return Nmt(trained_model(folder))
"""

# The leader is busy when the other dies, so its own agent restarts it and counts no failure.
NODE_KILLER = """
import os, signal, time
from pathlib import Path
from wfstdec.decoding.batch_search import BatchSearcher
from wfstdec.predictors.kinds import trained_model
from wfstdec.predictors.nmt import Nmt

def load(folder):
    killed = Path(__file__).with_name("killed")
    is_first = not killed.exists()
    rank = os.environ["RANK"]
    with killed.with_name("counts").open("a") as counts:
        print(os.environ["TORCHELASTIC_RESTART_COUNT"], file=counts)

    def solve(self, tasks, constraints, solve=BatchSearcher.solve, calls=[]):
        calls.append(tasks)
        if is_first and len(calls) == 3:
            if rank == "0":
                killed.touch()
                time.sleep(600)
            while not killed.exists():
                time.sleep(0.05)
            os.kill(os.getpid(), signal.SIGKILL)
        return solve(self, tasks, constraints)

    BatchSearcher.solve = solve
    return Nmt(trained_model(folder))
"""

THREAD_LISTER = """
import gc
from pathlib import Path
from wfstdec.cli import main

gc.disable()
main(standalone_mode=False)
print("threads:", *(path.read_text() for path in Path("/proc/self/task").glob("*/comm")))
"""


def scores_in(text):
    return list(map(float, SCORE.findall(text)))


def test_decoding_survives_a_killed_worker_and_a_failed_line(run, toy_model, tmp_path):
    lines = [pair.source for pair in toy.pairs(200)]
    lines[7] = "猫 " * 2000
    toy.write_lines(source := tmp_path / "source", lines)
    (tmp_path / "killer.py").write_text(KILLER)
    common = "decode", "-i", source, "--batch-size", 10, "--format", "nbest", "--threads", 1
    model = toy_model("plain")
    own = "--predictors", f"nmt=py:{tmp_path}/killer.py:load", "--set", f"nmt.folder={model[4:]}"

    result = processes.torchrun(*common, *own, "-o", tmp_path / "out", restarts=1)

    assert result.returncode == 0, result.stderr
    assert "line 8: the source has" in result.stderr
    assert "finished, and 1 line(s) failed" in result.stderr
    wanted = run(*common, "--predictors", model, status=3).stdout
    found = (tmp_path / "out").read_text()
    # A plug-in's scores are summed in another order, so their last digit may differ.
    assert SCORE.sub("", found) == SCORE.sub("", wanted)
    assert scores_in(found) == pytest.approx(scores_in(wanted), abs=1e-4)
    batches = {path.stem: path.read_text().splitlines() for path in tmp_path.glob("*.log")}
    assert len(batches["1-0"]) + len(batches["1-1"]) == 10
    # The other worker may be stopped in the middle of one batch.
    assert len(batches.get("0-0", []) + batches.get("0-1", [])) in (10, 11)


def test_nodes_that_count_restarts_differently_resume_together(run, toy_model, tmp_path):
    toy.write_lines(source := tmp_path / "source", [pair.source for pair in toy.pairs(100)])
    (tmp_path / "killer.py").write_text(NODE_KILLER)
    common = "decode", "-i", source, "--batch-size", 10, "--threads", 1
    model = toy_model("plain")
    own = "--predictors", f"nmt=py:{tmp_path}/killer.py:load", "--set", f"nmt.folder={model[4:]}"

    statuses = processes.two_agents(*common, *own, "-o", tmp_path / "out", log=tmp_path / "log")

    assert statuses == [0, 0], (tmp_path / "log").read_text()
    assert sorted((tmp_path / "counts").read_text().split()) == ["0", "0", "0", "1"]
    assert (tmp_path / "out").read_text() == run(*common, "--predictors", model).stdout


def test_two_trainers_equal_one_with_twice_the_delay(run, toy_data, tmp_path):
    training = {"updates": 10, "batch_tokens": 100, "checkpoint_every": 4, "warmup": 5}
    recipe = toy.write_recipe(tmp_path / "r.toml", training=training)

    def command(out, delay):
        key = f"training.batches_per_update={delay}"
        return "train", recipe, "--data", toy_data, "--out", tmp_path / out, "--set", key

    run(*command("one", 4), "--device", "cpu")
    result = processes.torchrun(*command("two", 2), "--max-updates", 7)
    assert result.returncode == 0, result.stderr
    run(*command("two", 4), "--device", "cpu", "--resume")

    one, two = (load_file(tmp_path / name / "model.safetensors") for name in ("one", "two"))
    for name, weights in one.items():
        # A key's bias has no true gradient, so Adam magnifies its rounding errors.
        if not name.endswith("key_value.bias"):
            torch.testing.assert_close(two[name], weights, atol=1e-4, rtol=1e-3)
    first, again = (toy.logged(tmp_path / name, "update")[0] for name in ("one", "two"))
    assert again["loss"] == pytest.approx(first["loss"], rel=1e-4)
    assert [start["processes"] for start in toy.logged(tmp_path / "two", "start")] == [2, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_thread_of_the_team_is_left_to_abort_the_exit(toy_data, tmp_path):
    recipe = toy.write_recipe(tmp_path / "r.toml", training={"updates": 1, "batches_per_update": 2})
    (script := tmp_path / "lister.py").write_text(THREAD_LISTER)

    result = processes.torchrun(
        "train", recipe, "--data", toy_data, "--out", tmp_path / "run", program=[script]
    )

    assert result.stdout.count("threads:") == 2, result.stderr
    assert "gloo" not in result.stdout
