"""Finds the trees in the syntax models' tokens, and lays each out with its words on one line."""

import unicodedata
from typing import Literal, NamedTuple

from wfstdec.core.results import Hypothesis
from wfstdec.decoding.system import System
from wfstdec.syntax.output_trees import tree_of
from wfstdec.syntax.trees import Tree, TreeError

# These are in pixels. The page sets labels in a monospaced font.
_CHARACTER_WIDTH = 8.0
_GAP = 14
_LEVEL_HEIGHT = 42
_MARGIN = 18


class Label(NamedTuple):
    text: str
    x: float
    y: float
    kind: Literal["phrase", "tag", "word"]


class Drawing(NamedTuple):
    width: float
    height: float
    labels: list[Label]
    edges: list[tuple[Label, Label]]
    brackets: str


class TreeView(NamedTuple):
    """With no `drawing`, `error` says why the model's tokens are not a tree."""

    model: str
    drawing: Drawing | None
    error: str | None = None


def tree_views(system: System, hypothesis: Hypothesis) -> list[TreeView]:
    views = []
    for group in system.groups:
        if not group.syntax:
            continue
        name = group.ensemble.members[0].name
        try:
            tree = tree_of(group.syntax, hypothesis.predictors[name].tokens, hypothesis.text)
            views.append(TreeView(name, draw(tree)))
        except TreeError as error:
            views.append(TreeView(name, None, str(error)))
    return views


def draw(tree: Tree) -> Drawing:
    """Gives each subtree a strip of its own, as wide as its label or its children."""
    widths: dict[int, float] = {}
    heights: dict[int, int] = {}
    for node in reversed(list(tree.nodes())):
        children_width = sum(widths[id(child)] for child in node.children)
        widths[id(node)] = max(_width(node.label), _width(node.word or ""), children_width)
        heights[id(node)] = 1 + max((heights[id(child)] for child in node.children), default=0)
    baseline = _MARGIN + _LEVEL_HEIGHT * heights[id(tree)]
    labels: list[Label] = []
    edges: list[tuple[Label, Label]] = []

    def lay_out(node: Tree, left: float, depth: int) -> Label:
        width = widths[id(node)]
        children = []
        if node.word is not None:
            children.append(Label(node.word, left + width / 2, baseline, "word"))
            labels.extend(children)
        child_left = left + (width - sum(widths[id(child)] for child in node.children)) / 2
        for child in node.children:
            children.append(lay_out(child, child_left, depth + 1))
            child_left += widths[id(child)]
        # The label is centred over its children, as far as its strip allows.
        centre = (children[0].x + children[-1].x) / 2
        half_label = _width(node.label) / 2
        x = min(max(centre, left + half_label), left + width - half_label)
        y = _MARGIN + _LEVEL_HEIGHT * depth
        label = Label(node.label, x, y, "phrase" if node.children else "tag")
        labels.append(label)
        edges.extend((label, child) for child in children)
        return label

    lay_out(tree, 0, 0)
    return Drawing(widths[id(tree)], baseline + _MARGIN / 2, labels, edges, str(tree))


def _width(text: str) -> float:
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return _CHARACTER_WIDTH * (len(text) + wide) + _GAP
