"""A predictor seen through the text that it spells, from any other vocabulary.

This composes two transducers lazily: inner tokens to bytes, and bytes to outer tokens. Their
whole product would be far larger, and a search visits little of it.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from wfstdec.core.ensemble import Ensemble, InnerItems
from wfstdec.core.protocol import FORBIDDEN, UNLIMITED, Predictor, Scorer, Source
from wfstdec.core.results import PredictorScore
from wfstdec.core.tensors import Table, best_in_groups, spans, where
from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.build.styles import Restyling
from wfstdec.fsts.runtime.spelling_table import END, SpellingTable
from wfstdec.predictors.bridge.segmenter import Paths, Segmenter
from wfstdec.text.vocabulary import Vocabulary

# Where the printed text stands. The space that ends a token waits until a word follows it.
WORD_MAY_START, _IN_WORD, _SPACE_WAITS = range(3)
_START, _COUNT, _GAP = range(3)
_MAX_PAIRS = 2**13


class Spelled(Predictor):
    """As in `Transduced`, the steps add up to the score of one real path."""

    costly = True

    def __init__(
        self, inner: Ensemble, vocabulary: Vocabulary, inner_beam: int, restyling: Restyling
    ) -> None:
        self.inner, self.inner_beam = inner, inner_beam
        self.table = SpellingTable(inner.vocabulary, restyling, inner.device)
        gains = inner.step_range[1] > 0 or (restyling.mapping and restyling.mapping.gains)
        self.step_range = -math.inf, math.inf if gains else 0.0
        self._read(vocabulary)

    def over(self, vocabulary: Vocabulary) -> "Spelled":
        """The same predictor, seen from another outer vocabulary."""
        other = copy.copy(self)
        other._read(vocabulary)
        return other

    def _read(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, inner = vocabulary, self.inner
        # All tokens' printed bytes in a row, each after a space, and then the end of the text.
        cores = [b" ".join(own.split()) for own in vocabulary.spellings]
        self.text = torch.tensor([*b"".join(b" " + core for core in cores), END]).to(inner.device)
        self.sizes = self.text.new_tensor(list(map(len, cores)))
        self.ends = (self.sizes + 1).cumsum(0)
        self.sizes[vocabulary.eos], self.ends[vocabulary.eos] = 1, len(self.text)
        edges = [(own[:1].isspace(), own[-1:].isspace()) for own in vocabulary.spellings]
        self.opens_with_space, self.ends_with_space = torch.tensor(edges, device=inner.device).T

    def added_bytes(self, gaps: Tensor, tokens: Tensor) -> Tensor:
        """How many each token adds to a printed text that stands at its gap."""
        waits = (gaps == _SPACE_WAITS) & (self.sizes[tokens] > 0)
        opens = (gaps != WORD_MAY_START) & self.opens_with_space[tokens]
        return self.sizes[tokens] + ((waits | opens) & (tokens != self.vocabulary.eos))

    def gaps_after(self, tokens: Tensor) -> Tensor:
        """Where the text stands after tokens that add some bytes."""
        gaps = torch.where(self.ends_with_space[tokens], _SPACE_WAITS, _IN_WORD)
        return gaps.masked_fill_(self.sizes[tokens] == 0, WORD_MAY_START)

    def start(self, sources: Sequence[Source]) -> Scorer:
        # The limits count outer tokens, and say nothing of how many inner ones there are.
        unlimited = [replace(source, min_length=0, max_length=UNLIMITED) for source in sources]
        return _SpelledScorer(self, self.inner.start(unlimited))


class _SpelledScorer(Scorer):
    def __init__(self, bridge: Spelled, inner: Scorer) -> None:
        self._bridge, self._inner = bridge, inner
        size = len(bridge.inner.vocabulary)
        self._segmenter = Segmenter(bridge.table, inner, size, bridge.inner_beam)
        self.roots = roots = torch.arange(len(inner.roots), device=inner.roots.device)
        start = torch.full_like(roots, bridge.table.start)
        self._item_ids = Table(torch.stack([start, inner.roots], 1))
        self._item_scores = Table(torch.zeros(len(roots), device=roots.device))
        self._best = Table(torch.zeros(len(roots), device=roots.device))
        self._states = Table(torch.stack([roots, roots * 0 + 1, roots * 0 + WORD_MAY_START], 1))
        self._children: dict[int, int] = {}  # found while scoring, in case they are chosen

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        keys = self._keys(states, tokens)
        children = states.new_tensor([self._children.get(key, -1) for key in keys])
        if len(rows := where(children < 0)):
            states, tokens = states[rows], tokens[rows]
            children[rows] = self._store(states, tokens, *self._advance(states, tokens))
        return children

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        if candidates is None:
            tokens = torch.arange(len(self._bridge.vocabulary), device=states.device)
            candidates = tokens.expand(len(states), -1)
        states, tokens = states.repeat_interleave(candidates.shape[1]), candidates.flatten()
        parts = zip(states.split(_MAX_PAIRS), tokens.split(_MAX_PAIRS), strict=True)
        best = torch.cat([self._advance(*part)[1] for part in parts])
        return self._steps(states, best).view(candidates.shape)

    def score_above(self, states: Tensor, tokens: Tensor, floors: Tensor) -> Tensor:
        if self._bridge.step_range[1] > 0:
            floors = torch.full_like(floors, FORBIDDEN)
        scores = torch.empty_like(floors)
        for rows in torch.arange(len(states), device=states.device).split(_MAX_PAIRS):
            pair = states[rows], tokens[rows]
            paths, best = self._advance(*pair, floors[rows] + self._best.rows[pair[0]])
            children, alive = self._store(*pair, paths, best), where(best > FORBIDDEN)
            keys = self._keys(pair[0][alive], pair[1][alive])
            self._children.update(zip(keys, children[alive].tolist(), strict=True))
            scores[rows] = self._steps(pair[0], best)
        return scores

    def retain(self, states: Tensor) -> None:
        self._children.clear()
        self._inner.retain(self._paths(states).history)

    def inner_scores(self, states: Tensor) -> list[dict[str, PredictorScore]]:
        ended, _ = self._advance(states, torch.full_like(states, self._bridge.vocabulary.eos))
        ends = torch.full_like(ended.history, self._bridge.inner.vocabulary.eos)
        totals = ended.score + self._inner.score(ended.history, ends[:, None])[:, 0]
        best = ended.take(best_in_groups(ended.owner, totals, 1))
        reports: list[dict[str, PredictorScore]] = [{} for _ in range(len(states))]
        found = self._inner.inner_scores(best.history) or []
        for owner, report in zip(best.owner.tolist(), found, strict=True):
            reports[owner] = report
        return reports

    def inner_items(self, states: Tensor) -> InnerItems:
        paths = self._paths(states)
        return InnerItems(self._inner, paths.owner, paths.history, paths.score)

    def _advance(
        self, states: Tensor, tokens: Tensor, floors: Tensor | None = None
    ) -> tuple[Paths, Tensor]:
        """The beams after the tokens, and their best ranks. No bytes leave a beam as it is."""
        bridge, before = self._bridge, self._best.rows[states]
        sizes, ends = self._sizes(states, tokens), bridge.ends[tokens]
        starts = ends - sizes
        paths = self._paths(states)
        paths = paths._replace(at=starts[paths.owner]).take(where(sizes[paths.owner] > 0))
        floors = torch.full_like(before, FORBIDDEN) if floors is None else floors
        paths, best = self._segmenter.advance(paths, bridge.text, ends, floors)
        return paths, best.where(sizes > 0, before)

    def _store(self, parents: Tensor, tokens: Tensor, paths: Paths, best: Tensor) -> Tensor:
        bridge, old = self._bridge, self._states.rows[parents]
        counts = torch.bincount(paths.owner, minlength=len(parents))
        starts = len(self._item_ids) + counts.cumsum(0) - counts
        self._item_ids.append(torch.stack([paths.state, paths.history], 1))
        self._item_scores.append(paths.score)
        self._best.append(best)
        new = torch.stack([starts, counts, bridge.gaps_after(tokens)], 1)
        return self._states.append(new.where(self._sizes(parents, tokens)[:, None] > 0, old))

    def _sizes(self, states: Tensor, tokens: Tensor) -> Tensor:
        return self._bridge.added_bytes(self._states.rows[states, _GAP], tokens)

    def _paths(self, states: Tensor) -> Paths:
        owners, index = spans(*self._states.rows[states, :_GAP].T.contiguous())
        state, history = self._item_ids.rows.index_select(0, index).T.contiguous()
        none = torch.full_like(owners, EPSILON)
        return Paths(owners, state, history, none, none, self._item_scores.rows[index])

    def _steps(self, states: Tensor, best: Tensor) -> Tensor:
        return (best - self._best.rows[states]).masked_fill_(best == FORBIDDEN, FORBIDDEN)

    def _keys(self, states: Tensor, tokens: Tensor) -> list[int]:
        return (states * len(self._bridge.vocabulary) + tokens).tolist()
