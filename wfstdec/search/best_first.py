"""SGNMT's exact searches, which unlike `exact` allow steps that score above zero.

They are exact over the scores that the predictors give. An inner beam may itself be inexact.
Shapes: N prefixes, V tokens.
"""

import heapq
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.protocol import FORBIDDEN, Source
from wfstdec.core.tensors import where
from wfstdec.search.beam import Finished
from wfstdec.search.candidates import add_costly_scores
from wfstdec.search.token_rules import TokenRules

_FIRST_CHILDREN = 8
_RETAIN_EVERY = 64
_NO_TOKEN = -1


class Found(NamedTuple):
    finished: list[Finished]  # best first
    proven: bool  # false if the budget ran out


class Outlook(NamedTuple):
    """A closer bound on what is to come than the ensemble's `step_range` gives."""

    best_rest: Callable[[Tensor], Tensor]  # the most that some members add after each state
    highest_step: float  # of the other members


class _Node(NamedTuple):
    """The prefix is `state` and then `token`, if there is one."""

    state: int
    token: int
    total: float
    length: int  # tokens that spell text
    run: int  # non-terminals since the last of those
    phase: int  # of the token rules
    # Children enter the queue a few at a time, or a large vocabulary would fill the memory.
    queued: tuple[int, ...] = ()


@dataclass(frozen=True)
class BestFirstSearch:
    rules: TokenRules
    nbest: int | None = 1  # None lists every output
    length_penalty: float = 0.0
    max_nodes: int = 100_000  # prefixes expanded for one sentence
    nodes_per_call: int = 32
    outlook: Outlook | None = None

    def run(
        self,
        scorer: EnsembleScorer,
        sources: Sequence[Source],
        floors: Sequence[float] | None = None,
    ) -> list[Found]:
        """The best outputs of each sentence, among those that score above its floor."""
        floors = floors or [FORBIDDEN] * len(sources)
        return [
            _Sentence(self, scorer, source, floor).search(root)
            for root, source, floor in zip(scorer.roots.tolist(), sources, floors, strict=True)
        ]


class _Sentence:
    def __init__(
        self, search: BestFirstSearch, scorer: EnsembleScorer, source: Source, floor: float
    ) -> None:
        self._search, self._scorer, self._source = search, scorer, source
        self._floor = floor  # what an output must beat
        self._pool: list[Finished] = []  # a heap, with the worst on top
        self._queue: list[tuple[float, int, int, _Node]] = []
        self._arrivals = itertools.count()
        run = source.max_nonterminals if len(search.rules.nonterminals) else 0
        self._steps_per_token = 1 + run
        # The most that can be gained with each token of text, or with the end of sentence.
        self._gain = max(scorer.ensemble.step_range[1], 0) * self._steps_per_token

    def search(self, root: int) -> Found:
        self._push(torch.inf, _Node(root, _NO_TOKEN, 0.0, 0, 0, 0))
        budget, calls = self._search.max_nodes, 0
        while budget > 0 and self._is_open():
            nodes: list[_Node] = []
            while len(nodes) < min(budget, self._search.nodes_per_call) and self._is_open():
                nodes.append(heapq.heappop(self._queue)[-1])
            budget -= sum(not node.queued for node in nodes)
            states = self._expand(nodes)
            if (calls := calls + 1) % _RETAIN_EVERY == 0:
                self._scorer.retain(states)
        return Found(sorted(self._pool, key=lambda end: -end.score), not self._is_open())

    def _is_open(self) -> bool:
        return bool(self._queue) and -self._queue[0][0] > self._floor

    def _push(self, bound: float, node: _Node) -> None:
        # Among equal bounds the longest goes first, so that a search without scores ends.
        heapq.heappush(self._queue, (-bound, -node.length, next(self._arrivals), node))

    def _expand(self, nodes: list[_Node]) -> Tensor:
        """Records the nodes' endings and queues their best children. Returns their states."""
        scorer, rules = self._scorer, self._search.rules
        columns = [(n.state, n.token, n.length, n.run, n.phase) for n in nodes]
        states, token, length, run, phase = scorer.roots.new_tensor(columns).T.contiguous()
        if len(rows := where(token != _NO_TOKEN)):
            states[rows] = scorer.extend(states[rows], token[rows])
        before = states.new_tensor([node.total for node in nodes], dtype=torch.float64)
        scores = scorer.score(states, cheap_only=True)
        rules.forbid(
            scores,
            phase,
            may_end=length >= self._source.min_length,
            text_left=self._source.max_length - 1 - length,
            nonterminals_left=self._source.max_nonterminals - run,
        )
        eos = scorer.ensemble.vocabulary.eos
        for row, node in enumerate(nodes):
            if node.queued:
                scores[row, [eos, *node.queued]] = FORBIDDEN
        add_costly_scores(scorer, states, scores, self._least_total(length) - before)
        totals = scores.double().add_(before[:, None])

        for node, state, total in zip(nodes, states.tolist(), totals[:, eos].tolist(), strict=True):
            self._finish(state, total, node.length + 1)
        totals[:, eos] = FORBIDDEN
        bounds = self._bounds(totals, length[:, None] + ~rules.is_nonterminal, self._gain)
        for node, state, *own in zip(nodes, states.tolist(), totals, bounds, strict=True):
            self._queue_children(node._replace(state=state, token=_NO_TOKEN), *own)
        return states

    def _finish(self, state: int, total: float, length: int) -> None:
        if (score := total / length**self._search.length_penalty) > self._floor:
            truncated = length >= self._source.max_length
            heapq.heappush(self._pool, Finished(score, state, truncated, total))
            if self._search.nbest and len(self._pool) > self._search.nbest:
                heapq.heappop(self._pool)
            if len(self._pool) == self._search.nbest:
                self._floor = self._pool[0].score

    def _queue_children(self, node: _Node, totals: Tensor, bounds: Tensor) -> None:
        rules = self._search.rules
        hopeful = where(bounds > self._floor)
        count = max(_FIRST_CHILDREN, 3 * len(node.queued))
        tokens = hopeful[bounds[hopeful].topk(min(count + 1, len(hopeful))).indices]
        if len(tokens) > count:
            tokens, first_left_out = tokens[:count], tokens[count]
            rest = node._replace(queued=(*node.queued, *tokens.tolist()))
            self._push(float(bounds[first_left_out]), rest)
        if (outlook := self._search.outlook) and len(tokens):
            children = self._scorer.extend(torch.full_like(tokens, node.state), tokens)
            closer = self._bounds(
                totals[tokens] + outlook.best_rest(children),
                node.length + (~rules.is_nonterminal[tokens]).long(),
                max(outlook.highest_step, 0) * self._steps_per_token,
            )
            bounds = bounds.scatter_reduce(0, tokens, closer, "amin")
        columns = bounds, totals, rules.is_nonterminal, rules.next_phase[node.phase]
        for token, bound, total, is_nonterminal, phase in zip(
            tokens.tolist(), *(column[tokens].tolist() for column in columns), strict=True
        ):
            length, run = (node.length, node.run + 1) if is_nonterminal else (node.length + 1, 0)
            self._push(bound, _Node(node.state, token, total, length, run, phase))

    def _bounds(self, totals: Tensor, length: Tensor, gain: float) -> Tensor:
        """The highest final score of anything that grows from prefixes of these totals."""
        longest, power = self._source.max_length, self._search.length_penalty
        if gain:
            hopes = totals + gain * (longest - length).double()
            totals = hopes.where(totals > FORBIDDEN, FORBIDDEN)
        if not power:
            return totals
        return (totals / (length + 1).double() ** power).maximum(totals / longest**power)

    def _least_total(self, length: Tensor) -> Tensor:
        """What the child of a prefix of each length must total, to have a hope."""
        longest, power = self._source.max_length, self._search.length_penalty
        least = (self._floor * (length + 1).double() ** power).clamp(
            max=self._floor * longest**power
        )
        return least - self._gain * (longest - length).double()
