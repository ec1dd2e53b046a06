"""A second device that is really the CPU, and is as strict as a GPU about mixing the two."""

from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

NAME = "mtia:0"
_DEVICE = torch.device(NAME)
_CPU = torch.device("cpu")
# On a GPU these wait for the device, since the host needs a value or a size.
_WAITING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "cpu"}
_WAITING |= {"unique", "unique_consecutive", "repeat_interleave", "bincount"}
# A copy from the host waits too, unless it is told not to.
_UPLOADING = {"tensor", "new_tensor", "as_tensor"}
# These take tensors on the host beside those on a GPU.
_MAY_MIX = {"to", "copy_", "_has_compatible_shallow_copy_type", "_pack_padded_sequence"}
_MAY_MIX |= {"_pad_packed_sequence", "gru", "lstm"}


class PretendDevice(TorchFunctionMode):
    """Marks the tensors that are on the pretend device. It works in the thread that enters it.

    `waits` counts the host synchronisations that a GPU would make, by operation.
    """

    def __init__(self):
        super().__init__()
        self.waits = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = function.__name__
        # An access to `tensor.device` comes as the `__get__` of a descriptor named `device`.
        attribute = getattr(getattr(function, "__self__", None), "__name__", None)
        tensors = _tensors_among(tree_leaves((args, kwargs)))
        reads_device = any(map(_is_on_device, tensors))
        if reads_device and name == "__get__" and attribute in ("device", "is_cpu"):
            return _DEVICE if attribute == "device" else False
        if name == "_parse_to" or function is torch.device:
            return function(*args, **kwargs)
        if name == "__set__" and attribute == "data":
            args[0]._is_pretending = _is_on_device(args[1])
            return function(*args)
        if reads_device:
            if name in _WAITING or _is_waiting_index(name, args):
                self.waits[name] += 1
            _check_devices(name, args, tensors)

        writes_device = reads_device
        destinations = _destinations(name, args, kwargs)
        if destinations or name == "cpu":
            writes_device = any(_names_device(x) or _is_on_device(x) for x in destinations)
            args = [_cpu_for_device(value) for value in args]
            kwargs = {key: _cpu_for_device(value) for key, value in kwargs.items()}
        is_upload = name in _UPLOADING or (name == "to" and not _is_on_device(args[0]))
        if writes_device and is_upload and not kwargs.get("non_blocking"):
            self.waits["upload"] += 1

        result = function(*args, **kwargs)
        if name in ("to", "cpu") and result is args[0] and _is_on_device(result) != writes_device:
            result = result.clone()
        if name != "copy_":
            _mark(name, result, writes_device)
        return result


def _tensors_among(values):
    return [value for value in values if isinstance(value, torch.Tensor)]


def _is_on_device(value):
    return getattr(value, "_is_pretending", False)


def _names_device(value):
    return isinstance(value, str | torch.device) and str(value).startswith(_DEVICE.type)


def _cpu_for_device(value):
    return _CPU if _names_device(value) else value


def _destinations(name, args, kwargs):
    """Returns the arguments that say where the result goes: devices, or a tensor to be like."""
    values = [kwargs.get("device")]
    if name == "to":
        values += args[1:]
    return [value for value in values if isinstance(value, str | torch.device | torch.Tensor)]


def _mark(name, result, is_on_device):
    leaves = tree_leaves(result)
    if "pack" in name:
        # A packed sequence keeps its sizes on the host.
        leaves = leaves[:1]
    for tensor in _tensors_among(leaves):
        tensor._is_pretending = is_on_device


def _is_waiting_index(name, args):
    """A mask has to be counted. A list, or a number that goes to listed rows, is uploaded."""
    if name not in ("__getitem__", "__setitem__"):
        return False
    parts = args[1] if isinstance(args[1], tuple) else (args[1],)
    indices = _tensors_among(parts)
    if any(isinstance(part, list) for part in parts):
        return True
    if any(index.dtype == torch.bool or not _is_on_device(index) for index in indices):
        return True
    return name == "__setitem__" and bool(indices) and not isinstance(args[2], torch.Tensor)


def _check_devices(name, args, tensors):
    """Raises where a GPU would, for an operation that has some input on the device."""
    if name in ("numpy", "__array__"):
        raise AssertionError("a tensor on the device was read as an array")
    if name in ("__getitem__", "__setitem__") and _is_on_device(args[0]):
        # Indices may be on the host.
        tensors = _tensors_among(args[2:])
    has_host_tensor = any(tensor.dim() and not _is_on_device(tensor) for tensor in tensors)
    if has_host_tensor and name not in _MAY_MIX:
        raise AssertionError(f"{name} was given a tensor that is on the CPU")
