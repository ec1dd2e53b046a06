"""Finds the tree in a syntax model's tokens, and lays it out with its words on one line."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from wfstdec.syntax.delinearise import delinearise
from wfstdec.syntax.representation import Representation
from wfstdec.syntax.trees import ROOT, Tree, TreeError

# In pixels. The page sets labels in a monospaced font whose characters are about this wide.
_CHARACTER, _GAP, _LEVEL, _MARGIN = 8.0, 14, 42, 18


class Label(NamedTuple):
    text: str
    x: float
    y: float
    kind: str  # phrase, tag or word


class Drawing(NamedTuple):
    width: float
    height: float
    labels: list[Label]
    edges: list[tuple[Label, Label]]
    brackets: str


def tree_of(syntax: Representation, tokens: Sequence[str]) -> Tree:
    """Raises TreeError if the tokens are not one tree, or tagged words."""
    symbols = syntax.decode(syntax.vocabulary.ids[token] for token in tokens)
    if syntax.form != "pos":
        return delinearise(symbols, syntax.form)
    if [symbol.is_word for symbol in symbols] != [False, True] * max(len(symbols) // 2, 1):
        raise TreeError("tags and words do not alternate")
    pairs = zip(symbols[::2], symbols[1::2], strict=True)
    return Tree(ROOT, [Tree(tag.text, word=word.text) for tag, word in pairs])


def draw(tree: Tree) -> Drawing:
    """Each subtree has a strip of its own, as wide as its label or its children."""
    widths: dict[int, float] = {}
    heights: dict[int, int] = {}
    for node in reversed(list(tree.nodes())):
        below = sum(widths[id(child)] for child in node.children)
        widths[id(node)] = max(_width(node.label), _width(node.word or ""), below)
        heights[id(node)] = 1 + max((heights[id(child)] for child in node.children), default=0)
    floor = _MARGIN + _LEVEL * heights[id(tree)]
    labels: list[Label] = []
    edges: list[tuple[Label, Label]] = []

    def place(node: Tree, left: float, depth: int) -> Label:
        width, y = widths[id(node)], _MARGIN + _LEVEL * depth
        if node.word is not None:
            children = [Label(node.word, left + width / 2, floor, "word")]
            labels.extend(children)
        else:
            children, at = [], left + (width - sum(widths[id(c)] for c in node.children)) / 2
            for child in node.children:
                children.append(place(child, at, depth + 1))
                at += widths[id(child)]
        half = _width(node.label) / 2
        x = min(max((children[0].x + children[-1].x) / 2, left + half), left + width - half)
        labels.append(label := Label(node.label, x, y, "phrase" if node.children else "tag"))
        edges.extend((label, child) for child in children)
        return label

    place(tree, 0, 0)
    return Drawing(widths[id(tree)], floor + _MARGIN / 2, labels, edges, str(tree))


def _width(text: str) -> float:
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return _CHARACTER * (len(text) + wide) + _GAP
