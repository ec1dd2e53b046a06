"""Builds the project's own Transformer from Whisper's tensors, and runs it on spectrograms.

Shapes: M bands of a spectrogram, T positions of the encoder, W width, H heads, D = W / H.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from wfstdec.models.inference.incremental import IncrementalDecoder
from wfstdec.models.inference.linear import Linear, Lookup, Placement
from wfstdec.models.inference.network import Network
from wfstdec.models.pretrained import parts
from wfstdec.models.pretrained.bart import Bart
from wfstdec.models.pretrained.weights import Weights

_EMBEDDING = "decoder.embed_tokens.weight"
_HEAD = "proj_out.weight"
_KERNEL_SIZE = 3


class Whisper(Bart):
    """Whisper on the project's network.

    Its layers have the names of BART's, with the norms first.
    """

    def __init__(self, config: Any, weights: Weights, placement: Placement) -> None:
        super().__init__(config, weights, placement)
        self._norm_first = True

    def _token_layers(self, excluded: Sequence[int]) -> tuple[Lookup, Lookup, Linear]:
        by_name = parts.tied(
            self._weights, [_EMBEDDING, _HEAD], self._config.vocab_size, self._width
        )
        matrices = parts.TokenMatrices(by_name[_EMBEDDING], by_name[_EMBEDDING], by_name[_HEAD])
        return matrices.placed(self._placement, None, excluded)

    def _bias(self, module: str) -> Tensor:
        return torch.zeros(self._width) if module.endswith("k_proj") else super()._bias(module)

    def _embedding(self, side: str, lookup: Lookup) -> Callable[[Tensor, Tensor], Tensor]:
        config = self._config
        count = config.max_source_positions if side == "encoder" else config.max_target_positions
        stored = self._weights.take(f"{side}.embed_positions.weight", count, self._width)
        table = self._placement.tensor(stored)
        if side == "decoder":
            return lambda tokens, positions: F.embedding(positions, table).add_(lookup(tokens))
        first = self._convolution("encoder.conv1", config.num_mel_bins)
        second = self._convolution("encoder.conv2", self._width)

        def embed(spectrogram: Tensor, positions: Tensor) -> Tensor:
            states = F.gelu(F.conv1d(spectrogram, *first, padding=1))
            states = F.gelu(F.conv1d(states, *second, stride=2, padding=1))
            return (states.T + table).contiguous()

        return embed

    def _convolution(self, name: str, inputs: int) -> tuple[Tensor, Tensor]:
        weight = self._weights.take(f"{name}.weight", self._width, inputs, _KERNEL_SIZE)
        bias = self._weights.take(f"{name}.bias", self._width)
        return self._placement.tensor(weight), self._placement.tensor(bias)


def listen(network: Network, spectrograms: Sequence[Tensor]) -> IncrementalDecoder:
    """Encodes (M, 2T) spectrograms, and starts a decoder on them.

    With so many positions, the encoder's attention is quickest as dense matrix products.
    """
    encoder = network.encoder

    def attend(layer: int, projected: Tensor) -> Tensor:
        by_head = projected.unflatten(1, (3, encoder.heads, encoder.head_size))
        query, key, value = by_head.permute(1, 2, 0, 3)[:, None]  # (1, H, T, D)
        mixed = F.scaled_dot_product_attention(query, key, value, scale=1.0)
        return mixed[0].transpose(0, 1).flatten(1)

    no_positions = torch.empty(0)
    encoded = [encoder.run(clip.to(network.device), no_positions, attend) for clip in spectrograms]
    lengths = torch.tensor([len(states) for states in encoded])
    return IncrementalDecoder(network, torch.cat(encoded), lengths)
