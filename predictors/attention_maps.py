"""Attention weights, from one more pass of each model over the tokens that it scored.

A search's own kernels never hold the weights, so the pass is made in float32 on the CPU, by a
copy of the network. Shapes: H heads, Q queries, K keys, W width.
"""

import copy
import math
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from wfstdec.core.protocol import Source
from wfstdec.errors import WfstdecError
from wfstdec.models.networks.rnn import Rnn
from wfstdec.models.networks.sources import EncodedSource, PaddedSources
from wfstdec.models.networks.syntax.features import feature_names
from wfstdec.models.networks.syntax.settings import Syntax
from wfstdec.models.networks.transformer import Transformer
from wfstdec.predictors.neural import Model
from wfstdec.predictors.nmt import Nmt

CROSS, DECODER, ENCODER = "Cross-attention", "Decoder self-attention", "Encoder self-attention"


class Maps(NamedTuple):
    """A decoder's rows are named for the token that it chose there, not the one that it read."""

    kind: str
    rows: list[str]
    columns: list[str]
    layers: list[Tensor]  # each (H, Q, K)


class AttentionReader:
    """Makes its copy of the model's network when it is first asked, and keeps it."""

    def __init__(self, model: Model) -> None:
        self._model = model
        # Hooks on the copy collect what one pass makes.
        self._lock = threading.Lock()

    @torch.no_grad()
    def maps(self, source: Source, ids: Sequence[int]) -> list[Maps]:
        """`ids` are the model's own tokens. Raises WfstdecError if it has no weights to give."""
        with self._lock, ExitStack() as hooks:
            if isinstance(self._model, Nmt):
                return _trained(self._model, self._network, source, ids, hooks)
            return _pretrained(self._model, self._network, source, ids)

    def to_source(self, source: Source, ids: Sequence[int]) -> np.ndarray:
        """(Q, K): how much each of these tokens has to do with each token that was read."""
        layers = self.maps(source, ids)[0].layers
        # The lower layers look more at the token before than at the one to be chosen.
        upper_layers = torch.stack(layers[len(layers) // 2 :])
        return upper_layers.mean((0, 1))[:-1].numpy()

    @cached_property
    def _network(self) -> Any:
        """The search's copy has been rearranged for speed, so the weights are read again."""
        if isinstance(self._model, Nmt):
            return copy.deepcopy(self._model.model.network).cpu().eval()
        if not hasattr(self._model, "checkpoint"):
            raise WfstdecError("it is not a network of text that wfstdec knows")
        return self._model.checkpoint.model(torch.float32, attn_implementation="eager")


def _trained(
    model: Nmt, network: Any, source: Source, ids: Sequence[int], hooks: ExitStack
) -> list[Maps]:
    def outputs_of(module: nn.Module) -> list[Tensor]:
        """A list that gains each output of the module."""
        found: list[Tensor] = []
        hooks.enter_context(module.register_forward_hook(lambda _, __, out: found.append(out)))
        return found

    eos = model.vocabulary.eos
    read = model.read(source)
    tokens, mask, features = PaddedSources.of([read], torch.device("cpu"))
    inputs = tokens, mask, torch.tensor([[eos, *ids]]), *([] if features is None else [features])
    given = [model.model.source.vocabulary.tokens[token] for token in read.ids]
    nodes = given
    if model.model.config.syntax.has_phrases:
        nodes = given + _phrases(model.model.config.syntax, read, given)
    chosen = [model.vocabulary.tokens[token] for token in [*ids, eos]]
    if isinstance(network, Rnn):
        steps = outputs_of(network.attention)
        network(*inputs)
        return [Maps(CROSS, chosen, nodes, [torch.stack(steps, 1)])]

    assert isinstance(network, Transformer)
    encoder, decoder = list[Any](network.encoder), list[Any](network.decoder)
    encoding = [outputs_of(layer.self_attention.query_key_value) for layer in encoder]
    decoding = [outputs_of(layer.self_attention.query_key_value) for layer in decoder]
    queries = [outputs_of(layer.cross_attention.query) for layer in decoder]
    keys = [outputs_of(layer.cross_attention.key_value) for layer in decoder]
    network(*inputs)
    heads = network.shape.heads

    def own(projected: Tensor, causal: bool) -> Tensor:
        query, key, _ = projected.chunk(3, -1)
        return _weights(query, key, heads, causal)

    cross = [
        _weights(query, key_value.chunk(2, -1)[0], heads, False)
        for (query,), (key_value,) in zip(queries, keys, strict=True)
    ]
    return [
        Maps(CROSS, chosen, nodes, cross),
        Maps(DECODER, chosen, ["(start)", *chosen[:-1]], [own(p, True) for (p,) in decoding]),
        Maps(ENCODER, given, given, [own(p, False) for (p,) in encoding]),
    ]


def _phrases(syntax: Syntax, read: EncodedSource, tokens: Sequence[str]) -> list[str]:
    """Each is named for its first and last token. The last row of features is padding."""
    left, right = (feature_names(syntax).index(side) for side in ("left", "right"))
    spans: list[tuple[str, str]] = []
    for row in read.features[:-1]:
        first, last = (
            (tokens[n],) * 2 if n >= 0 else spans[-1 - n] for n in (row[left], row[right])
        )
        spans.append((first[0], last[1]))
    return [*(f"[{first} … {last}]" for first, last in spans), ""]


def _weights(query: Tensor, key: Tensor, heads: int, causal: bool) -> Tensor:
    """(1, Q, W) and (1, K, W) to (H, Q, K)."""
    query, key = (each[0].unflatten(1, (heads, -1)).transpose(0, 1) for each in (query, key))
    energies = query @ key.transpose(1, 2) * query.shape[2] ** -0.5
    if causal:
        energies.masked_fill_(torch.ones_like(energies, dtype=torch.bool).triu(1), -math.inf)
    return energies.softmax(2)


def _pretrained(model: Any, network: Any, source: Source, ids: Sequence[int]) -> list[Maps]:
    read, before = model.context(source)
    written = [*before, *ids]
    inputs = {"input_ids": torch.tensor([read or written])}
    if read:
        inputs["decoder_input_ids"] = torch.tensor([written])
    try:
        found = network(**inputs, output_attentions=True, use_cache=False)
    except Exception as error:  # a model may reject what it does not support in any way
        raise WfstdecError(f"transformers raised {type(error).__name__}: {error}") from error

    def named(tokens: Sequence[int]) -> list[str]:
        names = model.checkpoint.tokenizer.convert_ids_to_tokens(list(tokens))
        return [str(name or token) for name, token in zip(names, tokens, strict=True)]

    chosen, given = named([*ids, model.vocabulary.eos]), named(read)
    kinds = [
        (CROSS, "cross_attentions", chosen, given),
        (DECODER, "decoder_attentions" if read else "attentions", chosen, named(written)),
        (ENCODER, "encoder_attentions", given, given),
    ]
    maps = []
    for kind, field, rows, columns in kinds:
        layers = [each for each in getattr(found, field, None) or () if isinstance(each, Tensor)]
        # Local and sparse attention come in shapes of their own.
        shape = len(read if kind == ENCODER else written), len(columns)
        if layers and all(each.ndim == 4 and each.shape[2:] == shape for each in layers):
            maps.append(Maps(kind, rows, columns, [each[0, :, -len(rows) :] for each in layers]))
    if not maps:
        kind = network.config.model_type
        raise WfstdecError(f"transformers gives no attention weights for a {kind} model")
    return maps
