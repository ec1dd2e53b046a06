"""Gives an automaton its `ByteTable`, if it has few enough states for one."""

from functools import lru_cache
from string import ascii_letters
from weakref import WeakKeyDictionary

import numpy as np

from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.runtime import byte_table
from wfstdec.fsts.runtime.automata.acceptor import Acceptor
from wfstdec.fsts.runtime.automata.base import Automaton
from wfstdec.fsts.runtime.automata.inflected import InflectedTerm
from wfstdec.fsts.runtime.automata.markup import Copy
from wfstdec.fsts.runtime.automata.phrases import Ban, Term
from wfstdec.fsts.runtime.byte_table import DEAD, DEAD_INFO, MAX_CELLS, ByteTable, Completion
from wfstdec.fsts.runtime.marks import INCOMPLETE, JOINS, SYMBOLS, symbols_of
from wfstdec.fsts.runtime.phrase_tables import Forms, are_easy_to_count, ban_table, term_table
from wfstdec.text.markup import Placeholder

# These bound the time spent on a table that may turn out too large: for a line, and for a job.
_MAX_MOVES_FOR_A_LINE = 5000
_MAX_MOVES_FOR_ALL_LINES = 60_000

_tables: WeakKeyDictionary[Automaton, ByteTable | None] = WeakKeyDictionary()
_term_table = lru_cache(maxsize=1024)(term_table)


def table_of(automaton: Automaton) -> ByteTable | None:
    if automaton not in _tables:
        _tables[automaton] = _build(automaton)
    return _tables[automaton]


def _build(automaton: Automaton) -> ByteTable | None:
    if isinstance(automaton, Term):
        if automaton.count > 1 and not are_easy_to_count(automaton.phrases):
            return None
        forms = Forms(automaton.phrases, frozenset(automaton.accepted))
        return _term_table(forms, automaton.count)
    if isinstance(automaton, InflectedTerm):
        return automaton.table
    if isinstance(automaton, Ban):
        return ban_table(automaton.phrases)
    if isinstance(automaton, Copy):
        return _copy_table(automaton.placeholders, automaton.reserved, automaton.whole_words)
    if isinstance(automaton, Acceptor) and not automaton.is_finite_language:
        return _deterministic_table(automaton) or _determinised_table(automaton)
    return None


def _deterministic_table(acceptor: Acceptor) -> ByteTable | None:
    """An acceptor of bytes that is deterministic already, as a pattern is, needs only a scatter."""
    arrays = acceptor.pushed
    arc_bytes = acceptor.arc_bytes
    if arc_bytes is None:
        return None
    # State 0 is the dead one.
    sources = arrays.sources + 1
    targets = arrays.arcs["target"] + 1
    is_deterministic = np.diff(np.sort(sources.astype(np.int64) * 256 + arc_bytes)).all()
    if not is_deterministic:
        return None
    classes = _equivalent_bytes(sources, arc_bytes, targets, arrays.arcs["cost"])
    shape = len(arrays.finals) + 1, int(classes.max()) + 1
    if shape[0] * shape[1] > MAX_CELLS:
        return None

    table = np.full(shape, DEAD, np.int32)
    table[sources, classes[arc_bytes]] = targets
    scores = None
    if arrays.arcs["cost"].any():
        scores = np.zeros(shape, np.float32)
        scores[sources, classes[arc_bytes]] = -arrays.arcs["cost"]
    zeros = np.zeros_like(arrays.finals)
    to_reward = acceptor.bytes_to_best_end - acceptor.bytes_to_end
    # The columns are the fields of `StateInfo`.
    info = np.stack([-arrays.finals, acceptor.bytes_to_end, zeros, zeros, to_reward], 1)
    info = np.concatenate([[DEAD_INFO], info]).astype(np.float32)
    classes = byte_table.byte_classes(classes)
    return ByteTable(classes, table, info, arrays.start + 1, scores, acceptor.start_score)


def _equivalent_bytes(sources: Array, arc_bytes: Array, targets: Array, costs: Array) -> Array:
    """Gives each byte a class. Bytes share one if all their arcs are alike."""
    order = arc_bytes.argsort(kind="stable")
    arcs = np.stack([sources, targets, costs.view(np.int32)], 1)[order]
    by_byte = np.split(arcs, np.searchsorted(arc_bytes[order], np.arange(1, 256)))
    classes: dict[bytes, int] = {}
    return np.array([classes.setdefault(group.tobytes(), len(classes)) for group in by_byte])


def _determinised_table(acceptor: Acceptor) -> ByteTable | None:
    """OpenFst's determinisation need not end, so this uses the search's own, with a budget."""
    if not acceptor.is_shared:
        return None
    every_byte = [bytes([byte]) for byte in range(256)]
    explored = byte_table.explore(acceptor, every_byte, _MAX_MOVES_FOR_ALL_LINES)
    if explored is None:
        return None
    classes = byte_table.byte_classes(np.arange(256))
    scores = explored.scores if explored.scores.any() else None
    return ByteTable(
        classes, explored.targets, explored.info, DEAD + 1, scores, acceptor.start_score
    )


@lru_cache(maxsize=1024)
def _copy_table(
    placeholders: tuple[Placeholder, ...], reserved: frozenset[str], whole_words: bool
) -> ByteTable | None:
    """Any character that the placeholders lack acts as one of two: a letter, or a control."""
    named = sorted({*"".join(placeholder.text for placeholder in placeholders), *reserved})
    spare_letters = sorted(set(ascii_letters) - set(named))
    if not ("".join(named).isascii() and spare_letters) or "\x7f" in named:
        return None
    automaton = Copy(placeholders, "".join({"<", "{", "}"} - reserved), whole_words)
    # The classes are a byte that ends no character, any other letter, the rest, and those named.
    examples = ["", spare_letters[0], "\x7f", *named]
    explored = byte_table.explore(automaton, [*map(str.encode, examples)], _MAX_MOVES_FOR_A_LINE)
    if explored is None:
        return None

    marks = np.arange(SYMBOLS) // 256
    classes = np.select([marks == INCOMPLETE, marks == JOINS], [0, 1], 2).astype(np.int16)
    for byte_class, character in enumerate(named, 3):
        classes[symbols_of(character)] = byte_class
    completions = []
    for state, key in enumerate(explored.keys, DEAD + 1):
        completions += [Completion(state, text) for text in automaton.completions(key)]
    return ByteTable(classes, explored.targets, explored.info, DEAD + 1, completions=completions)
