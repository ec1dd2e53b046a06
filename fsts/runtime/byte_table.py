"""A deterministic automaton of the printed text as dense arrays, which a device can walk.

It reads the symbols of `marks.py`. Symbols that every state treats alike form a class, and share a
column of the table. Shapes: S states, W classes.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime.automata.base import Automaton
from wfstdec.fsts.runtime.marks import MARKS

# Every refused symbol leads to this state, which has no way out.
DEAD = 0
# An automaton whose table would have more cells than this is read as a search reaches its states.
MAX_CELLS = 20_000_000
# Filling this many cells counts as the work of one move.
_CELLS_PER_MOVE = 32


class StateInfo(NamedTuple):
    """Describes one state of a table. All but the first are fields of `ConstraintProgress`."""

    final: float  # the score of ending here
    distance: float = 0.0
    begun: float = 0.0
    needs_boundary: float = 0.0
    to_reward: float = 0.0


DEAD_INFO = StateInfo(FORBIDDEN, np.inf)


class Completion(NamedTuple):
    """A text that finishes a phrase from a state."""

    state: int
    text: bytes
    gain: float = 1.0  # by how much each of its bytes lowers the distance
    is_glued: bool = False  # The phrase would follow punctuation with no space.


@dataclass(frozen=True, eq=False)
class ByteTable:
    classes: Array  # the class of each symbol
    targets: Array  # (S, W)
    info: Array  # (S, fields of `StateInfo`)
    start: int
    scores: Array | None = None  # (S, W)
    start_score: float = 0.0
    # None for a grammar, whose useful tokens are found by walking the whole vocabulary.
    completions: Sequence[Completion] | None = None
    may_refuse: bool = True  # False if it can refuse only the end, and never a token


def byte_classes(classes_of_bytes: Array) -> Array:
    """Gives each symbol the class of its byte, for a table that ignores the marks."""
    return np.tile(classes_of_bytes.astype(np.int16), len(MARKS))


class Explored(NamedTuple):
    keys: list[Hashable]  # the automaton's key for each state after the dead one
    targets: Array
    scores: Array
    info: Array


def explore(automaton: Automaton, examples: Sequence[bytes], max_moves: int) -> Explored | None:
    """Tabulates an automaton breadth first, by reading an example of each class at each state.

    Returns None if that takes more than `max_moves` of work.
    """
    keys = [automaton.start_key]
    state_of_key = {automaton.start_key: DEAD + 1}
    dead_arc = (DEAD, 0.0)
    rows = [[dead_arc] * len(examples)]
    moves = 0
    for key in keys:  # The list grows as states are reached.
        allowed = automaton.next_bytes(key)
        row = []
        for example in examples:
            reached = None
            if allowed is None or example[0] in allowed:
                moves += automaton.size(key)
                reached = _read(automaton, key, example)
            if reached is None:
                row.append(dead_arc)
                continue
            next_key, score = reached
            if next_key not in state_of_key:
                keys.append(next_key)
                state_of_key[next_key] = len(keys)
            row.append((state_of_key[next_key], score))
        rows.append(row)
        cells = len(rows) * len(examples)
        if moves + cells // _CELLS_PER_MOVE > max_moves:
            return None
    arcs = np.array(rows)
    info = np.array([DEAD_INFO, *(_info(automaton, key) for key in keys)], np.float32)
    return Explored(keys, arcs[:, :, 0].astype(np.int32), arcs[:, :, 1].astype(np.float32), info)


def _read(automaton: Automaton, key: Hashable, text: bytes) -> tuple[Hashable, float] | None:
    total = 0.0
    for byte in text:
        arc = automaton.move(key, byte)
        if arc is None:
            return None
        key, score = arc
        total += score
    return key, total


def _info(automaton: Automaton, key: Hashable) -> StateInfo:
    distance = automaton.distance(key)
    begun = automaton.begun(key)
    # A distance counts a missing word boundary as a fraction of a byte.
    needs_boundary = 0 < distance < 1
    return StateInfo(
        automaton.final(key), distance, begun, needs_boundary, automaton.to_reward(key)
    )
