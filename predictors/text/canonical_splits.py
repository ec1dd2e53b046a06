"""Tells whether a hypothesis is splitting a lattice's word as the model's tokenizer would.

Under a lattice that has `contest`, the tokens `c`, `co` and `con` are all allowed, and each is
likelier than the whole word. Their cost comes a token later, when they have filled the beam.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.runtime.automata.base import SPACE, Node

# The tokens that may come next in a word, each with those that may follow it.
Splits = dict[int, "Splits"]
Encode = Callable[[str], list[int] | None]

# A node whose next words take more arcs than this to list has no known splits.
_MAX_ARCS = 1000
_CACHED_WORDS = 2**14
# Any word serves to put another one after a space.
_FIRST_WORD = "a"


class CanonicalSplits:
    def __init__(self, encode: Encode) -> None:
        self._encode = lru_cache(_CACHED_WORDS)(encode)
        self._cache: dict[tuple[Node, bool], Splits | None] = {}

    def of_next_word(self, node: Node, is_first: bool) -> Splits | None:
        """Returns the splits of the words that start at a node, or None if there is no telling."""
        if (node, is_first) not in self._cache:
            words = _next_words(node)
            self._cache[node, is_first] = self._tree(words, is_first) if words else None
        return self._cache[node, is_first]

    def _tree(self, words: Iterable[bytes], is_first: bool) -> Splits | None:
        root: Splits = {}
        for word in words:
            tokens = self._split(word.decode(errors="replace"), is_first)
            if not tokens:
                return None
            branch = root
            for token in tokens:
                branch = branch.setdefault(token, {})
        return root

    def _split(self, word: str, is_first: bool) -> list[int] | None:
        """A tokenizer may split a word otherwise after a space than at the start of a text."""
        if is_first:
            return self._encode(word)
        before = self._encode(_FIRST_WORD)
        both = self._encode(f"{_FIRST_WORD} {word}")
        if before is None or both is None or both[: len(before)] != before:
            return None
        return both[len(before) :]


def _next_words(start: Node) -> list[bytes] | None:
    automaton = start.automaton
    words = []
    queue = [(b"", start)]
    for text, node in queue:
        following = automaton.next_bytes(node.key)
        if following is None or len(queue) + len(following) > _MAX_ARCS:
            return None
        if text and (SPACE in following or automaton.final(node.key) > FORBIDDEN):
            words.append(text)
        for byte in following:
            if byte == SPACE:
                continue
            if arc := node.step(byte):
                next_node, _ = arc
                queue.append((text + bytes([byte]), next_node))
    return words
