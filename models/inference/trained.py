"""Brings the trainer's networks to the form that a search runs."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from wfstdec.core import devices
from wfstdec.models.inference.incremental import IncrementalDecoder
from wfstdec.models.inference.linear import Linear, Placement
from wfstdec.models.inference.network import Block, Layer, Network, Norm, Stack
from wfstdec.models.inference.recurrent import RecurrentDecoder
from wfstdec.models.inference.slots import Stepper
from wfstdec.models.networks.rnn import Rnn
from wfstdec.models.networks.sources import EncodedSource, PaddedSources
from wfstdec.models.networks.syntax.transformer import SyntaxTransformer
from wfstdec.models.networks.transformer import Embedding, Transformer


def stepper_factory(
    model: Transformer | Rnn, placement: Placement
) -> Callable[[Sequence[EncodedSource]], Stepper]:
    """Returns a function that starts a decoder for a batch of encoded sources.

    Recurrent cells, and encoders with syntax, run as they were trained, in float32.
    """
    device = placement.device
    if isinstance(model, Rnn):
        head = placement.head(model.to(device).target_embedding.weight, model.output_bias)
        return lambda sources: RecurrentDecoder(model, head, PaddedSources.of(sources, device))
    network = prepare(model, placement)
    if not isinstance(model, SyntaxTransformer) or not model.syntax.settings.changes_encoder:
        return lambda sources: IncrementalDecoder.of_tokens(network, [s.ids for s in sources])
    encode = model.to(device).encode_nodes

    def start(sources: Sequence[EncodedSource]) -> Stepper:
        nodes, mask, _ = encode(*PaddedSources.of(sources, device))
        return IncrementalDecoder(network, nodes[mask], mask.sum(1))

    return start


def prepare(model: Transformer, placement: Placement) -> Network:
    """Moves the model's embeddings to the device, and shares them."""
    heads, width = model.shape.heads, model.shape.width

    def norm(module: nn.LayerNorm) -> Norm:
        return Norm(placement.tensor(module.weight), placement.tensor(module.bias), module.eps)

    def linear(module: nn.Linear, queries: int = 0) -> Linear:
        # Attention's scale is folded into the first `queries` outputs.
        scales = torch.ones_like(module.bias)
        scales[:queries] = (width // heads) ** -0.5
        return placement.linear(module.weight * scales[:, None], module.bias * scales)

    def block(module: Any, first: nn.Linear, queries: int = 0) -> Block:
        return Block(norm(module.norm), linear(first, queries), linear(module.output))

    def layer(module: Any) -> Layer:
        attention = block(module.self_attention, module.self_attention.query_key_value, width)
        feed_forward = block(module.feed_forward, module.feed_forward.expand)
        cross = getattr(module, "cross_attention", None)
        if cross is None:
            return Layer(attention, feed_forward)
        cross_attention = block(cross, cross.query, width)
        return Layer(attention, feed_forward, cross_attention, linear(cross.key_value))

    def stack(embedding: Embedding, layers: Iterable[nn.Module], last: nn.LayerNorm) -> Stack:
        embed = _tabulated(embedding.to(placement.device))
        return Stack(embed, list(map(layer, layers)), heads, width // heads, True, norm(last))

    return Network(
        stack(model.source_embedding, model.encoder, model.encoder_norm),
        stack(model.target_embedding, model.decoder, model.decoder_norm),
        placement.head(model.target_embedding.weight, model.output_bias),
        placement.device,
    )


def _tabulated(embedding: Embedding) -> Callable[[Tensor, Tensor], Tensor]:
    """Returns `Embedding.at`, with the positions' vectors looked up in a table."""

    @cache
    def waves(bits: int) -> Tensor:
        return embedding.waves(torch.arange(1 << bits, device=embedding.weight.device))

    def embed(tokens: Tensor, positions: Tensor) -> Tensor:
        if devices.keeps_shapes(positions.device):
            # Sizing the table would wait for the device.
            states = embedding.waves(positions)
        else:
            states = waves(int(positions.max()).bit_length()).index_select(0, positions)
        rows = embedding.weight.index_select(0, tokens)
        return states.add_(rows, alpha=embedding.embedding_dim**0.5)

    return embed
