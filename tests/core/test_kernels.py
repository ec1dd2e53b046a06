"""The CPU's kernels and the portable ones, against plain references."""

import pretend_device
import pytest
import torch
from kernel_cases import (
    DTYPES,
    attention_case,
    expected_attention,
    expected_reduction,
    logits_case,
)
from torch.fx.experimental.proxy_tensor import make_fx

from wfstdec.core.kernels.attention import BlockTable, attention
from wfstdec.core.kernels.logits import block_top_k, reduce_rows


@pytest.fixture(params=["compiled", "portable"])
def each_backend(request, monkeypatch):
    monkeypatch.setenv("WFSTDEC_PORTABLE", "1" if request.param == "portable" else "0")


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("tokens", [1, 37, 64, 1000])
def test_rows_are_reduced_to_maxima_and_normalisers(each_backend, tokens, dtype, masked, normalise):
    values, masks, mask_ids = logits_case(tokens, dtype, masked)
    before = values.clone()
    maxima, normalisers = reduce_rows(values, masks, mask_ids, normalise=normalise)
    expected = expected_reduction(values, masks, mask_ids, normalise)
    assert torch.equal(maxima, expected[0])
    torch.testing.assert_close(normalisers, expected[1])
    assert torch.equal(values, before)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("tokens", [37, 64, 1000])
def test_the_quick_top_is_that_of_topk(tokens, masked):
    pytest.importorskip("numba")
    values, masks, mask_ids = logits_case(tokens, torch.float32, masked)
    maxima, _ = reduce_rows(values, masks, mask_ids, normalise=False)
    best, chosen = block_top_k(values, masks, mask_ids, maxima, 5)
    allowed = values.masked_fill(masks[mask_ids], -torch.inf) if masked else values
    assert torch.equal(best, allowed.topk(5).values)
    assert torch.equal(allowed.gather(1, chosen)[best.isfinite()], best[best.isfinite()])


def test_no_rows_are_reduced_to_nothing(each_backend):
    maxima, normalisers = reduce_rows(torch.zeros(0, 70), normalise=True)
    assert (maxima.shape, normalisers.shape) == ((0, 2), (0,))


@pytest.mark.parametrize("fixed_shape", [False, True])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("dtype", DTYPES)
def test_attention_reads_each_list(each_backend, dtype, index_dtype, has_bias, fixed_shape):
    layout, inputs = attention_case(3, 6, 9, dtype, has_bias, index_dtype)
    actual = attention(*layout, fixed_shape)(*inputs)
    torch.testing.assert_close(actual, expected_attention(*layout, *inputs))


def test_fixed_shapes_never_wait_for_the_device():
    layout, inputs = attention_case(3, 6, 9, torch.float32, True)
    values = logits_case(100, torch.float32, True)
    with pretend_device.PretendDevice() as device:
        table = BlockTable(*(column.to(pretend_device.NAME) for column in layout[0]))
        bias, queries, memory, *values = (
            tensor.to(pretend_device.NAME) for tensor in (layout[3], *inputs, *values)
        )
        device.waits.clear()
        attention(table, 3, 6, bias, fixed_shape=True)(queries, memory)
        reduce_rows(*values, normalise=True)
        assert device.waits.total() == 0


def test_a_record_of_fixed_shape_attention_holds_for_another_table(monkeypatch):
    monkeypatch.setenv("WFSTDEC_PORTABLE", "1")
    (table, *layout), inputs = attention_case(3, 6, 9, torch.float32, True)

    def attend(*columns):
        return attention(BlockTable(*columns), *layout, fixed_shape=True)(*inputs)

    record = make_fx(attend)(table.lists.clone(), *(torch.ones(6).long() for _ in range(3)))
    torch.testing.assert_close(record(*table), expected_attention(table, *layout, *inputs))


def test_a_row_with_nan_has_no_normaliser(each_backend):
    values = torch.zeros(2, 200)
    values[0, 70] = torch.nan
    assert reduce_rows(values, normalise=True)[1].isnan().tolist() == [True, False]


def test_rows_may_be_columns_of_a_wider_matrix(each_backend):
    values, masks, mask_ids = logits_case(100, torch.float32, True)
    view = torch.cat([values, values + 9], 1)[:, :100]
    actual = reduce_rows(view, masks, mask_ids, normalise=True)
    torch.testing.assert_close(actual, expected_reduction(values, masks, mask_ids, True))
