"""Makes a phrase-structure tree from dependencies, as Collins et al. (1999) do.

Each word that has dependents heads one flat phrase, which is named after its universal tag.
"""

from collections.abc import Sequence

from wfstdec.syntax.sentences import Sentence
from wfstdec.syntax.trees import ROOT, Tree, escape

_PHRASE_OF_TAG = {
    "NOUN": "NP",
    "PROPN": "NP",
    "PRON": "NP",
    "VERB": "VP",
    "AUX": "VP",
    "ADP": "PP",
    "ADJ": "ADJP",
    "ADV": "ADVP",
    "NUM": "QP",
}
_OTHER_PHRASE = "XP"
# The names of Universal Dependencies, and of the schemes of spaCy's English and German models.
_SUBJECTS = {"nsubj", "csubj", "nsubjpass", "csubjpass", "expl", "sb", "ep"}


def projected_tree(sentence: Sentence, tags: Sequence[str]) -> Tree:
    """Builds the tree of a sentence that has heads. `tags` become the labels over its words."""
    assert sentence.heads is not None
    parents = projective([head - 1 for head in sentence.heads])
    dependents: list[list[int]] = [[] for _ in parents]
    for word, parent in enumerate(parents):
        if parent >= 0:
            dependents[parent].append(word)

    leaves = [Tree(escape(tag), word=word) for tag, word in zip(tags, sentence.words, strict=True)]
    # A word with no dependents is its own subtree, unless it is the whole sentence.
    subtrees = [
        Tree(_phrase_label(sentence, word, dependents[word]))
        if dependents[word] or parents[word] < 0
        else leaves[word]
        for word in range(len(parents))
    ]
    for word, subtree in enumerate(subtrees):
        if subtree is not leaves[word]:
            members = sorted([word, *dependents[word]])
            subtree.children = [leaves[m] if m == word else subtrees[m] for m in members]
    return Tree(ROOT, [subtrees[parents.index(-1)]])


def projective(parents: Sequence[int]) -> list[int]:
    """Removes crossing arcs, which no phrase could bracket. The root's parent is -1.

    The shortest is lifted to the grandparent, until none is left (Nivre and Nilsson, 2005).
    """
    parents = list(parents)
    while crossing := [word for word in range(len(parents)) if _is_crossing(parents, word)]:
        word = min(crossing, key=lambda word: abs(word - parents[word]))
        parents[word] = parents[parents[word]]
    return parents


def _is_crossing(parents: Sequence[int], word: int) -> bool:
    """An arc crosses another if it passes over a word that its head does not dominate."""
    head = parents[word]
    between = range(min(word, head) + 1, max(word, head))
    return head >= 0 and not all(_dominates(parents, head, other) for other in between)


def _dominates(parents: Sequence[int], ancestor: int, word: int) -> bool:
    while word >= 0 and word != ancestor:
        word = parents[word]
    return word == ancestor


def _phrase_label(sentence: Sentence, head: int, dependents: Sequence[int]) -> str:
    tags = sentence.columns["upos"]
    relations = {word: sentence.columns["deprel"][word].partition(":")[0] for word in dependents}
    if _SUBJECTS.intersection(relations.values()):
        return "S"
    label = _PHRASE_OF_TAG.get(tags[head], _OTHER_PHRASE)
    # Universal Dependencies hangs a preposition below its noun.
    if label == "NP" and any(relations[w] == "case" and tags[w] == "ADP" for w in dependents):
        return "PP"
    return label
