"""Random trees are written as treebanks write them, and read back."""

import random

import pytest

from wfstdec import read_sentences
from wfstdec.syntax.trees import ROOT, Tree

PHRASES = ["S", "NP", "VP", "np"]
TAGS = ["NN", ".", ",", "-LRB-", "PRP$", "''", "#"]
WORDS = [
    *["a", "NP", "ROOT", "(", ")", ":-)", "f(x)", "[", "}", '"', "#", "*", "0", "-", "a\\b", "="],
    *["một", "猫", "😀", "1\xa0000", "a\u2028b", "a\x85b"],
]


def random_tree(rng, depth=3):
    if not depth or rng.random() < 0.3:
        return Tree(rng.choice(TAGS), word=rng.choice(WORDS))
    children = [random_tree(rng, depth - 1) for _ in range(rng.randint(1, 3))]
    return Tree(rng.choice(PHRASES), children)


def bracketed(tree, gaps, rng):
    """Adds function tags and traces, which the reader must drop."""
    if tree.word is not None:
        word = tree.word.replace("(", "-LRB-").replace(")", "-RRB-")
        word = word.replace("[", rng.choice(["[", "-LSB-"]))
        return f"({tree.label} {word}{rng.choice(['', ' '])})"
    children = [bracketed(child, gaps, rng) for child in tree.children]
    if rng.random() < 0.2:
        children.insert(rng.randint(0, len(children)), "(NP-1 (-NONE- *T*-1))")
    label = tree.label + rng.choice(["", "", "-SBJ", "-TMP=2"])
    return f"({label}" + "".join(rng.choice(gaps) + child for child in children) + ")"


@pytest.mark.parametrize("gaps", [[" "], ["", " ", "\t"], [" ", "\n  ", "\n\t"]], ids=repr)
def test_a_treebank_keeps_its_trees(gaps, tmp_path):
    path = tmp_path / "trees.ptb"
    for seed in range(40):
        rng = random.Random(seed)
        trees = [Tree("S", [random_tree(rng), random_tree(rng)]) for _ in range(4)]
        root = rng.choice(["{}", "( {} )", "(ROOT {})", "(TOP {})"])
        content = "".join(root.format(bracketed(tree, gaps, rng)) + "\n" for tree in trees)
        line_end = rng.choice(["\n", "\r\n"])
        path.write_text(content, rng.choice(["utf-8", "utf-8-sig"]), newline=line_end)

        read = [sentence.tree for sentence in read_sentences(path)]

        assert read == [Tree(ROOT, [tree]) for tree in trees], content
