"""A sentence with its annotation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from wfstdec.errors import WfstdecError
from wfstdec.syntax.trees import Tree

COLUMNS = ("lemma", "upos", "xpos", "feats", "deprel", "deps", "misc")


class HeadError(WfstdecError):
    """Heads that make no tree. `word` is the 0-based word at fault."""

    def __init__(self, reason: str, word: int) -> None:
        super().__init__(reason)
        self.word = word


@dataclass(frozen=True)
class Sentence:
    """`columns` have CoNLL-U's names, and a value for each word. `heads` count from 1, and the
    root's is 0. `text` is what a model reads that needs no annotation; by default, the words.

    A reader that cannot make sense of a sentence gives one with no words and an `error`.
    """

    words: Sequence[str]
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    heads: Sequence[int] | None = None
    tree: Tree | None = None
    text: str = ""
    error: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.words, str):
            raise WfstdecError("a sentence's words are a list, not one string")
        object.__setattr__(self, "text", self.text or " ".join(self.words))
        for name, values in {**self.columns, "heads": self.heads}.items():
            if values is not None and len(values) != len(self.words):
                raise WfstdecError(f"{len(self.words)} words have {len(values)} values of {name}")
        if self.tree is not None and self.tree.words() != list(self.words):
            raise WfstdecError("the tree's words are not the sentence's")
        if self.heads:
            _require_tree(self.heads)

    def has(self, name: str) -> bool:
        """Whether it has `heads`, a `tree`, or the column of that name."""
        whole = {"heads": self.heads, "tree": self.tree}
        return whole[name] is not None if name in whole else name in self.columns


def as_sentence(source: "str | Sentence") -> Sentence:
    return Sentence(source.split(), text=source) if isinstance(source, str) else source


def _require_tree(heads: Sequence[int]) -> None:
    for word, head in enumerate(heads):
        if not 0 <= head <= len(heads):
            raise HeadError(f"the head {head} is not one of the {len(heads)} words", word)
    roots = [word for word, head in enumerate(heads) if not head]
    if not roots:
        raise HeadError("the sentence has no root: no word has the head 0", 0)
    if len(roots) > 1:
        raise HeadError(f"word {roots[1] + 1} is a second root", roots[1])
    rooted = {0}
    for first in range(1, len(heads) + 1):
        path, word = set(), first
        while word not in rooted:
            if word in path:
                raise HeadError(f"the heads form a cycle through word {word}", word - 1)
            path.add(word)
            word = heads[word - 1]
        rooted |= path
