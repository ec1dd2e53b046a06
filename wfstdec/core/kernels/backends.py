"""Says which fast paths this machine has. `WFSTDEC_PORTABLE=1` turns them all off."""

import importlib
import os
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

import torch
from torch.nn import functional as F

if TYPE_CHECKING:
    from wfstdec.core.kernels.panels import Panels


def kernels_for(device: torch.device) -> ModuleType | None:
    """Returns the module `cpu` if the device is the CPU and Numba is installed."""
    return _kernels() if _may_be_fast(device) else None


def has_panels(device: torch.device, dtype: torch.dtype, outputs: int) -> bool:
    """Whether the project's own kernels should run a product with this many outputs."""
    return kernels_for(device) is not None and _panels().suits(dtype, outputs)


def panels(
    weight: torch.Tensor, bias: torch.Tensor | None, scales: torch.Tensor | None
) -> "Panels":
    """Packs a matrix for the best instruction set that this CPU has."""
    module = _panels()
    return module.Panels(module.instruction_sets()[0], weight, bias, scales)


def has_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether PyTorch's private operators for packed weights are there, and work."""
    return _may_be_fast(device) and _onednn_works(dtype)


def _may_be_fast(device: torch.device) -> bool:
    return device.type == "cpu" and os.environ.get("WFSTDEC_PORTABLE") != "1"


@cache
def _kernels() -> ModuleType | None:
    try:
        return importlib.import_module("wfstdec.core.kernels.cpu")
    except ImportError:
        return None


def _panels() -> ModuleType:
    return importlib.import_module("wfstdec.core.kernels.panels")


def pack(weight: torch.Tensor) -> torch.Tensor:
    """Reorders a matrix for oneDNN, as `float_product` and `integer_product` need it."""
    # The layout for this many rows is as good for few, and much better for many.
    rows = 256
    if weight.dtype == torch.int8:
        return torch.ops.onednn.qlinear_prepack(weight, [rows, weight.shape[1]])
    return torch.ops.mkldnn._reorder_linear_weight(weight, rows)


def float_product(
    states: torch.Tensor, packed: torch.Tensor, bias: torch.Tensor | None, relu: bool = False
) -> torch.Tensor:
    activation = "relu" if relu else "none"
    products = torch.ops.mkldnn._linear_pointwise(
        _pad_rows(states), packed, bias, activation, [], ""
    )
    return products[: len(states)]


def integer_product(
    codes: torch.Tensor, packed: torch.Tensor, scales: torch.Tensor, zeros: torch.Tensor
) -> torch.Tensor:
    products = torch.ops.onednn.qlinear_pointwise(
        _pad_rows(codes), 1.0, 0, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )
    return products[: len(codes)]


def _pad_rows(rows: torch.Tensor) -> torch.Tensor:
    """Pads to one of a few sizes, since oneDNN compiles and keeps a megabyte or so for each."""
    count = len(rows)
    # Between two powers of two there are at most eight sizes.
    step = 1 << max(count.bit_length() - 4, 0)
    if count > 8:
        step = max(step, 4)
    missing = -count % step
    return F.pad(rows, (0, 0, 0, missing)) if missing else rows


@cache
def highest_exact_code() -> int:
    """Returns 255, or 127 on a CPU without VNNI, whose sums of two products saturate at 16 bits."""
    return 255 if _integer_product_is_exact(255) else 127


@cache
def _onednn_works(dtype: torch.dtype) -> bool:
    try:
        if dtype == torch.int8:
            return _integer_product_is_exact(127)
        ones = torch.ones(64, 64, dtype=dtype)
        return bool((float_product(ones, pack(ones), None) == 64).all())
    except (AttributeError, RuntimeError):
        return False


def _integer_product_is_exact(code: int) -> bool:
    codes = torch.full((64, 64), code, dtype=torch.uint8)
    packed = pack(torch.full((64, 64), 127, dtype=torch.int8))
    products = integer_product(codes, packed, torch.ones(64), torch.zeros(64, dtype=torch.long))
    return bool((products == code * 127 * 64).all())
