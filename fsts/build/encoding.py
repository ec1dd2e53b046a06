"""Spells out an acceptor of character classes as one of UTF-8 bytes.

One class, such as all letters, takes hundreds of states, so states that send the characters beyond
ASCII to the same targets share them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pynini

from wfstdec.fsts.build.character_sets import Ranges, atoms, union
from wfstdec.fsts.io.arrays import ARC, ArcArrays, Array

_FIRST_EXIT = 256
_Arcs = tuple[tuple[int, int], ...]  # each label and target


class _Template(NamedTuple):
    """Arcs as rows of source, byte and target. The exits come first, and then the inner states."""

    first_bytes: list[tuple[int, int]]
    inner_arcs: Array
    inner_states: int


def in_bytes(
    fst: pynini.Fst, classes: Sequence[Ranges], require_room: Callable[[int], None]
) -> pynini.Fst:
    """Label n stands for class n - 1, which is all ASCII or has none. Determinism is kept."""
    arrays = ArcArrays.of(fst)
    single_bytes = [[0], *([*_ascii_codes(ranges)] for ranges in classes)]
    rows: list[tuple[int, int, int]] = []
    wide: dict[int, list[tuple[int, int]]] = {}
    columns = arrays.sources, arrays.arcs["olabel"], arrays.arcs["target"]
    for source, label, target in zip(*(column.tolist() for column in columns), strict=True):
        if single_bytes[label]:
            rows += [(source, byte, target) for byte in single_bytes[label]]
            require_room(len(rows))
        else:
            wide.setdefault(source, []).append((label, target))

    states = len(arrays.finals)
    blocks: list[Array] = []
    block_arcs = 0
    entries: dict[_Arcs, list[tuple[int, int]]] = {}
    templates = lru_cache(maxsize=None)(lambda exits: _template(exits, classes))
    for source, arcs in wide.items():
        for layer in _layers(arcs):
            if layer not in entries:
                targets = list(dict.fromkeys(target for _, target in layer))
                exits = (tuple(n for n, to in layer if to == target) for target in targets)
                template = templates(tuple(exits))
                numbers = np.array([*targets, *range(states, states + template.inner_states)])
                states += template.inner_states
                sources, labels, inner_targets = template.inner_arcs.T
                blocks.append(np.stack([numbers[sources], labels, numbers[inner_targets]], 1))
                block_arcs += len(labels)
                entries[layer] = [(byte, int(numbers[to])) for byte, to in template.first_bytes]
            rows += [(source, byte, target) for byte, target in entries[layer]]
            require_room(len(rows) + block_arcs)

    table = np.concatenate([np.array(rows, int).reshape(-1, 3), *blocks])
    table = table[np.lexsort((table[:, 1], table[:, 0]))]
    spelled = np.zeros(len(table), ARC)
    spelled["ilabel"] = spelled["olabel"] = table[:, 1]
    spelled["target"] = table[:, 2]
    finals = np.pad(arrays.finals, (0, states - len(arrays.finals)), constant_values=np.inf)
    return ArcArrays(arrays.start, finals, table[:, 0], spelled).fst()


def any_character(ranges: Ranges) -> pynini.Fst:
    """Accepts one of these that can be printed."""
    classes, (own,) = atoms([ranges])
    return _characters(union(span for atom in own for span in classes[atom])).copy()


def _ascii_codes(ranges: Ranges) -> Iterator[int]:
    return (code for low, high in ranges if low < 0x80 for code in range(low, high))


def _layers(arcs: list[tuple[int, int]]) -> list[_Arcs]:
    """Parts in which no class has two targets."""
    layers: list[dict[int, int]] = []
    uses: dict[int, int] = {}
    for label, target in sorted(arcs):
        depth = uses[label] = uses.get(label, -1) + 1
        if depth == len(layers):
            layers.append({})
        layers[depth][label] = target
    return [tuple(layer.items()) for layer in layers]


def _template(exits: tuple[tuple[int, ...], ...], classes: Sequence[Ranges]) -> _Template:
    """Reads one character, and leaves by the exit that has its class."""
    parts = []
    for number, leading in enumerate(exits):
        ranges = union(span for label in leading for span in classes[label - 1])
        parts.append(_characters(ranges) + pynini.accep(f"[{_FIRST_EXIT + number}]"))
    arrays = ArcArrays.of(pynini.union(*parts).optimize())
    sources, labels, targets = arrays.sources, arrays.arcs["olabel"], arrays.arcs["target"]
    is_exit = labels >= _FIRST_EXIT
    is_first = sources == arrays.start
    is_inner = ~(is_exit | is_first)
    inner_states = np.unique(sources[is_inner])
    numbers = np.zeros(len(arrays.finals), int)
    numbers[sources[is_exit]] = labels[is_exit] - _FIRST_EXIT
    numbers[inner_states] = len(exits) + np.arange(len(inner_states))
    table = np.stack([numbers[sources], labels, numbers[targets]], 1)
    return _Template(table[is_first, 1:].tolist(), table[is_inner], len(inner_states))


@lru_cache(maxsize=1024)
def _characters(ranges: Ranges) -> pynini.Fst:
    fst = pynini.Fst()
    fst.add_states(2)
    fst.set_start(0).set_final(1)
    for low, high in ranges:
        for first, last in _byte_ranges(low, high - 1):
            states = [0, *(fst.add_state() for _ in first[1:]), 1]
            for at, (lowest, highest) in enumerate(zip(first, last, strict=True)):
                for byte in range(lowest, highest + 1):
                    fst.add_arc(states[at], pynini.Arc(byte, byte, 0, states[at + 1]))
    return fst.optimize()


def _byte_ranges(low: int, high: int) -> Iterator[tuple[bytes, bytes]]:
    """Splits a range until its encodings are all that lie between two, byte by byte."""
    cuts = [limit for limit in (0x7F, 0x7FF, 0xFFFF) if low <= limit < high]
    for mask in (0x3F, 0xFFF, 0x3FFFF) if high > 0x7F else ():
        if low | mask != high | mask:
            cuts += [low | mask] * bool(low & mask) + [(high & ~mask) - 1] * (high & mask != mask)
    if cuts:
        yield from _byte_ranges(low, cuts[0])
        yield from _byte_ranges(cuts[0] + 1, high)
    else:
        yield chr(low).encode(), chr(high).encode()
