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
from wfstdec.core.guide import GuidingPredictor
from wfstdec.core.protocol import FORBIDDEN, Source
from wfstdec.search import noise
from wfstdec.search.candidates import NextScores
from wfstdec.search.endings import Finished
from wfstdec.search.plain import PlainPolicy
from wfstdec.search.policy import Beam, BeamSettings, Selection
from wfstdec.search.shortlist import best_candidates
from wfstdec.search.steering import Steering
from wfstdec.search.texts import is_follower, leaders

# A draw picks a block of tokens and then a token in it, which takes far less noise than V.
_BLOCK = 128
# So many tokens nearly always hold the nucleus, and are far quicker to find than a sort of all.
_LIKELY_NUCLEUS = 256


@dataclass(frozen=True)
class Sampling:
    seed: int = 0
    temperature: float = 1.0
    top_p: float = 1.0
    epsilon: float = 0.0
    first_draw: int = 0  # Each draw of a line has a number, and its noise depends on that.
    # For draws that replace failed ones: near the length limit they head for an end.
    hurries: bool = False


class _Memory(NamedTuple):
    key: Tensor  # (B, K), as are the rest: of this step's noise
    slot: Tensor  # that holds the draw's prefix
    is_open: Tensor
    is_overdue: Tensor  # The models would have ended it, with a term still owed.


class SamplingPolicy(PlainPolicy):
    takes_the_best = False
    reads_logits = False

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
        predictors = (member.predictor for member in scorer.ensemble.members)
        self._is_guided = any(isinstance(each, GuidingPredictor) for each in predictors)

    @property
    def can_capture(self) -> bool:
        return not self._is_guided

    def first_memory(self, beam: Beam) -> _Memory:
        device = beam.state.device
        lines = upload(_line_keys(self.scorer.sources, self._sampling.seed), device)
        draws = torch.arange(self.slots, device=device) + self._sampling.first_draw
        zeros = torch.zeros_like(beam.state)
        return _Memory(noise.mixed(lines[:, None], draws), zeros, zeros == 0, zeros != 0)

    def goes_on(self, beam: Beam) -> Tensor:
        return beam.is_live.any(1, keepdim=True)

    def results(self) -> list[list[Finished]]:
        """In the order of the draws, so that the first few are a fair sample too."""
        return [sorted(ends, key=lambda end: end.column) for ends in self.endings.read()]

    def select(self, beam: Beam, scores: NextScores) -> Selection:
        memory: _Memory = beam.memory
        is_open = memory.is_open & beam.is_live.gather(1, memory.slot)
        draws = self.live_rows(is_open.flatten())
        rows = scores.rows.gather(1, memory.slot).take(draws)
        keys = memory.key.take(draws)
        was_overdue = memory.is_overdue.take(draws)
        tokens, steps, is_overdue = self._draw(beam, scores, rows, keys, was_overdue)

        def by_draw(values: Tensor) -> Tensor:
            return values.new_zeros(is_open.numel()).index_copy_(0, draws, values).view_as(is_open)

        token = by_draw(tokens)
        total = (beam.total.gather(1, memory.slot) + by_draw(steps)).where(is_open, FORBIDDEN)
        ends = (token == self._eos) & (total > FORBIDDEN)
        self._record(beam, ends, memory.slot, total)
        is_open = (total > FORBIDDEN) & ~ends
        prefixes = (memory.slot * scores.values.shape[1] + token).where(is_open, -1)
        slot = leaders(prefixes, is_open.byte())
        total = total.masked_fill(~is_open | is_follower(slot), FORBIDDEN)
        next_key = noise.mixed(memory.key, torch.full_like(slot, -2))
        next_memory = _Memory(next_key, slot, is_open, by_draw(is_overdue))
        return Selection(total, memory.slot, token, beam.finished, next_memory)

    def _draw(
        self, beam: Beam, scores: NextScores, rows: Tensor, keys: Tensor, was_overdue: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The (D,) tokens of the draws that read these rows, their scores, and who is overdue."""
        steering = None
        if self._is_guided:
            steering = Steering(self, beam, scores, self._usable, self._sampling.hurries)
        dense = steering.weights if steering else scores.by_row()
        weights = self._truncated(dense)
        if self.scorer.ensemble.costly:
            states = beam.state.take(scores.slots)[rows]
            exact = steering.tokens[rows] if steering else None
            tokens = self._best_with_costly(states, weights[rows], keys, exact)
        else:
            tokens = _by_blocks(weights, rows, keys)
        is_dead_end = weights[rows, tokens] == FORBIDDEN

        if steering:
            return steering.settle(rows, tokens, keys, was_overdue, is_dead_end)
        steps = dense[rows, tokens]
        if self.scorer.ensemble.costly:
            steps += self.scorer.costly_scores(states, tokens, torch.full_like(steps, FORBIDDEN))
        return tokens, steps.masked_fill_(is_dead_end, FORBIDDEN), was_overdue

    def _truncated(self, scores: Tensor) -> Tensor:
        """Applies the temperature, top-p and epsilon, in the order that transformers does."""
        sampling = self._sampling
        weights = scores if sampling.temperature == 1 else scores / sampling.temperature
        if sampling.top_p < 1:
            floors = self._least_in_nucleus(weights)
            weights = weights.masked_fill(weights < floors, FORBIDDEN)
        if sampling.epsilon > 0:
            floors = weights.logsumexp(1, keepdim=True) + math.log(sampling.epsilon)
            floors = floors.minimum(weights.amax(1, keepdim=True))
            weights = weights.masked_fill(weights < floors, FORBIDDEN)
        return weights

    def _least_in_nucleus(self, weights: Tensor) -> Tensor:
        """The (N, 1) weight of the last token that it takes to reach top-p."""
        normalisers = weights.logsumexp(1, keepdim=True)
        size = weights.shape[1]
        floors = torch.full_like(normalisers, FORBIDDEN)
        rows = torch.arange(len(weights), device=weights.device)
        for count in (size,) if self.is_fixed else (min(_LIKELY_NUCLEUS, size), size):
            best = weights[rows].topk(count).values
            is_short = (best - normalisers[rows]).exp().cumsum(1) < self._sampling.top_p
            floors[rows] = best.gather(1, is_short.sum(1, keepdim=True).clamp_(max=count - 1))
            rows = rows[self.live_rows(is_short[:, -1])]
        return floors

    def _best_with_costly(
        self, states: Tensor, weights: Tensor, keys: Tensor, exact: Tensor | None
    ) -> Tensor:
        """The noise comes first, so the costly predictors score only the tokens that could win.

        The (D, V) weights lack those predictors' scores, except at the `exact` tokens.
        """
        every_token = torch.arange(weights.shape[1], device=weights.device)
        noisy = (weights + noise.gumbel(keys[:, None], every_token)) * self._sampling.temperature
        others = noisy if exact is None else noisy.scatter(1, exact, FORBIDDEN)
        totals = torch.zeros_like(noisy[:, :1])
        best, tokens = best_candidates(self.scorer, states[:, None], totals, others[:, None], 1)
        if exact is not None:
            best = torch.cat([best, noisy.gather(1, exact)], 1)
            tokens = torch.cat([tokens, exact], 1)
        return tokens.gather(1, best.argmax(1, keepdim=True))[:, 0]


def _by_blocks(weights: Tensor, rows: Tensor, keys: Tensor) -> Tensor:
    """A token for each draw, in proportion to the exponentials of its row of weights."""
    size = weights.shape[1]
    whole = size - size % _BLOCK
    in_whole_blocks = weights[:, :whole].unflatten(1, (whole // _BLOCK, _BLOCK)).logsumexp(2)
    by_block = torch.cat([in_whole_blocks, weights[:, whole:].logsumexp(1, keepdim=True)], 1)
    # Blocks have the numbers below those of the tokens.
    numbers = -3 - torch.arange(by_block.shape[1], device=rows.device)
    blocks = (by_block[rows] + noise.gumbel(keys[:, None], numbers)).argmax(1, keepdim=True)
    tokens = blocks * _BLOCK + torch.arange(_BLOCK, device=rows.device)
    is_past_end = tokens >= size
    tokens.clamp_(max=size - 1)
    in_block = weights[rows[:, None], tokens].masked_fill_(is_past_end, FORBIDDEN)
    chosen = (in_block + noise.gumbel(keys[:, None], tokens)).argmax(1, keepdim=True)
    return tokens.gather(1, chosen)[:, 0]


def _line_keys(sources: Sequence[Source], seed: int) -> list[int]:
    """The text tells apart the sentences of a line that is split."""
    texts = (f"{seed} {source.line} {source.text}".encode() for source in sources)
    return [int.from_bytes(hashlib.sha256(text).digest()[:8], signed=True) for text in texts]
