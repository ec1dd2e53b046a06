"""The interface of the lazy automata, on which the predictors of text run.

An automaton reads printed text: UTF-8, with single spaces between words and none at the ends.
Its weights are scores. It describes a state by a hashable *key*, and a `Node` remembers the moves.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

from wfstdec.core.protocol import FORBIDDEN

SPACE = 0x20
_MAX_NODES = 200_000


class Automaton(ABC):
    """A subclass gives `start_key`, `move` and `final`. The rest are hints for the search."""

    start_key: Hashable
    start_score = 0.0
    # These bound the finite scores of a space or the end, and those of any other byte.
    space_range = byte_range = (0.0, 0.0)
    # Only the end can be forbidden, and only a space or the end can score.
    scores_only_word_ends = False
    # It gives all of the text, and not only a condition on it.
    prescribes_text = False
    # It accepts few enough texts to list, so there is no need to steer towards an end.
    is_finite_language = False
    # Its states have so many arcs that a model chooses almost freely, and each state is costly.
    is_dense = False
    # It rewards some optional text, so a search must try that text, and also go on without it.
    has_rewards = False
    # It refuses no text.
    only_scores = False
    # It refuses nothing, and is asked only about the tokens that a search picks without it.
    only_rewards = False
    # All lines have it, so it is worth some work up front.
    is_shared = False
    # It asks for text that a model might otherwise leave out.
    requires_text = False
    # It is a user's lattice, list or grammar, whose texts are compared in a model's own split.
    is_rescored = False
    # A length limit should leave room for this many bytes.
    room = 0
    _nodes: dict[Hashable, "Node"] | None = None

    @abstractmethod
    def move(self, key: Any, byte: int) -> tuple[Hashable, float] | None:
        """The next state and the score, or None if no accepted text goes on with this byte."""

    @abstractmethod
    def final(self, key: Any) -> float:
        """The score of ending here."""

    def distance(self, key: Any) -> float:
        """Estimates the fewest bytes to an end. A word boundary counts as a fraction of one."""
        return 0.0

    def begun(self, key: Any) -> float:
        """How much the distance would rise if the phrase that is under way were abandoned."""
        return 0.0

    def needs_boundary(self, key: Any) -> bool:
        """Whether the distance counts the end of a word, before its phrase can start."""
        return False

    def remaining(self, key: Any) -> float:
        """In a finite language, the most bytes that are left."""
        return 0.0

    def to_reward(self, key: Any) -> float:
        """How many more bytes the best-scoring end takes than the nearest."""
        return 0.0

    def offer(self, key: Any) -> float:
        """The share of a reward that the phrase under way has earned."""
        return 0.0

    def advancing(self, key: Any) -> Collection[int]:
        """The bytes that lead towards an end, or a reward."""
        return ()

    def split_for_advancing(self, key: Any) -> Sequence[Hashable]:
        """Simpler states whose advancing tokens, which are cached, together are this one's."""
        return [key]

    def texts(self) -> Collection[str] | None:
        """All that it accepts, if those are few enough to score one by one."""
        return None

    def next_bytes(self, key: Any) -> Collection[int] | None:
        """The bytes that may follow, or None where the state is *open* to most."""
        return None

    def next_words(self, key: Any) -> Mapping[bytes, float] | None:
        """The score of each ending of the current word, or of each next word, if it knows them."""
        return None

    def size(self, key: Any) -> int:
        """The work of one move."""
        return 1

    @property
    def characters(self) -> Collection[str]:
        """The characters that it names one by one, and not as members of a large class."""
        return set("".join(self.words or ()))

    @property
    def words(self) -> Collection[str] | None:
        """The words that it names, or None if they are too many."""
        return ()

    def root(self) -> "Node":
        """Returns the start's node. A full cache is left to the searches that still use it."""
        if self._nodes is None or len(self._nodes) > _MAX_NODES:
            self._nodes = {}
        return self._nodes.setdefault(self.start_key, Node(self, self._nodes, self.start_key))

    def score(self, text: str) -> float:
        node, score = self.root().read(b" ".join(text.encode().split()))
        return self.start_score + score + self.final(node.key) if node else FORBIDDEN


class Node:
    """A state, with the moves from it that have been computed.

    Threads may share one: at worst, two of them compute the same move.
    """

    __slots__ = ("_arcs", "_nodes", "automaton", "cache", "key")

    def __init__(self, automaton: Automaton, nodes: dict[Hashable, "Node"], key: Hashable) -> None:
        self.automaton = automaton
        self.key = key
        self._nodes = nodes
        self._arcs: dict[int, tuple[Node, float] | None] = {}
        self.cache: dict[Hashable, Any] = {}  # for the predictors that read it

    def at(self, key: Hashable) -> "Node":
        """Returns the node of another state of the same automaton."""
        node = self._nodes.get(key)
        if node is None:
            node = self._nodes[key] = Node(self.automaton, self._nodes, key)
        return node

    def step(self, byte: int) -> "tuple[Node, float] | None":
        if byte in self._arcs:
            return self._arcs[byte]
        arc = None
        if moved := self.automaton.move(self.key, byte):
            key, score = moved
            arc = self.at(key), score
        self._arcs[byte] = arc
        return arc

    def read(self, text: bytes) -> "tuple[Node | None, float]":
        node = self
        total = 0.0
        for byte in text:
            arc = node.step(byte)
            if arc is None:
                return None, FORBIDDEN
            node, score = arc
            total += score
        return node, total
