"""What a checkpoint's generation config forbids, and the tokens that end its output."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from wfstdec.core.capture import Capturable, upload
from wfstdec.core.protocol import FORBIDDEN, Scorer
from wfstdec.core.shortcuts import SoftmaxScorer
from wfstdec.core.tensors import Table

# These take the place of a state's limit, right after one of `last_tokens` and beyond that.
_STOPPED = -1
_PAST_STOP = -2


@dataclass(frozen=True)
class GenerationRules:
    """A checkpoint's rules for generation.

    Rules only mask: the model's other scores stay its own.
    """

    eos: int
    # These are forbidden, and the end of sentence scores as the best of them and itself.
    other_ends: Sequence[int] = ()
    # These hold a stop after their text, so the output ends with them, at no further cost.
    last_tokens: Sequence[int] = ()
    suppressed: Sequence[int] = ()
    suppressed_first: Sequence[int] = ()
    bad_sequences: Sequence[tuple[int, ...]] = ()
    no_repeat_ngram_size: int = 0
    min_length: int = 0
    _tensors: dict[object, Tensor] = field(default_factory=dict, init=False, compare=False)

    def tensor(self, tokens: Sequence[int], device: torch.device) -> Tensor:
        """Uploads a list of tokens. It does so once, since a CUDA graph may hold the address."""
        key = tuple(tokens), device
        if key not in self._tensors:
            self._tensors[key] = upload(tokens, device)
        return self._tensors[key]

    @property
    def only_suppresses(self) -> bool:
        changes_ends = self.other_ends or self.last_tokens or self.min_length
        return not (changes_ends or self.suppressed_first or self.needs_prefixes)

    @property
    def needs_prefixes(self) -> bool:
        return bool(self.bad_sequences or self.no_repeat_ngram_size)

    def banned_after(self, prefix: tuple[int, ...]) -> list[int]:
        banned = [bad[-1] for bad in self.bad_sequences if prefix[1 - len(bad) :] == bad[:-1]]
        size = self.no_repeat_ngram_size
        if size:
            context_start = len(prefix) + 1 - size
            context = prefix[context_start:]
            for start in range(context_start):
                if prefix[start : start + size - 1] == context:
                    banned.append(prefix[start + size - 1])
        return [token for token in banned if token != self.eos]


class RuledScorer(SoftmaxScorer, Capturable):
    """Applies generation rules and a length limit to another scorer.

    `starts` has the tokens that precede each output. `max_tokens` says how many more each may
    have, not counting the end of sentence.
    """

    def __init__(
        self,
        model: Scorer,
        rules: GenerationRules,
        starts: Sequence[Sequence[int]],
        max_tokens: Sequence[int],
    ) -> None:
        self._model = model
        self._rules = rules
        self._device = model.roots.device
        self.roots = torch.arange(len(max_tokens), device=self._device)
        columns = model.roots, torch.zeros_like(self.roots), upload(max_tokens, self._device)
        self._states = Table(torch.stack(columns, 1))  # the model's state, length and limit
        self._prefixes = list(map(tuple, starts))

    @property
    def can_capture(self) -> bool:
        return not self._rules.needs_prefixes

    def parts(self) -> Iterable[object]:
        return self._model, self._states

    @property
    def suppressed(self) -> Sequence[int] | None:
        """`max_tokens` does not count here, since a search's own length limit is never above it."""
        is_softmax = isinstance(self._model, SoftmaxScorer) and self._rules.only_suppresses
        return self._rules.suppressed if is_softmax else None

    def logits(self, states: Tensor) -> Tensor:
        assert isinstance(self._model, SoftmaxScorer)
        return self._model.logits(self._states.rows[states, 0])

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        model_states, length, limit = self._states.rows[states.to(self._device)].unbind(1)
        tokens = tokens.to(self._device)
        if self._rules.last_tokens:
            stops = self._is_among(tokens, self._rules.last_tokens) & (length < limit)
            limit = torch.where(limit < 0, _PAST_STOP, limit.masked_fill(stops, _STOPPED))
        if self._rules.needs_prefixes:
            steps = zip(states.tolist(), tokens.tolist(), strict=True)
            self._prefixes += [(*self._prefixes[state], token) for state, token in steps]
        # A full state stays as it is, since the model has no position for another token.
        has_room = length < limit
        rows = self.live_rows(has_room)
        if len(rows):
            extended = self._model.extend(model_states[rows], tokens[rows])
            model_states[rows] = extended.where(has_room[rows], model_states[rows])
        new_states = self._states.append(torch.stack([model_states, length + 1, limit], 1))
        return new_states.to(states.device)

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        rules = self._rules
        columns = self._states.rows[states.to(self._device)].to(states.device)
        model_states, length, limit = columns.unbind(1)
        scores = self._model.score(model_states, candidates)
        if rules.other_ends:
            self._merge_ends(scores, model_states, candidates)

        self._forbid(scores, candidates, [*rules.suppressed, *rules.other_ends])
        if rules.suppressed_first:
            self._forbid(scores, candidates, rules.suppressed_first, length == 0)
        if rules.min_length:
            is_too_short = length < limit.clamp(max=rules.min_length)
            self._forbid(scores, candidates, [rules.eos], is_too_short)
        if rules.needs_prefixes:
            self._forbid_by_prefix(scores, states, candidates)
        self._end_if_full(scores, candidates, length, limit)
        return scores

    def retain(self, states: Tensor) -> None:
        self._model.retain(self._states.rows[states.to(self._device), 0])

    def _merge_ends(self, scores: Tensor, model_states: Tensor, candidates: Tensor | None) -> None:
        """The end of sentence scores as the best of the tokens that end an output."""
        eos = self._rules.eos
        ends = self._rules.tensor([eos, *self._rules.other_ends], scores.device)
        if candidates is None:
            scores[:, eos] = scores.index_select(1, ends).amax(1)
            return
        rows = self.live_rows((candidates == eos).any(1))
        if len(rows):
            best = self._model.score(model_states[rows], ends.expand(len(rows), -1)).amax(1)
            scores[rows] = best[:, None].where(candidates[rows] == eos, scores[rows])

    def _forbid(
        self,
        scores: Tensor,
        candidates: Tensor | None,
        tokens: Sequence[int],
        in_rows: Tensor | None = None,
    ) -> None:
        if not tokens:
            return
        if candidates is not None:
            is_listed = self._is_among(candidates, tokens)
            applies = is_listed if in_rows is None else is_listed & in_rows[:, None]
            scores.masked_fill_(applies, FORBIDDEN)
            return
        columns = self._rules.tensor(tokens, scores.device)
        if in_rows is None:
            scores.index_fill_(1, columns, FORBIDDEN)
        else:
            scores[:, columns] = scores[:, columns].masked_fill_(in_rows[:, None], FORBIDDEN)

    def _forbid_by_prefix(self, scores: Tensor, states: Tensor, candidates: Tensor | None) -> None:
        for row, state in enumerate(states.tolist()):
            banned = self._rules.banned_after(self._prefixes[state])
            if not banned:
                continue
            if candidates is None:
                scores[row, banned] = FORBIDDEN
            else:
                is_banned = torch.isin(candidates[row], states.new_tensor(banned))
                scores[row].masked_fill_(is_banned, FORBIDDEN)

    def _end_if_full(
        self, scores: Tensor, candidates: Tensor | None, length: Tensor, limit: Tensor
    ) -> None:
        """At the limit only the end may follow, and after a stop it costs nothing."""
        rows = self.live_rows(length >= limit)
        if not len(rows):
            return
        length = length[rows, None]
        limit = limit[rows, None]
        every_token = torch.arange(scores.shape[1], device=scores.device)
        tokens = every_token if candidates is None else candidates[rows]
        is_end = tokens == self._rules.eos
        has_stopped = limit == _STOPPED
        is_allowed = (length < limit) | (is_end & (has_stopped | (length == limit)))
        free_after_stop = scores[rows].masked_fill_(has_stopped, 0)
        scores[rows] = free_after_stop.masked_fill_(~is_allowed, FORBIDDEN)

    def _is_among(self, tokens: Tensor, listed: Sequence[int]) -> Tensor:
        """Does the work of `torch.isin`, which may wait for the device."""
        ordered = self._rules.tensor(sorted(listed), tokens.device)
        nearest = torch.searchsorted(ordered, tokens.contiguous()).clamp_(max=len(ordered) - 1)
        return ordered[nearest] == tokens
