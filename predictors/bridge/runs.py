"""Explores the runs of non-terminals that may come before the next word, best first.

The hypotheses of a sentence share one agenda, so the work goes to the paths that could win. No
token scores above zero, so a path's score is an upper bound on all that grows from it.
Shapes: B sentences, K hypotheses of each, P paths in a beam, A on the agenda, R in a round,
C tokens on a shortlist, V tokens.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from wfstdec.core.capture import Capturable, Run
from wfstdec.core.protocol import FORBIDDEN, Scorer
from wfstdec.core.tensors import raise_rows, where
from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.runtime.arc_table import ArcTable

# Shapes are fixed, so a wider beam would mostly carry empty places. The general bridge takes it.
_MAX_WIDTH = 64
# A state keeps this many paths, and a sentence scores as many in a round, for each place in the
# inner beam.
_PATHS_PER_PLACE = 2
# A path is dropped this many nats, for each place in the inner beam, below its hypothesis's best
# word, or once it would be that far below its sentence's best candidate.
_MARGIN_PER_PLACE = 1.0


class Insertions:
    """The arcs of a one-state transducer, and the sizes of the search through it."""

    @staticmethod
    def suit(table: ArcTable, width: int) -> bool:
        """Whether the arcs that write nothing all delete a token, and no other token is free."""
        deleted = table.output_epsilon_inputs(table.start)[0]
        is_plain = not table.is_transparent.any() and not table.outer.nonterminals
        return is_plain and width <= _MAX_WIDTH and bool((deleted != EPSILON).all())

    def __init__(self, table: ArcTable, width: int) -> None:
        assert table.relabelling
        self.width = width
        self.paths_kept = _PATHS_PER_PLACE * width
        self.margin = _MARGIN_PER_PLACE * width
        self.max_depth = table.max_depth
        self.outer_eos = table.outer.eos
        self.inner_size = len(table.inner)
        # For each outer token, the inner token that it copies and the score of that arc.
        self.tokens, self.arc_scores = table.relabelling
        self.nonterminals, self.nonterminal_scores = table.output_epsilon_inputs(table.start)
        is_word = torch.zeros(self.inner_size, dtype=torch.bool, device=table.device)
        is_word[self.tokens[self.arc_scores > FORBIDDEN]] = True
        is_word[self.nonterminals] = False
        self.not_words = where(~is_word)


class Competition(NamedTuple):
    """What the outer beam would make of a path: its score plus these is a candidate's total."""

    best: Tensor  # (B, K): with the token that the other predictors like best
    shortlist: Tensor  # (B, K, C): with each of their favourites that does not end the sentence
    tokens: Tensor  # (B, K, C): those favourites, as inner tokens

    @classmethod
    def of_scores(cls, insertions: Insertions, totals: Tensor, scores: Tensor) -> Self:
        """`totals` are the hypotheses' without the inner predictor, and `scores` the others'."""
        # One of the favourites may be the end of sentence.
        count = min(totals.shape[1] + 1, scores.shape[2])
        best, tokens = (scores + insertions.arc_scores).topk(count)
        best += totals[:, :, None]
        shortlist = best.masked_fill(tokens == insertions.outer_eos, FORBIDDEN)
        return cls(best[:, :, 0], shortlist, insertions.tokens[tokens])

    @classmethod
    def none(cls, count: int, device: torch.device) -> Self:
        best = torch.zeros(count, 1, device=device)
        return cls(best, best[:, :, None] + FORBIDDEN, best[:, :, None].long())


class _Agenda(NamedTuple):
    """Paths that wait to be scored, best first. All are (B, A)."""

    owner: Tensor  # a hypothesis of the sentence
    history: Tensor
    score: Tensor  # minus infinity where there is none


class _Progress(NamedTuple):
    agenda: _Agenda
    best_next: Tensor  # (B * K, V): the best score so far with each inner token
    best_word: Tensor  # (B * K,): the best of those that is a word or the end


class RunSearch(Capturable):
    """`on_scored` is given each round's paths, and says how many their states have by then."""

    def __init__(
        self,
        insertions: Insertions,
        inner: Scorer,
        on_scored: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor],
    ) -> None:
        self._insertions = insertions
        self._inner = inner
        self._on_scored = on_scored

    def run(
        self,
        states: Tensor,
        histories: Tensor,
        scores: Tensor,
        competition: Competition,
        make_room: Callable[[int], None],
        run: Run,
    ) -> Tensor:
        """From the (B, K, P) beams of (B, K) states, finds `best_next`. Each round is a graph."""
        progress = run(self._begin, histories, scores, competition)
        largest = 0
        for _ in range(self._insertions.max_depth + 1):
            make_room(largest + self._round_size(states.shape[1]))
            progress, counts = run(self._round, states, competition, progress)
            waiting, size = counts.tolist()
            largest = max(largest, size)
            if not waiting:
                break
        return progress.best_next

    def _round_size(self, hypotheses: int) -> int:
        return self._insertions.width * min(hypotheses, _PATHS_PER_PLACE)

    def _begin(self, histories: Tensor, scores: Tensor, competition: Competition) -> _Progress:
        sentences, hypotheses, _ = scores.shape
        owners = torch.arange(hypotheses, device=scores.device)[:, None].expand_as(scores)
        paths = _Agenda(owners.flatten(1), histories.flatten(1), scores.flatten(1))
        order = self._best_first(paths, competition, paths.score.shape[1])
        shape = sentences * hypotheses, self._insertions.inner_size
        best_next = scores.new_full(shape, FORBIDDEN)
        agenda = _Agenda(*(column.gather(1, order) for column in paths))
        return _Progress(agenda, best_next, best_next[:, 0].clone())

    def _round(
        self, states: Tensor, competition: Competition, progress: _Progress
    ) -> tuple[_Progress, Tensor]:
        """Scores the best paths on the agenda, and queues their children.

        Also gives the number of paths that still wait, and the size of the largest closure.
        """
        agenda, best_next, best_word = progress
        size = self._round_size(states.shape[1])
        taken = _Agenda(*(column[:, :size] for column in agenda))
        waiting = _Agenda(*(column[:, size:] for column in agenda))

        rows = self.live_rows(taken.score.flatten() > FORBIDDEN)
        first_owners = torch.arange(len(states), device=rows.device)[:, None] * states.shape[1]
        owners = (first_owners + taken.owner).flatten()[rows]
        histories = taken.history.flatten()[rows]
        scores = taken.score.flatten()[rows]
        totals = self._inner.score(histories).add_(scores[:, None])
        raise_rows(best_next, owners, totals)
        is_earlier = (taken.owner[:, :, None] == taken.owner[:, None]).tril(-1)
        earlier = is_earlier.sum(2).flatten()[rows]
        sizes = self._on_scored(states.flatten()[owners], earlier, histories, scores)

        children, tokens = self._children(taken, rows, totals)
        totals.index_fill_(1, self._insertions.not_words, FORBIDDEN)
        best_word.scatter_reduce_(0, owners, totals.amax(1), "amax")
        paths = _Agenda(*(torch.cat(columns, 1) for columns in zip(waiting, children, strict=True)))
        tokens = torch.cat([torch.full_like(waiting.history, EPSILON), tokens], 1)
        floors = self._floors(competition, best_next, best_word).gather(1, paths.owner)
        paths.score.masked_fill_(paths.score < floors, FORBIDDEN)

        order = self._best_first(paths, competition, agenda.score.shape[1])
        agenda = _Agenda(*(column.gather(1, order) for column in paths))
        agenda = self._extended(agenda, tokens.gather(1, order))
        largest = sizes.max() if len(sizes) else sizes.new_zeros(())
        counts = torch.stack([(agenda.score > FORBIDDEN).sum(), largest])
        return _Progress(agenda, best_next, best_word), counts

    def _children(self, taken: _Agenda, rows: Tensor, totals: Tensor) -> tuple[_Agenda, Tensor]:
        """Each path after its best non-terminals, and those tokens, which it has not yet read."""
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
        """The (B, K) scores below which a hypothesis's paths are dropped."""
        margin = self._insertions.margin
        shape = competition.best.shape
        inner = best_next.unflatten(0, shape).gather(2, competition.tokens)
        # These candidates are in hand, so another has to beat the last of them.
        found = (competition.shortlist + inner).flatten(1).topk(shape[1]).values
        needed = found[:, -1:].maximum(found[:, :1] - margin)
        floors = (needed - competition.best).nan_to_num(nan=FORBIDDEN, neginf=FORBIDDEN)
        return floors.maximum(best_word.view(shape) - margin)

    def _best_first(self, paths: _Agenda, competition: Competition, count: int) -> Tensor:
        upper_bounds = paths.score + competition.best.gather(1, paths.owner)
        paths.score.masked_fill_(upper_bounds == FORBIDDEN, FORBIDDEN)
        return upper_bounds.topk(count).indices

    def _extended(self, agenda: _Agenda, tokens: Tensor) -> _Agenda:
        """Only the children that made it on to the agenda get states of the inner predictor."""
        is_path = agenda.score > FORBIDDEN
        is_child = is_path & (tokens != EPSILON)
        rows = self.live_rows(is_child.flatten())
        histories = agenda.history.flatten()
        extended = self._inner.extend(histories[rows], tokens.flatten()[rows].clamp(min=0))
        histories = histories.index_copy(0, rows, extended).view_as(tokens)
        return agenda._replace(history=histories.where(is_child, agenda.history) * is_path)
