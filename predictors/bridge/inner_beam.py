"""The inner beam: moves sets of partial paths through a transducer, all sets at once.

Shapes: N items, A arcs, V inner tokens.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN, Scorer
from wfstdec.core.tensors import best_in_groups, group_maxima, raise_rows, where
from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.runtime.arc_table import ArcTable

# A run of silent arcs is dropped this many nats, per place in the beam, below the best way out.
MARGIN_PER_PLACE = 1.5
_MAX_DENSE_SCORES = 2**21


class Items(NamedTuple):
    """Partial paths, each in the set `owner`.

    The inner prefix is `history` and then `token`, which is scored already and may be epsilon.
    Keeping it apart spares the inner predictor a state for each item that is about to be cut.
    """

    owner: Tensor
    state: Tensor
    history: Tensor
    token: Tensor
    score: Tensor

    def take(self, index: Tensor) -> "Items":
        return Items(*(column.index_select(0, index) for column in self))

    def alive(self) -> "Items":
        return self.take(where(self.score > FORBIDDEN))

    @staticmethod
    def joined(parts: Sequence["Items"]) -> "Items":
        return parts[0] if len(parts) == 1 else Items(*map(torch.cat, zip(*parts, strict=True)))


class InnerBeam:
    """`inner` must give equal prefixes equal states, as an ensemble does."""

    def __init__(self, table: ArcTable, inner: Scorer, width: int, max_depth: int) -> None:
        self._table = table
        self._inner = inner
        self._width = width
        self._max_depth = max_depth
        self._looks_ahead = bool((table.owes_token & table.is_resting).any())
        self._settles = not table.is_resting.all()
        self._dense_rows = max(1, _MAX_DENSE_SCORES // len(table.inner))

    def closure(self, items: Items, owners: int, best_next: Tensor | None = None) -> Items:
        """The items, and all that the beam reaches from them by silent arcs, sorted by owner.

        The beam is cut at each depth and not across depths: a long run of non-terminals must
        stay until the word that it leads to has been scored. `best_next`, (owners, V), is raised
        to the best score of any of an owner's items with each inner token after it.
        """
        found = [items]
        best_exits = items.score.new_full((owners,), FORBIDDEN)
        for _ in range(self._max_depth):
            moving = self._table.has_silent_arcs[items.state]
            owing = self._table.owes_token[items.state]
            steps = []
            if len(index := where(moving & owing)):
                steps.append(self._silent_steps(items.take(index)))
            if len(index := where(moving & ~owing)):
                parts = map(items.take, index.split(self._dense_rows))
                free = Items.joined([self._free_steps(p, best_exits, best_next) for p in parts])
                floors = best_exits[free.owner] - MARGIN_PER_PLACE * self._width
                steps.append(free.take(where(free.score >= floors)))
            if not steps:
                break
            items = self._committed(self._best(Items.joined(steps)))
            found.append(items)
        if best_next is not None and len(items.owner):
            for part in torch.arange(len(items.owner), device=best_next.device).split(
                self._dense_rows
            ):
                self._totals(items.take(part), best_next)
        items = Items.joined(found)
        if len(found) > 1:
            items = self._distinct(items)
        return items.take(items.owner.argsort(stable=True))

    def emit(self, items: Items, tokens: Tensor) -> Items:
        """Moves closed items over their outer tokens, and on to states where they can rest."""
        rows, inner, target, score = self._table.emitting_arcs(items.state, tokens)
        history = items.history[rows]
        score += items.score[rows] + self._token_scores(history, inner[:, None])[:, 0]
        items = Items(items.owner[rows], target, history, inner, score).alive()
        if not self._settles:
            return items
        rested = []
        for depth in range(self._max_depth + 1):
            resting = self._table.is_resting[items.state]
            rested.append(items.take(where(resting)))
            if depth == self._max_depth or not len(index := where(~resting)):
                break
            items = self._silent_steps(self._committed(self._best(items.take(index))))
        return Items.joined(rested)

    def ranks(self, items: Items) -> Tensor:
        """The scores, with the best next inner token added wherever one is owed.

        Otherwise an item in the middle of a token, having paid nothing, would beat all the rest.
        """
        if not self._looks_ahead or not len(index := where(self._table.owes_token[items.state])):
            return items.score
        ranks = items.score.clone()
        for part in index.split(self._dense_rows):
            owing = self._committed(items.take(part))
            scores = self._inner.score(owing.history)
            ranks[part] += scores.add_(self._table.next_tokens(owing.state)).amax(1)
        return ranks

    def cut(self, items: Items, owners: int) -> tuple[Items, Tensor]:
        """Each owner's beam, sorted by owner, and each owner's best rank."""
        items = self._distinct(items)
        ranks = self.ranks(items)
        chosen = best_in_groups(items.owner, ranks, self._width)
        if self._looks_ahead:
            # The item that began its token last can go on with any text, so it is always kept.
            youth = -self._table.age[items.state].float()
            youth[ranks == FORBIDDEN] = FORBIDDEN
            youngest = where(youth == group_maxima(items.owner, youth, owners)[items.owner])
            spare = youngest[best_in_groups(items.owner[youngest], ranks[youngest], 1)]
            chosen = torch.cat([chosen, spare]).unique()
            chosen = chosen[items.owner[chosen].argsort(stable=True)]
        chosen = chosen[ranks[chosen] > FORBIDDEN]
        return self._committed(items.take(chosen)), group_maxima(items.owner, ranks, owners)

    def _totals(self, items: Items, best_next: Tensor | None) -> Tensor:
        """The (N, V) scores of the items with each inner token after them."""
        totals = self._inner.score(items.history).add_(items.score[:, None])
        if best_next is not None:
            raise_rows(best_next, items.owner, totals)
        return totals

    def _free_steps(self, items: Items, best_exits: Tensor, best_next: Tensor | None) -> Items:
        """Also raises `best_exits` to what each owner could score by emitting a token here."""
        totals = self._totals(items, best_next)
        tokens, targets, scores = self._table.silent_arcs(items.state)  # (N, A)
        scores += totals.gather(1, tokens.clamp(min=0)).where(
            tokens != EPSILON, items.score[:, None]
        )
        exits = totals.add_(self._table.next_tokens(items.state, silent=False)).amax(1)
        best_exits.scatter_reduce_(0, items.owner, exits, "amax")
        return self._best_steps(items, tokens, targets, scores)

    def _silent_steps(self, items: Items) -> Items:
        tokens, targets, scores = self._table.silent_arcs(items.state)  # (N, A)
        scores += self._token_scores(items.history, tokens) + items.score[:, None]
        return self._best_steps(items, tokens, targets, scores)

    def _best_steps(self, items: Items, tokens: Tensor, targets: Tensor, scores: Tensor) -> Items:
        """Each item's best moves over one silent arc."""
        scores, arcs = scores.topk(min(self._width, scores.shape[1]))
        repeats = scores.shape[1]
        return Items(
            items.owner.repeat_interleave(repeats),
            targets.gather(1, arcs).flatten(),
            items.history.repeat_interleave(repeats),
            tokens.gather(1, arcs).flatten(),
            scores.flatten(),
        ).alive()

    def _token_scores(self, histories: Tensor, tokens: Tensor) -> Tensor:
        """The inner scores of (N, A) tokens. Epsilon is free, and does not run the predictor."""
        scores = torch.zeros(tokens.shape, device=tokens.device)
        if len(rows := where((tokens != EPSILON).any(1))):
            scores[rows] = self._inner.score(histories[rows], tokens[rows].clamp(min=0))
        return scores.masked_fill_(tokens == EPSILON, 0)

    def _committed(self, items: Items) -> Items:
        if not len(index := where(items.token != EPSILON)):
            return items
        extended = self._inner.extend(items.history[index], items.token[index])
        history = items.history.index_copy(0, index, extended)
        return items._replace(history=history, token=torch.full_like(history, EPSILON))

    def _best(self, items: Items) -> Items:
        items = self._distinct(items)
        return items.take(best_in_groups(items.owner, items.score, self._width))

    def _distinct(self, items: Items) -> Items:
        """The best of each owner's items that agree in both state and inner prefix."""
        prefixes = items.history * (len(self._table.inner) + 1) + items.token
        _, prefixes = prefixes.unique(return_inverse=True)
        places = items.owner * self._table.size + items.state
        found, groups = (places * len(prefixes) + prefixes).unique(return_inverse=True)
        if len(found) == len(groups):
            return items
        return items.take(best_in_groups(groups, items.score, 1))
