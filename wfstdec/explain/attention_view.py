"""Packs attention maps into the room that the page has left."""

import base64
import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from wfstdec.predictors.attention_maps import Maps

_OVERHEAD = 400  # bytes for a view's keys, or for the note that it is left out


def attention_view(
    models: Mapping[str, Sequence[Maps]], room: int
) -> tuple[list[dict[str, Any]], list[str]]:
    """The views, and notes on what is left out. The smallest take their share of `room` first."""
    every = [(name, maps) for name, own in models.items() for maps in own]
    views: dict[int, dict[str, Any]] = {}
    notes = []
    order = sorted(range(len(every)), key=lambda at: _size(every[at][1].layers))
    for done, at in enumerate(order):
        name, maps = every[at]
        view: dict[str, Any] = {"model": name, "kind": maps.kind, "averaged": False}
        view |= {"rows": maps.rows, "columns": maps.columns}
        fixed = _OVERHEAD + len(json.dumps(view).replace("<", "\\u003c").replace(">", "\\u003e"))
        share, layers = room // (len(every) - done) - fixed, list(enumerate(maps.layers, 1))
        if _size(maps.layers) > share:
            means = [(number, layer.mean(0, keepdim=True)) for number, layer in layers]
            fitting = max(share, 0) // _size([means[0][1]])
            view["averaged"], layers = True, means[max(len(means) - fitting, 0) :]
            what = "is left out"
            if layers:
                what = "is averaged over its heads"
                what += f", from layer {layers[0][0]} on" * (len(layers) < len(means))
            notes.append(f"{name}: {maps.kind.lower()} {what}, to fit --max-size.")
        room -= fixed + _size([layer for _, layer in layers])
        if layers:
            view["layers"] = [
                {"number": number, "heads": len(layer), "weights": _packed(layer)}
                for number, layer in layers
            ]
            views[at] = view
    return [views[at] for at in sorted(views)], notes


def _size(layers: Sequence[Tensor]) -> int:
    return sum(layer.numel() * 4 // 3 + 50 for layer in layers)


def _packed(weights: Tensor) -> str:
    """A byte holds the square root, which keeps small weights apart."""
    levels = (weights.float().nan_to_num().clamp(0, 1).sqrt() * 255).round().to(torch.uint8)
    return base64.b64encode(levels.numpy().tobytes()).decode()
