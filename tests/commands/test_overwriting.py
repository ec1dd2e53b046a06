"""No command writes over what it reads."""

import os
import shutil
from contextlib import contextmanager
from importlib import resources
from pathlib import Path

import pytest

SGNMT = "sgnmt --predictors wc --outputs text"
CONVERT = "convert --from plain --to plain"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    contents = {"in": "a\n", "ref": "a\n", "fst": "0 1 4 4\n1\n", "symbols": "<eps> 0\na 4\n"}
    for name, text in contents.items():
        Path(name).write_text(text)
    Path("link").symlink_to("in")
    yield
    assert {name: Path(name).read_text() for name in contents} == contents


@contextmanager
def redirected(descriptor, mode):
    usual = os.dup(descriptor)
    with Path("in").open(mode) as file:
        os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        os.dup2(usual, descriptor)
        os.close(usual)


@pytest.mark.parametrize(
    "command",
    [
        f"{CONVERT} -i in -o link",
        "fst build --words in -o link",
        "fst build --from words:in --to text -o in",
        "fst draw fst -o fst",
        "fst draw fst --symbols symbols -o symbols",
        "fst apply fst -i in -o link",
        "parse demo-plain --head 0 0 -i in -o link",
        "parse demo-plain --uas -i in -o link",
        f"{SGNMT} --src_test in --output_path link",
        "explain --predictors fst:fst --set fst.symbols=symbols a -o symbols",
        "tune --predictors nmt:demo-plain,fst --set fst.symbols=symbols -i in -r ref -o symbols",
    ],
)
def test_a_named_input_is_spared(command, refused):
    assert "is also an input" in refused(*command.split())


@pytest.mark.parametrize(
    "command",
    [
        f"{CONVERT} -o",
        "fst apply fst -o",
        "parse demo-plain --head 0 0 -o",
        f"{SGNMT} --input_method stdin --output_path",
        "explain --predictors nmt:demo-plain -o",
        "tune --predictors nmt:demo-plain -r ref -o",
    ],
)
def test_the_file_behind_standard_input_is_spared(command, refused):
    with redirected(0, "rb"):
        assert "link is also an input" in refused(*command.split(), "link")


def test_an_input_is_not_appended_to(refused):
    with redirected(1, "ab"):
        assert "standard output is also an input" in refused(*CONVERT.split(), "-i", "in")


def test_a_models_files_are_spared_and_results_may_lie_beside_them(run, refused):
    shutil.copytree(resources.files("wfstdec.models") / "demo/demo-plain", "model")
    for path in Path("model").iterdir():
        for command in ("parse model --head 0 0", "explain --predictors nmt:model"):
            assert "part of a model" in refused(*command.split(), "-i", "in", "-o", path)
    results = Path("model/results.json")
    results.write_text("older")
    run(*CONVERT.split(), "-i", "in", "-o", results)
    assert results.read_text() == "a\n"
