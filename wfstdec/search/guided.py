"""What the policies under text constraints share.

Running a constraint over the whole vocabulary would be slow. So a subclass *proposes* a few
candidates, only those are scored in full, and the subclass then sorts them. It may sort them in
several ways at once. Each ordering fills a *sub-beam* of W slots, by the usual rule.

Constraints read text, so hypotheses that spell one text in different tokens are recombined: all but
the best are *duplicates*, and get only the slots that are left over.

Shapes: B open sentences, W the beam's width, G sub-beams, K = G * W slots, C candidates, V tokens.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wfstdec.core.capture import upload
from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.search.candidates import NextScores
from wfstdec.search.endings import Finished
from wfstdec.search.expansion import Candidates, Expansion, guiding_predictors
from wfstdec.search.plain import PlainPolicy
from wfstdec.search.policy import Beam, BeamSettings, Selection
from wfstdec.search.recombination import (
    EMPTY_TEXT,
    best_with_same_key,
    distinct_spelling,
    is_duplicate,
    text_hashes,
)

# A duplicate is dropped if it is this many nats, times the beam's width, below the best.
_MARGIN_PER_SLOT = 1.0
# A duplicate is noticed if it takes up to this many more tokens than the best.
_STEPS_REMEMBERED = 4


class FinishedTexts(NamedTuple):
    """The hypotheses behind `Beam.finished_scores`."""

    text: Tensor  # its hash
    total: Tensor
    length: Tensor


class Memory(NamedTuple):
    is_constrained: Tensor  # (B, 1). A line with no constraints is searched as any free line is.
    # These two have K columns for the present beam, and then K for each of some earlier steps.
    recent_text: Tensor
    recent_total: Tensor
    finished: FinishedTexts
    extra: Any  # the subclass's part


class Ordering(NamedTuple):
    keys: Tensor  # (B, G, C). The lowest key goes first, and infinity is never chosen.
    per_candidate: Any = ()  # is handed on to `_next_extra`


class _Cut(NamedTuple):
    """What pruning keeps. All are (B, K): indices of candidates, and masks of the valid indices."""

    ending: Tensor
    is_end: Tensor
    chosen: Tensor
    is_live: Tensor


class GuidedPolicy(PlainPolicy):
    """Each step calls a subclass's `_propose`, `_observe`, `_order` and `_next_extra`, in turn.

    `is_constrained` says which sentences have constraints. With no model, the vocabulary holds the
    words of all the batch's lattices, and the (sentences, V) mask `usable` gives each its own.
    """

    selects_top_k = False

    def __init__(
        self,
        scorer: EnsembleScorer,
        settings: BeamSettings,
        is_constrained: Sequence[bool],
        usable: Tensor | None,
    ) -> None:
        super().__init__(scorer, settings)
        self._is_constrained = upload(is_constrained, scorer.ensemble.device).bool()
        self._usable = usable
        self._hashes = text_hashes(scorer.ensemble.vocabulary, scorer.ensemble.device)
        self._guiding = guiding_predictors(scorer)
        self.reads_logits = not any(guide.adds_rows or guide.costly for guide in self._guiding)

    @property
    def can_capture(self) -> bool:
        return True

    def initial_memory(self, beam: Beam) -> Memory:
        recent_total = beam.total.repeat(1, _STEPS_REMEMBERED).fill_(FORBIDDEN)
        zeros = torch.zeros_like(beam.finished_scores, dtype=torch.long)
        return Memory(
            is_constrained=self._is_constrained[:, None],
            recent_text=torch.full_like(recent_total, EMPTY_TEXT, dtype=torch.long),
            recent_total=recent_total,
            finished=FinishedTexts(text=zeros, total=beam.finished_scores, length=zeros),
            extra=self._initial_extra(beam),
        )

    def select(self, beam: Beam, scores: NextScores) -> Selection:
        memory: Memory = beam.memory
        credit = self._text_credit(beam)
        expansion = Expansion(self, beam, scores, self._usable, credit)
        candidates = expansion.scored(self._propose(beam, expansion))
        beam = beam._replace(memory=memory._replace(extra=self._observe(beam, expansion)))
        parent, token, total, _ = candidates

        # The subclass sorts the best way to write each text, and the duplicates follow.
        text = self._hashes.extended(memory.recent_text.gather(1, parent), token)
        gaps = _duplicate_gaps(memory, text, total)
        priority = total.where((total > FORBIDDEN) & gaps.isnan(), FORBIDDEN)
        if credit is not None:
            priority = priority + credit * self._lengths(beam, candidates)
        keys, per_candidate = self._order(beam, expansion, candidates, priority)
        cut = self._cut(self._with_duplicates_last(keys, gaps), token == self.eos)

        finished_scores, finished = self._finish(beam, candidates, text, cut)
        next_text = text.gather(1, cut.chosen)
        next_total = total.gather(1, cut.chosen).masked_fill_(~cut.is_live, FORBIDDEN)
        memory = memory._replace(
            recent_text=torch.cat([next_text, memory.recent_text[:, : -self.slots]], 1),
            recent_total=torch.cat([next_total, memory.recent_total[:, : -self.slots]], 1),
            finished=finished,
            extra=self._next_extra(beam, per_candidate, cut.chosen, cut.is_live),
        )
        next_parent = parent.gather(1, cut.chosen)
        next_token = token.gather(1, cut.chosen)
        return Selection(next_total, next_parent, next_token, finished_scores, memory)

    def results(self) -> list[list[Finished]]:
        """Of the endings that spell one text, keeps only the one with the best total."""
        by_sentence = super().results()
        states = [end.state for ends in by_sentence for end in ends]
        prefixes = self.scorer.prefixes(upload(states, self.scorer.ensemble.device))
        vocabulary = self.scorer.ensemble.vocabulary
        texts = {
            state: b"".join(distinct_spelling(vocabulary, token) for token in tokens).strip()
            for state, tokens in zip(states, prefixes, strict=True)
        }
        for ends, is_constrained in zip(by_sentence, self._is_constrained.tolist(), strict=True):
            if is_constrained:
                worst_first = sorted(ends, key=lambda end: end.total)
                best_by_text = {texts[end.state]: end for end in worst_first}
                ends[:] = [end for end in ends if best_by_text[texts[end.state]] is end]
        return by_sentence

    @abstractmethod
    def _initial_extra(self, beam: Beam) -> Any:
        """Returns the first `Memory.extra`."""

    @abstractmethod
    def _propose(self, beam: Beam, expansion: Expansion) -> list[Tensor]:
        """Returns the candidates that are worth scoring, as `expansion` gives them."""

    @abstractmethod
    def _observe(self, beam: Beam, expansion: Expansion) -> Any:
        """Returns `Memory.extra`, updated by what `expansion` tells of the present hypotheses."""

    @abstractmethod
    def _order(
        self, beam: Beam, expansion: Expansion, candidates: Candidates, priority: Tensor
    ) -> Ordering:
        """Sorts the candidates for each sub-beam.

        The (B, C) `priority` is a candidate's total with any text credit. It is minus infinity for
        padding and duplicates, which must get infinite keys.
        """

    @abstractmethod
    def _next_extra(self, beam: Beam, per_candidate: Any, chosen: Tensor, is_live: Tensor) -> Any:
        """Returns `Memory.extra` for the next beam, whose slots hold the `chosen` candidates."""

    def _lengths(self, beam: Beam, candidates: Candidates) -> Tensor:
        is_nonterminal = self.settings.rules.is_nonterminal.take(candidates.token)
        return beam.length.gather(1, candidates.parent) + ~is_nonterminal

    def _with_duplicates_last(self, keys: Tensor, gaps: Tensor) -> Tensor:
        """Gives keys to the duplicates that are near enough, so that a wide beam stays exact."""
        is_near = gaps <= _MARGIN_PER_SLOT * self.settings.width
        after_last = keys.nan_to_num(posinf=0).amax(2, keepdim=True) + 1
        return (after_last + gaps[:, None]).where(is_near[:, None], keys)

    def _cut(self, keys: Tensor, is_eos: Tensor) -> _Cut:
        """Prunes each sub-beam as `PlainPolicy` does. It overwrites `keys`."""
        width = self.settings.width
        count = is_eos.shape[1]
        if count < width:
            keys = torch.nn.functional.pad(keys, (0, width - count), value=torch.inf)

        def first_of_each_sub_beam() -> tuple[Tensor, Tensor]:
            lowest_keys, indices = keys.topk(width, largest=False)
            return indices.flatten(1).clamp_(max=count - 1), lowest_keys.flatten(1) < torch.inf

        # An ending counts only if it is among the first W of an ordering.
        ending, is_valid = first_of_each_sub_beam()
        is_end = is_valid & is_eos.gather(1, ending)
        keys[:, :, :count].masked_fill_(is_eos[:, None], torch.inf)
        chosen, is_live = first_of_each_sub_beam()
        if keys.shape[1] > 1:
            # A candidate that several sub-beams take is kept once.
            is_end &= ~is_duplicate(best_with_same_key(ending, is_end.byte()))
            is_live &= ~is_duplicate(best_with_same_key(chosen, is_live.byte()))
        return _Cut(ending, is_end, chosen, is_live)

    def _finish(
        self, beam: Beam, candidates: Candidates, text: Tensor, cut: _Cut
    ) -> tuple[Tensor, FinishedTexts]:
        """Records the endings. Returns the W best so far, among which each text counts once."""
        memory: Memory = beam.memory
        length = beam.length.gather(1, candidates.parent) + 1
        ended = FinishedTexts(
            text=text.gather(1, cut.ending),
            total=candidates.total.gather(1, cut.ending),
            length=length.gather(1, cut.ending),
        )
        parent = candidates.parent.gather(1, cut.ending)
        score = self.record_endings(beam, cut.is_end, parent, ended.total)
        if not self.may_have_any(score > FORBIDDEN):
            return beam.finished_scores, memory.finished

        scores = torch.cat([beam.finished_scores, score], 1)
        fields = zip(memory.finished, ended, strict=True)
        merged = FinishedTexts(*(torch.cat([old, new], 1) for old, new in fields))
        merged.total.masked_fill_(scores == FORBIDDEN, FORBIDDEN)
        is_repeat = is_duplicate(best_with_same_key(merged.text, merged.total))
        scores.masked_fill_(is_repeat & memory.is_constrained, FORBIDDEN)
        best_scores, kept = scores.topk(self.settings.width)
        return best_scores, FinishedTexts(*(field.gather(1, kept) for field in merged))


def _duplicate_gaps(memory: Memory, text: Tensor, total: Tensor) -> Tensor:
    """Returns how far each duplicate is below the best way to write its text, and NaN elsewhere."""
    totals = torch.cat([memory.recent_total, total], 1)
    best = best_with_same_key(torch.cat([memory.recent_text, text], 1), totals)
    candidates = slice(memory.recent_total.shape[1], None)
    has_better = is_duplicate(best)[:, candidates] & memory.is_constrained
    return (totals.gather(1, best[:, candidates]) - total).where(has_better, torch.nan)
