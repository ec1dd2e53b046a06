"""Checks the counts in OpenFst's binary files.

OpenFst reserves whatever a count in a file says, and aborts the process if it cannot.
"""

import struct

import numpy as np

from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import MAGIC
from wfstdec.limits import FST_SIZE

_STTABLE_MAGIC = struct.pack("i", 2125656924)
_STLIST_MAGIC = struct.pack("i", 5656924)
FAR_MAGICS = _STTABLE_MAGIC, _STLIST_MAGIC
DAMAGED = "the file is damaged or cut short"
# These are the bits of the header's flags.
_HAS_INPUT_SYMBOLS, _HAS_OUTPUT_SYMBOLS, _IS_ALIGNED = 1, 2, 4
_WEIGHT_SIZES = {b"standard": 4, b"log": 4, b"log64": 8}
# An FST that was written to a pipe has this for its number of states, which run to the end.
_UNKNOWN_COUNT = -1


class _Cursor:
    def __init__(self, data: bytes, offset: int) -> None:
        self._data = data
        self.offset = offset

    @property
    def bytes_left(self) -> int:
        return len(self._data) - self.offset

    def skip(self, size: int) -> None:
        if not 0 <= size <= len(self._data) - self.offset:
            raise WfstdecError(DAMAGED)
        self.offset += size

    def take(self, size: int) -> bytes:
        self.skip(size)
        return self._data[self.offset - size : self.offset]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little", signed=True)

    def string(self) -> bytes:
        return self.take(self.number(4))


def archive_entries(data: bytes) -> dict[str, bytes]:
    """A FAR's serialised FSTs. An STList ends with an empty key, and an STTable with its index."""
    cursor = _Cursor(data, 0)
    cursor.skip(8)  # the magic number and the version
    is_table = data.startswith(_STTABLE_MAGIC)
    count = int.from_bytes(data[-8:], "little") if is_table else _UNKNOWN_COUNT
    index_size = 8 * (count + 2)
    entries = {}
    while count and (key := cursor.string()):
        size = checked_end(data, cursor.offset) - cursor.offset
        entries[key.decode(errors="replace")] = cursor.take(size)
        count -= 1
    if is_table and cursor.bytes_left != index_size:
        raise WfstdecError(DAMAGED)
    return entries


def checked_end(data: bytes, offset: int = 0) -> int:
    """Checks the FST that starts at `offset`, and returns the offset of its end."""
    cursor = _Cursor(data, offset)
    if cursor.take(len(MAGIC)) != MAGIC:
        raise WfstdecError(DAMAGED)
    fst_type = cursor.string()
    arc_type = cursor.string()
    _require_known_types(fst_type, arc_type)
    version = cursor.number(4)
    flags = cursor.number(4)
    cursor.skip(8)  # the properties
    start = cursor.number(8)
    num_states = cursor.number(8)
    num_arcs = cursor.number(8)
    if not -1 <= start < (num_states if num_states >= 0 else 2**31):
        raise WfstdecError(DAMAGED)
    for has_symbols in (_HAS_INPUT_SYMBOLS, _HAS_OUTPUT_SYMBOLS):
        if flags & has_symbols:
            _skip_symbol_table(cursor)
    if fst_type == b"const":
        alignment = 16 if flags & _IS_ALIGNED or version == 1 else 1
        _skip_const_body(cursor, num_states, num_arcs, _WEIGHT_SIZES[arc_type], alignment)
    else:
        _skip_vector_body(cursor, num_states, _WEIGHT_SIZES[arc_type])
    return cursor.offset


def _require_known_types(fst_type: bytes, arc_type: bytes) -> None:
    """For any other type, OpenFst would load a shared library of that name."""
    if fst_type not in (b"vector", b"const"):
        name = fst_type[:64].decode(errors="replace")
        raise WfstdecError(f"its type is {name!r}: convert it to vector or const with fstconvert")
    if arc_type not in _WEIGHT_SIZES:
        name = arc_type[:64].decode(errors="replace")
        raise WfstdecError(f"its arcs are {name!r}, and standard, log or log64 arcs are needed")


def _skip_symbol_table(cursor: _Cursor) -> None:
    cursor.skip(4)  # the magic number
    cursor.string()  # the table's name
    cursor.skip(8)  # the next free label
    for _ in range(cursor.number(8)):
        cursor.string()  # a symbol
        cursor.skip(8)  # its label


def _skip_const_body(
    cursor: _Cursor, num_states: int, num_arcs: int, weight_size: int, alignment: int
) -> None:
    """The states and the arcs are two arrays of C structs."""
    layout = np.dtype([("final", f"f{weight_size}"), ("span", "u4", 2), ("epsilons", "u4", 2)])
    cursor.skip(-cursor.offset % alignment)
    states = np.frombuffer(cursor.take(num_states * layout.itemsize), layout)
    first_arcs, arc_counts = states["span"].astype(int).T
    # Each state's arcs follow those of the state before.
    if (first_arcs + arc_counts != arc_counts.cumsum()).any() or arc_counts.sum() != num_arcs:
        raise WfstdecError(DAMAGED)
    cursor.skip(-cursor.offset % alignment)
    cursor.skip(num_arcs * (8 + 2 * weight_size))
    FST_SIZE.check(num_states + num_arcs, "the FST")


def _skip_vector_body(cursor: _Cursor, states_left: int, weight_size: int) -> None:
    """Each state has its final weight, its number of arcs, and those arcs."""
    size = 0
    max_size = FST_SIZE.value
    while states_left and size <= max_size:
        if states_left != _UNKNOWN_COUNT:
            states_left -= 1
        elif not cursor.bytes_left:
            break
        cursor.skip(weight_size)
        num_arcs = cursor.number(8)
        cursor.skip(num_arcs * (12 + weight_size))
        size += 1 + num_arcs
    FST_SIZE.check(size, "the FST")
