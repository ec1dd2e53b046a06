"""Finds what an acceptor names one by one, as opposed to classes such as "any letter".

Only named text is worth a stand-in token, where a model cannot spell it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from wfstdec.fsts.io.arrays import ArcArrays, Array
from wfstdec.text.utf8 import CONTINUATION_BYTES

# This many characters between the same two states at the same cost are a class.
_MIN_CLASS_SIZE = 8
# A class of this size makes its source state *open*: it is taken to allow most bytes.
_MIN_OPEN_CLASS_SIZE = 48
# A character has at most three continuation bytes, and there may be epsilons among them.
_MAX_ARCS_IN_CHARACTER = 8
# Listing the words gives up after this many steps. Copying a few bytes counts as one.
_MAX_STEPS = 300_000
_BYTES_PER_STEP = 8
# These are grouped by their target state and cost. A list is cut once it makes a class.
_Endings = dict[tuple[int, float], list[bytes]]


class Literals:
    def __init__(
        self, arrays: ArcArrays, spellings: Mapping[int, bytes], are_symbols: bool
    ) -> None:
        self._arrays = arrays
        self._spellings = spellings
        self._class_sizes = np.ones(len(arrays.arcs), int) if are_symbols else _class_sizes(arrays)
        self._endings_by_state: dict[int, _Endings] = {}
        self.has_classes = bool((self._class_sizes >= _MIN_CLASS_SIZE).any())
        self.is_open = np.zeros(len(arrays.finals), bool)
        self.is_open[arrays.sources[self._class_sizes >= _MIN_OPEN_CLASS_SIZE]] = True

    @cached_property
    def characters(self) -> set[str]:
        labels = self._arrays.arcs["olabel"]
        named_labels = np.unique(labels[self._class_sizes < _MIN_CLASS_SIZE]).tolist()
        texts = {self._spellings[label] for label in named_labels}
        # In an FST of bytes, a character beyond ASCII is spread over several arcs.
        lead_labels = [
            label for label, text in self._spellings.items() if len(text) == 1 and text[0] >= 0xC0
        ]
        for state in np.unique(self._arrays.sources[np.isin(labels, lead_labels)]).tolist():
            for group in self._endings(state, starts_character=True).values():
                if len(group) < _MIN_CLASS_SIZE:
                    texts.update(group)
        return set("".join(text.decode(errors="ignore") for text in texts)) - {" "}

    @cached_property
    def words(self) -> set[str] | None:
        """The words of all its texts, or None if they are too many to list."""
        spellings = [text for text in self._spellings.values() if text]
        words: set[bytes] | None
        if all(text.startswith(b" ") for text in spellings):
            words = set(b"".join(spellings).split())
        else:
            words = None if self.is_open.any() else self._words_on_paths()
        if words is None:
            return None
        return {word.decode(errors="replace") for word in words if word}

    def _words_on_paths(self) -> set[bytes] | None:
        """Searches depth first over pairs of a state and the start of a word."""
        words = set()
        stack = [(self._arrays.start, b"")]
        seen = set(stack)
        steps = 0
        while stack:
            state, prefix = stack.pop()
            if self._arrays.finals[state] < np.inf:
                words.add(prefix)
            for text, target, _ in self._arcs(state):
                steps += 1 + len(prefix) // _BYTES_PER_STEP
                if steps > _MAX_STEPS:
                    return None
                *whole_words, rest = (prefix + text).split(b" ")
                words.update(whole_words)
                if (target, rest) not in seen:
                    seen.add((target, rest))
                    stack.append((target, rest))
        return words

    def _endings(self, state: int, starts_character: bool, depth: int = 0) -> _Endings:
        """Lists the strings of bytes that lead from this state to the end of a character."""
        if not starts_character and state in self._endings_by_state:
            return self._endings_by_state[state]
        endings: _Endings = defaultdict(list)
        for text, target, cost in self._arcs(state):
            # A character starts with no continuation byte, and goes on with nothing else.
            if text and (text[0] in CONTINUATION_BYTES) == starts_character:
                continue
            may_go_on = not starts_character or (len(text) == 1 and text[0] >= 0x80)
            tails: _Endings = {}
            if may_go_on and depth < _MAX_ARCS_IN_CHARACTER:
                tails = self._endings(target, starts_character=False, depth=depth + 1)
            if text and not tails:
                tails = {(target, 0.0): [b""]}
            for (end, tail_cost), tail_group in tails.items():
                group = endings[end, cost + tail_cost]
                group += [text + tail for tail in tail_group[: _MIN_CLASS_SIZE - len(group)]]
        if not starts_character:
            self._endings_by_state[state] = endings
        return endings

    def _arcs(self, state: int) -> Iterator[tuple[bytes, int, float]]:
        arcs = self._arrays.arcs[self._arrays.span(state)].tolist()
        return ((self._spellings[label], target, cost) for _, label, cost, target in arcs)


def _class_sizes(arrays: ArcArrays) -> Array:
    """Counts, for each arc, the arcs that have its source, target and cost."""
    columns = np.stack([arrays.arcs["cost"].view("i4"), arrays.arcs["target"], arrays.sources])
    order = np.lexsort(columns)
    classes = np.cumsum(np.diff(columns[:, order], prepend=-1).any(0))
    sizes = np.empty(len(order), int)
    sizes[order] = np.bincount(classes)[classes]
    return sizes
