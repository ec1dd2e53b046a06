"""Spells out an acceptor of character classes as one of UTF-8 bytes.

One class, such as all letters, takes hundreds of states, so states that send the characters beyond
ASCII to the same targets share them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import pynini

from wfstdec.fsts.build.character_sets import Ranges, atoms, union
from wfstdec.fsts.io.arrays import ARC, ArcArrays, Array

_FIRST_EXIT_LABEL = 256
_Arcs = tuple[tuple[int, int], ...]  # each label and target
_Exits = tuple[tuple[int, ...], ...]  # for each exit, the labels of the classes that lead to it


class _Template(NamedTuple):
    """A piece of an FST that reads one multibyte character, and leaves by the exit for its class.

    The exits are numbered first, and then the inner states.
    """

    first_arcs: list[tuple[int, int]]  # each byte and target
    inner_arcs: Array  # rows of source, byte and target
    inner_states: int


class _MultibyteStates:
    """Adds the states inside multibyte characters, as copies of templates."""

    def __init__(self, classes: Sequence[Ranges], num_states: int) -> None:
        self.num_states = num_states
        self.num_arcs = 0
        self.blocks: list[Array] = []  # Each has rows of source, byte and target.
        self._classes = classes
        self._templates: dict[_Exits, _Template] = {}
        self._first_arcs: dict[_Arcs, list[tuple[int, int]]] = {}

    def first_arcs(self, class_arcs: _Arcs) -> list[tuple[int, int]]:
        """Returns the byte and the target of each arc that takes the place of these."""
        if class_arcs not in self._first_arcs:
            self._first_arcs[class_arcs] = self._add_copy(class_arcs)
        return self._first_arcs[class_arcs]

    def _add_copy(self, class_arcs: _Arcs) -> list[tuple[int, int]]:
        labels_by_target: dict[int, list[int]] = {}
        for label, target in class_arcs:
            labels_by_target.setdefault(target, []).append(label)
        exits = tuple(map(tuple, labels_by_target.values()))
        if exits not in self._templates:
            self._templates[exits] = _template(exits, self._classes)
        template = self._templates[exits]

        inner_states = range(self.num_states, self.num_states + template.inner_states)
        state_ids = np.array([*labels_by_target, *inner_states])
        sources, labels, targets = template.inner_arcs.T
        self.blocks.append(np.stack([state_ids[sources], labels, state_ids[targets]], 1))
        self.num_states += template.inner_states
        self.num_arcs += len(labels)
        return [(byte, int(state_ids[target])) for byte, target in template.first_arcs]


def in_bytes(
    fst: pynini.Fst, classes: Sequence[Ranges], check_size: Callable[[int], None]
) -> pynini.Fst:
    """Label n stands for class n - 1, which is all ASCII or has none. Determinism is kept.

    `check_size` is called with the number of arcs so far, and may raise an error.
    """
    arrays = ArcArrays.of(fst)
    ascii_by_label = [[0], *map(_ascii_codes, classes)]
    rows: list[tuple[int, int, int]] = []  # each source, byte and target
    multibyte_arcs: dict[int, list[tuple[int, int]]] = {}
    columns = arrays.sources, arrays.arcs["olabel"], arrays.arcs["target"]
    for source, label, target in zip(*(column.tolist() for column in columns), strict=True):
        if ascii_by_label[label]:
            rows += [(source, byte, target) for byte in ascii_by_label[label]]
            check_size(len(rows))
        else:
            multibyte_arcs.setdefault(source, []).append((label, target))

    multibyte = _MultibyteStates(classes, len(arrays.finals))
    for source, class_arcs in multibyte_arcs.items():
        for layer in _layers(class_arcs):
            rows += [(source, byte, target) for byte, target in multibyte.first_arcs(layer)]
            check_size(len(rows) + multibyte.num_arcs)

    table = np.concatenate([np.array(rows, int).reshape(-1, 3), *multibyte.blocks])
    order = np.lexsort((table[:, 1], table[:, 0]))
    sources, labels, targets = table[order].T
    arcs = np.zeros(len(table), ARC)
    arcs["ilabel"] = arcs["olabel"] = labels
    arcs["target"] = targets
    added_states = multibyte.num_states - len(arrays.finals)
    finals = np.pad(arrays.finals, (0, added_states), constant_values=np.inf)
    return ArcArrays(arrays.start, finals, sources, arcs).fst()


def any_character(ranges: Ranges) -> pynini.Fst:
    """Accepts any one of these characters that can be printed."""
    classes, (printable_atoms,) = atoms([ranges])
    printable = union(chain.from_iterable(classes[atom] for atom in printable_atoms))
    return _characters(printable).copy()


def _ascii_codes(ranges: Ranges) -> list[int]:
    return list(chain.from_iterable(range(low, high) for low, high in ranges if low < 0x80))


def _layers(arcs: list[tuple[int, int]]) -> list[_Arcs]:
    """Splits a state's arcs into deterministic layers, in which no class has two targets."""
    layers: list[dict[int, int]] = []
    uses: dict[int, int] = {}
    for label, target in sorted(arcs):
        depth = uses.get(label, 0)
        uses[label] = depth + 1
        if depth == len(layers):
            layers.append({})
        layers[depth][label] = target
    return [tuple(layer.items()) for layer in layers]


def _template(exits: _Exits, classes: Sequence[Ranges]) -> _Template:
    """Each exit gets a label of its own, so that minimising does not merge them."""
    parts = []
    for index, class_labels in enumerate(exits):
        ranges = union(chain.from_iterable(classes[label - 1] for label in class_labels))
        parts.append(_characters(ranges) + pynini.accep(f"[{_FIRST_EXIT_LABEL + index}]"))
    arrays = ArcArrays.of(pynini.union(*parts).optimize())
    sources = arrays.sources
    labels = arrays.arcs["olabel"]
    targets = arrays.arcs["target"]
    is_exit = labels >= _FIRST_EXIT_LABEL
    is_first = sources == arrays.start
    is_inner = ~(is_exit | is_first)
    inner_states = np.unique(sources[is_inner])
    state_ids = np.zeros(len(arrays.finals), int)
    state_ids[sources[is_exit]] = labels[is_exit] - _FIRST_EXIT_LABEL
    state_ids[inner_states] = len(exits) + np.arange(len(inner_states))
    table = np.stack([state_ids[sources], labels, state_ids[targets]], 1)
    return _Template(table[is_first, 1:].tolist(), table[is_inner], len(inner_states))


@lru_cache(maxsize=1024)
def _characters(ranges: Ranges) -> pynini.Fst:
    fst = pynini.Fst()
    fst.add_states(2)
    fst.set_start(0).set_final(1)
    for low, high in ranges:
        for first, last in _byte_ranges(low, high - 1):
            states = [0, *(fst.add_state() for _ in first[1:]), 1]
            for offset, (lowest, highest) in enumerate(zip(first, last, strict=True)):
                for byte in range(lowest, highest + 1):
                    fst.add_arc(states[offset], pynini.Arc(byte, byte, 0, states[offset + 1]))
    return fst.optimize()


def _byte_ranges(low: int, high: int) -> Iterator[tuple[bytes, bytes]]:
    """Splits a closed range of code points into products of ranges of bytes.

    A product is given by its first and last encodings. `C3 80` and `C5 BF` mean `[C3-C5][80-BF]`.
    """
    # A part must have one length, and must take the whole range of its later bytes.
    cuts = [limit for limit in (0x7F, 0x7FF, 0xFFFF) if low <= limit < high]
    for mask in (0x3F, 0xFFF, 0x3FFFF):
        if high > 0x7F and low | mask != high | mask:
            if low & mask:
                cuts.append(low | mask)
            if high & mask != mask:
                cuts.append((high & ~mask) - 1)
    if cuts:
        yield from _byte_ranges(low, cuts[0])
        yield from _byte_ranges(cuts[0] + 1, high)
    else:
        yield chr(low).encode(), chr(high).encode()
