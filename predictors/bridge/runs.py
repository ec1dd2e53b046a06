"""Explores the runs of non-terminals that may come before the next word, best first.

The hypotheses of a sentence share one agenda, so the work goes to the paths that could win. No
token scores above zero, so a path's score is an upper bound on all that grows from it.
Shapes: B sentences, K hypotheses of each, P paths in a beam, A on the agenda, R in a round,
C tokens on a shortlist, V tokens.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from wfstdec.core.capture import Capturable, Run
from wfstdec.core.protocol import FORBIDDEN, Scorer
from wfstdec.core.tensors import true_indices, update_row_maxima
from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.runtime.arc_table import ArcTable
from wfstdec.predictors.bridge.closures import Closures

# Shapes are fixed, so a wider beam would mostly carry empty slots. The general bridge takes it.
_MAX_WIDTH = 64
# For each slot of the inner beam, a state keeps this many paths, and a sentence scores as many in
# a round.
_PATHS_PER_SLOT = 2
# The margin is this many nats for each slot of the inner beam. A path is dropped once it is that
# far below its hypothesis's best word, or would be that far below its sentence's best candidate.
_MARGIN_PER_SLOT = 1.0


class Insertions:
    """The arcs of a one-state transducer, and the sizes of the search through it."""

    @staticmethod
    def supports(table: ArcTable, width: int) -> bool:
        """Says whether each output epsilon deletes a token, and each outer token reads one."""
        deleted = table.output_epsilon_inputs(table.start)[0]
        is_plain = not table.is_transparent.any() and not table.outer.nonterminals
        return is_plain and width <= _MAX_WIDTH and bool((deleted != EPSILON).all())

    def __init__(self, table: ArcTable, width: int) -> None:
        assert table.relabelling
        self.width = width
        self.paths_kept = _PATHS_PER_SLOT * width
        self.margin = _MARGIN_PER_SLOT * width
        self.max_depth = table.max_depth
        self.outer_eos = table.outer.eos
        self.inner_size = len(table.inner)
        # For each outer token, the inner token that it copies and the score of that arc.
        self.tokens, self.arc_scores = table.relabelling
        self.nonterminals, self.nonterminal_scores = table.output_epsilon_inputs(table.start)
        is_word = torch.zeros(self.inner_size, dtype=torch.bool, device=table.device)
        is_word[self.tokens[self.arc_scores > FORBIDDEN]] = True
        is_word[self.nonterminals] = False
        self.not_words = true_indices(~is_word)


class Competition(NamedTuple):
    """Holds what the other predictors add to a path's score, to give a candidate's total.

    It lets the search drop a path that could not enter the outer beam.
    """

    best: Tensor  # (B, K): with the token that the other predictors like best
    shortlist: Tensor  # (B, K, C): with each of their best tokens, but for the end of sentence
    tokens: Tensor  # (B, K, C): those tokens, in the inner vocabulary

    @classmethod
    def of_scores(cls, insertions: Insertions, totals: Tensor, scores: Tensor) -> Self:
        """Takes the other predictors' (B, K) totals so far, and (B, K, V) next scores."""
        # The outer beam takes K tokens, and one more of the best may be the end of sentence.
        count = min(totals.shape[1] + 1, scores.shape[2])
        best, tokens = (scores + insertions.arc_scores).topk(count)
        best += totals[:, :, None]
        shortlist = best.masked_fill(tokens == insertions.outer_eos, FORBIDDEN)
        return cls(best[:, :, 0], shortlist, insertions.tokens[tokens])

    @classmethod
    def none(cls, count: int, device: torch.device) -> Self:
        """Makes each of `count` states a sentence of its own, with no rival candidate."""
        best = torch.zeros(count, 1, device=device)
        no_totals = torch.full((count, 1, 1), FORBIDDEN, device=device)
        no_tokens = torch.zeros_like(no_totals, dtype=torch.long)
        return cls(best, no_totals, no_tokens)


class _Agenda(NamedTuple):
    """Paths that wait to be scored, best first. All are (B, A)."""

    owner: Tensor  # a hypothesis of the sentence
    history: Tensor
    score: Tensor  # minus infinity in an empty slot

    def gather(self, order: Tensor) -> "_Agenda":
        return _Agenda(*(column.gather(1, order) for column in self))

    def split(self, size: int) -> tuple["_Agenda", "_Agenda"]:
        first = _Agenda(*(column[:, :size] for column in self))
        rest = _Agenda(*(column[:, size:] for column in self))
        return first, rest

    def followed_by(self, other: "_Agenda") -> "_Agenda":
        return _Agenda(*(torch.cat(columns, 1) for columns in zip(self, other, strict=True)))


class _Progress(NamedTuple):
    agenda: _Agenda
    best_next: Tensor  # (B * K, V): the best score so far with each inner token
    best_word: Tensor  # (B * K,): the best of those that is a word or the end


class RunSearch(Capturable):
    """Explores the runs of non-terminals that may come before the next word.

    Adds every path that it scores to its state's row of `closures`.
    """

    def __init__(self, insertions: Insertions, inner: Scorer, closures: Closures) -> None:
        self._insertions = insertions
        self._inner = inner
        self._closures = closures

    def explore(
        self, states: Tensor, histories: Tensor, scores: Tensor, competition: Competition, run: Run
    ) -> Tensor:
        """Searches from the (B, K, P) beams of (B, K) states, and returns `_Progress.best_next`.

        Each round has a fixed shape, so it can be a CUDA graph. The host waits once after it.
        """
        progress = run(self._begin, histories, scores, competition)
        largest_closure = 0
        for _ in range(self._insertions.max_depth + 1):
            self._closures.reserve(largest_closure + self._round_size(states.shape[1]))
            progress, counts = run(self._round, states, competition, progress)
            waiting, closure_size = counts.tolist()
            largest_closure = max(largest_closure, closure_size)
            if not waiting:
                break
        return progress.best_next

    def _round_size(self, hypotheses: int) -> int:
        return self._insertions.width * min(hypotheses, _PATHS_PER_SLOT)

    def _begin(self, histories: Tensor, scores: Tensor, competition: Competition) -> _Progress:
        sentences, hypotheses, _ = scores.shape
        owners = torch.arange(hypotheses, device=scores.device)[:, None].expand_as(scores)
        paths = _Agenda(owners.flatten(1), histories.flatten(1), scores.flatten(1))
        order = self._best_first(paths, competition, paths.score.shape[1])
        shape = sentences * hypotheses, self._insertions.inner_size
        best_next = scores.new_full(shape, FORBIDDEN)
        return _Progress(paths.gather(order), best_next, best_next[:, 0].clone())

    def _round(
        self, states: Tensor, competition: Competition, progress: _Progress
    ) -> tuple[_Progress, Tensor]:
        """Scores the best paths on the agenda, and queues their children.

        It also returns the number of paths that still wait, and the size of the largest closure.
        """
        agenda, best_next, best_word = progress
        taken, waiting = agenda.split(self._round_size(states.shape[1]))

        # Score every inner token after each path that was taken.
        rows = self.live_rows(taken.score.flatten() > FORBIDDEN)
        first_owners = torch.arange(len(states), device=rows.device)[:, None] * states.shape[1]
        owners = (first_owners + taken.owner).flatten()[rows]
        histories = taken.history.flatten()[rows]
        scores = taken.score.flatten()[rows]
        totals = self._inner.score(histories).add_(scores[:, None])
        update_row_maxima(best_next, owners, totals)

        # Add the paths to their closures. A path's rank counts the earlier ones of its owner.
        is_earlier = (taken.owner[:, :, None] == taken.owner[:, None]).tril(-1)
        ranks = is_earlier.sum(2).flatten()[rows]
        sizes = self._closures.add_paths(states.flatten()[owners], ranks, histories, scores)

        # The non-terminals give children, and the words raise the floors.
        children, child_tokens = self._children(taken, rows, totals)
        totals.index_fill_(1, self._insertions.not_words, FORBIDDEN)
        best_word.scatter_reduce_(0, owners, totals.amax(1), "amax")
        floors = self._floors(competition, best_next, best_word)

        # The best of the waiting paths and the children form the next agenda.
        paths = waiting.followed_by(children)
        tokens = torch.cat([torch.full_like(waiting.history, EPSILON), child_tokens], 1)
        paths.score.masked_fill_(paths.score < floors.gather(1, paths.owner), FORBIDDEN)
        order = self._best_first(paths, competition, agenda.score.shape[1])
        agenda = self._with_tokens_read(paths.gather(order), tokens.gather(1, order))
        largest = sizes.max() if len(sizes) else sizes.new_zeros(())
        counts = torch.stack([(agenda.score > FORBIDDEN).sum(), largest])
        return _Progress(agenda, best_next, best_word), counts

    def _children(self, taken: _Agenda, rows: Tensor, totals: Tensor) -> tuple[_Agenda, Tensor]:
        """Extends each path by its best non-terminals, and returns the children and those tokens.

        A child still has its parent's history.
        """
        insertions = self._insertions
        count = min(insertions.width, len(insertions.nonterminals))
        by_arc = totals.index_select(1, insertions.nonterminals).add_(insertions.nonterminal_scores)
        best, arcs = by_arc.topk(count)
        shape = taken.score.numel(), count
        scores = best.new_full(shape, FORBIDDEN).index_copy_(0, rows, best)
        tokens = arcs.new_zeros(shape).index_copy_(0, rows, insertions.nonterminals[arcs])
        sentences = len(taken.score)
        owner = taken.owner[:, :, None].expand(-1, -1, count).flatten(1)
        history = taken.history[:, :, None].expand(-1, -1, count).flatten(1)
        return _Agenda(owner, history, scores.view(sentences, -1)), tokens.view(sentences, -1)

    def _floors(self, competition: Competition, best_next: Tensor, best_word: Tensor) -> Tensor:
        """Returns the (B, K) scores below which a hypothesis's paths are dropped."""
        margin = self._insertions.margin
        shape = competition.best.shape
        inner = best_next.unflatten(0, shape).gather(2, competition.tokens)
        # These K candidates are certain, so another has to beat the last of them.
        best_totals = (competition.shortlist + inner).flatten(1).topk(shape[1]).values
        needed = best_totals[:, -1:].maximum(best_totals[:, :1] - margin)
        floors = (needed - competition.best).nan_to_num(nan=FORBIDDEN, neginf=FORBIDDEN)
        return floors.maximum(best_word.view(shape) - margin)

    def _best_first(self, paths: _Agenda, competition: Competition, count: int) -> Tensor:
        """Returns the columns of the `count` best upper bounds, and empties hopeless slots."""
        upper_bounds = paths.score + competition.best.gather(1, paths.owner)
        paths.score.masked_fill_(upper_bounds == FORBIDDEN, FORBIDDEN)
        return upper_bounds.topk(count).indices

    def _with_tokens_read(self, agenda: _Agenda, tokens: Tensor) -> _Agenda:
        """Gives states of the inner predictor to the children that made it on to the agenda."""
        is_path = agenda.score > FORBIDDEN
        is_child = is_path & (tokens != EPSILON)
        rows = self.live_rows(is_child.flatten())
        histories = agenda.history.flatten()
        extended = self._inner.extend(histories[rows], tokens.flatten()[rows].clamp(min=0))
        histories = histories.index_copy(0, rows, extended).view_as(tokens)
        histories = histories.where(is_child, agenda.history)
        # An empty slot gets history 0, which is always a valid state.
        return agenda._replace(history=histories * is_path)
