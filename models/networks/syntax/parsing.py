"""Reads dependency trees off the heads of an encoder's self-attention."""

import itertools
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
from wfstdec.models.networks.syntax.features import require
from wfstdec.models.networks.syntax.transformer import PARENT_HEAD, SyntaxTransformer, log_attention
from wfstdec.models.networks.transformer import Transformer
from wfstdec.syntax.sentences import Sentence

Head = tuple[int, int]  # a layer, and a head in it, both from 0
_MIN_LOG_WEIGHT = -100.0  # it stands for the logarithm of no attention at all


class AttentionParser:
    """Scores an arc by the attention of the dependent's first subword to all of the head's.

    The attention to the end of sentence is the score of being the root.
    """

    def __init__(self, model: TranslationModel) -> None:
        if not isinstance(model.network, Transformer):
            raise WfstdecError("a recurrent model has no self-attention to read a parse from")
        self._model = model
        self._network = model.network
        shape = model.network.shape
        self.heads = list(itertools.product(range(shape.encoder_layers), range(shape.heads)))
        layer = model.config.syntax.parent_head_layer
        self.supervised = None if layer is None else (layer, PARENT_HEAD)

    @torch.no_grad()
    def arc_scores(self, sentences: Sequence[Sentence], heads: Sequence[Head]) -> list[Tensor]:
        """Returns (heads, words, 1 + words) log-weights for each sentence. Column 0 is the root."""
        for sentence in sentences:
            require(sentence, self._model.config.syntax.decoding_needs)
        encodings = [self._model.encode_words(sentence) for sentence in sentences]
        device = self._network.output_bias.device
        padded = PaddedSources.of([source for source, _ in encodings], device)
        layers = list[Any](self._network.encoder)
        inputs = self._layer_inputs(padded)
        log_weights = [
            log_attention(layers[layer].self_attention, inputs[layer], padded.mask, head)
            for layer, head in heads
        ]
        batch_weights = torch.stack(log_weights, 1).exp().cpu()
        return [
            _between_words(weights, subword_counts)
            for weights, (_, subword_counts) in zip(batch_weights, encodings, strict=True)
        ]

    def _layer_inputs(self, padded: PaddedSources) -> list[Tensor]:
        network = self._network
        if isinstance(network, SyntaxTransformer):
            _, _, layer_inputs = network.encode_nodes(*padded)
            return layer_inputs
        states = [network.source_embedding.sequence(padded.ids)]
        for layer in network.encoder:
            states.append(layer(states[-1], padded.mask[:, None, None]))
        return states


def _between_words(weights: Tensor, subword_counts: Sequence[int]) -> Tensor:
    """Turns one sentence's (heads, positions, positions) attention into scores of arcs."""
    counts = torch.tensor([*subword_counts, 1])  # the end of sentence is the last word
    word_starts = counts.cumsum(0) - counts
    is_in_word = F.one_hot(torch.repeat_interleave(counts)).float()  # (positions, words + 1)
    from_words = weights[:, word_starts[:-1], : len(is_in_word)]
    # The roll moves the end of sentence to column 0.
    return (from_words @ is_in_word).roll(1, 2).log().clamp(min=_MIN_LOG_WEIGHT)


def best_tree(scores: Tensor) -> list[int]:
    """Returns the heads of the best tree with one root, from (words, 1 + words) scores."""
    scores = scores.double().clone()
    scores[:, 1:].fill_diagonal_(-math.inf)
    heads = scores.argmax(1).tolist()
    if _is_tree(heads):
        return heads

    # Every tree has a root, so a large cost on each forbids only a second.
    scores[:, 0] += 2 * _MIN_LOG_WEIGHT * len(scores)
    graph = networkx.DiGraph()
    for word, row in enumerate(scores.tolist(), 1):
        for head, score in enumerate(row):
            if head != word:
                graph.add_edge(head, word, weight=score)
    head_of = {word: head for head, word in networkx.maximum_spanning_arborescence(graph).edges}
    return [head_of[word] for word in range(1, len(scores) + 1)]


def _is_tree(heads: Sequence[int]) -> bool:
    """`Sentence` refuses a cycle, and any number of roots but one."""
    try:
        Sentence([""] * len(heads), heads=heads)
    except WfstdecError:
        return False
    return True
