"""Turns a sentence's annotation into integers: one of each feature at each source position.

Positions are subwords, then the end of sentence. A word's arcs belong to its first subword, and
its others depend on that one. The end of sentence stands above the root.
"""

import itertools
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from wfstdec.errors import WfstdecError
from wfstdec.models.networks.syntax import controls
from wfstdec.models.networks.syntax.settings import Syntax
from wfstdec.syntax.sentences import Sentence
from wfstdec.syntax.trees import Tree

UNKNOWN, NO_VALUE, FIRST_VALUE = range(3)
SIBLINGS, CHILDREN = 3, 4
NEIGHBOURS = [f"neighbour{slot}" for slot in range(1 + SIBLINGS + CHILDREN)]
_TAGS = "lemma", "upos", "xpos"

Inventories = Mapping[str, Sequence[str]]


def feature_names(syntax: Syntax) -> list[str]:
    """
    | word                | the word's number; at the end of sentence, their count |
    | parent              | at a first subword, 1 + the head's `word`; else 0 |
    | head, height        | the head's position, and the longest way down to a leaf |
    | label               | of the arc to that head |
    | left, right, level  | of the phrase with this number: a position, or -1 - a phrase |
    | neighbourN          | 1 + the position of a parent, sibling or child, or 0 |
    """
    names = list[str](syntax.factors)
    names += ["word", "parent"] * (syntax.parent_head_layer is not None)
    names += ["head", "height"] * (syntax.encoder == "child-sum-tree-lstm")
    names += ["head", "label"] * (syntax.encoder == "gcn")
    names += ["left", "right", "level"] * syntax.has_phrases
    return names + NEIGHBOURS * (syntax.neighbourhood != "none")


def learn_inventories(syntax: Syntax, sentences: Iterable[Sentence]) -> dict[str, tuple[str, ...]]:
    """The commonest values of each column that the model embeds."""
    counts = {name: Counter[str]() for name in syntax.columns}
    for sentence in sentences if counts else ():
        for name, own in counts.items():
            own.update(sentence.columns.get(name, ()))
    size = syntax.factor_values
    return {
        name: tuple(value for value, _ in own.most_common(size)) for name, own in counts.items()
    }


def require(sentence: Sentence, needs: Iterable[str]) -> None:
    for need in needs:
        if not sentence.has(need) or (need in _TAGS and _is_untagged(sentence)):
            raise WfstdecError(f"the model needs {describe([need])}, and the sentence has none")


def _is_untagged(sentence: Sentence) -> bool:
    """As a tokenizer writes CoNLL-U. One column alone may be empty in a tagged sentence."""
    return {value for name in _TAGS for value in sentence.columns.get(name, ())} == {"_"}


def describe(needs: Sequence[str]) -> str:
    if "tree" in needs:
        return "a bracketed tree"
    return "a dependency parse" if "heads" in needs else f"the CoNLL-U column {needs[0]}"


class Features:
    def __init__(self, syntax: Syntax, inventories: Inventories) -> None:
        self._syntax, self._inventories = syntax, inventories
        self.names = feature_names(syntax)
        self._ids = {
            name: {value: number for number, value in enumerate(inventories[name], FIRST_VALUE)}
            for name in syntax.columns
        }

    def of(self, sentence: Sentence, sizes: Sequence[int]) -> list[tuple[int, ...]]:
        """A row for each position, given the number of subwords in each word."""
        syntax, is_true = self._syntax, self._syntax.control == "none"
        word = [number for number, size in enumerate([*sizes, 1]) for _ in range(size)]
        firsts = [at for at, own in enumerate(word) if not at or own != word[at - 1]]
        is_first = [at == firsts[own] and own < len(sizes) for at, own in enumerate(word)]
        # A head that is only supervised needs no parse once it is trained.
        heads = (is_true and sentence.heads) or controls.linear_heads(sentence.words)
        parents = [head - 1 if head else len(sizes) for head in heads]

        found = {"word": word}
        for name, ids in self._ids.items():
            values = sentence.columns[name] if is_true else self._made_up(sentence, name)
            numbers = [*(ids.get(value, UNKNOWN) for value in values), NO_VALUE]
            found[name] = [numbers[own] for own in word]
        pairs = list(zip(word, is_first, strict=True))
        found["parent"] = [parents[own] + 1 if first else 0 for own, first in pairs]
        found["head"] = [firsts[parents[own] if first else own] for own, first in pairs]
        if "label" in self.names:
            labels = zip(found["deprel"], is_first, strict=True)
            found["label"] = [label if first else NO_VALUE for label, first in labels]
        if "height" in self.names:
            found["height"] = _heights(found["head"])
        if syntax.has_phrases:
            tree = (is_true and sentence.tree) or controls.linear_tree(sentence.words)
            columns = zip(*_binary_phrases(tree, firsts), (0, 0, 0), strict=True)
            found |= zip(("left", "right", "level"), map(list, columns), strict=True)
        if syntax.neighbourhood != "none":
            units = _neighbours(parents)
            for slot, name in enumerate(NEIGHBOURS):
                found[name] = [0 if (n := units[own][slot]) < 0 else firsts[n] + 1 for own in word]
        return list(zip(*(found[name] for name in self.names), strict=True))

    def _made_up(self, sentence: Sentence, name: str) -> list[str]:
        return controls.controlled_tags(
            self._syntax.control, sentence.words, self._inventories[name]
        )


def _heights(heads: Sequence[int]) -> list[int]:
    heights = [0] * len(heads)
    waiting = Counter(heads)  # children still to measure; the top, its own head, waits for ever
    ready = [node for node in range(len(heads)) if not waiting[node]]
    while ready:
        head = heads[node := ready.pop()]
        heights[head] = max(heights[head], heights[node] + 1)
        waiting[head] -= 1
        if not waiting[head]:
            ready.append(head)
    return heights


def _binary_phrases(tree: Tree, firsts: Sequence[int]) -> list[tuple[int, int, int]]:
    """Children join from the left, as do a word's subwords. A lone child takes its parent's
    place, so there is one phrase fewer than there are positions, and the last is the root."""
    phrases: list[tuple[int, int, int]] = []

    def joined(nodes: Iterable[int]) -> int:
        left, *others = nodes
        for right in others:
            levels = (phrases[-1 - node][2] if node < 0 else 0 for node in (left, right))
            phrases.append((left, right, 1 + max(levels)))
            left = -len(phrases)
        return left

    words = itertools.pairwise(firsts)
    opened: list[list[int]] = [[]]  # the children so far, of each bracket that is open
    for node in tree.brackets() if len(firsts) > 1 else ():
        if node is None:
            closed = joined(opened.pop())
            opened[-1].append(closed)
        else:
            opened.append([] if node.word is None else list(range(*next(words))))
    joined([*opened[0], firsts[-1]])
    return phrases


def _neighbours(parents: Sequence[int]) -> list[list[int]]:
    """Each word's parent, and its nearest siblings and children in their order. -1 is none."""
    children: list[list[int]] = [[] for _ in range(len(parents) + 1)]
    for word, parent in enumerate(parents):
        children[parent].append(word)

    def nearest(word: int, others: Sequence[int], count: int) -> list[int]:
        at = bisect_left(others, word)
        close = (other for other in others[max(at - count, 0) : at + count + 1] if other != word)
        chosen = sorted(sorted(close, key=lambda other: abs(other - word))[:count])
        return chosen + [-1] * (count - len(chosen))

    units = []
    for word, parent in enumerate([*parents, -1]):
        siblings = children[parent] if parent >= 0 else []
        units.append(
            [parent, *nearest(word, siblings, SIBLINGS), *nearest(word, children[word], CHILDREN)]
        )
    return units
