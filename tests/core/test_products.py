"""The product kernels against float64, in each instruction set that this CPU has."""

import pytest
import torch

from wfstdec.core.kernels.panels import Panels, instruction_sets
from wfstdec.models.inference.network import Norm
from wfstdec.models.inference.quantising import quantise_rows, quantise_weights

# Each instruction set and storage takes a few seconds to compile.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("instructions", instruction_sets()),
]
STORAGES = [torch.float32, torch.bfloat16, torch.int8]


@pytest.fixture(autouse=True)
def seed_and_threads():
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def packed(instructions, storage, outputs, inputs, bias=None):
    """Panels of random weights, and the values that they hold."""
    weight = torch.randn(outputs, inputs) / inputs**0.5
    if storage != torch.int8:
        return Panels(instructions, weight.to(storage), bias), weight.to(storage).double()
    codes, scales, _ = quantise_weights(weight, is_head=False)
    return Panels(instructions, codes, bias, scales), codes.double() * scales[:, None]


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(("outputs", "inputs"), [(64, 1), (65, 7), (128, 64), (203, 130)])
def test_every_ragged_edge(instructions, storage, outputs, inputs):
    bias = torch.randn(outputs)
    panels, weight = packed(instructions, storage, outputs, inputs, bias)
    for count in [*range(16), 192, 193, 401]:
        states = torch.randn(inputs, count).T  # They are not contiguous.
        residual = torch.randn(count, outputs)
        actual = panels.multiply(states, relu=True, residual=residual)
        if storage == torch.int8:
            codes, grids = quantise_rows(states, panels.levels)
            states = codes * grids[:, :1] + grids[:, 1:]
        expected = residual + (states.double() @ weight.T + bias).relu()
        torch.testing.assert_close(actual, expected.float(), atol=2e-5, rtol=0)


@pytest.mark.parametrize("storage", STORAGES)
def test_a_row_depends_on_neither_its_batch_nor_the_threads(instructions, storage):
    panels, _ = packed(instructions, storage, 330, 100)
    states = torch.randn(250, 100)
    norm = Norm(torch.randn(100), torch.randn(100), 1e-5)
    alone = torch.cat([panels.multiply(row[None], norm=norm) for row in states])
    torch.set_num_threads(3)
    assert torch.equal(panels.multiply(states, norm=norm), alone)


def test_the_largest_codes_do_not_saturate(instructions):
    panels = Panels(instructions, torch.full((64, 64), 127, dtype=torch.int8), None, torch.ones(64))
    states = torch.ones(1, 64)
    states[0, 0] = 0
    torch.testing.assert_close(panels.multiply(states), torch.full((1, 64), 127.0 * 63))


def test_nan_stays_in_its_row_and_passes_a_relu(instructions):
    panels, _ = packed(instructions, torch.float32, 64, 8)
    states = torch.randn(3, 8)
    states[1, 2] = torch.nan
    assert panels.multiply(states, relu=True).isnan().sum(1).tolist() == [0, 64, 0]


def test_a_wrong_shape_is_refused(instructions):
    panels, _ = packed(instructions, torch.float32, 64, 8)
    with pytest.raises(ValueError, match=r"expected shape \(3, 8\)"):
        panels.multiply(torch.randn(3, 7))
    with pytest.raises(ValueError, match=r"expected shape \(3, 64\)"):
        panels.multiply(torch.randn(3, 8), residual=torch.randn(2, 64))
