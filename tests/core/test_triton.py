"""Triton's kernels without a GPU: interpreted against plain references, and compiled for one.

Where there is a GPU, the comparisons run on it too.
"""

import importlib
import importlib.util
import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest
import torch
from kernel_cases import (
    DTYPES,
    attention_case,
    expected_attention,
    expected_reduction,
    logits_case,
)

from wfstdec import Decoder
from wfstdec.core.kernels.attention import BlockTable, attention
from wfstdec.core.kernels.logits import reduce_rows

pytestmark = [
    pytest.mark.triton,
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton"),
]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
LAUNCHERS = {"triton_attention": "attend", "triton_logits": "reduce_rows"}


def kernel_module(name):
    return importlib.import_module(f"wfstdec.core.kernels.{name}")


@pytest.fixture(scope="module", params=["interpreted", pytest.param("cuda", marks=needs_gpu)])
def on_triton(request):
    """Calls a function with a device and more arguments, where Triton serves that device."""
    # Triton reads its variable when it is imported, so the kernels run in a process of their own.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    device = "cuda" if request.param == "cuda" else "cpu"
    with pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRITON_INTERPRET", "1" if device == "cpu" else "0")
            patch.delenv("WFSTDEC_PORTABLE", raising=False)
            pool.submit(int).result()
        yield lambda function, *arguments: pool.submit(function, device, *arguments).result()


@contextmanager
def only_by_triton(*names):
    """Fails unless these modules' kernels ran, and none gave way to its twin."""
    with ExitStack() as stack:
        launchers = []
        for name in names:
            module = kernel_module(name)
            launcher = getattr(module, LAUNCHERS[name])
            spy = mock.patch.object(module, LAUNCHERS[name], wraps=launcher)
            launchers.append(stack.enter_context(spy))
        warn = stack.enter_context(mock.patch.object(logging.getLogger("wfstdec"), "warning"))
        yield
    assert all(launcher.called for launcher in launchers)
    assert not [call for call in warn.call_args_list if "Triton" in call.args[0]]


def check_reduction(device, tokens, dtype, masked, normalise):
    values, masks, mask_ids = logits_case(tokens, dtype, masked, device)
    # Rows may lie apart, as the columns of a wider matrix do.
    values = torch.cat([values[:, :1], values, values[:, :2] + 999], 1)[:, 1 : tokens + 1]
    with only_by_triton("triton_logits"):
        maxima, normalisers = reduce_rows(values, masks, mask_ids, normalise=normalise)
    expected = expected_reduction(values, masks, mask_ids, normalise)
    assert torch.equal(maxima, expected[0])
    torch.testing.assert_close(normalisers, expected[1])


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_are_reduced(on_triton, dtype, masked, normalise):
    on_triton(check_reduction, 2500, dtype, masked, normalise)


@pytest.mark.parametrize("tokens", [1, 33, 64, 2048, 70001])
def test_rows_of_any_length_are_reduced(on_triton, tokens):
    on_triton(check_reduction, tokens, torch.float32, True, True)


def check_attention(device, heads, size, length, dtype, has_bias, index_dtype):
    layout, inputs = attention_case(heads, size, length, dtype, has_bias, index_dtype, device)
    with only_by_triton("triton_attention"):
        actual = attention(*layout, fixed_shape=True)(*inputs)
    torch.testing.assert_close(actual, expected_attention(*layout, *inputs))


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("heads", "size", "length", "index_dtype"),
    [(3, 6, 9, torch.int64), (2, 64, 65, torch.int32), (1, 80, 32, torch.int64)],
)
def test_attention(on_triton, heads, size, length, dtype, has_bias, index_dtype):
    on_triton(check_attention, heads, size, length, dtype, has_bias, index_dtype)


def check_views(device):
    layout, (queries, memory) = attention_case(2, 8, 9, torch.float32, True, device=device)
    table, heads, size, bias = layout
    columns = torch.stack([table.rows, table.counts], 1).int().unbind(1)
    lists = table.lists.repeat(1, 2)[:, :9]
    layout = (BlockTable(lists, *columns, table.positions[:1].expand(6)), heads, size, bias)
    inputs = (queries[:, 1:20], memory.half().repeat(1, 2)[:, :48])
    with only_by_triton("triton_attention"):
        actual = attention(*layout)(*inputs)
    torch.testing.assert_close(actual, expected_attention(*layout, *inputs))


def test_attention_takes_views_and_mixed_precisions(on_triton):
    on_triton(check_views)


def check_far_slot(device):
    # The host gives no memory to the pages that are never written.
    memory = torch.empty(2**24 + 1, 128, dtype=torch.float16, device=device)
    memory[-1] = torch.arange(128)
    lists = torch.tensor([[2**24]], dtype=torch.int32, device=device)
    table = BlockTable(lists, *torch.tensor([[0], [1], [0]], device=device))
    with only_by_triton("triton_attention"):
        actual = attention(table, 1, 64, None)(memory[-1:], memory)
    assert actual.tolist() == [list(range(64, 128))]


def test_attention_reaches_past_32_bit_offsets(on_triton):
    on_triton(check_far_slot)


def decoded(device, model, lines):
    results = Decoder(model, device=device, threads=1, beam=2, nbest=2).decode(lines)
    return [(each.text, each.score) for result in results for each in result.hypotheses]


def decoded_by_triton(device, model, lines):
    with only_by_triton("triton_attention"):
        return decoded(device, model, lines)


def test_a_whole_search(on_triton, toy_model, toy_lines):
    arguments = (toy_model("plain"), toy_lines[:2])
    texts, scores = zip(*on_triton(decoded_by_triton, *arguments), strict=True)
    expected_texts, expected_scores = zip(*decoded("cpu", *arguments), strict=True)
    assert texts == expected_texts
    assert scores == pytest.approx(expected_scores, abs=1e-3)


def check_replay(device):
    layout, (queries, memory) = attention_case(2, 64, 40, torch.float16, True, device=device)

    def step():
        return reduce_rows(attention(*layout, fixed_shape=True)(queries, memory), normalise=True)

    step()
    graph = torch.cuda.CUDAGraph()
    with only_by_triton(*LAUNCHERS), torch.cuda.graph(graph):
        replayed = step()
    layout[0].counts.clamp_(max=5)
    graph.replay()
    torch.testing.assert_close(replayed, step())


@needs_gpu
def test_the_kernels_can_be_captured():
    check_replay("cuda")


@pytest.fixture
def compiled_for_h100(monkeypatch, tmp_path):
    """Makes each launch compile its kernel instead, as Triton would for those arguments.

    Gives the PTX of each variant.
    """
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend
    from triton.runtime.jit import JITFunction, create_function_from_signature

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    target = GPUTarget("cuda", 90, 32)
    backend = make_backend(target)
    variants = {}

    def compile_instead(kernel, *arguments, grid, warmup, **keys):
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        bound, variant, options = bind(*arguments, **keys)
        key = (kernel.fn.__name__, *variant)
        if key not in variants:
            parsed, *source = kernel._pack_args(backend, keys, bound, variant, options)
            compiled = triton.compile(ASTSource(kernel, *source), target, vars(parsed))
            variants[key] = compiled.asm["ptx"]

    monkeypatch.setattr(JITFunction, "run", compile_instead)
    return variants


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_attention_compiles_once_for_all_lengths(compiled_for_h100, dtype, has_bias):
    for length, first_row in [(2, 0), (16, 1), (33, 5)]:
        (table, *layout), (queries, memory) = attention_case(8, 64, length, dtype, has_bias)
        table = BlockTable(table.lists[:, 1:], *(column[first_row:] for column in table[1:]))
        kernel_module("triton_attention").attend(table, *layout, queries[first_row:], memory)
    (ptx,) = compiled_for_h100.values()
    # Keys and values are loaded 16 bytes at a time.
    assert "ld.global.v4.b32" in ptx


@pytest.mark.parametrize("size", [1, 6, 80, 256])
def test_attention_compiles_for_any_head_size(compiled_for_h100, size):
    layout, inputs = attention_case(3, size, 9, torch.float16, True, torch.int32)
    kernel_module("triton_attention").attend(*layout, *inputs)
    (ptx,) = compiled_for_h100.values()
    assert ".target sm_90" in ptx


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_reduction_compiles_once_for_all_lengths(compiled_for_h100, dtype, masked, normalise):
    for tokens in (1, 32128, 58101):
        kernel_module("triton_logits").reduce_rows(*logits_case(tokens, dtype, masked), normalise)
    names = [name for name, *_ in compiled_for_h100]
    assert names == (["chunk_kernel", "join_kernel"] if normalise else ["chunk_kernel"])
