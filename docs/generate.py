"""Writes the reference pages from the code itself: run `python docs/generate.py`."""

import ast
import inspect
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

import click
from pydantic import BaseModel

from wfstdec.cli import main
from wfstdec.models.networks.syntax.settings import Syntax
from wfstdec.models.recipe import Side, SourceSide, TargetSide, Training
from wfstdec.models.shapes import RnnShape, TransformerShape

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
RECIPES_INTRODUCTION = """\
<!-- docs/generate.py writes this page from the keys' docstrings. -->
# Recipe keys

These are the tables of a [training recipe](training.md#recipes)."""
RECIPE_TABLES: dict[type[BaseModel], str] = {
    Side: "## `[source]` and `[target]`",
    SourceSide: "Only `[source]` has these:",
    TargetSide: """\
Only `[target]` has these. See [tags and lemmas](syntax.md#target-tags),
[projected trees](corpora.md#projected-trees) and
[raw text](corpora.md#models-that-write-raw-text).""",
    TransformerShape: """\
## `[model]`

The network is a Transformer or an RNN. Its output layer is tied to the target embedding.""",
    RnnShape: """\
The RNN has a bidirectional encoder, additive attention, and a decoder with one cell before the
attention and one after it (Sennrich et al., 2017). In decoding, `--dtype` applies to its output
layer.""",
    Syntax: "## `[syntax]`\n\nOptional. [Syntax-aware models](syntax.md) explains the parts.",
    Training: "## `[training]`",
}


def pages() -> dict[str, str]:
    return {"commands.md": commands_page(), "recipes.md": recipes_page()}


def commands_page() -> str:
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
    """Rewords ranges, escapes what Markdown would take for markup, and marks flags."""
    text = re.sub(r" ?\[x>=1\]|; x>=1", "", text)
    text = re.sub(r"(\d+)<=x<=(\d+)", r"\1 to \2", text)
    text = re.sub(r"[<*]", r"\\\g<0>", text)
    return re.sub(r"(`.*?`)|--[a-z][\w-]*", lambda match: match[1] or f"`{match[0]}`", text)


def recipes_page() -> str:
    sections = [RECIPES_INTRODUCTION]
    for table, introduction in RECIPE_TABLES.items():
        rows = ["| Key | Default | Meaning |", "|---|---|---|", *key_rows(table)]
        sections += [introduction, "\n".join(rows)]
    return "\n\n".join(sections) + "\n"


def key_rows(table: type[BaseModel]) -> Iterator[str]:
    meanings = key_docstrings(table)
    listed_above = Side.model_fields if Side in table.__bases__ else {}
    for key, field in table.model_fields.items():
        if key in listed_above:
            continue
        values = [f"`{value}`" for value in choices(field.annotation)]
        words = meanings.get(key, "").split()
        if len(values) > 1:
            words.append(f"Choices: {', '.join(values)}.")
        default = "required" if field.is_required() else as_toml(field.default)
        yield f"| `{key}` | {default} | {' '.join(words)} |"


def key_docstrings(table: type[BaseModel]) -> dict[str, str]:
    """Pydantic could collect these, but would then parse source files at every start-up."""
    docstrings = {}
    for base in table.__mro__[: table.__mro__.index(BaseModel)]:
        definition = ast.parse(inspect.getsource(base)).body[0]
        for statement, following in itertools.pairwise(definition.body):
            if isinstance(statement, ast.AnnAssign) and isinstance(following, ast.Expr):
                docstrings[statement.target.id] = following.value.value
    return docstrings


def choices(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in choices(part)]


def as_toml(default: object) -> str:
    if default is None:
        return ""
    return f"`{default}`" if isinstance(default, str) else json.dumps(default)


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
