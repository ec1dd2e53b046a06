"""`fst` and `nfst`: a lattice whose paths are BOS, tokens and EOS, read on its output side."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from wfstdec.core.protocol import FORBIDDEN
from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.arrays import ArcArrays, Array
from wfstdec.fsts.io.files import read_fst
from wfstdec.fsts.runtime.automata.subsets import add_epsilon_closure, follow
from wfstdec.sgnmt.automata import Loader, Posterior, SparseAutomaton
from wfstdec.sgnmt.flags import MAX_ID, Flags
from wfstdec.sgnmt.ids import per_sentence, required_value

# A state of the determinised lattice: the nodes that a prefix reaches, and their residual costs.
_Subset = tuple[tuple[int, float], ...]
_EPSILON = 0


def lattices(flags: Flags, kind: str) -> Loader:
    pattern = required_value(flags, "fst_path", kind)
    return per_sentence(pattern, lambda path: _Lattice(path, flags, kind))


def read_id_fst(path: Path) -> ArcArrays:
    arrays = ArcArrays.of(read_fst(path))
    if arrays.start < 0 or not len(arrays.arcs):
        raise WfstdecError(f"{path}: the FST is empty")
    return arrays


def require_small_labels(labels: Array, path: Path) -> None:
    highest = labels.max()
    if highest > MAX_ID:
        raise WfstdecError(f"{path}: the label {highest} is above the highest id allowed, {MAX_ID}")


def _read_lattice(path: Path, flags: Flags) -> ArcArrays:
    """Returns the acceptor of the output side, with each state's arcs sorted by label."""
    arrays = read_id_fst(path)
    labels = arrays.arcs["olabel"]
    require_small_labels(labels, path)
    sign = 1 if flags.fst_to_log else -1
    scale = sign if flags.use_fst_weights else 0
    arrays = arrays.changed(ilabel=labels, cost=scale * arrays.arcs["cost"])
    try:
        arrays.require_no_negative_epsilon_cycle()
    except WfstdecError as error:
        raise WfstdecError(f"{path}: {error}") from None
    return replace(arrays, arcs=arrays.arcs[np.lexsort((labels, arrays.sources))])


class _Lattice(SparseAutomaton):
    """Both kinds follow epsilons and take the best of several paths.

    The lattice's states are called nodes here, since a state of this automaton is a subset of them.

    `fst` alone has UNK as a wildcard, and puts off the cost of BOS until EOS. Weights are not
    pushed, since SGNMT's beam and its score for each token depend on where they stand.
    """

    def __init__(self, path: Path, flags: Flags, kind: str) -> None:
        self._arrays = _read_lattice(path, flags)
        self._targets = self._arrays.arcs["target"]
        self._labels = self._arrays.arcs["olabel"].astype(np.int64)
        self._costs = self._arrays.arcs["cost"].astype(float)
        self._has_epsilons = bool((self._labels == _EPSILON).any())
        self._has_wildcard = kind == "fst"
        self._reserved = flags.reserved
        self._normalises = flags.normalize_fst_weights
        self._cached_posterior = lru_cache(2**10)(self._posterior)

        after_bos = self._after_bos()
        if not after_bos:
            raise WfstdecError(f"{path}: no path starts with BOS, which is id {flags.reserved.bos}")
        bos_cost = min(after_bos.values())
        charged = 0.0 if flags.fst_skip_bos_weight else bos_cost
        self._cost_at_eos = charged if kind == "fst" else 0.0
        cost_at_first_token = charged - self._cost_at_eos
        self.start = self._subset(after_bos, paid=bos_cost - cost_at_first_token)
        self.ids = np.unique(self._labels[self._labels != _EPSILON])
        self.step_range = self._step_range(bos_score=-charged)

    def next_state(self, state: _Subset, token: int) -> _Subset:
        reached = self._follow(dict(state), token) if token != _EPSILON else {}
        if not reached and self._has_wildcard:
            reached = self._follow(dict(state), self._reserved.unk)
        return self._subset(reached, paid=min(reached.values(), default=0.0))

    def posterior(self, state: _Subset) -> Posterior:
        return self._cached_posterior(state)

    def future_bound(self, state: _Subset) -> float | None:
        if self._normalises or self._costs_to_end is None:
            return None
        costs = (residual + self._costs_to_end[node] for node, residual in state)
        cost_at_eos = self._cost_at_eos
        # The cost of BOS is not paid where the wildcard stands for EOS.
        if self._reserved.unk in self.ids:
            cost_at_eos = min(cost_at_eos, 0)
        return -float(min(costs, default=math.inf)) - cost_at_eos

    @cached_property
    def _costs_to_end(self) -> Array | None:
        """Returns each state's shortest distance to EOS, or None if there is a negative cycle."""
        is_ending = self._labels == self._reserved.eos
        if self._has_wildcard:
            is_ending |= self._labels == self._reserved.unk
        finals = np.full_like(self._arrays.finals, np.inf)
        finals[self._targets[is_ending]] = 0
        return self._arrays.changed(finals).costs_to_end()

    def _posterior(self, state: _Subset) -> Posterior:
        if not state:
            return Posterior.of({})
        spans = [(self._span(node), residual) for node, residual in state]
        labels = np.concatenate([self._labels[span] for span, _ in spans])
        costs = np.concatenate([self._costs[span] + residual for span, residual in spans])
        is_token = labels != _EPSILON
        ids, groups = np.unique(labels[is_token], return_inverse=True)
        scores = np.full(len(ids), FORBIDDEN)
        # Negating would turn a cost of zero into -0.0, which prints with its sign.
        np.maximum.at(scores, groups, 0.0 - costs[is_token])
        scores[ids == self._reserved.eos] -= self._cost_at_eos
        if self._normalises:
            scores -= np.logaddexp.reduce(scores)
        wildcard = scores[(ids == self._reserved.unk) & self._has_wildcard]
        return Posterior(ids, scores, float(wildcard.max(initial=FORBIDDEN)))

    def _after_bos(self) -> dict[int, float]:
        origins = {self._arrays.start: 0.0}
        if self._reserved.bos != _EPSILON:
            self._close(origins)
            return self._follow(origins, self._reserved.bos)
        # With fairseq's ids, only its position tells BOS from an epsilon.
        if self._labels[self._span(self._arrays.start)].any():
            return origins
        return self._follow(origins, _EPSILON)

    def _span(self, node: int) -> slice:
        """Returns the slice of the arrays that holds a state's arcs."""
        return slice(*self._arrays.bounds[node : node + 2])

    def _arcs(self, node: int, label: int) -> Iterable[tuple[int, float]]:
        span = self._span(node)
        first, end = span.start + self._labels[span].searchsorted([label, label + 1])
        return zip(self._targets[first:end].tolist(), self._costs[first:end].tolist(), strict=True)

    def _follow(self, origins: dict[int, float], label: int) -> dict[int, float]:
        return follow((cost, self._arcs(node, label)) for node, cost in origins.items())

    def _close(self, costs: dict[int, float]) -> None:
        if self._has_epsilons:
            add_epsilon_closure(costs, lambda node: self._arcs(node, _EPSILON))

    def _subset(self, costs: dict[int, float], paid: float) -> _Subset:
        """Closes the states under epsilon, and keeps each one's cost less what has been paid.

        Rounding lets subsets be equal that were reached by different sums.
        """
        self._close(costs)
        return tuple(sorted((node, round(cost - paid, 9)) for node, cost in costs.items()))

    def _step_range(self, bos_score: float) -> tuple[float, float]:
        if self._normalises:
            return -math.inf, 0.0
        is_epsilon = self._labels == _EPSILON
        token_scores = -self._costs[~is_epsilon & (self._labels != self._reserved.bos)]
        epsilon_gains = -self._costs[is_epsilon].clip(max=0).sum()
        highest = token_scores.max(initial=0) + epsilon_gains
        lowest = token_scores.min(initial=0)
        # Only where a prefix has several paths can a cost be put off to a later step.
        repeats_label = (np.diff(self._arrays.sources) == 0) & (np.diff(self._labels) == 0)
        if (repeats_label.any() or self._has_epsilons) and self._costs.any():
            lowest = -math.inf
        return float(lowest + min(bos_score, 0)), float(highest + max(bos_score, 0))
