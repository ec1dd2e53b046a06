"""Trees as sequences: Table 1 of Saunders et al. (2018)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from wfstdec.syntax.trees import ROOT, Tree

Form = Literal["plain", "tree", "derivation", "pos"]

END_OF_RULE = "</R>"
OPEN = "("
CLOSE = ")"
# In a derivation of detokenised text, this parts two words that have no space between them.
JOINER = "<+>"


class Symbol(NamedTuple):
    """A word or a non-terminal. The tag `.` and the word `.` differ in `is_word` alone."""

    text: str
    is_word: bool = False


@dataclass(frozen=True)
class Labels:
    """The labels below `ROOT` in a treebank: tags stand over words, phrases over nodes.

    With `attaches_words`, a word may follow another without a space, as punctuation does.
    """

    tags: tuple[str, ...] = ()
    phrases: tuple[str, ...] = ()
    attaches_words: bool = False

    def nonterminals(self, form: Form) -> list[str]:
        """Lists every non-terminal of `form`. Stored models depend on this order."""
        labels = sorted({*self.tags, *self.phrases})
        match form:
            case "plain":
                return []
            case "pos":
                return sorted(self.tags)
            case "tree":
                return [CLOSE, *(OPEN + label for label in dict.fromkeys([ROOT, *labels]))]
            case "derivation":
                joiner = [JOINER] if self.attaches_words else []
                return [*labels, *(label + END_OF_RULE for label in labels), *joiner]


def linearise(tree: Tree, form: Form) -> list[Symbol]:
    if form == "tree":
        return list(_bracketed(tree))
    symbols = []
    for node in tree.nodes():
        if node.word is not None:
            if form == "pos":
                symbols.append(Symbol(node.label))
            symbols.append(Symbol(node.word, is_word=True))
        elif form == "derivation":
            symbols += [Symbol(child.label) for child in node.children[:-1]]
            symbols.append(Symbol(node.children[-1].label + END_OF_RULE))
    return symbols


def _bracketed(tree: Tree) -> Iterator[Symbol]:
    for node in tree.brackets():
        yield Symbol(CLOSE if node is None else OPEN + node.label)
        if node is not None and node.word is not None:
            yield Symbol(node.word, is_word=True)
