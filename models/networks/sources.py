"""Source sentences as a network reads them. Shapes: B sentences, S positions, F features."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


class EncodedSource(NamedTuple):
    ids: list[int]
    features: Sequence[tuple[int, ...]] = ()  # a row for each id, if the model has any


class PaddedSources(NamedTuple):
    ids: Tensor  # (B, S)
    mask: Tensor
    features: Tensor | None  # (B, S, F)

    @classmethod
    def of(cls, sources: Sequence[EncodedSource], device: torch.device) -> "PaddedSources":
        def padded(rows: Sequence[object], value: int) -> Tensor:
            tensors = [torch.tensor(own, device="cpu") for own in rows]
            return pad_sequence(tensors, batch_first=True, padding_value=value).to(device)

        ids = padded([each.ids for each in sources], -1)
        features = padded([each.features for each in sources], 0) if sources[0].features else None
        return cls(ids.clamp(min=0), ids >= 0, features)
