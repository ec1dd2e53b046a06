"""Inputs for the kernels, and references that compute a row at a time in float64."""

import torch

from wfstdec.core.kernels.attention import BlockTable
from wfstdec.core.kernels.logits import BLOCK

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def logits_case(tokens, dtype, masked, device="cpu"):
    """Returns five rows of logits, with masks and their ids. All rows but the first are awkward."""
    torch.manual_seed(tokens)
    values = torch.randn(5, tokens) * 4
    values[1] = -torch.inf
    values[2, : tokens // 2] = -torch.inf
    values[3] += torch.linspace(-300, 300, tokens)
    values[4, :-1] = -torch.inf
    values = values.to(device, dtype)
    if not masked:
        return values, None, None
    masks = torch.rand(3, tokens) < torch.tensor([[0.5], [1.0], [0.97]])
    return values, masks.to(device), torch.tensor([2, 0, 0, 1, 0], device=device)


def expected_reduction(values, masks, mask_ids, normalise):
    maxima = []
    for number, row in enumerate(values.double()):
        allowed = row if masks is None else row.masked_fill(masks[mask_ids[number]], -torch.inf)
        maxima.append(torch.stack([block.max() for block in allowed.split(BLOCK)]))
    normalisers = values.double().exp().sum(1).log().float()
    return torch.stack(maxima).float(), normalisers if normalise else torch.zeros_like(normalisers)


def attention_case(heads, size, length, dtype, has_bias, index_dtype=torch.long, device="cpu"):
    """Returns the arguments of `attention`, and those of the function that it returns.

    Rows share lists, and past its count a list names a slot that holds NaN.
    """
    torch.manual_seed(length)
    width = heads * size
    queries = torch.randn(6, 3 * width) * 3 / size**0.5
    memory = torch.randn(50, 3 * width)
    memory[0] = torch.nan
    counts = torch.tensor([length, 1, length // 2, length - 1])
    lists = torch.randint(1, 50, (4, length), dtype=index_dtype)
    lists[torch.arange(length) >= counts[:, None]] = 0
    rows = torch.tensor([3, 0, 3, 1, 0, 2])
    columns = (lists, rows, counts[rows], torch.randint(length, (6,)))
    table = BlockTable(*(column.to(device) for column in columns))
    bias = torch.randn(7, heads).to(device) if has_bias else None
    return (table, heads, size, bias), (queries.to(device, dtype), memory.to(device, dtype))


def expected_attention(table, heads, size, bias, queries, memory):
    width = heads * size
    results = []
    for query, row, count, position in zip(queries.double(), *table[1:], strict=True):
        listed = memory[table.lists[row, :count].long(), -2 * width :].double()
        keys, values = listed.reshape(-1, 2, heads, size).unbind(1)
        scores = (keys * query[:width].view(heads, size)).sum(2)
        if bias is not None:
            reach = len(bias) // 2
            for key in range(count):
                scores[key] += bias[max(-reach, min(reach, key - position)) + reach]
        results.append((scores.softmax(0)[:, :, None] * values).sum(0).flatten())
    return torch.stack(results).to(queries.dtype)
