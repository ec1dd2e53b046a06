"""Reads the attention maps of the output, and packs them into the room that the page has left."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from wfstdec.errors import WfstdecError
from wfstdec.explain.recording import Recording
from wfstdec.predictors.attention_maps import AttentionReader, Maps
from wfstdec.predictors.neural import Model

_OVERHEAD = 400  # bytes for a view's keys, or for the note that it is left out


def attention_maps(search: Recording) -> tuple[dict[str, list[Maps]], list[str]]:
    """Returns each model's maps for the output, and notes on the models that have none."""
    maps_by_model = {}
    notes = []
    for member in search.system.members:
        model = member.predictor
        if search.output and isinstance(model, Model):
            tokens = search.output.predictors[member.name].tokens
            ids = [model.vocabulary.ids[token] for token in tokens]
            try:
                maps_by_model[member.name] = AttentionReader(model).maps(search.source, ids)
            except WfstdecError as error:
                notes.append(f"{member.name} has no maps: {error}.")
    if not maps_by_model and not notes:
        notes.append("Only the output of an nmt or hf model has maps.")
    return maps_by_model, notes


def attention_view(
    maps_by_model: Mapping[str, Sequence[Maps]], room: int
) -> tuple[list[dict[str, Any]], list[str]]:
    """Returns views that fit in `room` bytes, and notes on what they leave out."""
    named = [(name, maps) for name in maps_by_model for maps in maps_by_model[name]]
    views: dict[int, dict[str, Any]] = {}
    notes = []
    # The smallest go first, so that the larger ones get what those leave of an even share.
    by_size = sorted(range(len(named)), key=lambda index: _size(named[index][1].layers))
    for done, index in enumerate(by_size):
        name, maps = named[index]
        view: dict[str, Any] = {"model": name, "kind": maps.kind}
        view |= {"rows": maps.rows, "columns": maps.columns}
        # The template escapes angle brackets in JSON.
        escaped = json.dumps(view).replace("<", "\\u003c").replace(">", "\\u003e")
        fixed_size = _OVERHEAD + len(escaped)
        share = room // (len(named) - done) - fixed_size

        layers = dict(enumerate(maps.layers, 1))
        view["averaged"] = _size(maps.layers) > share
        if view["averaged"]:
            layers = _last_means(layers, share)
            notes.append(f"{name}: {maps.kind.lower()} {_what_is_cut(layers)}, to fit --max-size.")
        room -= fixed_size + _size(layers.values())
        if layers:
            view["layers"] = [
                {"number": number, "heads": len(layer), "weights": _packed(layer)}
                for number, layer in layers.items()
            ]
            views[index] = view
    return [views[index] for index in sorted(views)], notes


def _last_means(layers: dict[int, Tensor], room: int) -> dict[int, Tensor]:
    """Averages each layer over its heads, and keeps as many of the last layers as fit."""
    means = {number: layer.mean(0, keepdim=True) for number, layer in layers.items()}
    fitting = max(room, 0) // _size([means[1]])
    return {number: mean for number, mean in means.items() if number > len(means) - fitting}


def _what_is_cut(kept: dict[int, Tensor]) -> str:
    if not kept:
        return "is left out"
    if min(kept) > 1:
        return f"is averaged over its heads, from layer {min(kept)} on"
    return "is averaged over its heads"


def _size(layers: Iterable[Tensor]) -> int:
    """Base 64 takes four bytes for three weights, and a layer's keys take up to 50."""
    return sum(layer.numel() * 4 // 3 + 50 for layer in layers)


def _packed(weights: Tensor) -> str:
    """A byte holds the square root, which keeps small weights apart."""
    levels = (weights.float().nan_to_num().clamp(0, 1).sqrt() * 255).round().to(torch.uint8)
    return base64.b64encode(levels.numpy().tobytes()).decode()
