"""A Triton kernel runs only if it has passed its trial. These tests stand in for the kernels."""

import pytest
import torch
from kernel_cases import attention_case, expected_attention, expected_reduction, logits_case

from wfstdec.core.kernels import attention, logits, triton_trials
from wfstdec.core.kernels.portable_attention import GatherByRow
from wfstdec.core.kernels.triton_trials import Trials, has_triton

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def triton_serves_the_cpu(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.delenv("WFSTDEC_PORTABLE", raising=False)
    monkeypatch.setattr(triton_trials, "_is_installed", lambda: True)
    monkeypatch.setattr(attention, "_TRIALS", Trials("attention", attention._compare_with_twin))
    monkeypatch.setattr(logits, "_TRIALS", Trials("logits", logits._compare_with_twin))


def cannot_compile(*arguments):
    raise RuntimeError("no C compiler")


def attend_without_bias(table, heads, size, bias, queries, memory):
    return GatherByRow(table, heads, size, None)(queries, memory)


def reduce_without_masks(values, masks, mask_ids, normalise):
    return logits.portable_reduce_rows(values, None, None, normalise)


@pytest.mark.parametrize("kernel", [cannot_compile, attend_without_bias])
def test_faulty_attention_gives_way_to_its_twin(monkeypatch, caplog, kernel):
    monkeypatch.setattr(attention, "_launch", kernel)
    for dtype in (torch.float16, torch.float32, torch.float32):
        layout, inputs = attention_case(3, 8, 9, dtype, True)
        actual = attention.attention(*layout)(*inputs)
        torch.testing.assert_close(actual, expected_attention(*layout, *inputs))
    (message,) = caplog.messages
    assert "the Triton kernel for attention failed" in message


@pytest.mark.parametrize("kernel", [cannot_compile, reduce_without_masks])
def test_a_faulty_reduction_gives_way_to_its_twin(monkeypatch, caplog, kernel):
    monkeypatch.setattr(logits, "_reduce_by_triton", kernel)
    for dtype in (torch.float16, torch.float32, torch.float32):
        inputs = logits_case(100, dtype, True)
        actual = logits.reduce_rows(*inputs, normalise=True)
        torch.testing.assert_close(actual, expected_reduction(*inputs, True))
    (message,) = caplog.messages
    assert "the Triton kernel for logits failed" in message


def test_each_variant_is_tried_once_and_never_during_a_capture(monkeypatch):
    tried = []
    trials = Trials("a test", lambda device, size: tried.append(size))
    assert trials.passes(CPU, 8)
    with monkeypatch.context() as patch:
        patch.setattr(triton_trials, "_is_capturing", lambda device: True)
        assert trials.passes(CPU, 8)
        assert not trials.passes(CPU, 16)
        assert tried == [8]
    assert trials.passes(CPU, 16)
    assert trials.passes(CPU, 8)
    assert tried == [8, 16]


def test_running_out_of_memory_does_not_fail_a_trial(caplog):
    errors = [torch.OutOfMemoryError()]

    def compare(device):
        if errors:
            raise errors.pop()

    trials = Trials("a test", compare)
    with pytest.raises(torch.OutOfMemoryError):
        trials.passes(CPU)
    assert trials.passes(CPU)
    assert not caplog.messages


def test_triton_can_be_turned_off(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET")
    assert has_triton(torch.device("cuda"))
    assert not has_triton(CPU)
    monkeypatch.setenv("WFSTDEC_PORTABLE", "1")
    assert not has_triton(torch.device("cuda"))
