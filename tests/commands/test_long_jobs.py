"""Dirty lines, pipes, kills and resuming."""

import gzip
import json
import random
import resource
import shutil
import signal
import time
from pathlib import Path

import processes
import pytest
import torch
import toy

from wfstdec import Decoder, WfstdecError
from wfstdec.commands.jobs.journal import Journal
from wfstdec.decoding.batch_search import BatchSearcher

pytestmark = pytest.mark.slow

KILLS = 20


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    lines = [pair.source for pair in toy.pairs(1300, seed=1)]
    lines[3] = ""
    lines[1100] = "猫 " * 2000
    path = tmp_path_factory.mktemp("long") / "source"
    toy.write_lines(path, lines)
    return path


@pytest.fixture(scope="module")
def command(toy_model):
    return ["decode", "--predictors", toy_model("plain"), "--threads", 1]


def stopping_after(monkeypatch, batches):
    """Makes the search fail for good after some batches. Gives the ids of the lines searched."""
    solve = BatchSearcher.solve
    searched = []

    def failing(self, tasks, constraints):
        if len(searched) >= batches:
            raise WfstdecError("the device is gone")
        searched.append([task.source.line for task in tasks])
        return solve(self, tasks, constraints)

    monkeypatch.setattr(BatchSearcher, "solve", failing)
    return searched


def test_odd_characters_are_text(run, command):
    odd = ["\r", "\x85", "\u2028", "\0", "😀", "<s>", "</s>", "[0]", "\x0b", "\x1c", "\ufeff"]
    lines = [f"猫 {character} が 寝る 。" for character in odd]
    for form in ("text", "jsonl", "nbest"):
        printed = run(*command, "--format", form, "--nbest", 1, stdin="\n".join(lines)).stdout
        assert len(list(filter(None, printed.splitlines()))) == len(lines) == printed.count("\n")


def test_a_huge_line_is_refused_before_it_is_tokenised(run, command):
    result = run(*command, "--format", "jsonl", stdin=f"猫\n{'猫' * 10**6}\n猫\n", status=3)
    errors = [json.loads(line)["error"] for line in result.stdout.splitlines()]
    assert errors[::2] == [None, None]
    assert "characters" in errors[1]


def test_memory_halves_a_batch_and_a_fault_fails_only_its_line(toy_model, toy_lines, monkeypatch):
    decoder = Decoder(toy_model("plain"))
    solve = BatchSearcher.solve
    wanted = [result.text for result in decoder.decode(toy_lines)]

    def fragile(self, tasks, constraints):
        numbers = {task.source.line for task in tasks}
        if len(tasks) > 3 or 5 in numbers:
            torch.empty(2**60)
        return [1 / 0] if 0 in numbers else solve(self, tasks, constraints)

    monkeypatch.setattr(BatchSearcher, "solve", fragile)
    results = decoder.decode(toy_lines)
    assert [result.text for result in results] == ["", *wanted[1:5], "", *wanted[6:]]
    assert results[0].error.startswith("ZeroDivisionError")
    assert results[5].error.startswith("out of memory")


def test_kills_lose_and_repeat_nothing(run, command, source, tmp_path):
    command = [*command, "-i", source, "--format", "nbest", "--batch-size", 16]
    start = time.monotonic()
    wanted = run(*command, status=3).stdout
    longest = (time.monotonic() - start) / 5
    generator = random.Random(0)
    out = tmp_path / "out"
    log = tmp_path / "log"
    kills = 0
    while kills < KILLS:
        done = set(Journal(out).entries(0, 1300))
        log.write_text("")
        process = processes.forked(*command, "-o", out, "--resume", log=log)
        process.join(generator.uniform(0, longest) * (1 + kills / 10))
        process.kill()
        process.join()
        searched = set(map(int, log.read_text().split()))
        assert not searched & done
        if Journal(out).has_work():
            assert len(searched - set(Journal(out).entries(0, 1300))) <= 16
        if process.exitcode == 3:
            assert out.read_text() == wanted
            out.unlink()
        kills += process.exitcode == -signal.SIGKILL
    run(*command, "-o", out, "--resume", status=3)
    assert out.read_text() == wanted
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "out"]


def test_a_machines_first_run_rounds_as_later_ones_do(command, toy_lines, tmp_path, monkeypatch):
    """The first compiles its kernels, and a run that resumes it reads them from the disk."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    text = "\n".join(toy_lines * 40).encode()
    first, second = (
        processes.started(*command, "--format", "jsonl").communicate(text)[0] for _ in range(2)
    )
    assert any(tmp_path.rglob("*.nbi"))
    assert first.count(b"\n") == 40 * len(toy_lines)
    assert first == second


def test_only_the_same_job_is_resumed(run, refused, toy_model, source, tmp_path, monkeypatch):
    model = shutil.copytree(toy_model("plain").removeprefix("nmt:"), tmp_path / "model")
    lines = tmp_path / "lines"
    toy.write_lines(lines, source.read_text().splitlines()[:40])
    out = model / "out.gz"
    command = ["decode", "--predictors", f"nmt:{model}", "-i", lines, "--threads", 1]
    wanted = run(*command).stdout
    command += ["-o", out]
    with monkeypatch.context() as patch:
        before = stopping_after(patch, 2)
        assert "the device is gone" in refused(*command, "--batch-size", 8)
    with next(model.glob("*.unfinished/*/*")).open("a") as stream:
        stream.write('\n[39, 5, false, null, ["cut sh')

    assert "is unfinished: add --resume" in refused(*command)
    command.append("--resume")
    assert "--beam changed" in refused(*command, "--beam", 2)
    assert "the predictors changed" in refused(*command, "--predictor-weights", 2)
    for path, cause in ((lines, "the input"), (model / "config.json", "the predictors")):
        content = path.read_bytes()
        path.write_bytes(content + b"\n")
        assert f"{cause} changed" in refused(*command)
        path.write_bytes(content)
    assert "the input changed" in refused(*command, "-i", "-", stdin="猫\n" * 40)
    with Journal(out).locked():
        assert "another job" in refused(*command)

    after = stopping_after(monkeypatch, 99)
    run(*command, "--batch-size", 5, "--device", "cpu")
    assert gzip.decompress(out.read_bytes()).decode() == wanted
    assert "already finished" in run(*command).stderr
    assert "--beam changed" in refused(*command, "--beam", 2)
    assert sorted(line for batch in before + after for line in batch) == [0, 1, 2, *range(4, 40)]


@pytest.mark.parametrize("job", ["score", "out.far", "fsts/%d.fst"])
def test_scores_and_lattices_resume(run, refused, toy_model, toy_data, tmp_path, monkeypatch, job):
    def results(name, *more, by=run):
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        task = ["decode", "--format", "lattice"]
        if job == "score":
            task = ["score", "-t", toy_data / "test.tgt"]
        common = "--predictors", toy_model("plain"), "-i", toy_data / "test.src", "--range", "3:20"
        by(*task, *common, "--batch-size", 4, "--threads", 1, "-o", folder / job, *more)
        return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}

    with monkeypatch.context() as patch:
        stopping_after(patch, 2)
        results("broken", by=refused)
    assert results("broken", "--resume") == results("whole") != {}


def test_a_pipe_that_differs_costs_no_finished_work(run, refused, command, tmp_path, monkeypatch):
    out = tmp_path / "out"
    lines = "猫\n猫 が 寝る 。\n猫 が 犬 を 見る 。\n猫 が\n"
    command = [*command, "-o", out, "--resume", "--batch-size", 1]
    with monkeypatch.context() as patch:
        stopping_after(patch, 1)
        refused(*command, stdin=lines)
    (done,) = Journal(out).entries(0, 3)
    assert done > 0
    assert "the input changed" in refused(*command, stdin="")
    assert Journal(out).has_work()

    run(*command, stdin=lines)
    whole = out.read_text()
    for other in ("", "猫\n", lines * 2):
        assert "the input changed" in refused(*command, stdin=other)
    assert "already finished" in run(*command, stdin=lines).stderr
    assert out.read_text() == whole


def test_an_early_error_leaves_everything_as_it_was(refused, command, toy_model, tmp_path):
    out = tmp_path / "out"
    out.write_text("older\n")
    assert "past the input's end" in refused(*command, "-o", out, "--range", "5:", stdin="猫\n")
    assert "-o FILE" in refused(*command, "--resume", stdin="猫\n")
    config = Path(toy_model("plain").removeprefix("nmt:")) / "config.json"
    assert "part of a model" in refused(*command, "-o", config, stdin="猫\n")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older\n"]


@pytest.mark.parametrize("end", ["interrupt", "closed pipe"])
def test_a_pipe_is_answered_line_by_line_and_ends_cleanly(command, toy_model, toy_lines, end):
    with processes.started(*command, bufsize=0) as process:
        for result, line in zip(Decoder(command[2]).decode(toy_lines[:2]), toy_lines, strict=False):
            process.stdin.write(f"{line}\n".encode())
            assert process.stdout.readline().decode() == f"{result.text}\n"
        if end == "interrupt":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
            process.stdin.write("猫\n".encode())
        wanted = (-signal.SIGINT, b"interrupted\n") if end == "interrupt" else (1, b"")
        assert (process.wait(60), process.stderr.read()) == wanted


def test_a_full_disk_gives_one_line_and_can_be_resumed(run, command, source, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    command = [*command, "-i", source, "--range", ":200"]
    out = tmp_path / "out"
    with processes.started(*command, "-o", out, preexec_fn=small_disk) as process:
        (message,) = process.stderr.read().decode().splitlines()
    assert process.returncode == 1
    assert f"cannot write {out}" in message
    run(*command, "-o", out, "--resume")
    assert out.read_text() == run(*command).stdout


def test_killed_training_ends_with_the_same_weights(run, toy_data, tmp_path):
    training = {"updates": 120, "batch_tokens": 60, "checkpoint_every": 6, "average_last": 3}
    recipe = toy.write_recipe(tmp_path / "r.toml", training=training, model={"dropout": 0.1})
    command = "train", recipe, "--data", toy_data, "--threads", 1, "--resume", "--out"
    processes.forked("--version").join()
    start = time.monotonic()
    processes.forked(*command, tmp_path / "whole").join()
    longest = (time.monotonic() - start) / 4
    generator = random.Random(0)
    for _ in range(KILLS):
        process = processes.forked(*command, tmp_path / "run")
        process.join(generator.uniform(0, longest))
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
    process = processes.forked(*command, tmp_path / "run")
    process.join()
    assert process.exitcode == 0
    assert toy.model_files(tmp_path / "run") == toy.model_files(tmp_path / "whole")
