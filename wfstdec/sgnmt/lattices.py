"""`fst` and `nfst`: a lattice whose paths are BOS, tokens and EOS, read on its output side."""

import math
from collections import deque
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import ArcArrays, Array
from wfstdec.fsts.io.files import read_fst
from wfstdec.sgnmt.automata import Lister, Listing, Loader
from wfstdec.sgnmt.flags import MAX_ID, Flags
from wfstdec.sgnmt.ids import per_sentence, required_path

# The lattice's states that a prefix reaches, each with the score that it has still to be paid.
_Items = tuple[tuple[int, float], ...]
_EPSILON = 0
_LEAST_GAIN = 1e-6


def lattices(flags: Flags, kind: str) -> Loader:
    required_path(flags, "fst_path", kind)
    return per_sentence(flags.fst_path, lambda path: _Lattice(path, flags, kind))


def read_id_fst(path: Path) -> ArcArrays:
    arrays = ArcArrays.of(read_fst(path))
    if arrays.start < 0 or not len(arrays.arcs):
        raise WfstdecError(f"{path}: the FST is empty")
    return arrays


def require_small_labels(labels: Array, path: Path) -> None:
    if (highest := labels.max()) > MAX_ID:
        raise WfstdecError(f"{path}: the label {highest} is above the highest id allowed, {MAX_ID}")


class _Lattice(Lister):
    """Both kinds follow epsilons and take the best of several paths.

    `fst` alone has UNK as a wildcard, and puts off the cost of BOS until EOS.
    """

    def __init__(self, path: Path, flags: Flags, kind: str) -> None:
        arrays = read_id_fst(path)
        labels = arrays.arcs["olabel"]
        require_small_labels(labels, path)
        sign = (1 if flags.fst_to_log else -1) * flags.use_fst_weights
        arrays = arrays.changed(ilabel=labels, cost=sign * arrays.arcs["cost"])
        try:
            arrays.require_no_negative_epsilon_cycle()
        except WfstdecError as error:
            raise WfstdecError(f"{path}: {error}") from None
        arrays = replace(arrays, arcs=arrays.arcs[np.lexsort((labels, arrays.sources))])
        self._arrays = arrays
        self._bounds, self._targets = arrays.bounds, arrays.arcs["target"]
        self._labels = arrays.arcs["olabel"].astype(np.int64)
        self._scores = -arrays.arcs["cost"].astype(float)
        self._has_epsilons = bool((labels == _EPSILON).any())
        self._reserved, self._normalises = flags.reserved, flags.normalize_fst_weights
        self._has_wildcard = kind == "fst"
        self._listings = lru_cache(2**10)(self._listing)

        if not (reached := self._over_bos(arrays.start)):
            raise WfstdecError(f"{path}: no path starts with BOS, which is id {flags.reserved.bos}")
        best = max(reached.values())
        unpaid = 0.0 if flags.fst_skip_bos_weight else best
        self._at_eos = unpaid if kind == "fst" else 0.0
        self.start = self._items(reached, best - (unpaid - self._at_eos))
        self.ids = np.unique(self._labels[self._labels != _EPSILON])
        self.step_range = self._range(arrays.sources, unpaid)

    def after(self, state: _Items, token: int) -> _Items:
        reached = self._follow(dict(state), token) if token != _EPSILON else {}
        if not reached and self._has_wildcard:
            reached = self._follow(dict(state), self._reserved.unk)
        return self._items(reached, max(reached.values(), default=0.0))

    def listing(self, state: _Items) -> Listing:
        return self._listings(state)

    def best_rest(self, state: _Items) -> float | None:
        if self._normalises or (costs := self._costs_to_end) is None:
            return None
        best = max((owed - costs[node] for node, owed in state), default=FORBIDDEN)
        # The cost of BOS is not paid where the wildcard stands for EOS.
        return best + (max(self._at_eos, 0) if self._reserved.unk in self.ids else self._at_eos)

    @cached_property
    def _costs_to_end(self) -> Array | None:
        _, eos, unk = self._reserved
        ending = (self._labels == eos) | ((self._labels == unk) & self._has_wildcard)
        finals = np.full_like(self._arrays.finals, np.inf)
        finals[self._targets[ending]] = 0
        return self._arrays.changed(finals).costs_to_end()

    def _listing(self, state: _Items) -> Listing:
        if not state:
            return Listing.of({})
        spans = [(self._arcs(node), owed) for node, owed in state]
        labels = np.concatenate([self._labels[arcs] for arcs, _ in spans])
        offers = np.concatenate([self._scores[arcs] + owed for arcs, owed in spans])
        ids, groups = np.unique(labels[labels != _EPSILON], return_inverse=True)
        scores = np.full(len(ids), FORBIDDEN)
        np.maximum.at(scores, groups, offers[labels != _EPSILON])
        scores[ids == self._reserved.eos] += self._at_eos
        if self._normalises:
            scores -= np.logaddexp.reduce(scores)
        wildcard = scores[(ids == self._reserved.unk) & self._has_wildcard]
        return Listing(ids, scores, float(wildcard.max(initial=FORBIDDEN)))

    def _over_bos(self, start: int) -> dict[int, float]:
        if self._reserved.bos != _EPSILON:
            return self._follow(self._closed({start: 0.0}), self._reserved.bos)
        # With fairseq's ids, only its place tells BOS from an epsilon.
        if self._labels[self._arcs(start)].any():
            return {start: 0.0}
        return self._follow({start: 0.0}, _EPSILON)

    def _arcs(self, node: int) -> slice:
        return slice(*self._bounds[node : node + 2])

    def _follow(self, origins: dict[int, float], label: int) -> dict[int, float]:
        reached: dict[int, float] = {}
        for node, owed in origins.items():
            arcs = self._arcs(node)
            for arc in range(*(arcs.start + self._labels[arcs].searchsorted([label, label + 1]))):
                target, score = int(self._targets[arc]), owed + float(self._scores[arc])
                reached[target] = max(score, reached.get(target, FORBIDDEN))
        return reached

    def _closed(self, reached: dict[int, float]) -> dict[int, float]:
        waiting = deque(reached if self._has_epsilons else ())
        while waiting:
            node = waiting.popleft()
            for target, score in self._follow({node: reached[node]}, _EPSILON).items():
                if score > reached.get(target, FORBIDDEN) + _LEAST_GAIN:
                    reached[target] = score
                    waiting.append(target)
        return reached

    def _items(self, reached: dict[int, float], paid: float) -> _Items:
        closed = self._closed(reached)
        return tuple(sorted((node, round(score - paid, 9)) for node, score in closed.items()))

    def _range(self, sources: Array, unpaid: float) -> tuple[float, float]:
        if self._normalises:
            return -math.inf, 0.0
        is_silent = self._labels == _EPSILON
        scores = self._scores[~is_silent & (self._labels != self._reserved.bos)]
        highest = scores.max(initial=0) + self._scores[is_silent].clip(min=0).sum()
        # Only where a prefix has several paths can a score be put off to a later step.
        has_twins = ((np.diff(sources) == 0) & (np.diff(self._labels) == 0)).any()
        puts_off = (has_twins or self._has_epsilons) and self._scores.any()
        lowest = -math.inf if puts_off else scores.min(initial=0)
        return float(lowest + min(unpaid, 0)), float(highest + max(unpaid, 0))
