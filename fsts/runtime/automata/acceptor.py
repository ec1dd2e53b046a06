"""A user's FST as an automaton, which is determinised only along the texts that a search reads.

That always ends, even where determinising all of the FST would not. A key is a weighted subset of
*items*. An item is the unread rest of an arc's spelling, and the arc's target: after `ca` on an arc
for `cat` to state 7, it is `(b"t", 7)`. Weights are pushed to the start, so a prefix scores as its
best completion, and no step after the first can gain.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np
import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.printable import printable_part
from wfstdec.fsts.build.printed_text import scaled, speller, tidied
from wfstdec.fsts.io.arrays import ArcArrays, Array, is_cyclic
from wfstdec.fsts.io.labels import Labels
from wfstdec.fsts.runtime.automata.base import SPACE, Automaton
from wfstdec.fsts.runtime.automata.listing import listed_texts
from wfstdec.fsts.runtime.automata.literals import Literals
from wfstdec.fsts.runtime.automata.subsets import add_epsilon_closure, follow

_Item = tuple[bytes, int]
_Arcs = dict[int, list[tuple[_Item, float]]]  # by their first byte
# Up to this many texts are scored one by one, and not searched.
MAX_LISTED_TEXTS = 256
# Pushed costs below this are rounding.
_ZERO_COST = 1e-4
# An FST is dense if it has more arcs than this, in all and for each state.
_DENSE_ARCS = 100_000
_DENSE_BRANCHING = 16
_EPSILON = -1  # stands for the first byte of a label that spells nothing


class _Subset:
    """Items, each with its cost above the best one's."""

    def __init__(self, costs: dict[_Item, float]) -> None:
        self.costs = costs
        self._hash = hash(frozenset(costs.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, _Subset) and self.costs == other.costs)

    @cached_property
    def at_states(self) -> list[tuple[int, float]]:
        """The state and the cost of each item that has read all of its arc."""
        return [(state, cost) for (rest, state), cost in self.costs.items() if not rest]

    @cached_property
    def within_labels(self) -> _Arcs:
        """The other items, each as an arc that reads its next byte."""
        arcs: _Arcs = {}
        for (rest, state), cost in self.costs.items():
            if rest:
                arcs.setdefault(rest[0], []).append(((rest[1:], state), cost))
        return arcs


class Acceptor(Automaton):
    """Reads the output side of `fst`. A text scores as its best path.

    With tidy labels, or symbols, a path's spaces are printed as a model's would be.
    Otherwise a path that could not be printed as it stands is left out.
    """

    prescribes_text = is_rescored = True

    def __init__(self, fst: pynini.Fst, labels: Labels, max_listed: int = MAX_LISTED_TEXTS) -> None:
        self._max_listed = max_listed
        self._labels = labels
        self._tidies = labels.tidy or labels.are_symbols
        fst, arrays, self._spellings = _printable_outputs(fst, labels, self._tidies)
        self._arrays = arrays

        sorted_labels = np.array(sorted(self._spellings))
        spellings = [self._spellings[label] for label in sorted_labels.tolist()]
        spelling_of_arc = np.searchsorted(sorted_labels, arrays.arcs["olabel"])
        sizes = np.array([len(text) for text in spellings], int)[spelling_of_arc]
        is_blank = np.array([not text.strip() for text in spellings], bool)[spelling_of_arc]
        # A text may end wherever the rest of a path prints nothing.
        prints_nothing = is_blank if self._tidies else sizes == 0
        end_costs = arrays.take(prints_nothing).costs_to_end()
        if end_costs is None:
            raise WfstdecError("a cycle of epsilons has a negative cost, so no path is the best")

        self._arcs: dict[int, _Arcs] = {}
        self._alphabet = frozenset(b"".join(spellings))
        self._has_epsilons = not sizes.all()
        self._has_words = all(_is_one_word(text) for text in spellings if text)
        self._is_cyclic = is_cyclic(fst)
        self._cached_move = lru_cache(maxsize=1024)(self._moved)
        self._literals = Literals(arrays, self._spellings, labels.are_symbols)
        self._is_pushed = self._push(end_costs)
        self._measure(sizes)
        # This has the byte of each arc, if each has exactly one and is printed as it stands.
        self.arc_bytes = None
        if not self._tidies and (sizes == 1).all():
            first_bytes = np.array([text[0] if text else 0 for text in spellings])
            self.arc_bytes = first_bytes[spelling_of_arc]
        self.start_key, score = self._closed({(b"", arrays.start): 0.0}, after_space=True)
        self.start_score += score

    def move(self, key: _Subset, byte: int) -> tuple[_Subset, float] | None:
        if byte not in self._alphabet:
            return None
        if byte != SPACE or SPACE in key.within_labels or not key.at_states:
            return self._moved(key, byte)
        # Every word that ends in the same states goes on alike, and there may be many next words.
        best = min(cost for _, cost in key.at_states)
        ended = _Subset({(b"", state): cost - best for state, cost in key.at_states})
        moved = self._cached_move(ended, byte)
        if moved is None:
            return None
        subset, score = moved
        return subset, score - best

    def _moved(self, key: _Subset, byte: int) -> tuple[_Subset, float] | None:
        origins = [(cost, self._arcs_of(state).get(byte, ())) for state, cost in key.at_states]
        costs = follow([*origins, (0.0, key.within_labels.get(byte, ()))])
        if not costs:
            return None
        subset, score = self._closed(costs, after_space=byte == SPACE)
        # Printed text has a word after every space.
        if byte == SPACE and self._tidies and self._first_bytes(subset) <= {SPACE}:
            return None
        return subset, score

    def final(self, key: _Subset) -> float:
        ends = (
            cost + self._end_costs[state]
            for (rest, state), cost in key.costs.items()
            if not rest.strip()
        )
        return -float(min(ends, default=math.inf))

    def distance(self, key: _Subset) -> float:
        if self.final(key) > -math.inf:
            return 0.0
        return float(min(len(rest) + self.bytes_to_end[state] for rest, state in key.costs))

    def remaining(self, key: _Subset) -> float:
        if not self.is_finite_language:
            return 0.0
        return float(max(len(rest) + self._most_bytes[state] for rest, state in key.costs))

    def to_reward(self, key: _Subset) -> float:
        if not self.has_rewards:
            return 0.0
        best_items = (item for item, cost in key.costs.items() if cost < _ZERO_COST)
        least = min(len(rest) + self.bytes_to_best_end[state] for rest, state in best_items)
        return max(float(least) - self.distance(key), 0.0)

    def advancing(self, key: _Subset) -> Collection[int]:
        def is_nearer(other: _Subset) -> bool:
            other_distance = self.distance(other)
            return other_distance < distance or other_distance + self.to_reward(other) < to_best

        distance = self.distance(key)
        to_best = distance + self.to_reward(key)
        if not to_best:
            return []
        moves = ((byte, self.move(key, byte)) for byte in self._first_bytes(key))
        return [byte for byte, moved in moves if moved and is_nearer(moved[0])]

    def texts(self) -> Collection[str] | None:
        return self._listed

    @cached_property
    def _listed(self) -> list[str] | None:
        if self._is_cyclic:
            return None
        return listed_texts(self._arrays, self._spellings, self._max_listed)

    def as_text(self, weight: float) -> pynini.Fst:
        """Its printed texts in pynini's bytes, with each cost times the weight."""
        if weight < 0 and any(self.byte_range):
            raise WfstdecError("an FST's costs cannot have a negative weight here")
        fst = scaled(self._arrays.fst(), weight)
        spelling = speller(fst, self._labels)
        if spelling is not None:
            fst = pynini.compose(fst, spelling)
        return (tidied(fst) if self._tidies else fst).project("output")

    @property
    def pushed(self) -> ArcArrays:
        """The FST with the costs that its moves have."""
        return self._arrays.changed(self._end_costs, cost=self._costs)

    def next_bytes(self, key: _Subset) -> Collection[int] | None:
        if any(self._literals.is_open[state] for state, _ in key.at_states):
            return None
        return self._first_bytes(key)

    def next_words(self, key: _Subset) -> Mapping[bytes, float] | None:
        if not (self._has_words and self._is_pushed):
            return None
        scores: dict[bytes, float] = {}
        for (word, _), cost in key.costs.items():
            if -cost > scores.get(word, -math.inf):
                scores[word] = -cost
        return scores

    def size(self, key: _Subset) -> int:
        return 1 + len(key.at_states)

    @property
    def characters(self) -> Collection[str]:
        return self._literals.characters

    @property
    def words(self) -> Collection[str] | None:
        return self._literals.words

    def _push(self, end_costs: Array) -> bool:
        """Pushes the weights to the start, and says whether it could: a negative cycle stops it."""
        arrays = self._arrays
        self._costs = arrays.arcs["cost"].astype(float)
        self._end_costs = end_costs
        if not (self._costs.any() or end_costs[end_costs < math.inf].any()):
            return True
        potentials = arrays.costs_to_end()
        if potentials is None:
            self.space_range = self.byte_range = -math.inf, math.inf
            return False
        reweighted = self._costs + potentials[arrays.arcs["target"]] - potentials[arrays.sources]
        self._costs = np.maximum(reweighted, 0)
        self._end_costs = np.maximum(end_costs - potentials, 0)
        self.start_score = -float(potentials[arrays.start])
        self.space_range = self.byte_range = -math.inf, 0.0
        return True

    def _measure(self, sizes: Array) -> None:
        """Finds each state's distances to an end in bytes, and what kind of language this is."""
        arrays = self._arrays
        self.bytes_to_end = self.bytes_to_best_end = _least_sums(arrays, sizes)
        self._most_bytes = self.bytes_to_end if self._is_cyclic else -_least_sums(arrays, -sizes)
        self.room = int(self._most_bytes[arrays.start])
        self.is_finite_language = self._is_lattice()
        self.is_dense = len(arrays.arcs) > max(_DENSE_ARCS, _DENSE_BRANCHING * len(arrays.finals))
        if self._is_pushed and any(self.byte_range) and not self.is_finite_language:
            self._find_offers(sizes)

    def _is_lattice(self) -> bool:
        """Whether the bytes that remain say where a text stands. In `[a-z ]{1,300}` they do not."""
        if self._is_cyclic or self._literals.is_open.any():
            return False
        shortest = self.bytes_to_end[self._arrays.start]
        return not self._literals.has_classes or self.room <= 2 * shortest

    def _find_offers(self, sizes: Array) -> None:
        """Finds the bytes to the best-scoring end, on whose path all pushed costs are 0."""
        is_free = self._costs < _ZERO_COST
        finals = np.where(self._end_costs < _ZERO_COST, 0, math.inf)
        least = _least_sums(self._arrays.changed(finals).take(is_free), sizes[is_free])
        self.bytes_to_best_end = np.where(least < math.inf, least, self.bytes_to_end)
        self.has_rewards = bool((self.bytes_to_best_end > self.bytes_to_end).any())

    def _arcs_of(self, state: int) -> _Arcs:
        if state in self._arcs:
            return self._arcs[state]
        span = self._arrays.span(state)
        table = self._arrays.arcs[span]
        columns = table["olabel"].tolist(), table["target"].tolist(), self._costs[span].tolist()
        arcs: _Arcs = {}
        for label, target, cost in zip(*columns, strict=True):
            text = self._spellings[label]
            first_byte = text[0] if text else _EPSILON
            arcs.setdefault(first_byte, []).append(((text[1:], target), cost))
        self._arcs[state] = arcs
        return arcs

    def _first_bytes(self, key: _Subset) -> set[int]:
        arcs_by_state = (self._arcs_of(state) for state, _ in key.at_states)
        return set(key.within_labels).union(*arcs_by_state) - {_EPSILON}

    def _closed(self, costs: dict[_Item, float], after_space: bool) -> tuple[_Subset, float]:
        """Adds all that is reached without printing, and takes out the best cost as a score."""
        # Of spaces in a row, only the first is printed.
        if after_space and self._tidies:
            add_epsilon_closure(costs, self._epsilon_and_space_arcs)
        elif self._has_epsilons:
            add_epsilon_closure(costs, self._epsilon_arcs)
        best = min(costs.values())
        if best:
            costs = {item: cost - best for item, cost in costs.items()}
        return _Subset(costs), -best

    def _epsilon_arcs(self, item: _Item) -> Sequence[tuple[_Item, float]]:
        rest, state = item
        return () if rest else self._arcs_of(state).get(_EPSILON, ())

    def _epsilon_and_space_arcs(self, item: _Item) -> Sequence[tuple[_Item, float]]:
        rest, state = item
        if rest:
            return [((rest[1:], state), 0.0)] if rest[0] == SPACE else ()
        arcs = self._arcs_of(state)
        return [*arcs.get(_EPSILON, ()), *arcs.get(SPACE, ())]


def _printable_outputs(
    fst: pynini.Fst, labels: Labels, tidies: bool
) -> tuple[pynini.Fst, ArcArrays, dict[int, bytes]]:
    """Returns an acceptor of the outputs that can be printed, its arrays, and its spellings."""
    fst = pynini.project(fst, "output").connect()
    if not fst.num_states():
        raise WfstdecError("the FST is empty: no path leads from its start to a final state")
    arrays = ArcArrays.of(fst)
    spellings = labels.spellings(arrays.distinct_labels("olabel"))
    printable = fst if tidies else printable_part(fst, spellings)
    if printable is not fst:
        arrays = ArcArrays.of(printable)
    return printable, arrays, spellings


def _least_sums(arrays: ArcArrays, sizes: Array) -> Array:
    """The least sum of the arcs' sizes from each state to a final one."""
    finals = np.where(arrays.finals < math.inf, 0, math.inf)
    sums = arrays.changed(finals, cost=sizes).costs_to_end()
    assert sums is not None
    return sums


def _is_one_word(spelling: bytes) -> bool:
    return spelling.startswith(b" ") and b" " not in spelling[1:]
