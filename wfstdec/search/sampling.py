"""The policy that samples: each slot of the beam is one draw, which chooses its own next token.

Draws that have written the same tokens share the slot of the first of them, so the models score
each distinct prefix once. Shapes: B open sentences, K draws of each, N rows that were scored,
D draws that are worked on, V tokens.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from wfstdec.core.capture import upload
from wfstdec.core.ensemble import EnsembleScorer
from wfstdec.core.protocol import FORBIDDEN, Source
from wfstdec.search import noise
from wfstdec.search.candidates import NextScores
from wfstdec.search.endings import Finished
from wfstdec.search.expansion import guiding_predictors
from wfstdec.search.policy import Beam, BeamSettings, Policy, Selection
from wfstdec.search.recombination import best_with_same_key, is_duplicate
from wfstdec.search.shortlist import best_candidates
from wfstdec.search.steering import Steering

# A draw picks a block of tokens and then a token in it, which takes far less noise than V.
_BLOCK = 128
# So many tokens nearly always hold the nucleus, and are far quicker to find than a sort of all.
_LIKELY_NUCLEUS = 256
# Noise is a hash of a key and a number. Tokens use their ids, so other uses have negative numbers.
_NEXT_KEY_NUMBER = -2
_FIRST_BLOCK_NUMBER = -3


@dataclass(frozen=True)
class Sampling:
    seed: int = 0
    temperature: float = 1.0
    top_p: float = 1.0
    epsilon: float = 0.0
    first_draw: int = 0  # Each draw of a line has a number, and its noise depends on that.
    # For draws that replace failed ones: near the length limit they head for an end.
    forces_finish: bool = False


class _Memory(NamedTuple):
    """All are (B, K), with a column for each draw."""

    key: Tensor  # seeds this step's noise
    slot: Tensor  # holds the draw's prefix
    is_open: Tensor  # The draw has neither ended nor failed.
    is_overdue: Tensor  # The models would have ended it, with a term still pending.


class SamplingPolicy(Policy):
    """The beam's width is the number of draws. `usable` is as in `GuidedPolicy`."""

    uses_shortlist = True

    def __init__(
        self,
        scorer: EnsembleScorer,
        settings: BeamSettings,
        sampling: Sampling,
        usable: Tensor | None,
    ) -> None:
        super().__init__(scorer, settings)
        self._sampling = sampling
        self._usable = usable
        self._is_guided = bool(guiding_predictors(scorer))

    @property
    def can_capture(self) -> bool:
        return not self._is_guided

    def initial_memory(self, beam: Beam) -> _Memory:
        device = beam.state.device
        lines = upload(_line_keys(self.scorer.sources, self._sampling.seed), device)
        draws = torch.arange(self.slots, device=device) + self._sampling.first_draw
        zeros = torch.zeros_like(beam.state)
        keys = noise.mixed(lines[:, None], draws)
        return _Memory(keys, slot=zeros, is_open=zeros == 0, is_overdue=zeros != 0)

    def should_continue(self, beam: Beam) -> Tensor:
        return beam.is_live.any(1, keepdim=True)

    def results(self) -> list[list[Finished]]:
        """Returns the draws in their order, so that the first few are a fair sample too."""
        return [sorted(ends, key=lambda end: end.column) for ends in self.endings.read()]

    def select(self, beam: Beam, scores: NextScores) -> Selection:
        memory: _Memory = beam.memory
        is_open = memory.is_open & beam.is_live.gather(1, memory.slot)
        draws = self.live_rows(is_open.flatten())
        rows = scores.rows.gather(1, memory.slot).take(draws)
        keys = memory.key.take(draws)
        was_overdue = memory.is_overdue.take(draws)
        tokens, step_scores, is_overdue = self._draw(beam, scores, rows, keys, was_overdue)

        def by_draw(values: Tensor) -> Tensor:
            return values.new_zeros(is_open.numel()).index_copy_(0, draws, values).view_as(is_open)

        token = by_draw(tokens)
        total = (beam.total.gather(1, memory.slot) + by_draw(step_scores)).where(is_open, FORBIDDEN)
        is_end = (token == self.eos) & (total > FORBIDDEN)
        self.record_endings(beam, is_end, memory.slot, total)
        is_open = (total > FORBIDDEN) & ~is_end

        # Of the draws with one prefix, only the first keeps its slot live.
        prefixes = (memory.slot * scores.vocabulary_size + token).where(is_open, -1)
        slot = best_with_same_key(prefixes, is_open.byte())
        total = total.masked_fill(~is_open | is_duplicate(slot), FORBIDDEN)
        next_key = noise.mixed(memory.key, torch.full_like(slot, _NEXT_KEY_NUMBER))
        next_memory = _Memory(next_key, slot, is_open, by_draw(is_overdue))
        return Selection(total, memory.slot, token, beam.finished_scores, next_memory)

    def _draw(
        self, beam: Beam, scores: NextScores, rows: Tensor, keys: Tensor, was_overdue: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Draws a token from each of (D,) rows. Returns them, their scores, and overdue flags."""
        steering = None
        if self._is_guided:
            steering = Steering(self, beam, scores, self._usable, self._sampling.forces_finish)
        dense = steering.weights if steering else scores.by_row()
        weights = self._reshaped(dense)
        if self.scorer.ensemble.costly:
            states = beam.state.take(scores.slots)[rows]
            exact_tokens = steering.exact_tokens[rows] if steering else None
            tokens = self._draw_with_costly(states, weights[rows], keys, exact_tokens)
        else:
            tokens = _draw_by_blocks(weights, rows, keys)
        is_dead_end = weights[rows, tokens] == FORBIDDEN

        if steering:
            return steering.corrected(rows, tokens, keys, was_overdue, is_dead_end)
        step_scores = dense[rows, tokens]
        if self.scorer.ensemble.costly:
            no_floors = torch.full_like(step_scores, FORBIDDEN)
            step_scores += self.scorer.costly_scores(states, tokens, no_floors)
        return tokens, step_scores.masked_fill_(is_dead_end, FORBIDDEN), was_overdue

    def _reshaped(self, scores: Tensor) -> Tensor:
        """Applies the temperature, top-p and epsilon, in the order that transformers does."""
        sampling = self._sampling
        weights = scores if sampling.temperature == 1 else scores / sampling.temperature
        if sampling.top_p < 1:
            floors = self._nucleus_floors(weights)
            weights = weights.masked_fill(weights < floors, FORBIDDEN)
        if sampling.epsilon > 0:
            floors = weights.logsumexp(1, keepdim=True) + math.log(sampling.epsilon)
            floors = floors.minimum(weights.amax(1, keepdim=True))
            weights = weights.masked_fill(weights < floors, FORBIDDEN)
        return weights

    def _nucleus_floors(self, weights: Tensor) -> Tensor:
        """Returns the (N, 1) weight of the last token that it takes to reach top-p."""
        normalisers = weights.logsumexp(1, keepdim=True)
        size = weights.shape[1]
        floors = torch.full_like(normalisers, FORBIDDEN)
        rows = torch.arange(len(weights), device=weights.device)
        # Only the rows with a large nucleus are sorted in full, but picking them out is a wait.
        counts = [size] if self.is_fixed else [min(_LIKELY_NUCLEUS, size), size]
        for count in counts:
            best = weights[rows].topk(count).values
            falls_short = (best - normalisers[rows]).exp().cumsum(1) < self._sampling.top_p
            last = falls_short.sum(1, keepdim=True).clamp_(max=count - 1)
            floors[rows] = best.gather(1, last)
            rows = rows[self.live_rows(falls_short[:, -1])]
        return floors

    def _draw_with_costly(
        self, states: Tensor, weights: Tensor, keys: Tensor, exact_tokens: Tensor | None
    ) -> Tensor:
        """Adds the noise first, so that the costly predictors score only the tokens that could win.

        The (D, V) weights lack those predictors' scores, except at the `exact_tokens`.
        """
        every_token = torch.arange(weights.shape[1], device=weights.device)
        noisy = (weights + noise.gumbel(keys[:, None], every_token)) * self._sampling.temperature
        others = noisy if exact_tokens is None else noisy.scatter(1, exact_tokens, FORBIDDEN)
        totals = torch.zeros_like(noisy[:, :1])
        best, tokens = best_candidates(self.scorer, states[:, None], totals, others[:, None], 1)
        if exact_tokens is not None:
            best = torch.cat([best, noisy.gather(1, exact_tokens)], 1)
            tokens = torch.cat([tokens, exact_tokens], 1)
        return tokens.gather(1, best.argmax(1, keepdim=True))[:, 0]


def _draw_by_blocks(weights: Tensor, rows: Tensor, keys: Tensor) -> Tensor:
    """Draws a token from each of (D,) rows, in proportion to the exponentials of its weights."""
    size = weights.shape[1]
    whole = size - size % _BLOCK
    in_whole_blocks = weights[:, :whole].unflatten(1, (whole // _BLOCK, _BLOCK)).logsumexp(2)
    in_last_block = weights[:, whole:].logsumexp(1, keepdim=True)
    by_block = torch.cat([in_whole_blocks, in_last_block], 1)
    numbers = _FIRST_BLOCK_NUMBER - torch.arange(by_block.shape[1], device=rows.device)
    blocks = (by_block[rows] + noise.gumbel(keys[:, None], numbers)).argmax(1, keepdim=True)
    tokens = blocks * _BLOCK + torch.arange(_BLOCK, device=rows.device)
    is_past_end = tokens >= size
    tokens.clamp_(max=size - 1)
    in_block = weights[rows[:, None], tokens].masked_fill_(is_past_end, FORBIDDEN)
    chosen = (in_block + noise.gumbel(keys[:, None], tokens)).argmax(1, keepdim=True)
    return tokens.gather(1, chosen)[:, 0]


def _line_keys(sources: Sequence[Source], seed: int) -> list[int]:
    """Hashes each source to a key. The text tells apart the sentences of a line that is split."""
    texts = (f"{seed} {source.line} {source.text}".encode() for source in sources)
    return [int.from_bytes(hashlib.sha256(text).digest()[:8], signed=True) for text in texts]
