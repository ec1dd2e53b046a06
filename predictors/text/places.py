"""Reads tokens with an automaton of the printed text."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from wfstdec.core.guide import BYTE_PRICE
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime.automata.base import SPACE, Automaton, Node
from wfstdec.fsts.runtime.automata.scanning import BOUNDARY
from wfstdec.predictors.text.token_tries import SPACED, Branch, Form, Trie

_Entry = tuple[Node, float] | None
# A walk gives up after this much work, and a search then asks about the tokens that it wants.
_USUAL_WORK = 3000
_MOST_ADVANCING_WORK = 300
_SHARE_OF_BOUNDARY = 0.01


class Row(NamedTuple):
    tokens: Array
    values: Array


class Place:
    """Where the text stands between two tokens: the way in for each side, and the end's score."""

    __slots__ = ("end", "entries", "fields", "node")

    def __init__(self, entries: tuple[_Entry, _Entry], end: float, node: Node) -> None:
        self.entries = entries
        self.end = end
        self.node = node
        self.fields: tuple[float, ...] = ()

    @property
    def progress(self) -> tuple[float, ...]:
        """The fields of `ConstraintProgress`. Few places are ever asked for them."""
        if not self.fields:
            automaton, key = self.node.automaton, self.node.key
            # After a token that closes its word, the node is one space further than the text.
            can_end = self.end > FORBIDDEN and automaton.prescribes_text
            distance = 0.0 if can_end else automaton.distance(key)
            begun = automaton.begun(key)
            if automaton.owes_boundary(key):
                # Many terms wait for one word to end, and together they must count for no more.
                distance -= BOUNDARY * (1 - _SHARE_OF_BOUNDARY)
            debt = 0.0 if automaton.is_finite_language else distance
            owes_boundary = float(0 < distance < 1)
            rewards = automaton.to_reward(key), automaton.offer(key)
            remaining = automaton.remaining(key)
            self.fields = distance, debt, begun, owes_boundary, remaining, *rewards, 0.0
        return self.fields

    @property
    def way_ahead(self) -> float:
        """In bytes. A token that lowers this leads towards an end or a reward."""
        distance, _, _, _, _, to_reward, offer, _ = self.progress
        return distance + to_reward - offer / BYTE_PRICE

    def after(self, form: Form) -> "tuple[Place | None, float]":
        if (entry := self.entries[form.side]) is None:
            return None, FORBIDDEN
        node, score = entry[0].read(form.core)
        if node is None:
            return None, FORBIDDEN
        place, closing = _closed(node) if form.closes else (_within(node, form.core), 0.0)
        return place, entry[1] + score + closing


def start(automaton: Automaton, is_paid: bool = False) -> Place:
    """No space is printed before the first word, which brings the start score unless it is paid."""
    root = automaton.root()
    score = 0.0 if is_paid else automaton.start_score
    entry = root, score
    return Place((entry, entry), score + automaton.final(root.key), root)


def allowed(node: Node, trie: Trie, at_any_cost: bool) -> Row | None:
    """The tokens that can be read from here and their scores, unless that takes too long."""
    if trie not in node.notes or (at_any_cost and node.notes[trie] is None):
        automaton, row = node.automaton, None
        words = automaton.next_words(node.key) if trie.words or trie.has_parts_of_words else None
        if words is not None:
            row = _starting(words, trie)
        elif at_any_cost or not is_open(node):
            found = _walk(node, trie, _next_bytes, math.inf if at_any_cost else _USUAL_WORK)
            row = None if found is None else _row([each[:2] for each in found])
        node.notes[trie] = row
    return node.notes[trie]


def advancing(node: Node, trie: Trie) -> Row:
    """The tokens that lead straight towards an end or a reward, and the way ahead after each."""
    rows = [_advancing_from(node.at(key), trie) for key in node.automaton.with_same_ways(node.key)]
    return rows[0] if len(rows) == 1 else Row(*map(np.concatenate, zip(*rows, strict=True)))


def _advancing_from(node: Node, trie: Trie) -> Row:
    def find() -> Row:
        # Any of a long list of rewards may be the one that the model has a use for.
        is_list = node.automaton.has_offers and not node.automaton.prescribes_text
        work = math.inf if is_list else _MOST_ADVANCING_WORK
        found = _walk(node, trie, _advancing, work, partial=True) or []
        ends = [(t, _closed(n)[0] if closes else _within(n, b"x")) for t, _, n, closes in found]
        return _row([(token, end.way_ahead) for token, end in ends if end])

    return _noted(node, ("advancing", trie), find)


def is_open(node: Node) -> bool:
    return _next_bytes(node) is None


def _starting(words: Mapping[bytes, float], trie: Trie) -> Row:
    """The tokens that start one of the words, each with the score of the best that it starts."""
    if trie.words:
        return _row([(trie.words[w], score) for w, score in words.items() if w in trie.words])
    best_first = sorted(words, key=words.__getitem__, reverse=True)
    starting = list(map(trie.starting, best_first))
    scores = np.array([words[word] for word in best_first], np.float32)
    every = np.fromiter(chain.from_iterable(starting), np.int64)
    tokens, firsts = np.unique(every, return_index=True)
    return Row(tokens, scores.repeat(list(map(len, starting)))[firsts])


def _within(node: Node, core: bytes) -> Place:
    """After a bare space, `node` has read it already, and a word must follow."""
    name = "within" if core else "blank"
    if (place := node.notes.get(name)) is None:
        here, end = (node, 0.0), node.automaton.final(node.key) if core else FORBIDDEN
        place = node.notes[name] = Place((here, node.step(SPACE) if core else here), end, node)
    return place


def _closed(node: Node) -> tuple[Place | None, float]:
    """Pays at once for the better of a space and the end, since one of them must follow."""

    def find() -> tuple[Place | None, float]:
        spaced, end = node.step(SPACE), node.automaton.final(node.key)
        if (paid := max(spaced[1] if spaced else FORBIDDEN, end)) == FORBIDDEN:
            return None, FORBIDDEN
        entry = spaced and (spaced[0], spaced[1] - paid)
        return Place((entry, entry), end - paid, spaced[0] if spaced else node), paid

    return _noted(node, "closed", find)


def _walk(
    node: Node,
    trie: Trie,
    choices: Callable[[Node], Collection[int] | None],
    work: float,
    partial: bool = False,
) -> list[tuple[int, float, Node, bool]] | None:
    """Each token that is reached, with its score, its last node and whether it closes."""
    found = []
    waiting: list[tuple[Branch, Node, float]] = [(trie, node, 0.0)]
    for branch, node, score in waiting:
        for token, closes in branch.tokens:
            if (total := score + (_closed(node)[1] if closes else 0.0)) > FORBIDDEN:
                found.append((token, total, node, closes))
        if branch.children:
            wanted = choices(node)
            following = (
                branch.children.keys() if wanted is None else branch.children.keys() & wanted
            )
            if (work := work - len(following) * node.automaton.size(node.key)) < 0:
                return found if partial else None
            for byte in following:
                if arc := node.step(byte):
                    waiting.append((branch.children[byte], arc[0], score + arc[1]))
    is_idle_space = partial and trie.side == SPACED and not choices(waiting[0][1])
    return [] if is_idle_space else found


def _next_bytes(node: Node) -> Collection[int] | None:
    return _noted(node, "next", lambda: node.automaton.next_bytes(node.key))


def _advancing(node: Node) -> Collection[int]:
    return _noted(node, "advancing", lambda: node.automaton.advancing(node.key))


def _noted(node: Node, name: Hashable, find: Callable[[], Any]) -> Any:
    if name not in node.notes:
        node.notes[name] = find()
    return node.notes[name]


def _row(pairs: list[tuple[int, float]]) -> Row:
    tokens, values = zip(*pairs, strict=True) if pairs else ((), ())
    return Row(np.array(tokens, np.int64), np.array(values, np.float32))
