"""The examples in the docs run, and print what the docs say."""

import functools
import importlib
import inspect
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
import toy

from wfstdec.cli import main

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    found = ((p, re.findall(f"```{language}\n(.*?)```", p.read_text(), re.DOTALL)) for p in PAGES)
    return [pytest.param(block, id=page.stem) for page, each in found for block in each]


def commands(text):
    """The arguments of each `wfstdec` command in the `sh` blocks."""
    script = "".join(re.findall("```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "")
    found = re.findall(r"(?:^|\| |-m )wfstdec (.*?)(?: [<>|] .*| &)?$", script, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in found]


def shell(command, folder, stdin=""):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    keys = {"cwd": folder, "env": os.environ | {"PATH": path}, "capture_output": True, "text": True}
    result = subprocess.run(command, shell=True, input=stdin, **keys)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("block", blocks("python"))
def test_python_examples_run(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(block, {"__name__": "example"})


def typed(command, run):
    """Runs a pipeline. Its plain `wfstdec` commands run in this process, to save the imports."""
    command, output = command.replace("\\\n", ""), ""
    for stage in re.findall(r"""(?:'[^']*'|"[^"]*"|[^|])+""", command):
        unquoted = re.sub(r"""'[^']*'|"[^"$]*\"""", "", stage)
        if stage.split()[0] == "wfstdec" and not re.search(r"[<>$*;&]", unquoted):
            output = run(*shlex.split(stage, comments=True)[1:], stdin=output).stdout
        else:
            output = shell(stage, Path.cwd(), output)
    return output


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.stem
)
def test_commands_print_what_is_shown(page, run, tmp_path, monkeypatch):
    """A page's commands share a folder. `$ cat FILE` makes the file, if the page has not yet."""
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    script = "".join(re.findall("```console\n(.*?)```", page.read_text(), re.DOTALL))
    for step in re.split(r"^\$ ", script, flags=re.MULTILINE)[1:]:
        command, shown = re.split(r"(?<!\\)\n", step, maxsplit=1)
        listed = re.fullmatch(r"cat ([\w.-]+)", command)
        if listed and not Path(listed[1]).exists():
            Path(listed[1]).write_text(shown)
        else:
            assert typed(command, run) == shown, command


def test_every_command_has_real_flags():
    found = [arguments for page in PAGES for arguments in commands(page.read_text())]
    assert len(found) > 20
    for arguments in found:
        command = main
        while isinstance(command, click.Group):
            command = command.commands[arguments.pop(0)]
        # This raises on an unknown flag, a bad value, or a missing one.
        command.make_context(command.name, arguments)


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """A working directory with the files that the pages speak of, and a copy of it in `data`."""
    lines = {"ja": "彼は医者です。", "en": "he is a doctor ."}
    lines["en.ptb"] = "(ROOT (S (NP (PRP he)) (VP (VBZ is) (NP (DT a) (NN doctor))) (. .)))"
    for end, line in lines.items():
        for name in (f"train.{end}.gz", f"dev.{end}", f"test.{end}"):
            toy.write_lines(tmp_path / name, [line])
    (tmp_path / "data").symlink_to(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_tutorial_runs(run, tmp_path, monkeypatch):
    pytest.importorskip("de_core_news_sm")
    monkeypatch.chdir(tmp_path)
    for name, copies in ("train", 6), ("val", 1), ("test_2016_flickr", 1):
        toy.write_lines(Path(f"{name}.en.gz"), ["A dog runs."] * copies)
        toy.write_lines(Path(f"{name}.de.gz"), ["Ein Hund läuft."] * copies)
    toy.write_lines(Path("one.en"), ["A dog runs."])
    short = ["model.width=16", "training.warmup=5", "training.learning_rate=0.02"]
    short += ["training.batches_per_update=1", "training.batch_sentences=1"]
    printed = []
    for arguments in commands((ROOT / "docs" / "tutorial.md").read_text()):
        keys = [part for key in short for part in ("--set", key)] if arguments[0] == "train" else []
        printed.append(run(*arguments, *keys).stdout)
    *_, table, tree, with_pretrained = printed
    assert table.count("100.00 (") == 4
    assert tree == "(ROOT (S (NP (DET Ein) (NOUN Hund)) (VERB läuft) (PUNCT .)))\n"
    assert with_pretrained == "Ein Hund läuft.\n"


@pytest.mark.parametrize(
    ("page", "count", "shown"),
    [("decoding", 1, "0 ||| he is a doctor ."), ("tuning", 2, "he is a doctor .")],
)
def test_the_first_commands_of_a_page_run(run, corpus, page, count, shown):
    for arguments in commands((ROOT / "docs" / f"{page}.md").read_text())[:count]:
        result = run(*arguments)
    assert result.stdout.startswith(shown)


def test_the_config_example_decodes(run, corpus):
    page = (ROOT / "docs" / "decoding.md").read_text()
    Path("job.toml").write_text(re.search("```toml\n(.*?)```", page, re.DOTALL)[1])
    assert run("decode", "--config", "job.toml", "-i", "test.ja").stdout == "he is a doctor .\n"


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("bash"), reason="needs bash 4.4")
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("dec", "decode"),
        ("fst build --wi", "--within-text"),
        ("decode --search be", "beam best-first"),
        ("decode -i ex", "files"),
        ("train --out ru", "files"),
    ],
)
def test_bash_completes(typed, offered, tmp_path):
    line = re.search(r"^eval .*bash_source.*", (ROOT / "docs" / "install.md").read_text(), re.M)[0]
    script = f"""{line}
        compopt() {{ [ "$2" = default ] && COMPREPLY=(files); }}
        COMP_WORDS=(wfstdec {typed}) COMP_CWORD={len(typed.split())}
        _wfstdec_completion wfstdec
        echo "${{COMPREPLY[@]}}"
    """
    assert shell(shlex.join(["bash", "-c", script]), tmp_path) == f"{offered}\n"


def test_the_plug_in_example_decodes(tmp_path):
    page = (ROOT / "docs" / "predictors.md").read_text()
    code, command = re.search(r"```python\n(.*?)```\s+```sh\n(.*?)```", page, re.DOTALL).groups()
    (tmp_path / "bigram.py").write_text(code)
    assert shell(command, tmp_path) == "he is a doctor .\n"


def test_the_reference_is_what_the_code_says():
    pages = runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]()
    for name, text in pages.items():
        assert (ROOT / "docs" / name).read_text() == text, "run python docs/generate.py"
    written = pages["commands.md"]
    for command in [*main.commands.values(), *main.commands["fst"].commands.values()]:
        for option in command.params:
            assert all(flag in written for flag in option.opts if flag.startswith("--"))


@pytest.mark.parametrize("name", ["wfstdec", "wfstdec.fsts", "wfstdec.testing"])
def test_the_api_page_has_exactly_the_public_names(name):
    module, page = importlib.import_module(name), (ROOT / "docs" / "api.md").read_text()
    section = page.split(f"\n## `{name}`\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `([\w.]+)(?:\((.*?)\))?`", section, re.MULTILINE)
    assert sorted(path for path, _ in rows if "." not in path) == sorted(module.__all__)
    for path, parameters in rows:
        found = functools.reduce(getattr, path.split("."), module)
        if parameters:
            real = [each for each in inspect.signature(found).parameters if each != "self"]
            assert re.findall(r"(?:^|, )\**(\w+)", parameters) == real, path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.is_file(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        assert not anchor or anchor in slugs, f"{target}#{anchor}"
