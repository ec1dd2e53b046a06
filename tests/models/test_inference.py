"""The fast paths against their portable twins. They rest on private PyTorch operators."""

import platform
from functools import partial
from pathlib import Path

import pytest
import torch

from wfstdec.core.kernels import backends
from wfstdec.core.kernels.attention import BlockTable, attention
from wfstdec.models.folder import TranslationModel
from wfstdec.models.inference.incremental import IncrementalDecoder
from wfstdec.models.inference.linear import Placement
from wfstdec.models.inference.network import Norm
from wfstdec.models.inference.trained import prepare

CPU = torch.device("cpu")
DEMO = Path(__file__).parents[2] / "models" / "demo"


@pytest.fixture
def both_ways(monkeypatch):
    """Calls a function with the fast paths and then without, and returns both results."""

    def call(function):
        fast = function()
        monkeypatch.setenv("WFSTDEC_PORTABLE", "1")
        return fast, function()

    torch.manual_seed(0)
    monkeypatch.delenv("WFSTDEC_PORTABLE", raising=False)
    return call


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="oneDNN is for x86")
@pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
def test_the_private_operators_still_work(dtype, both_ways):
    assert both_ways(lambda: backends.has_onednn(CPU, dtype)) == (True, False)


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [("float32", 1e-5), ("float16", 3e-3), ("bfloat16", 0.03), ("int8", 0.06)],
)
@pytest.mark.parametrize("outputs", [13, 70])  # narrower than any panel, and wider
def test_products(both_ways, dtype, tolerance, relu, outputs):
    weight = torch.randn(outputs, 50) / 7
    bias = torch.randn(outputs)
    states = torch.randn(5, 50)
    states[1] = 0
    states[2] = states[2].relu()
    expected = (states @ weight.T + bias).clamp(min=0 if relu else -torch.inf)
    placement = Placement(CPU, getattr(torch, dtype))
    for actual in both_ways(lambda: placement.linear(weight, bias)(states, relu)):
        torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_a_head_keeps_the_probabilities_and_can_choose_columns(both_ways, dtype):
    spread = torch.logspace(-2, 1, 50)
    weight = (torch.randn(300, 50) / 7 + 3) / spread
    states = torch.randn(5, 50) * spread
    columns = torch.randint(300, (5, 3))
    for head in both_ways(lambda: Placement(CPU, dtype).head(weight, None)):
        logits = head(states)
        expected = (states @ weight.T).log_softmax(1)
        torch.testing.assert_close(logits.log_softmax(1), expected, atol=0.08, rtol=0)
        scores, normalisers = head.log_softmax(states)
        torch.testing.assert_close(scores, logits.log_softmax(1), atol=1e-4, rtol=0)
        torch.testing.assert_close(normalisers, logits.logsumexp(1))
        chosen = head.chosen(states, columns)
        torch.testing.assert_close(chosen, logits.gather(1, columns), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.int8, 0.1)])
@pytest.mark.parametrize("has_bias", [False, True])
def test_a_block_with_its_norm_and_residual(both_ways, dtype, tolerance, has_bias):
    states = torch.randn(5, 70) + 1
    first = torch.randn(90, 70) / 9
    second = torch.randn(70, 90) / 9
    norm = Norm(torch.rand(70), torch.randn(70) if has_bias else None, 1e-2)
    expected = states + (norm(states) @ first.T).relu() @ second.T

    def run():
        placement = Placement(CPU, dtype)
        inner = placement.linear(first, None).after_norm(norm, states, relu=True)
        return placement.linear(second, None).added_to(states, inner)

    for actual in both_ways(run):
        torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
@pytest.mark.parametrize("inexact", [0, 1])
def test_a_tied_embedding_loses_no_bit(both_ways, dtype, inexact):
    weight = torch.randn(100, 10).bfloat16().float()
    weight[99, 9] = 1 + inexact * 2**-23
    tokens = torch.randperm(100)
    for look_up, _ in both_ways(lambda: Placement(CPU, dtype).tied(weight, None)):
        assert torch.equal(look_up(tokens), weight[tokens])
        with pytest.raises(IndexError):
            look_up(torch.tensor([100]))


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("size", [6, 7, 48])
def test_attention(both_ways, has_bias, size):
    queries = torch.randn(6, 9 * size) * 7 / size**0.5
    memory = torch.randn(20, 9 * size)
    memory[19] = torch.nan
    lists = torch.randint(19, (4, 7))
    counts = torch.tensor([7, 1, 3, 5])
    lists[torch.arange(7) >= counts[:, None]] = 19
    rows = torch.tensor([3, 0, 3, 1, 0, 3])
    table = BlockTable(lists, rows, counts[rows], torch.arange(6))
    bias = torch.randn(5, 3) if has_bias else None
    fast, portable = both_ways(lambda: attention(table, 3, size, bias)(queries, memory))
    torch.testing.assert_close(fast, portable)


def test_rms_norm(both_ways):
    norm = Norm(torch.randn(19), None, 1e-2)
    states = torch.randn(4, 19)
    torch.testing.assert_close(*both_ways(lambda: norm(states)))


@pytest.mark.slow
@pytest.mark.parametrize("threads", [1, 3])
def test_compiled_layers(both_ways, threads, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    model = TranslationModel.load(DEMO / "demo-plain").network
    sources = [torch.randint(4, 100, (length,)).tolist() for length in (30, 1, 9)]
    sentences = torch.arange(3).repeat_interleave(5)
    tokens = torch.randint(4, 100, (6, len(sentences)))

    @torch.inference_mode()
    def run():
        network = prepare(model, Placement(CPU))
        decoder = IncrementalDecoder.of_tokens(network, sources)
        slots = torch.zeros_like(sentences)
        outputs = []
        for position, column in enumerate(tokens):
            positions = torch.full_like(sentences, position)
            # Rows swap prefixes within their sentence, as a beam's do.
            slots = decoder.pool.allocate(slots.view(3, 5).roll(1, 1).flatten(), positions)
            outputs.append(decoder.step(slots, column, positions, sentences))
        return torch.stack(outputs), [network.encoder.compiled, network.decoder.compiled]

    if not backends.has_panels(CPU, torch.float32, model.shape.width):
        pytest.skip("the product kernels are for x86")
    (fast, compiled), (portable, not_compiled) = both_ways(run)
    assert all(compiled) and not any(not_compiled)
    torch.testing.assert_close(fast, portable, atol=1e-4, rtol=0)
