"""`wfstdec sgnmt` against outputs recorded from SGNMT, or the right ones where it is wrong."""

import re
import shlex
import shutil
from pathlib import Path

import pynini
import pytest

CASES = Path(__file__).parents[3] / "shared" / "sgnmt" / "cases"
NUMBER = re.compile(r"-?\d+\.\d{6}")

pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason="needs the cases in ../shared")


def assert_alike(actual_path, expected_path):
    """The files must have the same text, and numbers that are close."""
    actual = Path(actual_path).read_text()
    expected = Path(expected_path).read_text()
    assert NUMBER.sub("#", actual) == NUMBER.sub("#", expected)
    assert numbers_in(actual) == pytest.approx(numbers_in(expected), abs=1e-4)


def numbers_in(text):
    return [float(number) for number in NUMBER.findall(text)]


@pytest.fixture
def run_case(run, tmp_path, monkeypatch):
    def invoke(name, status=0):
        folder = shutil.copytree(CASES / name, tmp_path / name, copy_function=shutil.copyfile)
        folder.chmod(0o755)
        monkeypatch.chdir(folder)
        return run("sgnmt", *shlex.split(Path("args").read_text()), status=status)

    return invoke


@pytest.mark.parametrize("name", sorted(path.parent.name for path in CASES.glob("*/args")))
def test_the_nbest_list(name, run_case):
    result = run_case(name, status=3 if name == "wrong_no_path" else 0)
    if not name.startswith("wrong_"):
        assert_alike("out.nbest", "expected.nbest")
        assert Path("out.text").read_text() == Path("expected.text").read_text()
        assert not result.stderr
        return
    assert_alike("out.nbest", "correct.nbest")
    entries = [line.split(" ||| ") for line in Path("correct.nbest").read_text().splitlines()]
    best = {int(number): text for number, text, *_ in reversed(entries)}
    assert Path("out.text").read_text().splitlines() == [best.get(line, "") for line in range(3)]
    assert result.stderr.startswith("line 2: ") == (name == "wrong_no_path")


@pytest.mark.parametrize("line", [1, 2, 3])
def test_the_other_outputs(line, run_case):
    run_case("other_outputs")
    assert_alike(f"out.ngram/{line}.txt", f"expected.ngram/{line}.txt")
    assert_alike(f"out.timecsv/{line}.csv", f"expected.timecsv/{line}.csv")
    actual = pynini.Fst.read(f"out.sfst/{line}.fst")
    expected = pynini.Fst.read(f"expected.sfst/{line}.fst")
    assert pynini.isomorphic(actual, expected, delta=2e-3)
