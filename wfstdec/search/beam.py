"""The beam search, over a batch of sentences. Each has its own limits, and stops on its own.

A step scores the next tokens, lets a `Policy` select among them, and extends the beam.

On a CPU, a step works on the live hypotheses alone. On any other device its shapes are *fixed*:
it works on all slots and asks the host nothing, so it can be replayed as a CUDA graph.

Shapes: B open sentences, K slots in the beam, N rows that are scored, V tokens.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from wfstdec.core import devices
from wfstdec.core.capture import (
    Capturable,
    Run,
    all_parts,
    can_capture,
    power_of_two,
    run_eagerly,
    upload,
)
from wfstdec.core.protocol import FORBIDDEN, Source
from wfstdec.core.shortcuts import InnerSearch
from wfstdec.search.candidates import NextScores
from wfstdec.search.endings import Finished
from wfstdec.search.policy import Beam, Policy

# The host frees caches this often. With fixed shapes, only then does it ask what is done.
_STEPS_BETWEEN_CHECKS = 4


class LiveHypotheses(NamedTuple):
    """The live hypotheses after one step. All are (N,)."""

    sentence: Tensor
    state: Tensor
    total: Tensor


class BeamSearch(Capturable):
    """The search of one batch. If `trail` is given, each step appends its hypotheses to it."""

    def __init__(
        self, policy: Policy, sources: Sequence[Source], trail: list[LiveHypotheses] | None = None
    ) -> None:
        self._policy = policy
        self._scorer = policy.scorer
        self._rules = policy.settings.rules
        self._trail = trail
        # This is only for a syntax model inside that shares the outer subwords. Any other bridge
        # is a costly predictor, whose inner beam runs when `shortlist` asks it for a score.
        self._inner_search = self._scorer.deferred_search if policy.selects_top_k else None
        self._initial_beam = self._start(sources)
        if devices.keeps_shapes(self._scorer.ensemble.device) and can_capture(self):
            rows = power_of_two(len(sources)) * policy.slots
            for part in list(all_parts(self)):
                if isinstance(part, Capturable):
                    part.fix_shapes(rows)

    @property
    def can_capture(self) -> bool:
        """An inner search waits for the device, which it may do only between graphs."""
        searches = [part for part in all_parts(self._scorer) if isinstance(part, InnerSearch)]
        return self._trail is None and all(search is self._inner_search for search in searches)

    def parts(self) -> Iterable[object]:
        return self._scorer, self._policy

    def run(self, run: Run = run_eagerly) -> list[list[Finished]]:
        """Returns the finished hypotheses of each sentence, in the policy's order.

        Each step is called through `run`, which may replay a graph of it.
        """
        beam = self._resized(self._initial_beam, len(self._initial_beam.sentence))
        for step in itertools.count(1):
            # The first step makes the models' caches, so it cannot be a graph.
            beam = self._step(beam, run if step > 1 else run_eagerly)
            is_check_due = step % _STEPS_BETWEEN_CHECKS == 0
            if is_check_due or not self.is_fixed:
                open_sentences = int(beam.is_live.any(1).sum())
                if not open_sentences:
                    break
                beam = self._resized(beam, open_sentences)
            if is_check_due or self._scorer.ensemble.costly:
                self._free_caches(beam)
        return self._policy.results()

    def _start(self, sources: Sequence[Source]) -> Beam:
        """Returns a beam with the empty hypothesis in each sentence's first slot."""
        # The token rules keep room for the end of sentence, whether or not it is forced.
        spare = 0 if self._policy.forces_ending else 1
        limits = [
            (number, source.min_length, source.max_length + spare, source.max_nonterminals)
            for number, source in enumerate(sources)
        ]
        columns = upload(limits, self._scorer.ensemble.device).split(1, 1)
        sentence, min_length, max_length, max_nonterminals = columns
        state = self._scorer.roots[:, None].repeat(1, self._policy.slots)
        total = torch.full(state.shape, FORBIDDEN, device=state.device)
        finished_scores = total[:, : self._policy.settings.width].clone()
        total[:, 0] = 0
        zeros = torch.zeros_like(state)
        beam = Beam(
            sentence,
            min_length,
            max_length,
            max_nonterminals,
            finished_scores,
            state,
            total,
            length=zeros,
            nonterminal_run=zeros,
            phase=zeros,
        )
        return beam._replace(memory=self._policy.initial_memory(beam))

    def _step(self, beam: Beam, run: Run) -> Beam:
        if self._inner_search is None:
            return run(self._score_and_advance, beam)
        # The depth of an inner search depends on the data, so it stands between two graphs.
        scores = run(self._score_densely, beam)
        scores = self._scorer.add_deferred(self._inner_search, beam.state, beam.total, scores, run)
        return run(self._advance_densely, beam, scores)

    # The next three methods are each captured as a graph, which is known by the method's name.
    # Only tensors may go in and out of them.

    def _score_and_advance(self, beam: Beam) -> Beam:
        return self._advance(beam, self._score(beam))

    def _score_densely(self, beam: Beam) -> Tensor:
        return self._score(beam).dense()

    def _advance_densely(self, beam: Beam, scores: Tensor) -> Beam:
        return self._advance(beam, NextScores.of_dense(scores))

    def _score(self, beam: Beam) -> NextScores:
        """Scores all next tokens by the predictors that the policy leaves to the search."""
        rows = self.live_rows(beam.is_live.flatten())
        states = self._live_states(beam).flatten()[rows]
        mask_ids = self._rules.mask_ids(
            beam.phase,
            may_end=beam.length >= beam.min_length,
            text_left=beam.max_length - 1 - beam.length,
            nonterminals_left=beam.max_nonterminals - beam.nonterminal_run,
        ).flatten()[rows]
        # A lone model's logits are passed on as they are, to be normalised where they are read.
        # With non-terminals they cannot be, since the text credit has to change some scores.
        model = self._scorer.lone_model
        suppressed = model.suppressed if model else None
        accepts_logits = self._policy.reads_logits and not self._rules.has_nonterminals
        if suppressed is not None and accepts_logits:
            masks = self._rules.masks_suppressing(suppressed)
            logits = self._scorer.logits(states)
            return NextScores(logits, rows, beam.total.shape, masks, mask_ids, are_logits=True)
        cheap_only = self._policy.uses_shortlist
        scores = self._scorer.score(states, cheap_only=cheap_only, without=self._inner_search)
        self._rules.apply(scores, mask_ids, may_wait=not self.is_fixed)
        return NextScores(scores, rows, beam.total.shape)

    def _advance(self, beam: Beam, scores: NextScores) -> Beam:
        """Returns the next beam, in which the sentences that are done have only empty slots."""
        total, parent, token, finished_scores, memory = self._policy.select(beam, scores)
        is_live = total > FORBIDDEN
        is_nonterminal = self._rules.is_nonterminal[token]
        beam = beam._replace(
            finished_scores=finished_scores,
            memory=memory,
            state=self._next_states(beam, parent, token, is_live),
            total=total,
            length=beam.length.gather(1, parent) + (is_live & ~is_nonterminal),
            nonterminal_run=(beam.nonterminal_run.gather(1, parent) + 1) * is_nonterminal,
            # An empty slot's token may be invalid, and its phase must still be a usable index.
            phase=self._rules.next_phase[beam.phase.gather(1, parent), token].clamp_(min=0),
        )
        if self._trail is not None:
            sentence = beam.sentence.expand_as(is_live)
            self._trail.append(
                LiveHypotheses(sentence[is_live], beam.state[is_live], total[is_live])
            )
        is_open = self._policy.should_continue(beam)
        return beam._replace(total=total.masked_fill(~is_open, FORBIDDEN))

    def _next_states(self, beam: Beam, parent: Tensor, token: Tensor, is_live: Tensor) -> Tensor:
        """Extends the parents' states by the tokens. A slot that is not live keeps its parent's."""
        rows = self.live_rows(is_live.flatten())
        states = self._live_states(beam).gather(1, parent).flatten()
        states[rows] = self._scorer.extend(states[rows], token.flatten()[rows])
        return states.view_as(parent).where(is_live, beam.state.gather(1, parent))

    def _live_states(self, beam: Beam) -> Tensor:
        """An empty slot's state may have been freed, so the first root stands in for it."""
        return beam.state.masked_fill(~beam.is_live, 0)

    def _resized(self, beam: Beam, open_sentences: int) -> Beam:
        """Drops the sentences that are done.

        Each fixed shape needs a graph of its own, so there the batch is padded to a power of two.
        A row of padding repeats the last open sentence, with all its slots empty.
        """
        size = power_of_two(open_sentences) if self.is_fixed else open_sentences
        if size == len(beam.sentence):
            return beam
        open_first = (~beam.is_live.any(1)).byte().argsort(stable=True)
        new_rows = torch.arange(size, device=open_first.device)
        is_padding = new_rows >= open_sentences
        old_rows = open_first[new_rows.clamp(max=open_sentences - 1)]
        beam = tree_map(lambda field: field.index_select(0, old_rows), beam)
        return beam._replace(total=beam.total.masked_fill(is_padding[:, None], FORBIDDEN))

    def _free_caches(self, beam: Beam) -> None:
        needed = [self._scorer.roots[:1], self._live_states(beam).flatten()]
        # The results give each predictor's score. A lone model's is the total, but those of an
        # ensemble are worked out again, from the finished hypotheses' caches.
        if self._scorer.lone_model is None:
            needed.append(self._policy.endings.states)
        self._scorer.retain(torch.cat(needed))
