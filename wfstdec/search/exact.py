"""Best-first search over single paths, for a batch of sentences.

No move scores above zero, so a path's score so far bounds all that grow from it. Each round
expands the best open paths of every sentence together. How many depends on that sentence alone,
and so does its result.

Shapes: B sentences, N paths, V tokens.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN, Source
from wfstdec.core.tensors import best_in_groups, group_maxima, places_in_groups, where
from wfstdec.core.unfolded import Moves, Unfolded
from wfstdec.search.beam import Finished
from wfstdec.search.token_rules import TokenRules

# Scores this close count as equal, since float32 sums depend on the batch they were made in.
TOLERANCE = 1e-4
# A path's best children enter the queue, and it comes back for more if they are used up.
_FIRST_WIDTH, _WIDTH_GROWTH = 16, 16
_FEWEST_PER_ROUND, _MOST_PER_ROUND = 8, 1024
_MAX_DENSE_SCORES = 2**21
_RETAIN_EVERY = 8192


class Outcome(NamedTuple):
    finished: list[Finished]  # those that beat what was known, best first
    ceiling: float  # nothing that was left unexplored scores more
    nodes: int


class _Paths(NamedTuple):
    sentence: Tensor  # (N,), as are the rest
    state: Tensor
    total: Tensor
    hope: Tensor  # the highest total of a child that is not yet in the queue
    width: Tensor
    length: Tensor  # tokens that spell text
    run: Tensor  # non-terminals since the last of those
    phase: Tensor  # of the token rules
    has_ended: Tensor

    def take(self, index: Tensor) -> "_Paths":
        return _Paths(*(column.index_select(0, index) for column in self))

    @staticmethod
    def joined(parts: Sequence["_Paths"]) -> "_Paths":
        return _Paths(*map(torch.cat, zip(*parts, strict=True)))


@dataclass(frozen=True)
class ExactSearch:
    """`identify` tells which complete paths print alike. With no `rules`, any output counts.

    `usable` marks each sentence's own tokens, (B, V).
    """

    eos: int
    size: int
    rules: TokenRules | None
    max_nodes: int
    nbest: int = 1
    length_penalty: float = 0.0
    identify: Callable[[Tensor], Sequence[Hashable]] = Tensor.tolist
    usable: Tensor | None = None

    def run(
        self,
        paths: Unfolded,
        sources: Sequence[Source],
        known: Sequence[dict[Hashable, float]] | None = None,
        spent: Sequence[int] | None = None,
    ) -> list[Outcome]:
        """`known` has the scores of outputs found before, and `spent` the nodes used before."""
        known = known or [{} for _ in sources]
        return _Run(self, paths, sources, known).search(spent or [0] * len(sources))


class _Run:
    def __init__(
        self,
        search: ExactSearch,
        paths: Unfolded,
        sources: Sequence[Source],
        known: Sequence[dict[Hashable, float]],
    ) -> None:
        self._search, self._paths = search, paths
        self._limits = paths.roots.new_tensor(
            [(s.min_length, s.max_length, s.max_nonterminals) for s in sources]
        )
        self._scores = [dict(own) for own in known]
        self._finished: list[dict[Hashable, Finished]] = [{} for _ in sources]
        floors = [self._floor(sentence) for sentence in range(len(sources))]
        self._floors = torch.tensor(floors, device=paths.roots.device)
        # The best bound that the budget could not reach.
        self._ceilings = torch.full_like(self._floors, FORBIDDEN)
        self._best_totals: dict[int, float] = {}

    def search(self, spent_before: Sequence[int]) -> list[Outcome]:
        roots, totals = self._paths.roots, self._paths.root_scores()
        count, zeros = len(roots), torch.zeros_like(roots)
        sentences = torch.arange(count, device=roots.device)
        queue = _Paths(
            sentences, roots, totals, totals, zeros + _FIRST_WIDTH, zeros, zeros, zeros, zeros > 0
        )
        spent = roots.new_tensor(spent_before)
        chunk, cached = max(1, _MAX_DENSE_SCORES // self._search.size), 0
        while True:
            bounds = self._bounds(queue)
            hopeful = where(bounds > self._floors[queue.sentence])
            order = hopeful[best_in_groups(queue.sentence[hopeful], bounds[hopeful], len(bounds))]
            sentence = queue.sentence[order]
            places = places_in_groups(sentence)
            # What the budget can never reach is dropped, and only its best bound is remembered.
            is_lost = places >= (self._search.max_nodes - spent)[sentence]
            lost = order[is_lost]
            best_lost = group_maxima(queue.sentence[lost], bounds[lost], count)
            self._ceilings = self._ceilings.maximum(best_lost)
            is_due = places < (spent // 4).clamp(_FEWEST_PER_ROUND, _MOST_PER_ROUND)[sentence]
            if not len(due := order[is_due & ~is_lost]):
                break
            spent += torch.bincount(queue.sentence[due], minlength=count)
            children = _Paths.joined([self._children(queue.take(p)) for p in due.split(chunk)])
            # Of equal bounds the newest go first, so that a search without scores ends.
            queue = _Paths.joined(
                [self._unfinished(children), queue.take(order[~is_due & ~is_lost])]
            )
            if (cached := cached + len(due)) > _RETAIN_EVERY:
                self._paths.retain(torch.cat([queue.state, roots]))
                cached = 0
        return [
            Outcome(sorted(found.values(), key=lambda end: -end.score), ceiling, nodes)
            for found, ceiling, nodes in zip(
                self._finished, self._ceilings.tolist(), spent.tolist(), strict=True
            )
        ]

    def _children(self, parents: _Paths) -> _Paths:
        floors = self._least_totals(parents) - parents.total
        ceilings, silent = self._paths.expand(parents.state, floors)
        self._forbid(ceilings, parents)
        silent = silent.take(where(parents.width[silent.row] == _FIRST_WIDTH))
        found, unexhausted = [self._moved(parents, silent)], []
        for width in parents.width.unique().tolist():
            rows = where(parents.width == width)
            own = ceilings if len(rows) == len(ceilings) else ceilings[rows]
            best, tokens = own.topk(min(width + 1, own.shape[1]))
            row, column = (best[:, :width] > floors[rows, None]).nonzero().unbind(1)
            found.append(self._after(parents.take(rows[row]), tokens[row, column]))
            if best.shape[1] > width:
                rest = parents.take(rows)
                rest = rest._replace(
                    hope=rest.total + best[:, -1], width=rest.width * _WIDTH_GROWTH
                )
                unexhausted.append(rest.take(where(best[:, -1] > floors[rows])))
        return _Paths.joined([self._unseen(_Paths.joined(found)), *unexhausted])

    def _forbid(self, scores: Tensor, paths: _Paths) -> None:
        if (usable := self._search.usable) is not None:
            scores.masked_fill_(~usable[paths.sentence], FORBIDDEN)
        if rules := self._search.rules:
            min_length, max_length, max_run = self._limits[paths.sentence].unbind(1)
            rules.forbid(
                scores,
                paths.phase,
                may_end=paths.length >= min_length,
                text_left=max_length - 1 - paths.length,
                nonterminals_left=max_run - paths.run,
            )

    def _after(self, parents: _Paths, tokens: Tensor) -> _Paths:
        moves = self._paths.step(parents.state, tokens)
        paths, tokens = self._moved(parents, moves), tokens[moves.row]
        paths = paths._replace(has_ended=tokens == self._search.eos)
        if not (rules := self._search.rules):
            return paths
        is_nonterminal = rules.is_nonterminal[tokens]
        return paths._replace(
            length=paths.length + (~is_nonterminal & ~paths.has_ended),
            run=(paths.run + 1) * is_nonterminal,
            phase=rules.next_phase[paths.phase, tokens],
        )

    def _moved(self, parents: _Paths, moves: Moves) -> _Paths:
        paths = parents.take(moves.row)
        total, width = paths.total + moves.score, torch.full_like(paths.width, _FIRST_WIDTH)
        return paths._replace(state=moves.state, total=total, hope=total, width=width)

    def _unseen(self, paths: _Paths) -> _Paths:
        """Those that are the best way yet to their states."""
        paths = paths.take(where(self._bounds(paths) > self._floors[paths.sentence]))
        keys, best, kept = (2 * paths.state + paths.has_ended).tolist(), self._best_totals, []
        for row, (key, total) in enumerate(zip(keys, paths.total.tolist(), strict=True)):
            if total > best.get(key, FORBIDDEN) + TOLERANCE / 10:
                best[key] = total
                kept.append(row)
        return paths.take(paths.state.new_tensor(kept))

    def _unfinished(self, paths: _Paths) -> _Paths:
        """Records the complete paths, and gives the others."""
        is_complete = paths.has_ended & self._paths.is_settled(paths.state)
        if not len(rows := where(is_complete)):
            return paths
        ends = paths.take(rows)
        truncated = ends.length + 1 >= self._limits[ends.sentence, 1]
        columns = ends.sentence, self._bounds(ends), ends.state, truncated, ends.total
        for key, sentence, *values in zip(
            self._search.identify(ends.state), *(column.tolist() for column in columns), strict=True
        ):
            end = Finished(*values)
            if end.score > self._scores[sentence].get(key, FORBIDDEN) + TOLERANCE:
                self._scores[sentence][key], self._finished[sentence][key] = end.score, end
        for sentence in ends.sentence.unique().tolist():
            self._floors[sentence] = self._floor(sentence)
        return paths.take(where(~is_complete))

    def _floor(self, sentence: int) -> float:
        """What a path must beat. Also forgets the outputs that have left the n best."""
        best = sorted(self._scores[sentence].items(), key=lambda item: -item[1])
        for key, _ in best[self._search.nbest :]:
            del self._scores[sentence][key]
            self._finished[sentence].pop(key, None)
        is_full = len(best) >= self._search.nbest
        return best[self._search.nbest - 1][1] + TOLERANCE if is_full else FORBIDDEN

    def _divisors(self, paths: _Paths) -> Tensor | float:
        """The most that the length penalty can divide each path's total by."""
        if not (power := self._search.length_penalty):
            return 1.0
        longest = self._limits[paths.sentence, 1].where(~paths.has_ended, paths.length + 1)
        return (longest if power > 0 else paths.length + 1).float() ** power

    def _bounds(self, paths: _Paths) -> Tensor:
        return paths.hope / self._divisors(paths)

    def _least_totals(self, paths: _Paths) -> Tensor:
        """A child below a path that was lost would be lost too, so it is never made."""
        least = self._floors.maximum(self._ceilings - TOLERANCE)
        return least[paths.sentence] * self._divisors(paths)
