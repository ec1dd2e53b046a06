"""An n-gram model as an FST with failure arcs, in arrays. Weights are natural log probabilities.

The n-grams form a trie. Node 0 is the empty history, the other nodes follow by order, and arc i
of the trie leads to node i + 1. The nodes below the highest order are the FST's states.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from wfstdec.fsts.io.arpa import Arpa, NGrams, read_arpa
from wfstdec.fsts.io.arrays import Array
from wfstdec.fsts.io.parsing import line_error

# Failure arcs are found for this many nodes at a time, to bound the memory of the work.
_BATCH_SIZE = 1 << 18


@dataclass(frozen=True)
class BackoffFst:
    """A state's failure arc is taken only for a word that it has no arc for.

    State 0 has an arc for every word, whose index is its label.
    """

    ids: dict[bytes, int]
    bounds: Array  # state s has the arcs from `bounds[s]` up to `bounds[s + 1]`
    labels: Array  # ascending within a state
    scores: Array
    targets: Array
    failures: Array  # the target of each state's failure arc
    backoffs: Array  # the score of that arc
    highest_score: float  # no word scores more than this, in any state

    def step(self, state: int, label: int) -> tuple[int, float]:
        """The state after a word, and its score."""
        labels = self.labels.data
        total = 0.0
        while state:
            end = self.bounds.item(state + 1)
            arc = bisect_left(labels, label, self.bounds.item(state), end)
            if arc < end and labels[arc] == label:
                return self.targets.item(arc), total + self.scores.item(arc)
            total += self.backoffs.item(state)
            state = self.failures.item(state)
        return self.targets.item(label), total + self.scores.item(label)


def read_backoff_fst(path: Path) -> BackoffFst:
    return _Trie(read_arpa(path), path).fst()


class _Trie:
    """An arc's key is its source times the number of words, plus its label. Keys ascend."""

    def __init__(self, arpa: Arpa, path: Path) -> None:
        self._ids = arpa.ids
        self._num_words = max(arpa.ids.values()) + 1
        self._path = path
        self._first_nodes = [1]  # those of each order, and then the number of nodes
        # For each order still to add, the node that each n-gram's words so far lead to.
        prefixes = [np.zeros(len(ngrams.words), np.int32) for ngrams in arpa.orders]
        levels = []
        while arpa.orders:
            levels.append(self._level(arpa.orders, prefixes))
            del arpa.orders[0], prefixes[0]
        keys, scores, backoffs = zip(*levels, strict=True)
        self._keys = np.concatenate(keys)
        self._scores = np.concatenate(scores)
        self._backoffs = np.concatenate([np.zeros(1, np.float32), *backoffs[:-1]])
        self._failures = np.zeros(len(self._keys) + 1, np.int32)

    def fst(self) -> BackoffFst:
        states = len(self._backoffs)
        bounds = np.searchsorted(self._keys, np.arange(states + 1) * self._num_words).astype(
            np.int32
        )
        # A history that has no arcs and no back-off scores as its suffix does, so arcs skip it.
        is_needed = np.zeros(len(self._failures), bool)
        is_needed[:states] = (np.diff(bounds) > 0) | (self._backoffs != 0)
        targets = np.arange(len(self._failures), dtype=np.int32)
        for first, end in pairwise(self._first_nodes):
            for start in range(first, end, _BATCH_SIZE):
                nodes = np.arange(start, min(start + _BATCH_SIZE, end))
                if first > 1:
                    self._add_failure_arcs(nodes)
                targets[nodes] = np.where(is_needed[nodes], nodes, targets[self._failures[nodes]])
        return BackoffFst(
            ids=self._ids,
            bounds=bounds,
            labels=(self._keys % self._num_words).astype(np.int32),
            scores=self._scores,
            targets=targets[1:],
            failures=targets[self._failures[:states]],
            backoffs=self._backoffs,
            highest_score=self._highest_score(bounds),
        )

    def _level(self, orders: list[NGrams], prefixes: list[Array]) -> tuple[Array, Array, Array]:
        """Returns the keys, scores and back-offs of the first of `orders`.

        It also advances the other orders' `prefixes` by one word.
        """
        ngrams = orders[0]
        column = ngrams.words.shape[1] - 1

        def keys_of(index: int) -> Array:
            return (
                prefixes[index].astype(np.int64) * self._num_words + orders[index].words[:, column]
            )

        listed = keys_of(0)
        ranking = listed.argsort(stable=True)
        listed = listed[ranking]
        repeats = ranking[1:][listed[1:] == listed[:-1]]
        if len(repeats):
            raise line_error(self._path, ngrams.lines[repeats].min(), "this n-gram is listed twice")

        # A pruned model may lack the context of a longer n-gram, which still needs a node.
        contexts = [np.unique(keys_of(n), return_inverse=True) for n in range(1, len(orders))]
        missing = [needed[~_search(listed, needed)[1]] for needed, _ in contexts]
        added = np.unique(np.concatenate([listed[:0], *missing]))
        positions = np.searchsorted(listed, added)
        keys = np.insert(listed, positions, added)
        for index, (needed, inverse) in enumerate(contexts, 1):
            nodes = self._first_nodes[-1] + np.searchsorted(keys, needed)
            prefixes[index] = nodes.astype(np.int32)[inverse]
        self._first_nodes.append(self._first_nodes[-1] + len(keys))
        # An added node's score is NaN until its failure arc is known.
        scores = np.insert(ngrams.log_probs[ranking] * math.log(10), positions, np.nan)
        backoffs = np.insert(ngrams.backoffs[ranking] * math.log(10), positions, 0)
        return keys, scores, backoffs

    def _add_failure_arcs(self, nodes: Array) -> None:
        """Finds each node's longest suffix in the trie, and scores the nodes that were added."""
        states, labels = np.divmod(self._keys[nodes - 1], self._num_words)
        backoff_sums = np.zeros(len(nodes))
        while len(nodes):
            backoff_sums += self._backoffs[states]
            states = self._failures[states].astype(np.int64)
            arcs, is_found = _search(self._keys, states * self._num_words + labels)
            self._failures[nodes[is_found]] = arcs[is_found] + 1
            is_added = is_found & np.isnan(self._scores[nodes - 1])
            self._scores[nodes[is_added] - 1] = (
                backoff_sums[is_added] + self._scores[arcs[is_added]]
            )
            nodes = nodes[~is_found]
            states = states[~is_found]
            labels = labels[~is_found]
            backoff_sums = backoff_sums[~is_found]

    def _highest_score(self, bounds: Array) -> float:
        """An upper bound on any word's score, which can be above 0 only if a back-off is."""
        has_arcs = np.diff(bounds) > 0
        best = np.full(len(has_arcs), -np.inf, np.float32)
        best[has_arcs] = np.maximum.reduceat(self._scores, bounds[:-1][has_arcs])
        for first, end in pairwise(self._first_nodes[:-1]):
            backed_off = self._backoffs[first:end] + best[self._failures[first:end]]
            best[first:end] = np.maximum(best[first:end], backed_off)
        return float(best.max())


def _search(keys: Array, wanted: Array) -> tuple[Array, Array]:
    """Where each wanted key is among the sorted `keys`, and whether it is there."""
    # A search in ascending order stays in the processor's cache.
    ranking = wanted.argsort()
    positions = np.empty(len(wanted), np.int64)
    positions[ranking] = np.searchsorted(keys, wanted[ranking])
    is_found = positions < len(keys)
    is_found[is_found] = keys[positions[is_found]] == wanted[is_found]
    return positions, is_found
