"""Reads dependency trees off the heads of an encoder's self-attention."""

import math
from collections.abc import Sequence
from typing import Any

import networkx
import torch
from torch import Tensor
from torch.nn import functional as F

from wfstdec.errors import WfstdecError
from wfstdec.models.folder import TranslationModel
from wfstdec.models.networks.sources import PaddedSources
from wfstdec.models.networks.syntax.attentive import PARENT_HEAD, SyntaxTransformer, log_attention
from wfstdec.models.networks.syntax.features import require
from wfstdec.models.networks.transformer import Transformer
from wfstdec.syntax.sentences import Sentence

Head = tuple[int, int]  # a layer, and a head in it, both from 0
_LEAST = -100.0  # the logarithm of no attention at all


class AttentionParser:
    """A word's first subword asks. Its weight on all of a word's subwords is that arc's, and its
    weight on the end of sentence is that of being the root."""

    def __init__(self, model: TranslationModel) -> None:
        if not isinstance(model.network, Transformer):
            raise WfstdecError("a recurrent model has no self-attention to read a parse from")
        self._model, self._network, shape = model, model.network, model.network.shape
        self.heads = [(n, head) for n in range(shape.encoder_layers) for head in range(shape.heads)]
        layer = model.config.syntax.parent_head_layer
        self.supervised = None if layer is None else (layer, PARENT_HEAD)

    @torch.no_grad()
    def arc_scores(self, sentences: Sequence[Sentence], heads: Sequence[Head]) -> list[Tensor]:
        """For each sentence, (heads, words, 1 + words) log-weights. Column 0 is the root."""
        for sentence in sentences:
            require(sentence, self._model.config.syntax.decoding_needs)
        network, device = self._network, self._network.output_bias.device
        split = [self._model.encode_words(sentence) for sentence in sentences]
        padded = PaddedSources.of([encoded for encoded, _ in split], device)
        layers, inputs = list[Any](network.encoder), self._layer_inputs(padded)
        each = [
            log_attention(layers[n].self_attention, inputs[n], padded.mask, h) for n, h in heads
        ]
        scores = []
        for weights, (_, sizes) in zip(torch.stack(each, 1).exp().cpu(), split, strict=True):
            lengths = torch.tensor([*sizes, 1])
            words = F.one_hot(torch.repeat_interleave(lengths)).float()
            asking = weights[:, (lengths.cumsum(0) - lengths)[:-1], : len(words)]
            scores.append((asking @ words).roll(1, 2).log().clamp(min=_LEAST))
        return scores

    def _layer_inputs(self, padded: PaddedSources) -> list[Tensor]:
        network = self._network
        if isinstance(network, SyntaxTransformer):
            return network.encode_nodes(*padded)[2]
        states = [network.source_embedding.sequence(padded.ids)]
        for layer in network.encoder:
            states.append(layer(states[-1], padded.mask[:, None, None]))
        return states


def best_tree(scores: Tensor) -> list[int]:
    """The heads of the best tree with one root, from (words, 1 + words) scores."""
    words = range(1, len(scores) + 1)
    scores = scores.double().clone()
    scores[:, 1:].fill_diagonal_(-math.inf)
    heads = scores.argmax(1).tolist()
    try:
        Sentence([""] * len(heads), heads=heads)
    except WfstdecError:
        # Every tree has a root, so a large cost on each forbids only a second.
        scores[:, 0] += 2 * _LEAST * len(scores)
        graph, rows = networkx.DiGraph(), scores.tolist()
        graph.add_weighted_edges_from(
            (head, word, score)
            for word in words
            for head, score in enumerate(rows[word - 1])
            if head != word
        )
        parents = {word: head for head, word in networkx.maximum_spanning_arborescence(graph).edges}
        return [parents[word] for word in words]
    return heads
