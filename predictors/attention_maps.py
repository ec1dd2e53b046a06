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
    """Holds one kind of attention for all layers.

    A decoder's row is named for the token that it chose there, not the one that it read.
    """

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
                return _nmt_maps(self._model, self._network, source, ids, hooks)
            return _hf_maps(self._model, self._network, source, ids)

    def to_source(self, source: Source, ids: Sequence[int]) -> np.ndarray:
        """Returns the (Q, K) mean attention from each of these tokens to each that was read."""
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


def _nmt_maps(
    model: Nmt, network: Any, source: Source, ids: Sequence[int], hooks: ExitStack
) -> list[Maps]:
    eos = model.vocabulary.eos
    encoded = model.read(source)
    tokens, mask, features = PaddedSources.of([encoded], torch.device("cpu"))
    inputs = [tokens, mask, torch.tensor([[eos, *ids]])]
    if features is not None:
        inputs.append(features)

    source_names = [model.model.source.vocabulary.tokens[token] for token in encoded.ids]
    target_names = [model.vocabulary.tokens[token] for token in [*ids, eos]]
    # A tree encoder lets the decoder attend to phrases too.
    memory_names = source_names
    syntax = model.model.config.syntax
    if syntax.has_phrases:
        memory_names = source_names + _phrase_names(syntax, encoded, source_names)

    if isinstance(network, Rnn):
        steps = _record_outputs(network.attention, hooks)
        network(*inputs)
        return [Maps(CROSS, target_names, memory_names, [torch.stack(steps, 1)])]
    cross, decoder, encoder = _transformer_weights(network, inputs, hooks)
    return [
        Maps(CROSS, target_names, memory_names, cross),
        Maps(DECODER, target_names, ["(start)", *target_names[:-1]], decoder),
        Maps(ENCODER, source_names, source_names, encoder),
    ]


def _transformer_weights(
    network: Transformer, inputs: Sequence[Tensor], hooks: ExitStack
) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
    """Returns each layer's weights for cross-attention, the decoder and the encoder.

    The network never holds them, so they are computed from its queries and keys.
    """
    encoder: list[Any] = list(network.encoder)
    decoder: list[Any] = list(network.decoder)
    encoding = [_record_outputs(layer.self_attention.query_key_value, hooks) for layer in encoder]
    decoding = [_record_outputs(layer.self_attention.query_key_value, hooks) for layer in decoder]
    queries = [_record_outputs(layer.cross_attention.query, hooks) for layer in decoder]
    keys = [_record_outputs(layer.cross_attention.key_value, hooks) for layer in decoder]
    network(*inputs)
    heads = network.shape.heads

    def self_attention(query_key_value: Tensor, causal: bool) -> Tensor:
        query, key, _ = query_key_value.chunk(3, -1)
        return _weights(query, key, heads, causal)

    # Each module ran once, so each list has one output.
    cross = [
        _weights(query, key_value.chunk(2, -1)[0], heads, causal=False)
        for (query,), (key_value,) in zip(queries, keys, strict=True)
    ]
    return (
        cross,
        [self_attention(output, causal=True) for (output,) in decoding],
        [self_attention(output, causal=False) for (output,) in encoding],
    )


def _record_outputs(module: nn.Module, hooks: ExitStack) -> list[Tensor]:
    """Returns a list that gains each output of the module, until `hooks` is closed."""
    outputs: list[Tensor] = []
    hooks.enter_context(module.register_forward_hook(lambda _, __, output: outputs.append(output)))
    return outputs


def _phrase_names(syntax: Syntax, encoded: EncodedSource, tokens: Sequence[str]) -> list[str]:
    """Names each phrase for its first and last token. The last row of features is padding."""
    left = feature_names(syntax).index("left")
    right = feature_names(syntax).index("right")
    spans: list[tuple[str, str]] = []

    def span_of(child: int) -> tuple[str, str]:
        # A child is a token's position, or -1 for the first phrase, -2 for the second, and so on.
        return (tokens[child], tokens[child]) if child >= 0 else spans[-1 - child]

    for row in encoded.features[:-1]:
        first, _ = span_of(row[left])
        _, last = span_of(row[right])
        spans.append((first, last))
    return [*(f"[{first} … {last}]" for first, last in spans), ""]


def _weights(query: Tensor, key: Tensor, heads: int, causal: bool) -> Tensor:
    """Computes (H, Q, K) attention weights from (1, Q, W) queries and (1, K, W) keys."""
    query = query[0].unflatten(1, (heads, -1)).transpose(0, 1)
    key = key[0].unflatten(1, (heads, -1)).transpose(0, 1)
    energies = query @ key.transpose(1, 2) * query.shape[2] ** -0.5
    if causal:
        energies.masked_fill_(torch.ones_like(energies, dtype=torch.bool).triu(1), -math.inf)
    return energies.softmax(2)


def _hf_maps(model: Any, network: Any, source: Source, ids: Sequence[int]) -> list[Maps]:
    encoder_ids, start = model.context(source)
    decoder_ids = [*start, *ids]
    if encoder_ids:
        inputs = {"input_ids": [encoder_ids], "decoder_input_ids": [decoder_ids]}
    else:
        inputs = {"input_ids": [decoder_ids]}
    tensors = {name: torch.tensor(rows) for name, rows in inputs.items()}
    try:
        output = network(**tensors, output_attentions=True, use_cache=False)
    except Exception as error:  # a model may reject what it does not support in any way
        raise WfstdecError(f"transformers raised {type(error).__name__}: {error}") from error

    def named(tokens: Sequence[int]) -> list[str]:
        names = model.checkpoint.tokenizer.convert_ids_to_tokens(list(tokens))
        return [str(name or token) for name, token in zip(names, tokens, strict=True)]

    source_names = named(encoder_ids)
    target_names = named([*ids, model.vocabulary.eos])
    decoder_field = "decoder_attentions" if encoder_ids else "attentions"
    kinds = [
        (CROSS, "cross_attentions", target_names, source_names),
        (DECODER, decoder_field, target_names, named(decoder_ids)),
        (ENCODER, "encoder_attentions", source_names, source_names),
    ]
    maps = []
    for kind, field, rows, columns in kinds:
        given = getattr(output, field, None) or ()
        layers = [layer for layer in given if isinstance(layer, Tensor)]
        # Local and sparse attention come in shapes of their own, and are left out.
        shape = len(encoder_ids if kind == ENCODER else decoder_ids), len(columns)
        if layers and all(layer.ndim == 4 and layer.shape[2:] == shape for layer in layers):
            maps.append(Maps(kind, rows, columns, [layer[0, :, -len(rows) :] for layer in layers]))
    if not maps:
        model_type = network.config.model_type
        raise WfstdecError(f"transformers gives no attention weights for a {model_type} model")
    return maps
