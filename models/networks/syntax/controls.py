"""Annotation that says nothing, to put in place of the true one."""

import random
from collections.abc import Sequence

from wfstdec.models.networks.syntax.settings import Control
from wfstdec.syntax.trees import Tree


def controlled_tags(control: Control, words: Sequence[str], values: Sequence[str]) -> list[str]:
    """Returns one of `values` for each word. The words seed the draw, so runs repeat."""
    if control == "dummy":
        return [values[0]] * len(words)
    # With a value in the seed, two columns of one sentence get different draws.
    generator = random.Random(" ".join([values[0], *words]))
    return generator.choices(values, k=len(words))


def linear_heads(words: Sequence[str]) -> list[int]:
    """Each word's head is the word before it, and the first is the root."""
    return list(range(len(words)))


def linear_tree(words: Sequence[str]) -> Tree:
    """Returns one flat phrase, which is a left-branching chain once it is made binary."""
    return Tree("X", [Tree("X", word=word) for word in words])
