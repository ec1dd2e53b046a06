"""What an installation gives, besides its commands."""

import subprocess
import sys

import pytest

import wfstdec


def test_a_command_says_where_to_get_pynini():
    code = "import sys; sys.modules['pynini'] = None; import wfstdec.__main__"
    command = [sys.executable, "-c", code, "fst", "build", "--pattern", "a"]
    result = subprocess.run(command, capture_output=True, text=True)
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1 and "conda-forge" in message


def test_an_import_says_where_to_get_pynini(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynini", None)
    monkeypatch.delitem(sys.modules, "wfstdec.predictors.bridge.transduced", raising=False)
    with pytest.raises(ImportError, match="conda-forge"):
        wfstdec.Transduced  # noqa: B018


def test_help_imports_nothing_slow():
    code = "import sys, wfstdec.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pydantic", "pynini", "torch"} & set(modules)
