"""Checks the counts in OpenFst's binary files.

OpenFst reserves whatever a count in a file says, and aborts the process if it cannot.
"""

import struct

import numpy as np

from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import MAGIC
from wfstdec.limits import FST_SIZE

_TABLE, _LIST = struct.pack("i", 2125656924), struct.pack("i", 5656924)
FAR_MAGICS = _TABLE, _LIST
DAMAGED = "the file is damaged or cut short"
_IS_ALIGNED = 4
_WEIGHT_SIZES = {b"standard": 4, b"log": 4, b"log64": 8}


class _Cursor:
    def __init__(self, data: bytes, at: int) -> None:
        self._data, self.at = data, at

    def skip(self, size: int) -> None:
        if not 0 <= size <= len(self._data) - self.at:
            raise WfstdecError(DAMAGED)
        self.at += size

    def take(self, size: int) -> bytes:
        self.skip(size)
        return self._data[self.at - size : self.at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little", signed=True)

    def string(self) -> bytes:
        return self.take(self.number(4))


def archive_entries(data: bytes) -> dict[str, bytes]:
    """A FAR's serialised FSTs. A list ends with an empty key, and a table with its index."""
    cursor, entries, is_table = _Cursor(data, 0), {}, data.startswith(_TABLE)
    cursor.skip(8)
    count = int.from_bytes(data[-8:], "little") if is_table else -1
    index_size = 8 * (count + 2)
    while count and (key := cursor.string()):
        entries[key.decode(errors="replace")] = cursor.take(
            checked_end(data, cursor.at) - cursor.at
        )
        count -= 1
    if is_table and len(data) - cursor.at != index_size:
        raise WfstdecError(DAMAGED)
    return entries


def checked_end(data: bytes, start: int = 0) -> int:
    """Where the FST ends that starts at `start`."""
    cursor = _Cursor(data, start)
    if cursor.take(len(MAGIC)) != MAGIC:
        raise WfstdecError(DAMAGED)
    fst_type, arc_type = cursor.string(), cursor.string()
    # For any other type, OpenFst would load a shared library of that name.
    if fst_type not in (b"vector", b"const"):
        found = fst_type[:64].decode(errors="replace")
        raise WfstdecError(f"its type is {found!r}: convert it to vector or const with fstconvert")
    if arc_type not in _WEIGHT_SIZES:
        found = arc_type[:64].decode(errors="replace")
        raise WfstdecError(f"its arcs are {found!r}, and standard, log or log64 arcs are needed")
    version, flags, _, initial, states, arcs = map(cursor.number, (4, 4, 8, 8, 8, 8))
    if not -1 <= initial < (states if states >= 0 else 2**31):
        raise WfstdecError(DAMAGED)
    for _ in range((flags & 3).bit_count()):
        cursor.skip(4)
        cursor.string()
        cursor.skip(8)
        for _ in range(cursor.number(8)):
            cursor.string()
            cursor.skip(8)
    weight = _WEIGHT_SIZES[arc_type]
    if fst_type == b"const":  # its states and arcs are C structs
        alignment = 16 if flags & _IS_ALIGNED or version == 1 else 1
        cursor.skip(-cursor.at % alignment)
        layout = np.dtype([("final", f"f{weight}"), ("span", "u4", 2), ("epsilons", "u4", 2)])
        spans = np.frombuffer(cursor.take(states * layout.itemsize), layout)["span"].astype(int)
        # Each state's arcs follow those of the state before.
        if (spans.sum(1) != spans[:, 1].cumsum()).any() or spans[:, 1].sum() != arcs:
            raise WfstdecError(DAMAGED)
        cursor.skip(-cursor.at % alignment)
        cursor.skip(arcs * (8 + 2 * weight))
        FST_SIZE.check(states + arcs, "the FST")
        return cursor.at
    # A count of -1, from a pipe, means that the states run to the end.
    size, most = 0, FST_SIZE.value
    while states and (states != -1 or cursor.at < len(data)) and size <= most:
        cursor.skip(weight)
        cursor.skip((arcs := cursor.number(8)) * (12 + weight))
        states -= states != -1
        size += 1 + arcs
    FST_SIZE.check(size, "the FST")
    return cursor.at
