"""Finds what an acceptor names one by one, as opposed to classes such as "any letter".

Only named text is worth a stand-in token, where a model cannot spell it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from wfstdec.fsts.io.arrays import ArcArrays, Array

# So many characters between the same two states at the same cost are a class.
_CLASS = 8
# And so many make a state open.
_WIDE_CLASS = 48
_MAX_STEPS = 300_000
_Ends = dict[tuple[int, float], list[bytes]]  # by state and cost, and no more than make a class


class Literals:
    def __init__(self, arrays: ArcArrays, spellings: Mapping[int, bytes], symbols: bool) -> None:
        self._arrays, self._spellings = arrays, spellings
        self._bundles = np.ones(len(arrays.arcs), int) if symbols else _bundle_sizes(arrays)
        self._tails: dict[int, _Ends] = {}
        self.has_classes = bool((self._bundles >= _CLASS).any())
        self.is_open = np.zeros(len(arrays.finals), bool)
        self.is_open[arrays.sources[self._bundles >= _WIDE_CLASS]] = True

    @cached_property
    def characters(self) -> set[str]:
        labels = self._arrays.arcs["olabel"]
        texts = {self._spellings[n] for n in np.unique(labels[self._bundles < _CLASS]).tolist()}
        leads = [n for n, own in self._spellings.items() if len(own) == 1 and own[0] >= 0xC0]
        for state in np.unique(self._arrays.sources[np.isin(labels, leads)]).tolist():
            for found in self._ends(state, starts_character=True).values():
                texts.update(found if len(found) < _CLASS else ())
        return {character for text in texts for character in text.decode(errors="ignore")} - {" "}

    @cached_property
    def words(self) -> set[str] | None:
        spellings = [own for own in self._spellings.values() if own]
        if all(own.startswith(b" ") for own in spellings):
            return {word.decode(errors="replace") for own in spellings for word in own.split()}
        if self.is_open.any():
            return None
        words, waiting = set(), [(self._arrays.start, b"")]
        seen, steps = set(waiting), 0
        while waiting:
            state, begun = waiting.pop()
            words.add(begun if self._arrays.finals[state] < np.inf else b"")
            for text, target, _ in self._arcs(state):
                if (steps := steps + 1 + len(begun) // _CLASS) > _MAX_STEPS:
                    return None
                *whole, rest = (begun + text).split(b" ")
                words.update(whole)
                if (target, rest) not in seen:
                    seen.add((target, rest))
                    waiting.append((target, rest))
        return {word.decode(errors="replace") for word in words if word}

    def _ends(self, state: int, starts_character: bool, depth: int = 0) -> _Ends:
        """The bytes from here to the end of a character."""
        if not starts_character and state in self._tails:
            return self._tails[state]
        ends: _Ends = defaultdict(list)
        for text, target, cost in self._arcs(state):
            if text and (0x80 <= text[0] < 0xC0) == starts_character:
                continue
            tails: _Ends = {}
            if depth < _CLASS and ((len(text) == 1 and text[0] >= 0x80) or not starts_character):
                tails = self._ends(target, starts_character=False, depth=depth + 1)
            for (end, more), found in (tails or ({(target, 0.0): [b""]} if text else {})).items():
                own = ends[end, cost + more]
                own += [text + tail for tail in found[: _CLASS - len(own)]]
        if not starts_character:
            self._tails[state] = ends
        return ends

    def _arcs(self, state: int) -> Iterator[tuple[bytes, int, float]]:
        own = self._arrays.arcs[slice(*self._arrays.bounds[state : state + 2])]
        return ((self._spellings[label], target, cost) for _, label, cost, target in own.tolist())


def _bundle_sizes(arrays: ArcArrays) -> Array:
    """For each arc, how many have its source, target and cost."""
    columns = np.stack([arrays.arcs["cost"].view("i4"), arrays.arcs["target"], arrays.sources])
    order = np.lexsort(columns)
    bundles = np.cumsum(np.diff(columns[:, order], prepend=-1).any(0))
    sizes = np.empty(len(order), int)
    sizes[order] = np.bincount(bundles)[bundles]
    return sizes
