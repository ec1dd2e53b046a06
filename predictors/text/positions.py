"""Moves through an automaton of the printed text, a token at a time.

Tokens and text differ in their spaces: none is printed before the first word or after the last,
and two in a row print as one. So an automaton's node alone does not say how a token is read.
"""

from collections.abc import Callable, Hashable
from typing import Any

from wfstdec.core.guide import NATS_PER_BYTE
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.runtime.automata.base import SPACE, Automaton, Node
from wfstdec.fsts.runtime.automata.scanning import BOUNDARY
from wfstdec.predictors.text.token_tries import Form

# The node from which a token's core is read, and the score of getting there. None forbids it.
_Entry = tuple[Node, float] | None
# Many terms may wait for one word to end, and together they must count for no more than one.
_SHARE_OF_BOUNDARY = 0.01


class Position:
    """Where the text stands in an automaton between two tokens.

    `entries` has one entry for the tokens that follow directly, and one for those after a space.
    """

    __slots__ = ("_progress", "end_score", "entries", "node")

    def __init__(self, entries: tuple[_Entry, _Entry], end_score: float, node: Node) -> None:
        self.entries = entries
        self.end_score = end_score
        self.node = node
        self._progress: tuple[float, ...] = ()

    @property
    def progress(self) -> tuple[float, ...]:
        """The fields of `ConstraintProgress`. Few positions are ever asked for them."""
        if not self._progress:
            self._progress = self._measure_progress()
        return self._progress

    @property
    def bytes_to_goal(self) -> float:
        """A token that lowers this leads towards an end or a reward."""
        distance, _, _, _, _, to_reward, offer, _ = self.progress
        return distance + to_reward - offer / NATS_PER_BYTE

    def after(self, form: Form) -> "tuple[Position | None, float]":
        """Returns the position after a token, or None if it is refused, and the token's score."""
        entry = self.entries[form.side]
        if entry is None:
            return None, FORBIDDEN
        first_node, entry_score = entry
        node, score = first_node.read(form.core)
        if node is None:
            return None, FORBIDDEN
        if form.closes:
            position, closing_score = after_word(node)
            return position, entry_score + score + closing_score
        position = within_word(node) if form.core else _after_blank(node)
        return position, entry_score + score

    def _measure_progress(self) -> tuple[float, ...]:
        automaton = self.node.automaton
        key = self.node.key
        # After a token that closes its word, the node is one space further than the text.
        can_end = self.end_score > FORBIDDEN and automaton.prescribes_text
        distance = 0.0 if can_end else automaton.distance(key)
        if automaton.needs_boundary(key):
            distance -= BOUNDARY * (1 - _SHARE_OF_BOUNDARY)
        pending = 0.0 if automaton.is_finite_language else distance
        needs_boundary = float(0 < distance < 1)
        return (
            distance,
            pending,
            automaton.begun(key),
            needs_boundary,
            automaton.remaining(key),
            automaton.to_reward(key),
            automaton.offer(key),
            0.0,  # The score depends on the path, so the scorer fills it in.
        )


def start_position(automaton: Automaton, is_paid: bool = False) -> Position:
    """No space is printed before the first word, which brings the start score unless it is paid."""
    root = automaton.root()
    score = 0.0 if is_paid else automaton.start_score
    entry = root, score
    return Position((entry, entry), score + automaton.final(root.key), root)


def within_word(node: Node) -> Position:
    """Returns the position after a token whose word may go on."""
    position = node.cache.get("within")
    if position is None:
        position = Position(((node, 0.0), node.step(SPACE)), node.automaton.final(node.key), node)
        node.cache["within"] = position
    return position


def _after_blank(node: Node) -> Position:
    """After a bare space, `node` has read it already, and a word must follow."""
    entry = node, 0.0
    return cached(node, "blank", lambda: Position((entry, entry), FORBIDDEN, node))


def after_word(node: Node) -> tuple[Position | None, float]:
    """Returns the position after a token that closes its word, and the score of closing it.

    A space or the end must follow, so the better of their scores is paid at once.
    """

    def close() -> tuple[Position | None, float]:
        space = node.step(SPACE)
        end_score = node.automaton.final(node.key)
        if space is None:
            if end_score == FORBIDDEN:
                return None, FORBIDDEN
            return Position((None, None), 0.0, node), end_score
        next_node, space_score = space
        paid = max(space_score, end_score)
        if paid == FORBIDDEN:
            return None, FORBIDDEN
        entry = next_node, space_score - paid
        return Position((entry, entry), end_score - paid, next_node), paid

    return cached(node, "closed", close)


def cached(node: Node, name: Hashable, compute: Callable[[], Any]) -> Any:
    """Keeps a result on its node, so that both are freed together."""
    if name not in node.cache:
        node.cache[name] = compute()
    return node.cache[name]
