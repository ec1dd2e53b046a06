"""The examples in the docs run, and print what the docs say."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from wfstdec.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    found = ((p, re.findall(f"```{language}\n(.*?)```", p.read_text(), re.DOTALL)) for p in PAGES)
    return [pytest.param(block, id=page.stem) for page, each in found for block in each]


def shell(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    keys = {"cwd": folder, "env": os.environ | {"PATH": path}, "capture_output": True, "text": True}
    result = subprocess.run(command, shell=True, **keys)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("block", blocks("python"))
def test_python_examples_run(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(block, {"__name__": "example"})


@pytest.mark.parametrize("block", blocks("console"))
def test_commands_print_what_is_shown(block, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command, shown = re.split(r"(?<!\\)\n", step, maxsplit=1)
        if shown:
            assert shell(command, tmp_path) == shown


def test_the_plug_in_example_decodes(tmp_path):
    page = (ROOT / "docs" / "predictors.md").read_text()
    code, command = re.search(r"```python\n(.*?)```\s+```sh\n(.*?)```", page, re.DOTALL).groups()
    (tmp_path / "bigram.py").write_text(code)
    assert shell(command, tmp_path) == "he is a doctor .\n"


def test_the_reference_has_every_flag():
    page = (ROOT / "docs" / "commands.md").read_text()
    for name, command in main.commands.items():
        assert f"`{name}`" in page
        options = [
            o for own in [command, *getattr(command, "commands", {}).values()] for o in own.params
        ]
        for flag in (each for option in options for each in option.opts if "--" in each):
            assert flag in page, f"{name} {flag}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.is_file(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        assert not anchor or anchor in slugs, f"{target}#{anchor}"
