"""Best-first (A*) search over single paths, for a batch of sentences.

Each round expands the paths with the highest upper bounds, of every sentence together. How many
depends on that sentence alone, and so does its result. A *total* is a sum of moves, and a *score*
is a total after the length penalty.

Shapes: B sentences, N paths, V tokens.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN, Source
from wfstdec.core.tensors import best_in_groups, group_maxima, ranks_in_groups, true_indices
from wfstdec.core.unfolded import Moves, Unfolded
from wfstdec.search.endings import Finished
from wfstdec.search.nbest import NBestList
from wfstdec.search.token_rules import TokenRules
from wfstdec.text.vocabulary import Vocabulary

# Scores this close count as equal, since float32 sums depend on the batch they were made in.
TOLERANCE = 1e-4
# Only a path's best children enter the queue. The path is queued again to stand for the others.
_FIRST_WIDTH = 16
_WIDTH_GROWTH = 16
_FEWEST_PER_ROUND = 8
_MOST_PER_ROUND = 1024
_MAX_DENSE_SCORES = 2**21
_RETAIN_EVERY = 8192


class Heuristic(Protocol):
    """Upper bounds on what paths can still gain, in a space with no epsilon moves."""

    def from_any_state(self, steps_left: Tensor) -> Tensor:
        """Returns a bound that holds for children whose states are not yet made."""

    def from_states(self, states: Tensor, steps_left: Tensor) -> Tensor:
        """Returns a bound for each of these states."""


class Outcome(NamedTuple):
    finished: list[Finished]  # those that beat what was known, best first
    upper_bound: float  # on the score of all that the budget left unexplored
    is_proven: bool  # none of that could have entered the n best
    nodes: int


class _Paths(NamedTuple):
    sentence: Tensor  # (N,), as are the rest
    state: Tensor
    total: Tensor
    upper_bound: Tensor  # on the final total, through any child that is not yet in the queue
    width: Tensor  # how many of its best children its next expansion makes
    length: Tensor  # tokens that spell text
    nonterminal_run: Tensor  # non-terminals since the last of those
    phase: Tensor  # of the token rules
    has_ended: Tensor

    def take(self, index: Tensor) -> "_Paths":
        return _Paths(*(column.index_select(0, index) for column in self))

    @staticmethod
    def joined(parts: Sequence["_Paths"]) -> "_Paths":
        return _Paths(*map(torch.cat, zip(*parts, strict=True)))


@dataclass(frozen=True)
class BestFirstSearch:
    vocabulary: Vocabulary
    rules: TokenRules | None  # None allows any output, of any length
    max_nodes: int  # expansions for one sentence
    nbest: int | None = 1  # None lists every output
    length_penalty: float = 0.0
    # Gives equal keys to the states of complete paths that count as one output.
    identify: Callable[[Tensor], Sequence[Hashable]] = Tensor.tolist
    usable: Tensor | None = None  # (B, V): the tokens that each sentence may use
    heuristic: Heuristic | None = None  # with None, no move may score above zero
    lower_bound: float = FORBIDDEN  # an output must score more than this
    tolerance: float = TOLERANCE  # and must beat another by this much to displace it

    def run(
        self,
        space: Unfolded,
        sources: Sequence[Source],
        known: Sequence[Mapping[Hashable, float]] | None = None,
        spent: Sequence[int] | None = None,
    ) -> list[Outcome]:
        """`known` has the scores of outputs found before, and `spent` the nodes used before."""
        known = known or [{}] * len(sources)
        nbests = [NBestList(self.nbest, scores, self.tolerance) for scores in known]
        return _BatchSearch(self, space, sources, nbests, spent or [0] * len(sources)).search()


class _BatchSearch:
    def __init__(
        self,
        search: BestFirstSearch,
        space: Unfolded,
        sources: Sequence[Source],
        nbests: Sequence[NBestList],
        spent: Sequence[int],
    ) -> None:
        self._search = search
        self._space = space
        self._nbests = nbests
        self._spent = space.roots.new_tensor(spent)
        self._min_length = space.roots.new_tensor([source.min_length for source in sources])
        self._max_length = space.roots.new_tensor([source.max_length for source in sources])
        self._max_nonterminals = space.roots.new_tensor(
            [source.max_nonterminals for source in sources]
        )
        # For each sentence, these are the score that a path must beat, and the best upper bound
        # of a path that was pruned for lack of budget.
        thresholds = [self._threshold(nbest) for nbest in nbests]
        self._thresholds = space.root_scores().new_tensor(thresholds)
        self._best_pruned = torch.full_like(self._thresholds, FORBIDDEN)
        self._best_totals: dict[tuple[int, bool], float] = {}

    def search(self) -> list[Outcome]:
        chunk_size = max(1, _MAX_DENSE_SCORES // len(self._search.vocabulary))
        since_retain = 0
        popped, waiting = self._pop(self._roots())
        while len(popped.state):
            chunks = torch.arange(len(popped.state), device=popped.state.device).split(chunk_size)
            children = _Paths.joined([self._expand(popped.take(rows)) for rows in chunks])
            # Of equal bounds the newest go first, so that a search without scores ends.
            queue = _Paths.joined([self._record_complete(children), waiting])
            since_retain += len(popped.state)
            if since_retain > _RETAIN_EVERY:
                self._space.retain(torch.cat([queue.state, self._space.roots]))
                since_retain = 0
            popped, waiting = self._pop(queue)
        is_proven = self._best_pruned <= self._thresholds
        finished = [nbest.best_first() for nbest in self._nbests]
        columns = finished, self._best_pruned.tolist(), is_proven.tolist(), self._spent.tolist()
        return [Outcome(*fields) for fields in zip(*columns, strict=True)]

    def _roots(self) -> _Paths:
        states = self._space.roots
        totals = self._space.root_scores()
        zeros = torch.zeros_like(states)
        roots = _Paths(
            sentence=torch.arange(len(states), device=states.device),
            state=states,
            total=totals,
            upper_bound=totals,
            width=zeros + _FIRST_WIDTH,
            length=zeros,
            nonterminal_run=zeros,
            phase=zeros,
            has_ended=zeros.bool(),
        )
        return self._with_heuristic(roots)

    def _pop(self, queue: _Paths) -> tuple[_Paths, _Paths]:
        """Returns the paths to expand in this round, and those that wait. The rest are dropped."""
        bounds = self._score_bounds(queue)
        viable = true_indices(bounds > self._thresholds[queue.sentence])
        best_first = best_in_groups(queue.sentence[viable], bounds[viable], len(bounds))
        order = viable[best_first]
        sentence = queue.sentence[order]
        rank = ranks_in_groups(sentence)

        # A path that ranks below the nodes left in the budget could never be expanded.
        is_pruned = rank >= (self._search.max_nodes - self._spent)[sentence]
        pruned_bounds = bounds[order[is_pruned]]
        best_pruned = group_maxima(sentence[is_pruned], pruned_bounds, len(self._nbests))
        self._best_pruned = self._best_pruned.maximum(best_pruned)

        # Rounds grow with the work done, so that a long search makes large batches.
        round_sizes = (self._spent // 4).clamp(_FEWEST_PER_ROUND, _MOST_PER_ROUND)
        is_popped = (rank < round_sizes[sentence]) & ~is_pruned
        self._spent += torch.bincount(sentence[is_popped], minlength=len(self._nbests))
        return queue.take(order[is_popped]), queue.take(order[~is_popped & ~is_pruned])

    def _expand(self, parents: _Paths) -> _Paths:
        """Returns the parents' best children, and again each parent that has more children."""
        later_gain = torch.zeros_like(parents.total)
        if self._search.heuristic:
            later_gain = self._search.heuristic.from_any_state(self._steps_left(parents) - 1)
        floors = self._total_floors(parents) - parents.total - later_gain
        token_bounds, epsilons = self._space.expand(parents.state, floors)
        self._forbid(token_bounds, parents)

        is_first_time = parents.width[epsilons.row] == _FIRST_WIDTH
        children = [self._after_moves(parents, epsilons.take(true_indices(is_first_time)))]
        requeued = []
        for width in parents.width.unique().tolist():
            rows = true_indices(parents.width == width)
            bounds = token_bounds if len(rows) == len(floors) else token_bounds[rows]
            best, tokens = bounds.topk(min(width + 1, bounds.shape[1]))
            is_viable = best > floors[rows, None]
            # An ending is recorded at once, so it is of use even where the budget has run out.
            is_ending = (tokens == self._search.vocabulary.eos) & (best > FORBIDDEN)
            row, column = (is_viable | is_ending)[:, :width].nonzero().unbind(1)
            children.append(self._after_tokens(parents.take(rows[row]), tokens[row, column]))
            if best.shape[1] > width:
                rest = parents.take(rows)
                next_child_bound = rest.total + best[:, width] + later_gain[rows]
                bound = rest.upper_bound.minimum(next_child_bound)
                rest = rest._replace(upper_bound=bound, width=rest.width * _WIDTH_GROWTH)
                requeued.append(rest.take(true_indices(is_viable[:, width])))
        kept = self._recombine(self._with_heuristic(_Paths.joined(children)))
        return _Paths.joined([kept, *requeued])

    def _forbid(self, scores: Tensor, paths: _Paths) -> None:
        if self._search.usable is not None:
            scores.masked_fill_(~self._search.usable[paths.sentence], FORBIDDEN)
        if self._search.rules:
            self._search.rules.forbid(
                scores,
                paths.phase,
                may_end=paths.length >= self._min_length[paths.sentence],
                text_left=self._max_length[paths.sentence] - 1 - paths.length,
                nonterminals_left=self._max_nonterminals[paths.sentence] - paths.nonterminal_run,
            )

    def _after_moves(self, parents: _Paths, moves: Moves) -> _Paths:
        paths = parents.take(moves.row)
        total = paths.total + moves.score
        width = torch.full_like(paths.width, _FIRST_WIDTH)
        return paths._replace(state=moves.state, total=total, upper_bound=total, width=width)

    def _after_tokens(self, parents: _Paths, tokens: Tensor) -> _Paths:
        moves = self._space.step(parents.state, tokens)
        tokens = tokens[moves.row]
        has_ended = tokens == self._search.vocabulary.eos
        paths = self._after_moves(parents, moves)._replace(has_ended=has_ended)
        rules = self._search.rules
        if rules is None:
            return paths
        is_nonterminal = rules.is_nonterminal[tokens]
        return paths._replace(
            length=paths.length + (~is_nonterminal & ~has_ended),
            nonterminal_run=torch.where(is_nonterminal, paths.nonterminal_run + 1, 0),
            phase=rules.next_phase[paths.phase, tokens],
        )

    def _with_heuristic(self, paths: _Paths) -> _Paths:
        if self._search.heuristic is None:
            return paths
        rows = true_indices(~paths.has_ended)
        gains = self._search.heuristic.from_states(paths.state[rows], self._steps_left(paths)[rows])
        return paths._replace(upper_bound=paths.total.index_add(0, rows, gains))

    def _recombine(self, paths: _Paths) -> _Paths:
        """Keeps the viable paths that are the best way yet to their states."""
        is_viable = self._score_bounds(paths) > self._thresholds[paths.sentence]
        paths = paths.take(true_indices(is_viable))
        keys = zip(paths.state.tolist(), paths.has_ended.tolist(), strict=True)
        kept = []
        for row, (key, total) in enumerate(zip(keys, paths.total.tolist(), strict=True)):
            if total > self._best_totals.get(key, FORBIDDEN) + TOLERANCE / 10:
                self._best_totals[key] = total
                kept.append(row)
        return paths.take(paths.state.new_tensor(kept))

    def _record_complete(self, paths: _Paths) -> _Paths:
        """Moves the complete paths to the n-best lists, and returns the others."""
        is_complete = paths.has_ended & self._space.is_settled(paths.state)
        if not is_complete.any():
            return paths
        ends = paths.take(true_indices(is_complete))
        truncated = ends.length + 1 >= self._max_length[ends.sentence]
        columns = ends.sentence, self._score_bounds(ends), ends.state, truncated, ends.total
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for key, row in zip(self._search.identify(ends.state), rows, strict=True):
            sentence, score, state, is_truncated, total = row
            self._nbests[sentence].add(key, Finished(score, state, is_truncated, total))
        for sentence in ends.sentence.unique().tolist():
            self._thresholds[sentence] = self._threshold(self._nbests[sentence])
        return paths.take(true_indices(~is_complete))

    def _threshold(self, nbest: NBestList) -> float:
        return max(nbest.prune(), self._search.lower_bound)

    def _steps_left(self, paths: _Paths) -> Tensor:
        """Returns the most tokens that each path can still read, with the end of sentence."""
        steps = self._max_length[paths.sentence] - paths.length
        if self._search.vocabulary.nonterminals:
            steps *= 1 + self._max_nonterminals[paths.sentence]
        return steps

    def _divisors(self, paths: _Paths) -> Tensor:
        """Returns the (2, N) length penalties of each path's shortest and longest completion."""
        shortest = paths.length + 1
        longest = torch.where(paths.has_ended, shortest, self._max_length[paths.sentence])
        return torch.stack([shortest, longest]).to(paths.total) ** self._search.length_penalty

    def _score_bounds(self, paths: _Paths) -> Tensor:
        if not self._search.length_penalty:
            return paths.upper_bound
        return (paths.upper_bound / self._divisors(paths)).amax(0)

    def _total_floors(self, paths: _Paths) -> Tensor:
        """Returns the final total that a child must be able to reach, to be worth queuing.

        One that ranks below a pruned path would be pruned too.
        """
        least = self._thresholds.maximum(self._best_pruned - TOLERANCE)[paths.sentence]
        if not self._search.length_penalty:
            return least
        return (least * self._divisors(paths)).amin(0)
