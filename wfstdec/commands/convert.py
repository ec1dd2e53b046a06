"""Converts files between the treebank's notation and the forms of Saunders et al.'s Table 1."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Literal

from wfstdec.errors import WfstdecError
from wfstdec.syntax.delinearise import delinearise, read_symbols, split_tokens, symbols_text
from wfstdec.syntax.derivations import PENN_TAGS
from wfstdec.syntax.linearise import CLOSE, OPEN, Form, linearise
from wfstdec.syntax.rules import read_rules, rules_text
from wfstdec.syntax.trees import Tree, TreeError, read_trees
from wfstdec.text.files import display_name, line_writer, read_lines

FileForm = Form | Literal["ptb", "rules"]

# This stands for a blank input line until the file's layout is known. No output line is a space.
_BLANK = " "
# This many lines are read past a blank one, to see whether it only separates trees.
_LOOKAHEAD = 100


@dataclass
class _Layout:
    """What is learnt of a treebank's layout while it is read."""

    has_multiline_trees: bool = False
    has_kept_blanks: bool = False
    first_shared_line: int | None = None
    failed_parses: int = 0

    def notes(self) -> Iterator[str]:
        if self.failed_parses:
            yield f"{self.failed_parses} tree(s) had no words and gave a blank line"
        if self.has_kept_blanks and self.has_multiline_trees:
            yield "blank lines were kept until the first tree that spans lines"
        if self.first_shared_line and not self.has_multiline_trees:
            yield (
                f"line {self.first_shared_line} holds more than one tree, "
                "so the output is not line-aligned with the input"
            )


def tree_text(tree: Tree, form: FileForm) -> str:
    if form == "ptb":
        return str(tree)
    if form == "rules":
        return rules_text(tree)
    return symbols_text(linearise(tree, form), form)


def convert_file(
    source: FileForm,
    target: FileForm,
    input_path: Path | None,
    output_path: Path | None,
    tags: Collection[str] = PENN_TAGS,
) -> list[str]:
    """Writes one line a tree, and returns notes. A file is not written if any is malformed.

    Blank lines stay in place, except in a treebank whose trees span lines: there they only
    separate trees. None stands for a standard stream.
    """
    if source in ("plain", "pos") and target not in ("plain", source):
        raise WfstdecError(f"cannot convert {source} to {target}: that needs a parser or tagger")
    name = display_name(input_path)
    lines = read_lines(input_path)
    layout = _Layout()
    if source == "ptb":
        converted = _resolve_blanks(_convert_treebank(lines, target, layout), layout)
    else:
        converted = _convert_lines(lines, source, target, tags)
    if output_path:
        converted = _spooled(converted)
    with line_writer(output_path, [input_path]) as write:
        try:
            for line in converted:
                write(line)
        except TreeError as error:
            raise WfstdecError(f"{name}, line {error.line}: {error}") from None
    return [f"{name}: {note}" for note in layout.notes()]


def _spooled(lines: Iterable[str]) -> Iterator[str]:
    """Yields nothing until the last line is made, so that an error leaves the output untouched."""
    with TemporaryFile("w+", encoding="utf-8", newline="\n") as spool:
        spool.writelines(f"{line}\n" for line in lines)
        spool.seek(0)
        yield from (line.removesuffix("\n") for line in spool)


def _resolve_blanks(lines: Iterator[str], layout: _Layout) -> Iterator[str]:
    """Drops each `_BLANK` if trees span lines, and otherwise makes it an empty line."""
    for first in lines:
        pending = [first]
        if first == _BLANK and not (layout.has_multiline_trees or layout.has_kept_blanks):
            # Reading ahead updates the layout.
            pending += itertools.islice(lines, _LOOKAHEAD)
            layout.has_kept_blanks = not layout.has_multiline_trees
        for line in pending:
            if line != _BLANK or not layout.has_multiline_trees:
                yield line.strip(_BLANK)


def _convert_treebank(lines: Iterable[str], target: FileForm, layout: _Layout) -> Iterator[str]:
    lines_read = 0

    def counted_lines() -> Iterator[str]:
        nonlocal lines_read
        for line in lines:
            lines_read += 1
            yield line

    previous_end = 0
    for start, tree in read_trees(counted_lines()):
        if start < lines_read:
            layout.has_multiline_trees = True
        if tree is None:
            layout.failed_parses += 1
        if start == previous_end and layout.first_shared_line is None:
            layout.first_shared_line = start
        yield from itertools.repeat(_BLANK, start - previous_end - 1)
        yield tree_text(tree, target) if tree else ""
        previous_end = lines_read
    yield from itertools.repeat(_BLANK, lines_read - previous_end)


def _convert_lines(
    lines: Iterable[str], source: Form | Literal["rules"], target: FileForm, tags: Collection[str]
) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        try:
            yield _convert_line(line, source, target, tags) if split_tokens(line) else ""
        except TreeError as error:
            raise TreeError(str(error), number) from None


def _convert_line(
    line: str, source: Form | Literal["rules"], target: FileForm, tags: Collection[str]
) -> str:
    if source == "rules":
        tree = read_rules(line, tags)
    elif source in ("tree", "derivation"):
        tree = delinearise(read_symbols(line, source, tags), source)
    else:
        symbols = read_symbols(line, source)
        if target != "pos":
            symbols = [symbol for symbol in symbols if symbol.is_word]
        return symbols_text(symbols, source)
    if target in ("ptb", "tree"):
        for node in tree.nodes():
            if OPEN in node.label or CLOSE in node.label:
                raise TreeError(f"the label {node.label!r} holds a bracket, which {target} forbids")
    return tree_text(tree, target)
