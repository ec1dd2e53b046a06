"""What the policies under text constraints share.

Such a policy proposes candidates and puts them in one or more *orders*. Each order fills its own
part of the beam by the usual rule. Shapes: B open sentences, W the beam's width, G orders,
K = G * W slots, C candidates.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wfstdec.core.capture import upload
from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.guide import GuidingPredictor
from wfstdec.core.protocol import FORBIDDEN
from wfstdec.search.candidates import NextScores
from wfstdec.search.endings import Finished
from wfstdec.search.expansion import Candidates, Expansion
from wfstdec.search.plain import PlainPolicy
from wfstdec.search.policy import Beam, BeamSettings, Selection
from wfstdec.search.texts import EMPTY_TEXT, is_follower, leaders, text_hashes

# A second way to write a text is dropped this many nats, per slot in the beam, below the best.
_MARGIN_PER_SLOT = 1.0
# It is noticed if it takes up to this many more tokens.
_STEPS_REMEMBERED = 4


class Written(NamedTuple):
    """Hypotheses by their texts."""

    text: Tensor
    total: Tensor
    length: Tensor


class Memory(NamedTuple):
    is_constrained: Tensor  # (B, 1). A line with no constraints is searched as any free line is.
    recent_text: Tensor  # of the beam's slots, and then of some earlier steps'
    recent_total: Tensor
    finished: Written  # beside the beam's finished scores
    own: Any


class Ordering(NamedTuple):
    keys: Tensor  # (B, G, C). The lowest goes first, and infinity never does.
    notes: Any = ()  # for `_remember`


class GuidedPolicy(PlainPolicy):
    """`usable` marks each sentence's own tokens, (sentences, V), if stand-ins are all it has."""

    takes_the_best = False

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
        predictors = (member.predictor for member in scorer.ensemble.members)
        self._guiding = [each for each in predictors if isinstance(each, GuidingPredictor)]
        self.reads_logits = not any(each.adds_rows or each.costly for each in self._guiding)

    @property
    def can_capture(self) -> bool:
        return True

    def parts(self) -> Iterable[object]:
        return (self.endings,)

    def first_memory(self, beam: Beam) -> Memory:
        recent_total = beam.total.repeat(1, _STEPS_REMEMBERED).fill_(FORBIDDEN)
        recent_text = torch.full_like(recent_total, EMPTY_TEXT, dtype=torch.long)
        none = torch.zeros_like(beam.finished, dtype=torch.long)
        finished = Written(none, beam.finished, none)
        is_constrained = self._is_constrained[:, None]
        return Memory(is_constrained, recent_text, recent_total, finished, self._first_own(beam))

    def select(self, beam: Beam, scores: NextScores) -> Selection:
        memory: Memory = beam.memory
        credit = self._text_credit(beam)
        expansion = Expansion(self, beam, scores, self._usable, credit)
        candidates = expansion.scored(self._propose(beam, expansion))
        beam = beam._replace(memory=memory._replace(own=self._note(beam, expansion)))
        parent, token, total, _ = candidates
        text = self._hashes.extended(memory.recent_text.gather(1, parent), token)
        shortfall = self._shortfalls(memory, text, total)
        is_first = (total > FORBIDDEN) & shortfall.isnan()
        rank = total.where(is_first, FORBIDDEN)
        if credit is not None:
            rank = rank + credit * self._lengths(beam, candidates)
        keys, notes = self._order(beam, expansion, candidates, rank)

        # A second way to write a text gets only a place that is left over.
        is_spare = shortfall <= _MARGIN_PER_SLOT * self.settings.width
        spare_keys = (keys.nan_to_num(posinf=0).amax(2, keepdim=True) + 1) + shortfall[:, None]
        keys = spare_keys.where(is_spare[:, None], keys)
        ends, ending, goes_on, chosen = self._cut(keys, token == self._eos)

        length = beam.length.gather(1, parent) + 1
        ended = Written(*(column.gather(1, ending) for column in (text, total, length)))
        score = self._record(beam, ends, parent.gather(1, ending), ended.total)
        finished_scores, finished = self._merge_finished(beam, score, ended)
        total = total.gather(1, chosen).masked_fill_(~goes_on, FORBIDDEN)
        kept = memory.recent_text.shape[1] - self.slots
        memory = memory._replace(
            recent_text=torch.cat([text.gather(1, chosen), memory.recent_text[:, :kept]], 1),
            recent_total=torch.cat([total, memory.recent_total[:, :kept]], 1),
            finished=finished,
            own=self._remember(beam, candidates, notes, chosen, goes_on),
        )
        parent, token = parent.gather(1, chosen), token.gather(1, chosen)
        return Selection(total, parent, token, finished_scores, memory)

    def results(self) -> list[list[Finished]]:
        """Of the ways to write one text, that with the best total stands."""
        by_sentence = super().results()
        states = [end.state for ends in by_sentence for end in ends]
        prefixes = self.scorer.prefixes(upload(states, self.scorer.ensemble.device))
        spellings = self.scorer.ensemble.vocabulary.spellings
        texts = {
            state: b"".join(spellings[token] or b"\xff%d\xff" % token for token in tokens).strip()
            for state, tokens in zip(states, prefixes, strict=True)
        }
        for ends, is_constrained in zip(by_sentence, self._is_constrained.tolist(), strict=True):
            if is_constrained:
                best = {texts[end.state]: end for end in sorted(ends, key=lambda end: end.total)}
                ends[:] = [end for end in ends if best[texts[end.state]] is end]
        return by_sentence

    @abstractmethod
    def _first_own(self, beam: Beam) -> Any:
        """The subclass's part of the memory."""

    def _note(self, beam: Beam, expansion: Expansion) -> Any:
        """That part, once it has seen what the models make of the hypotheses."""
        return beam.memory.own

    @abstractmethod
    def _propose(self, beam: Beam, expansion: Expansion) -> list[Tensor]: ...

    @abstractmethod
    def _order(
        self, beam: Beam, expansion: Expansion, candidates: Candidates, rank: Tensor
    ) -> Ordering:
        """`rank` is the total with any credit, or minus infinity for one that is not to count."""

    @abstractmethod
    def _remember(
        self, beam: Beam, candidates: Candidates, notes: Any, chosen: Tensor, goes_on: Tensor
    ) -> Any:
        """That part for the next beam, whose slots hold the `chosen` candidates."""

    def _lengths(self, beam: Beam, candidates: Candidates) -> Tensor:
        is_nonterminal = self.settings.rules.is_nonterminal.take(candidates.token)
        return beam.length.gather(1, candidates.parent) + ~is_nonterminal

    def _shortfalls(self, memory: Memory, text: Tensor, total: Tensor) -> Tensor:
        """How far each candidate is below a better way to write its text, or NaN if none is."""
        totals = torch.cat([memory.recent_total, total], 1)
        leader = leaders(torch.cat([memory.recent_text, text], 1), totals)
        own = slice(memory.recent_total.shape[1], None)
        is_second = is_follower(leader)[:, own] & memory.is_constrained
        return (totals.gather(1, leader[:, own]) - total).where(is_second, torch.nan)

    def _cut(self, keys: Tensor, is_end: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The (B, K) candidates that end, and those that go on, each after a mask of the real."""
        width = self.settings.width
        if keys.shape[2] < width:
            keys = torch.nn.functional.pad(keys, (0, width - keys.shape[2]), value=torch.inf)
        last = is_end.shape[1] - 1
        # An ending counts only if it is among the first W of an order.
        first_keys, ending = keys.topk(width, largest=False)
        ending = ending.flatten(1).clamp_(max=last)
        ends = (first_keys.flatten(1) < torch.inf) & is_end.gather(1, ending)
        keys[:, :, : last + 1].masked_fill_(is_end[:, None], torch.inf)
        first_keys, chosen = keys.topk(width, largest=False)
        chosen = chosen.flatten(1).clamp_(max=last)
        goes_on = first_keys.flatten(1) < torch.inf
        if keys.shape[1] > 1:
            ends &= ~is_follower(leaders(ending, ends.byte()))
            goes_on &= ~is_follower(leaders(chosen, goes_on.byte()))
        return ends, ending, goes_on, chosen

    def _merge_finished(self, beam: Beam, score: Tensor, ended: Written) -> tuple[Tensor, Written]:
        """The W best, among which each text counts once."""
        if not self.may_have(score > FORBIDDEN):
            return beam.finished, beam.memory.finished
        scores = torch.cat([beam.finished, score], 1)
        both = Written(
            *(torch.cat(two, 1) for two in zip(beam.memory.finished, ended, strict=True))
        )
        both.total.masked_fill_(scores == FORBIDDEN, FORBIDDEN)
        is_repeat = is_follower(leaders(both.text, both.total)) & beam.memory.is_constrained
        best, order = scores.masked_fill_(is_repeat, FORBIDDEN).topk(self.settings.width)
        return best, Written(*(column.gather(1, order) for column in both))
