"""Turns a sentence's annotation into integers: a row of features for each source position.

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

# The ids of a column's values. The end of sentence has NO_VALUE.
UNKNOWN, NO_VALUE, FIRST_VALUE = range(3)
# A word's neighbourhood has a slot for its parent, and this many for its siblings and children.
SIBLINGS = 3
CHILDREN = 4
NEIGHBOURS = [f"neighbour{slot}" for slot in range(1 + SIBLINGS + CHILDREN)]
_TAGS = "lemma", "upos", "xpos"

Inventories = Mapping[str, Sequence[str]]  # the known values of each column


def feature_names(syntax: Syntax) -> list[str]:
    """Returns the features that the model reads, in the order of a row.

    | Feature     | Its value at a position                                                |
    |-------------|------------------------------------------------------------------------|
    | a factor    | the id of the word's value in that column                              |
    | word        | the word's index; at the end of sentence, the number of words          |
    | parent      | at a first subword, 1 + the head's `word`; elsewhere 0                 |
    | head        | the head's position                                                    |
    | label       | the id of the label on the arc to that head                            |
    | height      | the length of the longest path down to a leaf                          |
    | left, right | a child of phrase n, at position n: a position, or -1 - m for phrase m |
    | level       | the height of that phrase                                              |
    | neighbourN  | 1 + the position of a parent, sibling or child, or 0 for none          |
    """
    names = list[str](syntax.factors)
    if syntax.parent_head_layer is not None:
        names += ["word", "parent"]
    if syntax.encoder == "child-sum-tree-lstm":
        names += ["head", "height"]
    if syntax.encoder == "gcn":
        names += ["head", "label"]
    if syntax.has_phrases:
        names += ["left", "right", "level"]
    if syntax.neighbourhood != "none":
        names += NEIGHBOURS
    return names


def learn_inventories(syntax: Syntax, sentences: Iterable[Sentence]) -> dict[str, tuple[str, ...]]:
    """Returns the commonest values of each column that the model embeds."""
    if not syntax.columns:
        return {}
    counters = {name: Counter[str]() for name in syntax.columns}
    for sentence in sentences:
        for name, counter in counters.items():
            counter.update(sentence.columns.get(name, ()))
    return {
        name: tuple(value for value, _ in counter.most_common(syntax.factor_values))
        for name, counter in counters.items()
    }


def require(sentence: Sentence, needs: Iterable[str]) -> None:
    """Raises WfstdecError if the sentence lacks any of this annotation."""
    for need in needs:
        if not sentence.has(need) or (need in _TAGS and _is_untagged(sentence)):
            raise WfstdecError(f"the model needs {describe([need])}, and the sentence has none")


def _is_untagged(sentence: Sentence) -> bool:
    """A tokenizer leaves all these columns empty. A tagger may leave some of them so."""
    return {value for name in _TAGS for value in sentence.columns.get(name, ())} == {"_"}


def describe(needs: Sequence[str]) -> str:
    """Names the annotation that a model needs, for an error message."""
    if "tree" in needs:
        return "a bracketed tree"
    return "a dependency parse" if "heads" in needs else f"the CoNLL-U column {needs[0]}"


class Features:
    """Computes one model's features, from the true annotation or from its control's."""

    def __init__(self, syntax: Syntax, inventories: Inventories) -> None:
        self._syntax = syntax
        self._inventories = inventories
        self.names = feature_names(syntax)
        self._ids = {
            name: {value: number for number, value in enumerate(inventories[name], FIRST_VALUE)}
            for name in syntax.columns
        }

    def of(self, sentence: Sentence, subword_counts: Sequence[int]) -> list[tuple[int, ...]]:
        """Returns a row for each position, given the number of subwords in each word."""
        # The end of sentence counts as one more word, with one subword.
        word_at = [word for word, count in enumerate([*subword_counts, 1]) for _ in range(count)]
        word_starts = [0, *itertools.accumulate(subword_counts)]
        parents = self._parents(sentence)

        columns = {"word": word_at}
        for name in self._ids:
            value_ids = self._value_ids(sentence, name)
            columns[name] = [value_ids[word] for word in word_at]
        columns["parent"] = [0] * len(word_at)
        columns["head"] = [word_starts[word] for word in word_at]
        for start, parent in zip(word_starts[:-1], parents, strict=True):
            columns["parent"][start] = parent + 1
            columns["head"][start] = word_starts[parent]
        if "label" in self.names:
            labels = zip(columns["deprel"], columns["parent"], strict=True)
            columns["label"] = [label if parent else NO_VALUE for label, parent in labels]
        if "height" in self.names:
            columns["height"] = _heights(columns["head"])
        if self._syntax.has_phrases:
            # There is one phrase fewer than there are positions, so the last row is padding.
            phrases = [*_binary_phrases(self._tree(sentence), word_starts), (0, 0, 0)]
            for index, name in enumerate(("left", "right", "level")):
                columns[name] = [phrase[index] for phrase in phrases]
        if self._syntax.neighbourhood != "none":
            neighbours = _neighbours(parents)
            for slot, name in enumerate(NEIGHBOURS):
                in_slot = (neighbours[word][slot] for word in word_at)
                columns[name] = [word_starts[other] + 1 if other >= 0 else 0 for other in in_slot]
        return list(zip(*(columns[name] for name in self.names), strict=True))

    def _parents(self, sentence: Sentence) -> list[int]:
        """Returns the index of each word's head. The root's is that of the end of sentence."""
        # A model with only a supervised attention head decodes sentences that have no parse.
        if self._syntax.control == "none" and sentence.heads:
            heads = sentence.heads
        else:
            heads = controls.linear_heads(sentence.words)
        return [head - 1 if head else len(heads) for head in heads]

    def _tree(self, sentence: Sentence) -> Tree:
        if self._syntax.control == "none" and sentence.tree:
            return sentence.tree
        return controls.linear_tree(sentence.words)

    def _value_ids(self, sentence: Sentence, column: str) -> list[int]:
        """Returns an id for each word, and one for the end of sentence."""
        control = self._syntax.control
        if control == "none":
            values = sentence.columns[column]
        else:
            values = controls.controlled_tags(control, sentence.words, self._inventories[column])
        return [*(self._ids[column].get(value, UNKNOWN) for value in values), NO_VALUE]


def _heights(heads: Sequence[int]) -> list[int]:
    """Works up from the leaves with no recursion, since a tree may be very deep."""
    heights = [0] * len(heads)
    # The end of sentence is its own head, so it never becomes ready, and the loop stops there.
    unmeasured_children = Counter(heads)
    ready = [node for node in range(len(heads)) if not unmeasured_children[node]]
    while ready:
        node = ready.pop()
        head = heads[node]
        heights[head] = max(heights[head], heights[node] + 1)
        unmeasured_children[head] -= 1
        if not unmeasured_children[head]:
            ready.append(head)
    return heights


def _binary_phrases(tree: Tree, word_starts: Sequence[int]) -> list[tuple[int, int, int]]:
    """Makes the tree binary, and returns (left, right, level) for each phrase, with the root last.

    Children join from the left, as do a word's subwords, and a lone child replaces its parent. So
    a phrase of three one-subword words gives (0, 1, 1) and (-1, 2, 2), and the root (-2, 3, 3)
    joins it to the end of sentence.
    """
    phrases: list[tuple[int, int, int]] = []

    def level(node: int) -> int:
        return phrases[-1 - node][2] if node < 0 else 0

    def join(nodes: Iterable[int]) -> int:
        left, *others = nodes
        for right in others:
            phrases.append((left, right, 1 + max(level(left), level(right))))
            left = -len(phrases)
        return left

    if len(word_starts) == 1:  # the sentence has no words
        return []
    word_spans = itertools.pairwise(word_starts)
    stack: list[list[int]] = [[]]  # the children so far of each open bracket
    for node in tree.brackets():
        if node is None:  # a bracket closes
            phrase = join(stack.pop())
            stack[-1].append(phrase)
        elif node.word is None:
            stack.append([])
        else:
            stack.append(list(range(*next(word_spans))))
    join([*stack[0], word_starts[-1]])
    return phrases


def _neighbours(parents: Sequence[int]) -> list[list[int]]:
    """Returns each word's parent, nearest siblings and nearest children, with -1 in empty slots."""
    children: list[list[int]] = [[] for _ in range(len(parents) + 1)]
    for word, parent in enumerate(parents):
        children[parent].append(word)

    neighbours = []
    for word, parent in enumerate([*parents, -1]):
        siblings = children[parent] if parent >= 0 else []
        neighbours.append(
            [parent, *_nearest(word, siblings, SIBLINGS), *_nearest(word, children[word], CHILDREN)]
        )
    return neighbours


def _nearest(word: int, others: Sequence[int], count: int) -> list[int]:
    """Returns the `count` of the sorted `others` nearest to `word`, in order and padded with -1."""
    index = bisect_left(others, word)
    window = others[max(index - count, 0) : index + count + 1]
    candidates = [other for other in window if other != word]
    candidates.sort(key=lambda other: abs(other - word))
    nearest = sorted(candidates[:count])
    return nearest + [-1] * (count - len(nearest))
