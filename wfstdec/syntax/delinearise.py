"""From sequences back to trees, and between sequences and their printed lines."""

import re
from collections.abc import Collection, Sequence

from wfstdec.limits import TREE_DEPTH
from wfstdec.syntax.derivations import PENN_TAGS, derivation_symbols
from wfstdec.syntax.linearise import CLOSE, END_OF_RULE, OPEN, Form, Symbol
from wfstdec.syntax.trees import ROOT, Tree, TreeError, escape, unescape

_TOKEN = re.compile(r"\S+", re.ASCII)
_TREE_TOKEN = re.compile(r"\([^\s()]*|\)|[^\s()]+", re.ASCII)


def delinearise(symbols: Sequence[Symbol], form: Form) -> Tree:
    """The inverse of `linearise`. Raises TreeError unless `symbols` are one tree under `ROOT`."""
    if form not in ("tree", "derivation"):
        raise TreeError(f"the {form} form holds no tree")
    if not symbols:
        raise TreeError(f"the {form} is empty")
    return _from_brackets(symbols) if form == "tree" else _from_derivation(symbols)


def symbols_text(symbols: Sequence[Symbol], form: Form) -> str:
    """The printed line, well-formed or not. Only the tree form escapes brackets in words."""
    return " ".join(
        escape(text) if is_word and form == "tree" else text for text, is_word in symbols
    )


def read_symbols(line: str, form: Form, tags: Collection[str] = PENN_TAGS) -> list[Symbol]:
    """The inverse of `symbols_text`. Only a derivation needs `tags`, to find its words."""
    match form:
        case "plain":
            return [Symbol(token, is_word=True) for token in split_tokens(line)]
        case "pos":
            tokens = split_tokens(line)
            if len(tokens) % 2:
                raise TreeError(f"tags and words must alternate, but {tokens[-1]!r} is left over")
            return [Symbol(token, is_word=i % 2 == 1) for i, token in enumerate(tokens)]
        case "tree":
            return [
                Symbol(token) if token[0] in (OPEN, CLOSE) else Symbol(unescape(token), True)
                for token in _TREE_TOKEN.findall(line)
            ]
        case "derivation":
            return derivation_symbols(split_tokens(line), tags)


def split_tokens(line: str) -> list[str]:
    """Splits at ASCII white space alone, as the treebank reader does."""
    return _TOKEN.findall(line)


def _from_brackets(symbols: Sequence[Symbol]) -> Tree:
    if symbols[0] != Symbol(OPEN + ROOT):
        raise TreeError(f"the tree starts with {symbols[0].text!r}, not {OPEN + ROOT!r}")
    root = Tree(ROOT)
    stack = [root]
    for text, is_word in symbols[1:]:
        if not stack:
            raise TreeError(f"{text!r} follows the end of the tree")
        node = stack[-1]
        if is_word:
            if node is root or node.children or node.word is not None:
                raise TreeError(f"the word {text!r} has no tag of its own")
            node.word = text
        elif text == CLOSE:
            if node.word is None and not node.children:
                raise TreeError(f"({node.label}) has no word")
            stack.pop()
        elif text == OPEN or not text.startswith(OPEN):
            raise TreeError(f"{text!r} is not an opening bracket with a label")
        elif node.word is not None:
            raise TreeError(f"the word {node.word!r} has no tag of its own")
        else:
            stack.append(_add_child(node, text.removeprefix(OPEN), len(stack)))
    if stack:
        raise TreeError(f"the tree lacks {len(stack)} closing bracket(s)")
    return root


def _from_derivation(symbols: Sequence[Symbol]) -> Tree:
    root = Tree(ROOT)
    pending = [(root, 1)]  # Nodes to expand, with their depths. The last is the leftmost.
    for text, is_word in symbols:
        if not pending:
            raise TreeError(f"{text!r} follows the end of the derivation")
        node, depth = pending[-1]
        if is_word:
            if node is root or node.children:
                raise TreeError(f"the word {text!r} comes before the rule for {node.label} ends")
            node.word = text
            pending.pop()
        elif text == END_OF_RULE:
            raise TreeError(f"{END_OF_RULE} must be joined to the last label of its rule")
        else:
            _add_child(node, text.removesuffix(END_OF_RULE), depth)
            if text.endswith(END_OF_RULE):
                pending.pop()
                pending += [(child, depth + 1) for child in reversed(node.children)]
    if pending:
        node, _ = pending[-1]
        if node.children:
            raise TreeError(f"the rule for {node.label} has no {END_OF_RULE}")
        raise TreeError(f"the derivation ends before {node.label} has a rule or a word")
    return root


def _add_child(parent: Tree, label: str, parent_depth: int) -> Tree:
    if parent_depth >= TREE_DEPTH.value:
        raise TreeError(f"the tree is deeper than {TREE_DEPTH}")
    parent.children.append(Tree(label))
    return parent.children[-1]
