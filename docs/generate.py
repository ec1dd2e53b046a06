"""Writes `commands.md` from the commands themselves: run `python docs/generate.py`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click

from wfstdec.cli import main

PAGE = Path(__file__).with_name("commands.md")
GUIDES = {
    "decode": "decoding.md",
    "score": "decoding.md#scoring",
    "annotate": "corpora.md",
    "train": "training.md",
    "convert": "representations.md",
    "tune": "tuning.md",
    "explain": "explain.md",
    "parse": "syntax.md#parses-from-attention",
    "experiment": "experiments.md",
    "fst": "fsts.md#tools",
    "sgnmt": "sgnmt.md",
}
INTRODUCTION = """\
<!-- docs/generate.py writes this page from the commands' help. -->
# Commands

`wfstdec COMMAND --help` says the same, and `python -m wfstdec` is the same program. Input and
output default to the standard streams, and messages go to standard error. Files are UTF-8, and are
gzipped if they end in `.gz`. [Line ends](jobs.md#lines) and a byte order mark make no difference.

| Exit status | Meaning |
|---|---|
| 0 | Done |
| 1 | Bad input or settings, with a one-line message |
| 2 | A bad flag |
| 3 | The job finished, and some lines failed. Under [torchrun](jobs.md#torchrun), that is 0 |"""


def page() -> str:
    first_users: dict[str, str] = {}
    sections = [INTRODUCTION]
    for name, command in commands(main):
        sections += section(name, command, first_users)
    return "\n\n".join(sections) + "\n"


def commands(group: click.Group, prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    for name, command in group.commands.items():
        yield prefix + name, command
        if isinstance(command, click.Group):
            yield from commands(command, f"{prefix}{name} ")


def section(name: str, command: click.Command, first_users: dict[str, str]) -> Iterator[str]:
    """`first_users` maps each row so far to its command, so a shared flag is explained once."""
    context = click.Context(command, info_name=name, show_default=True)
    yield f"## `{name}`"
    yield f"`wfstdec {name} {' '.join(command.collect_usage_pieces(context))}`"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        is_verbatim = paragraph.startswith("\b")
        yield f"```{paragraph[1:]}\n```" if is_verbatim else as_markdown(paragraph)
    if name in GUIDES:
        yield f"See [the guide]({GUIDES[name]})."

    rows = []
    shared: dict[str, list[str]] = {}
    for option in command.params:
        if isinstance(option, click.Option) and (record := option.get_help_record(context)):
            flags, meaning = record
            cells = f"`{flags}`", as_markdown(" ".join(meaning.split()))
            row = "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
            if first_users.setdefault(row, name) == name:
                rows.append(row)
            else:
                shared.setdefault(first_users[row], []).append(f"`{max(option.opts, key=len)}`")
    if rows:
        yield "\n".join(["| Flag | Meaning |", "|---|---|", *rows])
    for other, flags_of_other in shared.items():
        yield f"As for `{other}`: {', '.join(flags_of_other)}."


def as_markdown(text: str) -> str:
    """Drops the commonest range, escapes what Markdown would take for markup, and marks flags."""
    text = re.sub(r" ?\[x>=1\]|; x>=1", "", text)
    text = re.sub(r"[<*]", r"\\\g<0>", text)
    return re.sub(r"(`.*?`)|--[a-z][\w-]*", lambda match: match[1] or f"`{match[0]}`", text)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
