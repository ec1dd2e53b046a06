"""What a checkpoint's generation config forbids, and the tokens that end its output."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from wfstdec.core.protocol import FORBIDDEN, Scorer
from wfstdec.core.tensors import Table, where

_STOPPED = -1


@dataclass(frozen=True)
class GenerationRules:
    """Rules only mask: the model's other scores stay its own."""

    eos: int
    other_ends: Sequence[int] = ()
    # These hold a stop after their text, so the output ends with them, at no further cost.
    last_tokens: Sequence[int] = ()
    suppressed: Sequence[int] = ()
    suppressed_first: Sequence[int] = ()
    bad_sequences: Sequence[tuple[int, ...]] = ()
    no_repeat_ngram_size: int = 0
    min_length: int = 0

    @property
    def needs_prefixes(self) -> bool:
        return bool(self.bad_sequences or self.no_repeat_ngram_size)

    def banned_after(self, prefix: tuple[int, ...]) -> list[int]:
        banned = [bad[-1] for bad in self.bad_sequences if prefix[1 - len(bad) :] == bad[:-1]]
        if size := self.no_repeat_ngram_size:
            tail, starts = prefix[len(prefix) + 1 - size :], range(len(prefix) + 1 - size)
            banned += [prefix[i + size - 1] for i in starts if prefix[i : i + size - 1] == tail]
        return [token for token in banned if token != self.eos]


class RuledScorer(Scorer):
    """`starts` are the tokens before each output, and `rooms` the tokens that fit after them."""

    def __init__(
        self,
        model: Scorer,
        rules: GenerationRules,
        starts: Sequence[Sequence[int]],
        rooms: Sequence[int],
    ) -> None:
        self._model, self._rules = model, rules
        self._device = model.roots.device
        self.roots = torch.arange(len(rooms), device=self._device)
        columns = model.roots, torch.zeros_like(self.roots), self.roots.new_tensor(rooms)
        self._last_tokens = self.roots.new_tensor(rules.last_tokens)
        self._states = Table(torch.stack(columns, 1))  # the model's state, length and room
        self._prefixes = list(map(tuple, starts))
        self._ends = torch.tensor([rules.eos, *rules.other_ends])

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        own, length, room = self._states.rows[states.to(self._device)].unbind(1)
        tokens = tokens.to(self._device)
        # A stopped state has no room, and one that goes on from it has less still.
        stops = torch.isin(tokens, self._last_tokens) & (length < room)
        room = torch.where(room < 0, _STOPPED - 1, room.masked_fill(stops, _STOPPED))
        if self._rules.needs_prefixes:
            steps = zip(states.tolist(), tokens.tolist(), strict=True)
            self._prefixes += [(*self._prefixes[state], token) for state, token in steps]
        # A full state stays as it is, since the model has no position for another token.
        if len(rows := where(length < room)):
            own[rows] = self._model.extend(own[rows], tokens[rows])
        return self._states.append(torch.stack([own, length + 1, room], 1)).to(states.device)

    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        rules, device = self._rules, states.device
        own, length, room = self._states.rows[states.to(self._device)].to(device).unbind(1)
        scores = self._model.score(own, candidates)
        ends = self._ends.to(device)
        if candidates is None:
            scores[:, rules.eos] = scores[:, ends].amax(1)
        elif rules.other_ends and len(rows := where((candidates == rules.eos).any(1))):
            best = self._model.score(own[rows], ends.expand(len(rows), -1)).amax(1)
            scores[rows] = best[:, None].where(candidates[rows] == rules.eos, scores[rows])

        def forbid(rows: Tensor | slice, tokens: Sequence[int]) -> None:
            if tokens and candidates is None:
                scores[rows if isinstance(rows, slice) else rows[:, None], tokens] = FORBIDDEN
            elif tokens and candidates is not None:
                listed = torch.isin(candidates[rows], states.new_tensor(tokens))
                scores[rows] = scores[rows].masked_fill(listed, FORBIDDEN)

        forbid(slice(None), [*rules.suppressed, *rules.other_ends])
        if rules.suppressed_first:
            forbid(where(length == 0), list(rules.suppressed_first))
        if rules.min_length:
            forbid(where(length < room.clamp(max=rules.min_length)), [rules.eos])
        for row, state in enumerate(states.tolist() if rules.needs_prefixes else ()):
            forbid(slice(row, row + 1), rules.banned_after(self._prefixes[state]))
        if len(full := where(length >= room)):
            every = torch.arange(scores.shape[1], device=device)
            ends_here = (every if candidates is None else candidates[full]) == rules.eos
            has_stopped = (room == _STOPPED)[full, None]
            may_end = ends_here & (has_stopped | (length == room)[full, None])
            scores[full] = scores[full].masked_fill(has_stopped, 0).masked_fill(~may_end, FORBIDDEN)
        return scores

    def retain(self, states: Tensor) -> None:
        self._model.retain(self._states.rows[states.to(self._device), 0])
