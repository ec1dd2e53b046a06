"""Finds the tree in the tokens that a syntax model wrote or read."""

import re
from collections.abc import Sequence

from wfstdec.syntax.delinearise import delinearise
from wfstdec.syntax.linearise import Symbol
from wfstdec.syntax.representation import Representation
from wfstdec.syntax.trees import ROOT, Tree, TreeError, escape

_UNKNOWN = "\N{REPLACEMENT CHARACTER}"


def tree_of(syntax: Representation, tokens: Sequence[str], text: str) -> Tree:
    """Raises TreeError unless the tokens are one tree, or tagged words. `text` is the output."""
    ids = [syntax.vocabulary.ids[token] for token in tokens]
    symbols = syntax.decode(ids, unknown=_UNKNOWN)
    symbols = _respelt(symbols, syntax.spell(ids, unknown=_UNKNOWN), text)
    if syntax.form != "pos":
        return delinearise(symbols, syntax.form)
    if [symbol.is_word for symbol in symbols] != [False, True] * max(len(symbols) // 2, 1):
        raise TreeError("tags and words do not alternate")
    pairs = zip(symbols[::2], symbols[1::2], strict=True)
    # A supertag may hold brackets.
    return Tree(ROOT, [Tree(escape(tag.text), word=word.text) for tag, word in pairs])


def _respelt(symbols: list[Symbol], read: str, output: str) -> list[Symbol]:
    """Takes from the output the characters that the syntax model has `read` as `<unk>`."""
    if _UNKNOWN not in read or read.count(" ") != output.count(" "):
        return symbols
    missing: list[str] = []
    for read_word, output_word in zip(read.split(" "), output.split(" "), strict=True):
        missing += _unknown_parts(read_word, output_word)
    parts = iter(missing)
    return [
        Symbol(re.sub(_UNKNOWN, lambda _: next(parts), text) or _UNKNOWN, True)
        if is_word
        else Symbol(text)
        for text, is_word in symbols
    ]


def _unknown_parts(read: str, output: str) -> Sequence[str]:
    """Finds what each `<unk>` stands for: "?om?" and "Tomáš" give "T" and "áš"."""
    first, *later = map(re.escape, read.split(_UNKNOWN))
    if not later:
        return []
    # Atomic groups keep the match linear, however many parts are unknown.
    middle = "".join(f"(?>(.*?){known})" for known in later[:-1])
    match = re.fullmatch(f"{first}{middle}(.*){later[-1]}", output, re.IGNORECASE)
    return match.groups() if match else [_UNKNOWN] * len(later)
