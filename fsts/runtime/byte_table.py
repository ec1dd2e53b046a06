"""A deterministic automaton of the printed text as dense arrays, which a device can walk.

It reads the symbols of `marks`, by classes. Shapes: S states, W classes.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime.automata.base import Automaton
from wfstdec.fsts.runtime.marks import MARKS

DEAD = 0
# An automaton whose table would have more cells than this is read as a search reaches its states.
MAX_CELLS = 20_000_000


class Notes(NamedTuple):
    """What a table knows of a state. All but the first are fields of `ConstraintProgress`."""

    final: float  # the score of ending here
    distance: float = 0.0
    begun: float = 0.0
    owes_boundary: float = 0.0
    to_reward: float = 0.0


DEAD_NOTES = Notes(FORBIDDEN, np.inf)


class Way(NamedTuple):
    """A text that finishes a phrase from a state."""

    state: int
    text: bytes
    gain: float = 1.0  # in distance, for each byte
    is_glued: bool = False  # The phrase would follow punctuation with no space.


@dataclass(frozen=True, eq=False)
class ByteTable:
    classes: Array  # of each symbol
    targets: Array  # (S, W)
    notes: Array  # (S, fields of `Notes`)
    start: int
    scores: Array | None = None  # (S, W)
    start_score: float = 0.0
    # None for a grammar, whose useful tokens are found by walking the whole vocabulary.
    ways: Sequence[Way] | None = None
    may_refuse: bool = True  # a token, and not only the end


def byte_classes(classes_of_bytes: Array) -> Array:
    """For a table that ignores the marks."""
    return np.tile(classes_of_bytes.astype(np.int16), len(MARKS))


class Explored(NamedTuple):
    keys: list[Hashable]  # of the states after the dead one
    targets: Array
    scores: Array
    notes: Array


def explore(automaton: Automaton, examples: Sequence[bytes], max_moves: int) -> Explored | None:
    """Tries an example of each class at each state, unless that takes too many moves."""
    keys = [automaton.start_key]
    numbers = {automaton.start_key: DEAD + 1}
    rows = [[(DEAD, 0.0)] * len(examples)]
    moves = 0
    for key in keys:
        allowed = automaton.next_bytes(key)
        row = []
        for example in examples:
            reached = None
            if allowed is None or example[0] in allowed:
                moves += automaton.size(key)
                reached = _read(automaton, key, example)
            if reached and reached[0] not in numbers:
                keys.append(reached[0])
                numbers[reached[0]] = len(keys)
            row.append((numbers[reached[0]], reached[1]) if reached else (DEAD, 0.0))
        rows.append(row)
        if moves + len(rows) * len(examples) // 32 > max_moves:
            return None
    arcs = np.array(rows)
    notes = np.array([DEAD_NOTES, *(_notes(automaton, key) for key in keys)], np.float32)
    return Explored(keys, arcs[:, :, 0].astype(np.int32), arcs[:, :, 1].astype(np.float32), notes)


def _read(automaton: Automaton, key: Hashable, text: bytes) -> tuple[Hashable, float] | None:
    total = 0.0
    for byte in text:
        if (moved := automaton.move(key, byte)) is None:
            return None
        key = moved[0]
        total += moved[1]
    return key, total


def _notes(automaton: Automaton, key: Hashable) -> Notes:
    distance = automaton.distance(key)
    begun = automaton.begun(key)
    return Notes(automaton.final(key), distance, begun, 0 < distance < 1, automaton.to_reward(key))
