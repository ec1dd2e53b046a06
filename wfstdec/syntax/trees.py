"""Constituency trees, and the Penn Treebank's bracketed notation."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from wfstdec.errors import WfstdecError
from wfstdec.limits import TREE_DEPTH
from wfstdec.text.spreadsheets import unquoted

ROOT = "ROOT"

_TRACE = "-NONE-"
# The Penn historical corpora have no -NONE-. Their empty words stand under ordinary labels.
_NAMED_TRACE = re.compile(r"\*(T|ICH|CL|con|exp|pro|arb)\*(-\d+)?")
_HISTORICAL_TRACE = re.compile(r"\*([A-Za-z]+\*)?(-\d+)?")
# Only those corpora have these names for matrix and subordinate clauses, and such page numbers.
_HISTORICAL_CLAUSES = ("IP-MAT", "IP-SUB")
_PAGE_NUMBER = re.compile(r"<P_[^<>]+>")
_METADATA_LABELS = ("ID", "CODE", "META", "METADATA")
_ROOT_LABELS = ("", ROOT, "TOP", "S1")
_TOKEN = re.compile(r"[()]|[^\s()]+", re.ASCII)
_FUNCTION_TAGS = re.compile(r"(?<=[^-=])[-=].*")
_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
_ESCAPED_BRACKET = re.compile("|".join(_BRACKETS))


class TreeError(WfstdecError):
    """Text that is not a tree. `line` is 1-based, where the reader knows it."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason)
        self.line = line


@dataclass
class Tree:
    """A phrase, which has children, or a tag, which has a word. No walk over it recurses."""

    label: str
    children: list["Tree"] = field(default_factory=list)
    word: str | None = None

    def nodes(self) -> Iterator["Tree"]:
        """Yields all nodes, parents first, from left to right."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(node.children))

    def brackets(self) -> Iterator["Tree | None"]:
        """Yields each node where it opens, and None where one closes."""
        stack: list[Tree | None] = [self]
        while stack:
            node = stack.pop()
            yield node
            if node is not None:
                stack += [None, *reversed(node.children)]

    def words(self) -> list[str]:
        return [node.word for node in self.nodes() if node.word is not None]

    def tags(self) -> list[str]:
        return [node.label for node in self.nodes() if node.word is not None]

    def __str__(self) -> str:
        parts = []
        for node in self.brackets():
            word = "" if node is None or node.word is None else f" {escape(node.word)}"
            parts.append(")" if node is None else f" ({node.label}{word}")
        return "".join(parts)[1:]

    def __repr__(self) -> str:
        return f"<Tree {self}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and all(
            (a.label, a.word, len(a.children)) == (b.label, b.word, len(b.children))
            for a, b in zip(self.nodes(), other.nodes(), strict=True)
        )


def escape(word: str) -> str:
    return word.replace("(", "-LRB-").replace(")", "-RRB-")


def unescape(word: str) -> str:
    return _ESCAPED_BRACKET.sub(lambda match: _BRACKETS[match[0]], word)


def with_penn_escapes(line: str, starts_tree: bool) -> str:
    """Respells the brackets that NLTK escapes with a backslash."""
    line = line.replace("\\(", "-LRB-")
    # A word may also end in a backslash, so `\)` is an escape only if that balances a whole tree.
    respelt = line.replace("\\)", "-RRB-")
    return respelt if starts_tree and respelt.count("(") == respelt.count(")") else line


def read_trees(lines: Iterable[str]) -> Iterator[tuple[int, Tree | None]]:
    """Yields each tree, which may span lines, with the number of its first line.

    Function tags and traces are dropped, and the top node is `ROOT`. A tree with no words,
    such as the `(())` of a failed parse, is None.
    """
    stack: list[Tree] = []
    first_line, max_depth = 0, TREE_DEPTH.value
    expects_label = False
    for number, line in enumerate(lines, 1):
        # No tree starts with a quote, so there it is a spreadsheet's.
        is_cell = not stack and line.startswith('"(')
        line = unquoted(line.rstrip()) if is_cell else line
        for token in _TOKEN.findall(with_penn_escapes(line, starts_tree=not stack)):
            if token == "(":
                if not stack:
                    first_line = number
                _open(stack, max_depth, first_line, number)
            elif not stack:
                raise TreeError(f"{token!r} is outside any tree", number)
            elif token == ")":
                node = stack.pop()
                is_failed_parse = not stack and node.label in _ROOT_LABELS
                if node.label and node.word is None and not node.children and not is_failed_parse:
                    raise TreeError(f"({node.label}) has no word", number)
                if stack and node.children and not node.label:
                    # Most often the next tree of a treebank, after a lost closing bracket.
                    reason = f"the bracket that closes on line {number} has no label"
                    raise TreeError(f"{reason}, or this tree was left open", first_line)
                if not stack:
                    yield first_line, _rooted(_without_annotations(node))
            elif expects_label:
                stack[-1].label = token
            else:
                _add_word(stack, token, number)
            if expects_label and token == ROOT and len(stack) > 2:
                raise TreeError(
                    f"the tree is still open at the {ROOT} of line {number}", first_line
                )
            expects_label = token == "("
    if stack:
        raise TreeError(f"the tree lacks {len(stack)} closing bracket(s)", first_line)


def parse_tree(line: str) -> Tree:
    """Reads exactly one tree."""
    trees = [tree for _, tree in read_trees([line])]
    if len(trees) > 1:
        raise TreeError(f"expected one tree, found {len(trees)}")
    if not trees or trees[0] is None:
        raise TreeError("the tree has no words")
    return trees[0]


def _open(stack: list[Tree], max_depth: int, first_line: int, line: int) -> None:
    gains_root = bool(stack) and stack[0].label not in _ROOT_LABELS
    if len(stack) + gains_root >= max_depth:
        raise TreeError(f"the tree is deeper than {TREE_DEPTH}", first_line)
    node = Tree("")
    if stack:
        if stack[-1].word is not None:
            raise TreeError(f"the word {stack[-1].word!r} has no tag of its own", line)
        stack[-1].children.append(node)
    stack.append(node)


def _add_word(stack: list[Tree], token: str, line: int) -> None:
    node = stack[-1]
    if node.children or (node.word is not None and len(stack) == 1):
        raise TreeError(f"the word {token!r} has no tag of its own", line)
    if node.word is not None:
        # Stanza writes a word of several syllables with its spaces. Each part takes the tag.
        node = stack[-1] = Tree(node.label)
        stack[-2].children.append(node)
    node.word = unescape(token)


def _is_historical(tree: Tree) -> bool:
    """Whether the tree has the marks of CorpusSearch's format."""
    if tree.label:
        return False
    has_id = any(child.label == "ID" for child in tree.children)
    return has_id or any(map(_is_historical_mark, tree.nodes()))


def _is_historical_mark(node: Tree) -> bool:
    if node.word is None:
        return node.label.startswith(_HISTORICAL_CLAUSES)
    # `CODE` alone is no such mark, since MASC and OntoNotes have it as an ordinary tag.
    if node.label == "CODE":
        return bool(_PAGE_NUMBER.fullmatch(node.word))
    return node.label != _TRACE and bool(_NAMED_TRACE.fullmatch(node.word))


def _is_unspoken(node: Tree) -> bool:
    """In a historical tree, `0` is an omitted word unless it is tagged as a number."""
    if node.word == "0" and not node.label.startswith("NUM"):
        return True
    return node.label in _METADATA_LABELS or bool(_HISTORICAL_TRACE.fullmatch(node.word or ""))


def _without_annotations(tree: Tree) -> Tree | None:
    is_historical = _is_historical(tree)

    def is_kept(node: Tree) -> bool:
        if is_historical and _is_unspoken(node):
            return False
        return bool(node.children) if node.word is None else node.label != _TRACE

    for node in reversed(list(tree.nodes())):
        if node.word is None:
            node.label = _FUNCTION_TAGS.sub("", node.label)
            node.children = list(filter(is_kept, node.children))
    return tree if is_kept(tree) else None


def _rooted(tree: Tree | None) -> Tree | None:
    if tree is None:
        return None
    tops = [tree]
    while len(tops) == 1 and tops[0].label in _ROOT_LABELS and tops[0].children:
        tops = tops[0].children
    return Tree(ROOT, tops)
