"""A second device that is really the CPU, and is as strict as a GPU about mixing the two."""

from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

NAME = "mtia:0"
_DEVICE, _CPU = torch.device(NAME), torch.device("cpu")
# On a GPU these wait for the device, since the host needs a value or a size.
_WAITING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "cpu"}
_WAITING |= {"unique", "unique_consecutive", "repeat_interleave", "bincount"}
# A copy from the host waits too, unless it is told not to.
_UPLOADING = {"tensor", "new_tensor", "as_tensor"}
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "_pack_padded_sequence"}
_MAY_MIX |= {"_pad_packed_sequence", "gru", "lstm"}


def _is_there(value):
    return getattr(value, "_is_pretending", False)


def _names_it(value):
    return isinstance(value, str | torch.device) and str(value).startswith(_DEVICE.type)


def _is_waiting_index(name, args):
    """A mask has to be counted. A list, or a number that goes to listed rows, is uploaded."""
    if name not in ("__getitem__", "__setitem__"):
        return False
    parts = args[1] if isinstance(args[1], tuple) else (args[1],)
    indices = [part for part in parts if isinstance(part, torch.Tensor)]
    if any(isinstance(part, list) for part in parts):
        return True
    if any(index.dtype == torch.bool or not _is_there(index) for index in indices):
        return True
    return name == "__setitem__" and bool(indices) and not isinstance(args[2], torch.Tensor)


class PretendDevice(TorchFunctionMode):
    """Holds in one thread. `waits` counts the host synchronisations, by operation."""

    def __init__(self):
        super().__init__()
        self.waits = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        field = getattr(getattr(function, "__self__", None), "__name__", None)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        is_there = any(map(_is_there, tensors))
        if is_there and (name, field) in (("__get__", "device"), ("__get__", "is_cpu")):
            return _DEVICE if field == "device" else False
        if name == "_parse_to" or function is torch.device:
            return function(*args, **kwargs)
        if (name, field) == ("__set__", "data"):
            args[0]._is_pretending = _is_there(args[1])
            return function(*args)
        if is_there:
            self.waits[name] += name in _WAITING or _is_waiting_index(name, args)
            self._check(name, args, tensors)

        places = [kwargs.get("device"), *(args[1:] if name == "to" else ())]
        places = [each for each in places if isinstance(each, str | torch.device | torch.Tensor)]
        if places or name == "cpu":
            is_there = any(_names_it(each) or _is_there(each) for each in places)
            args = [_CPU if _names_it(each) else each for each in args]
            kwargs = {key: _CPU if _names_it(own) else own for key, own in kwargs.items()}
        is_upload = name in _UPLOADING or (name == "to" and not _is_there(args[0]))
        self.waits["upload"] += is_there and is_upload and not kwargs.get("non_blocking")
        result = function(*args, **kwargs)
        if name in ("to", "cpu") and result is args[0] and _is_there(result) != is_there:
            result = result.clone()
        if name != "copy_":
            # A packed sequence keeps its sizes on the host.
            leaves = tree_leaves(result)[: 1 if "pack" in name else None]
            for each in leaves:
                if isinstance(each, torch.Tensor):
                    each._is_pretending = is_there
        return result

    def _check(self, name, args, tensors):
        if name in ("numpy", "__array__"):
            raise AssertionError("a tensor on the device was read as an array")
        if name in ("__getitem__", "__setitem__") and _is_there(args[0]):
            tensors = [each for each in args[2:] if isinstance(each, torch.Tensor)]
        if name not in (*_MAY_MIX, "to") and any(t.dim() and not _is_there(t) for t in tensors):
            raise AssertionError(f"{name} was given a tensor that is on the CPU")
