"""The pretend device refuses what a GPU would refuse, and counts where a GPU would wait."""

import pytest
import torch
from pretend_device import NAME, PretendDevice


def test_it_refuses_to_mix_devices():
    with PretendDevice():
        ones = torch.ones(2, device=NAME)
        assert (ones + torch.ones(2).to(ones.device)).device == torch.device(NAME)
        for mistake in (lambda: ones + torch.ones(2), ones.numpy, lambda: ones.cpu() * ones):
            with pytest.raises(AssertionError):
                mistake()


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        pytest.param(lambda x: x.sum().item(), {"item": 1}, id="a number"),
        pytest.param(lambda x: bool(x.any()), {"__bool__": 1}, id="a condition"),
        pytest.param(lambda x: x.nonzero().tolist(), {"nonzero": 1, "tolist": 1}, id="a list"),
        pytest.param(lambda x: x[x > 0], {"__getitem__": 1}, id="a mask"),
        pytest.param(lambda x: x.new_tensor([1]), {"upload": 1}, id="a tensor from a list"),
        pytest.param(lambda x: torch.ones(2).to(NAME), {"upload": 1}, id="a copy"),
        pytest.param(lambda x: torch.ones(2).to(NAME, non_blocking=True), {}, id="a queued copy"),
        pytest.param(lambda x: x[x.argsort()] * 2, {}, id="work on the device"),
        pytest.param(lambda x: torch.ones(2).tolist(), {}, id="work on the host"),
    ],
)
def test_it_counts_each_wait(operation, expected):
    with PretendDevice() as device:
        operation(torch.arange(3, device=NAME))
    assert device.waits == expected
