"""Source sentences as a network reads them. Shapes: B sentences, S positions, F features."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


class EncodedSource(NamedTuple):
    """The subword ids of one sentence, with its end of sentence."""

    ids: list[int]
    features: Sequence[tuple[int, ...]] = ()  # a row for each id, if the model has any


class PaddedSources(NamedTuple):
    ids: Tensor  # (B, S)
    mask: Tensor  # (B, S): false at padding
    features: Tensor | None  # (B, S, F)

    @classmethod
    def of(cls, sources: Sequence[EncodedSource], device: torch.device) -> "PaddedSources":
        def padded(rows: Sequence[object], value: int) -> Tensor:
            tensors = [torch.tensor(row, device="cpu") for row in rows]
            return pad_sequence(tensors, batch_first=True, padding_value=value).to(device)

        ids = padded([source.ids for source in sources], -1)
        features = None
        if sources[0].features:
            features = padded([source.features for source in sources], 0)
        return cls(ids.clamp(min=0), ids >= 0, features)
