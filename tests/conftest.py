import gc
import os
import signal
from functools import cache
from pathlib import Path

import pytest
import torch
import toy
from click.testing import CliRunner

from wfstdec.cli import main

# Workers that each used every core would slow one another down several times over.
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--device", default="auto", help="cpu, cuda or cuda:N; auto takes a GPU")


def pytest_configure(config):
    """Models take the first GPU that they can see, in subprocesses too."""
    kind, _, index = config.getoption("--device").partition(":")
    if kind == "cpu" or index:
        os.environ["CUDA_VISIBLE_DEVICES"] = index
    if kind not in ("auto", "cpu") and not (kind == "cuda" and torch.cuda.is_available()):
        raise pytest.UsageError(f"--device: {kind} is not available")


def pytest_collection_finish():
    # The collector would otherwise walk all that PyTorch and transformers define, again and again.
    gc.freeze()


@pytest.fixture(scope="session")
def shared_data():
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("needs the corpora in ../shared")
    return path


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WFSTDEC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def run():
    """Runs a command, checks its exit status, and returns click's result."""

    def invoke(*arguments, stdin=None, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture(scope="session")
def refused(run):
    """Runs a command that must fail with one line, and returns that line."""

    def invoke(*arguments, stdin=None, status=1):
        (message,) = run(*arguments, stdin=stdin, status=status).stderr.splitlines()
        return message

    return invoke


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory):
    return toy.write_corpus(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def toy_model(toy_data, tmp_path_factory):
    """Gives the SPEC of a briefly trained model. Those of one size share their subwords."""

    @cache
    def trained(form, subwords=200, updates=150):
        out = tmp_path_factory.mktemp("models") / form
        changes = {"target": {"subwords": subwords}, "training": {"updates": updates}}
        return f"nmt:{toy.train(toy_data, out, form, **changes)}"

    return trained


@pytest.fixture(scope="session")
def toy_lines(toy_data):
    return (toy_data / "test.src").read_text().splitlines()[:8]
