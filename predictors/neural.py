"""What `nmt` and `hf` share: a scorer over a pool of cached tokens, and a source file."""

import math
import unicodedata
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from wfstdec.core.capture import Capturable, upload
from wfstdec.core.protocol import Predictor, Source
from wfstdec.core.shortcuts import SoftmaxScorer
from wfstdec.core.tensors import Table, true_indices
from wfstdec.models.inference.slots import Stepper
from wfstdec.predictors.source_file import SourceFile
from wfstdec.syntax.sentences import Sentence

# The columns of a state's row. `_SLOT` is where the pool caches it, or `_UNCACHED`.
_PARENT, _TOKEN, _POSITION, _SENTENCE, _SLOT = range(5)
_UNCACHED = -1
_OUTPUTS = "outputs"
# Logits are made this many at a time, unless the caller wants them all.
_MAX_LOGITS = 2**22
# One dot product of gathered vectors takes about as long as this many in a matrix product.
_GATHER_COST = 64


class Model(Predictor):
    """A neural model, whose scores are log-probabilities."""

    step_range = (-math.inf, 0.0)
    reads_source = True
    reads_text = True  # False if an input line is the path of an audio file

    def __init__(self, source: SourceFile | None) -> None:
        self._source_file = source
        self._is_unknown: dict[str, bool] = {}
        if source:
            self.aligned_files = {str(source.path): len(source.sentences)}

    @property
    def needs_input(self) -> bool:
        return self.reads_source and (not self._source_file or self._source_file.annotates)

    def unknown_characters(self, text: str) -> list[str]:
        """Lists the distinct characters of a source that the tokenizer has no token for."""
        characters = dict.fromkeys(unicodedata.normalize("NFC", text))
        for character in characters.keys() - self._is_unknown.keys():
            self._is_unknown[character] = not character.isspace() and self._lacks(character)
        return [character for character in characters if self._is_unknown[character]]

    def source_spellings(self, source: Source) -> list[bytes]:
        """Spells each token that the model reads. One not from the source spells nothing."""
        return []

    def _lacks(self, character: str) -> bool:
        return False

    def _sentence(self, source: Source) -> str | Sentence:
        if self._source_file:
            return self._source_file[source]
        return source.annotation or source.text

    def _text(self, source: Source) -> str:
        sentence = self._sentence(source)
        return sentence if isinstance(sentence, str) else sentence.text


class NeuralScorer(SoftmaxScorer, Capturable):
    """Runs the model when a state is first scored. `starts` are the tokens that it reads first.

    A state then keeps its output vector and the softmax's normaliser, so that scoring a few more
    tokens there takes only dot products.

    With fixed shapes it cannot ask which states are cached. It then relies on the beam search,
    which scores a state in full before it extends it or asks for single tokens there.
    """

    def __init__(self, stepper: Stepper, starts: Sequence[Sequence[int]]) -> None:
        self._stepper = stepper
        self._pool = stepper.pool
        self._head = stepper.head
        self._device = self._pool.paths.device
        # A first token is its own parent.
        roots = [[index, ids[0], 0, index, _UNCACHED] for index, ids in enumerate(starts)]
        self._nodes = Table(upload(roots, self._device))
        self._normalisers = Table(torch.full((len(starts),), math.nan, device=self._device))
        self.roots = torch.arange(len(starts), device=self._device)
        # The roots move on over the other start tokens, such as a language tag.
        for tokens in list(zip(*starts, strict=True))[1:]:
            self._run(self.roots)
            self.roots = self.extend(self.roots, upload(tokens, self._device))

    def parts(self) -> Iterable[object]:
        return self._stepper, self._nodes, self._normalisers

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
        if self.is_fixed and candidates is not None:
            return self._dot_products(states, candidates)
        if self.is_fixed:
            self._run(states)
            return self._log_probabilities(states)

        asked = states.to(self._device)
        distinct, inverse = asked.unique(return_inverse=True)
        self._cache(distinct)
        if candidates is not None:
            scores = self._score_candidates(distinct, inverse, candidates.to(self._device))
        elif len(distinct) == len(asked):
            scores = self._log_probabilities(asked)
        else:
            scores = self._log_probabilities(distinct).index_select(0, inverse)
        return scores.to(states.device)

    @torch.no_grad()
    def logits(self, states: Tensor) -> Tensor:
        if self.is_fixed:
            self._run(states)
        else:
            self._cache(states)
        return self._head(self._outputs(states))

    def retain(self, states: Tensor) -> None:
        if not self._pool.needs_sweep:
            return
        nodes = self._nodes.rows[: len(self._nodes)]
        states = self._cached_ancestors(nodes, states.to(self._device))
        is_held = torch.zeros_like(nodes[:, _SLOT], dtype=torch.bool).index_fill_(0, states, True)
        held = nodes[true_indices(is_held & (nodes[:, _SLOT] != _UNCACHED))]
        kept = self._pool.sweep(held[:, _SLOT], held[:, _POSITION])
        slots = nodes[:, _SLOT]
        slots.masked_fill_(~kept[slots], _UNCACHED)

    def _cached_ancestors(self, nodes: Tensor, states: Tensor) -> Tensor:
        """Replaces each state that has not been run by its nearest cached ancestor, or its root."""
        while True:
            goes_up = (nodes[states, _SLOT] == _UNCACHED) & (nodes[states, _POSITION] > 0)
            states = torch.where(goes_up, nodes[states, _PARENT], states)
            # With fixed shapes a parent is always cached, so one step is enough.
            if self.is_fixed or not goes_up.any():
                return states

    def _cache(self, states: Tensor) -> None:
        """Runs the states that are not cached, after any such ancestors."""
        nodes = self._nodes.rows
        pending = states[nodes[states, _SLOT] == _UNCACHED]
        while len(pending):
            rows = nodes[pending]
            is_parent_cached = nodes[rows[:, _PARENT], _SLOT] != _UNCACHED
            is_ready = is_parent_cached | (rows[:, _POSITION] == 0)
            if is_ready.all():
                self._run(pending)
                return
            if is_ready.any():
                self._run(pending[is_ready])
            pending = torch.cat([pending[~is_ready], rows[~is_ready, _PARENT]]).unique()
            pending = pending[nodes[pending, _SLOT] == _UNCACHED]

    @torch.no_grad()
    def _run(self, states: Tensor) -> None:
        """Reads the last token of states whose parents are cached."""
        nodes = self._nodes.rows
        parents, tokens, positions, sentences, cached = nodes.index_select(0, states).T.contiguous()
        is_new = cached == _UNCACHED
        # A cached state is here only to pad a fixed shape. At position 0 its attention costs least.
        positions = positions * is_new
        slots = self._pool.allocate(nodes[parents, _SLOT], positions)
        outputs = self._stepper.step(slots, tokens, positions, sentences)
        self._pool.write(_OUTPUTS, slots, outputs)
        nodes[states, _SLOT] = slots.where(is_new, cached)

    def _outputs(self, states: Tensor) -> Tensor:
        return self._pool.stores[_OUTPUTS].index_select(0, self._nodes.rows[states, _SLOT])

    def _log_probabilities(self, states: Tensor) -> Tensor:
        scores, normalisers = self._head.log_softmax(self._outputs(states))
        self._normalisers.rows[states] = normalisers
        return scores

    def _dot_products(self, states: Tensor, candidates: Tensor) -> Tensor:
        """Returns the log-probabilities of a few tokens, at states whose normalisers are known."""
        logits = self._head.chosen(self._outputs(states), candidates)
        return logits.sub_(self._normalisers.rows[states, None]).clamp_(max=0)

    def _score_candidates(self, distinct: Tensor, inverse: Tensor, candidates: Tensor) -> Tensor:
        """Picks the candidates out of whole rows if they are many, or else takes dot products."""
        size = self._head.outputs
        chunk = max(1, _MAX_LOGITS // size)
        if not self._head.can_choose or candidates.numel() * _GATHER_COST > len(distinct) * size:
            scores = torch.empty(candidates.shape, device=self._device)
            for first in range(0, len(distinct), chunk):
                rows = true_indices((inverse >= first) & (inverse < first + chunk))
                dense = self._log_probabilities(distinct[first : first + chunk])
                scores[rows] = dense[inverse[rows, None] - first, candidates[rows]]
            return scores
        # A state needs one whole row, to find its normaliser.
        unnormalised = distinct[self._normalisers.rows[distinct].isnan()]
        for first in range(0, len(unnormalised), chunk):
            self._log_probabilities(unnormalised[first : first + chunk])
        return self._dot_products(distinct[inverse], candidates)
