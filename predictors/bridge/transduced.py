"""A predictor seen through a transducer: Eq. 1-3 of Saunders et al. (2018)."""

import math
from collections.abc import Sequence
from dataclasses import replace

import pynini
import torch
from torch import Tensor

from wfstdec.core.ensemble import Ensemble, InnerItems, Member
from wfstdec.core.protocol import FORBIDDEN, UNLIMITED, Predictor, Scorer, Source
from wfstdec.core.results import PredictorScore
from wfstdec.core.tensors import Table, best_in_groups, group_maxima, spans, where
from wfstdec.fsts.build import bridges
from wfstdec.fsts.build.arcs import EPSILON
from wfstdec.fsts.runtime.arc_table import ArcTable
from wfstdec.predictors.bridge.inner_beam import InnerBeam, Items
from wfstdec.predictors.bridge.relabelled import RelabelledScorer
from wfstdec.predictors.user.guarded import Guarded
from wfstdec.text.vocabulary import Vocabulary

_BEAM_START, _BEAM_COUNT, _CLOSURE_START, _CLOSURE_COUNT = range(4)
_UNKNOWN = -1
_MAX_PAIRS = 2**13


class Transduced(Predictor):
    """Makes `predictor` a predictor of `vocabulary`, the output side of `transducer`.

    A state is a beam of partial paths. A token's score is the best path's score after it minus
    the best before it, so the steps add up to the score of one real path. A path may take up to
    `max_depth` arcs in a row that emit nothing.
    """

    def __init__(
        self,
        predictor: Predictor,
        transducer: pynini.Fst,
        vocabulary: Vocabulary,
        inner_beam: int = 4,
        *,
        max_depth: int = 64,
        device: torch.device | str = "cpu",
    ) -> None:
        device = torch.device(device)
        if not isinstance(predictor, Ensemble):
            guarded = Guarded(predictor, type(predictor).__name__)
            predictor = Ensemble([Member("", guarded)], device)
        self.vocabulary = vocabulary
        self.inner = predictor
        self.table = ArcTable(transducer, predictor.vocabulary, vocabulary, device)
        self._inner_beam = inner_beam
        self.max_depth = max_depth
        self.shares_subwords = bridges.share_subwords(predictor.vocabulary, vocabulary)
        # A transducer that only relabels can score all tokens from the inner model's whole rows.
        self.costly = predictor.costly or self.table.relabelling is None
        gain = max(predictor.step_range[1], 0) + max(self.table.highest_score, 0)
        takes_one_arc = not (self.table.has_silent_arcs.any() or self.table.owes_token.any())
        self.step_range = -math.inf, gain if takes_one_arc or not gain else math.inf

    def start(self, sources: Sequence[Source]) -> Scorer:
        if not self.shares_subwords:
            # The limits count outer tokens, and say nothing of how many inner ones there are.
            sources = [replace(source, min_length=0, max_length=UNLIMITED) for source in sources]
        inner = self.inner.start(sources)
        if self.table.relabelling and not self.table.has_silent_arcs.any():
            return RelabelledScorer(self.table, inner)
        beam = InnerBeam(self.table, inner, self._inner_beam, self.max_depth)
        return _TransducedScorer(self.table, inner, beam)

    def source_length(self, source: Source) -> int | None:
        lengths = [member.predictor.source_length(source) for member in self.inner.members]
        return max((length for length in lengths if length is not None), default=None)


class _TransducedScorer(Scorer):
    def __init__(self, table: ArcTable, inner: Scorer, beam: InnerBeam) -> None:
        self._table = table
        self._inner = inner
        self._beam = beam
        roots = inner.roots
        self._item_ids = Table(roots.new_empty(0, 2))  # transducer state and inner history
        self._item_scores = Table(torch.empty(0, device=table.device))
        self._rows: dict[int, Tensor] = {}
        self._transparent = where(table.is_transparent)
        self._spans = Table(roots.new_empty(0, 4))
        self._best = Table(torch.empty(0, device=table.device))
        zeros = torch.zeros(len(roots), device=table.device)
        owners = torch.arange(len(roots), device=table.device)
        start, none = torch.full_like(roots, table.start), torch.full_like(roots, EPSILON)
        self.roots = self._new_states(Items(owners, start, roots, none, zeros), zeros)

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        if not len(rows := where(~self._table.is_transparent[tokens])):
            return states
        items, best = self._beam.cut(self._after(states[rows], tokens[rows]), len(rows))
        return states.index_copy(0, rows, self._new_states(items, best))

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        if candidates is None and (relabelling := self._table.relabelling):
            return self._whole_rows(states, *relabelling)
        if candidates is None:
            tokens = torch.arange(len(self._table.outer), device=states.device)
            candidates = tokens.expand(len(states), -1)
        states, tokens = states.repeat_interleave(candidates.shape[1]), candidates.flatten()
        before = self._best.rows[states]
        scores = torch.where(before > FORBIDDEN, 0.0, FORBIDDEN)
        if len(pairs := where(~self._table.is_transparent[tokens] & (before > FORBIDDEN))):
            for rows in pairs.split(_MAX_PAIRS):
                items = self._after(states[rows], tokens[rows])
                best = group_maxima(items.owner, self._beam.ranks(items), len(rows))
                scores[rows] = best - before[rows]
        return scores.view(candidates.shape)

    def retain(self, states: Tensor) -> None:
        kept = self._rows.keys() & states.tolist()
        self._rows = {state: self._rows[state].clone() for state in kept}
        beams, closures = self._items(states, _BEAM_START), self._items(states, _CLOSURE_START)
        self._inner.retain(torch.cat([beams.history, closures.history]))

    def inner_scores(self, states: Tensor) -> list[dict[str, PredictorScore]] | None:
        ended = self._after(states, torch.full_like(states, self._table.outer.eos))
        best = ended.take(best_in_groups(ended.owner, ended.score, 1))
        reports: list[dict[str, PredictorScore]] = [{} for _ in range(len(states))]
        found = self._inner.inner_scores(best.history) or []
        for owner, report in zip(best.owner.tolist(), found, strict=True):
            reports[owner] = report
        return reports

    def inner_items(self, states: Tensor) -> InnerItems:
        items = self._items(states, _BEAM_START)
        return InnerItems(self._inner, items.owner, items.history, items.score)

    def _whole_rows(self, states: Tensor, tokens: Tensor, arc_scores: Tensor) -> Tensor:
        """A row is kept while its state lives, which an outer non-terminal does not change."""
        listed = states.tolist()
        if new := [state for state in dict.fromkeys(listed) if state not in self._rows]:
            asked = states.new_tensor(new)
            best = arc_scores.new_full((len(new), len(self._table.inner)), FORBIDDEN)
            self._close(asked, best)
            before = self._best.rows[asked, None]
            rows = best.gather(1, tokens.expand(len(new), -1)).add_(arc_scores)
            rows.sub_(before.nan_to_num(neginf=0))
            rows[:, self._transparent] = torch.where(before > FORBIDDEN, 0.0, FORBIDDEN)
            self._rows.update(zip(new, rows, strict=True))
        return torch.stack([self._rows[state] for state in listed])

    def _close(self, states: Tensor, best_next: Tensor | None = None) -> None:
        closure = self._beam.closure(self._items(states, _BEAM_START), len(states), best_next)
        self._spans.rows[states, _CLOSURE_START:] = self._store(closure, len(states))

    def _after(self, states: Tensor, tokens: Tensor) -> Items:
        """The uncut items after each row's token."""
        items = self._closures(states)
        return self._beam.emit(items, tokens[items.owner])

    def _closures(self, states: Tensor) -> Items:
        """A state's closure is found once, and serves all its tokens."""
        if len(unclosed := states[self._spans.rows[states, _CLOSURE_START] == _UNKNOWN].unique()):
            self._close(unclosed)
        return self._items(states, _CLOSURE_START)

    def _items(self, states: Tensor, start_column: int) -> Items:
        starts, counts = self._spans.rows[states, start_column : start_column + 2].T.contiguous()
        owners, index = spans(starts, counts)
        state, history = self._item_ids.rows.index_select(0, index).T.contiguous()
        none = torch.full_like(owners, EPSILON)
        return Items(owners, state, history, none, self._item_scores.rows[index])

    def _store(self, items: Items, owners: int) -> Tensor:
        """Stores items that are sorted by owner. Returns each owner's start and count."""
        counts = torch.bincount(items.owner, minlength=owners)
        starts = len(self._item_ids) + counts.cumsum(0) - counts
        self._item_ids.append(torch.stack([items.state, items.history], 1))
        self._item_scores.append(items.score)
        return torch.stack([starts, counts], 1)

    def _new_states(self, items: Items, best: Tensor) -> Tensor:
        beams = self._store(items, len(best))
        closures = beams.new_tensor([_UNKNOWN, 0]).expand_as(beams)
        self._best.append(best)
        return self._spans.append(torch.cat([beams, closures], 1))
