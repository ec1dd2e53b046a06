"""What `nmt` and `hf` share: a scorer over a pool of cached tokens, and a source file."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from wfstdec.core.protocol import Predictor, Scorer, Source
from wfstdec.core.tensors import Table, where
from wfstdec.models.inference.slots import Stepper
from wfstdec.predictors.own_source import OwnSource
from wfstdec.syntax.sentences import Sentence

_PARENT, _TOKEN, _POSITION, _SENTENCE, _SLOT = range(5)
_UNCACHED = -1
_OUTPUTS = "outputs"
# Logits are made this many at a time, unless the caller wants them all.
_MAX_LOGITS = 2**22
# One dot product of gathered vectors takes about as long as this many in a matrix product.
_GATHER_COST = 64


class Model(Predictor):
    """Scores with log-probabilities."""

    step_range = (-math.inf, 0.0)
    reads_source = True

    def __init__(self, source: OwnSource | None) -> None:
        self._own = source
        if source:
            self.aligned_files = {str(source.path): len(source.sentences)}

    @property
    def needs_input(self) -> bool:
        return self.reads_source and (not self._own or self._own.annotates)

    def _sentence(self, source: Source) -> str | Sentence:
        return self._own[source] if self._own else source.annotation or source.text

    def _text(self, source: Source) -> str:
        found = self._sentence(source)
        return found if isinstance(found, str) else found.text


class NeuralScorer(Scorer):
    """Runs the model when a state is first scored. `starts` are the tokens that it reads first.

    A state then keeps its output vector and the softmax's normaliser, so that scoring a few more
    tokens there takes only dot products.
    """

    def __init__(self, stepper: Stepper, starts: Sequence[Sequence[int]]) -> None:
        self._stepper = stepper
        self._pool, self._head = stepper.pool, stepper.head
        self._device = self._pool.paths.device
        first = [[index, ids[0], 0, index, _UNCACHED] for index, ids in enumerate(starts)]
        self._nodes = Table(torch.tensor(first, device=self._device))
        self._normalisers = Table(torch.full((len(starts),), math.nan, device=self._device))
        self.roots = torch.arange(len(starts), device=self._device)
        for tokens in list(zip(*starts, strict=True))[1:]:
            self.roots = self.extend(self.roots, self.roots.new_tensor(tokens))

    def extend(self, states: Tensor, tokens: Tensor) -> Tensor:
        parents = states.to(self._device)
        nodes = self._nodes.rows.index_select(0, parents)
        nodes[:, _PARENT] = parents
        nodes[:, _TOKEN] = tokens
        nodes[:, _POSITION] += 1
        nodes[:, _SLOT] = _UNCACHED
        self._normalisers.append(torch.full((len(nodes),), math.nan, device=self._device))
        return self._nodes.append(nodes).to(states.device)

    @torch.no_grad()
    def score(self, states: Tensor, candidates: Tensor | None = None) -> Tensor:
        own = states.to(self._device)
        distinct, inverse = own.unique(return_inverse=True)
        self._run(distinct)
        if candidates is None:
            scores = self._log_probabilities(own if len(own) == len(distinct) else distinct)
            if len(own) > len(distinct):
                scores = scores.index_select(0, inverse)
        else:
            scores = self._score_candidates(distinct, inverse, candidates.to(self._device))
        return scores.to(states.device)

    def retain(self, states: Tensor) -> None:
        nodes = self._nodes.rows
        states = states.to(self._device)
        while len(climbing := where((nodes[states, _SLOT] < 0) & (nodes[states, _POSITION] > 0))):
            states = states.index_put((climbing,), nodes[states[climbing], _PARENT])
        held = nodes[states[nodes[states, _SLOT] >= 0]]
        kept = self._pool.free_all_but(held[:, _SLOT], held[:, _POSITION])
        cached = where(nodes[:, _SLOT] >= 0)
        nodes[cached[~kept[nodes[cached, _SLOT]]], _SLOT] = _UNCACHED

    def _run(self, distinct: Tensor) -> None:
        """Caches the states, after any ancestors that are not cached."""
        nodes = self._nodes.rows
        waiting = distinct[nodes[distinct, _SLOT] < 0]
        while len(waiting):
            rows = nodes[waiting]
            parent_slots = nodes[rows[:, _PARENT], _SLOT]
            ready = (parent_slots >= 0) | (rows[:, _POSITION] == 0)
            batch, waiting = waiting, waiting[:0]
            if not ready.all():
                waiting = torch.cat([batch[~ready], rows[~ready, _PARENT]]).unique()
                batch, rows, parent_slots = batch[ready], rows[ready], parent_slots[ready]
            if len(batch):
                tokens, positions, sentences = rows[:, _TOKEN:_SLOT].T.contiguous()
                slots = self._pool.allocate(parent_slots, positions)
                outputs = self._stepper.step(slots, tokens, positions, sentences)
                self._pool.write(_OUTPUTS, slots, outputs)
                nodes[batch, _SLOT] = slots
            waiting = waiting[nodes[waiting, _SLOT] < 0]

    def _outputs(self, states: Tensor) -> Tensor:
        return self._pool.stores[_OUTPUTS].index_select(0, self._nodes.rows[states, _SLOT])

    def _log_probabilities(self, distinct: Tensor) -> Tensor:
        scores, self._normalisers.rows[distinct] = self._head.log_softmax(self._outputs(distinct))
        return scores

    def _score_candidates(self, distinct: Tensor, inverse: Tensor, candidates: Tensor) -> Tensor:
        size = self._head.outputs
        chunk = max(1, _MAX_LOGITS // size)
        if not self._head.can_choose or candidates.numel() * _GATHER_COST > len(distinct) * size:
            scores = torch.empty(candidates.shape, device=self._device)
            for first in range(0, len(distinct), chunk):
                rows = where((inverse >= first) & (inverse < first + chunk))
                dense = self._log_probabilities(distinct[first : first + chunk])
                scores[rows] = dense[inverse[rows, None] - first, candidates[rows]]
            return scores
        if len(unnormalised := distinct[self._normalisers.rows[distinct].isnan()]):
            for part in unnormalised.split(chunk):
                self._log_probabilities(part)
        states = distinct[inverse]
        logits = self._head.chosen(self._outputs(states), candidates)
        return logits.sub_(self._normalisers.rows[states, None]).clamp_(max=0)
