"""The cache of rows by state, against the table that its rows come from."""

import pytest
import torch

from wfstdec.core.row_cache import RowCache

TABLE = torch.arange(60.0).view(12, 5)


@pytest.mark.parametrize("max_rows", [0, 6, 12])
def test_it_gives_the_rows_and_computes_none_twice_running(max_rows):
    generator = torch.Generator().manual_seed(0)
    cache = RowCache(max_rows)
    computed = []

    def compute(states):
        computed.extend(states.tolist())
        return TABLE[states]

    previous = set()
    for call in range(40):
        states = torch.randint(len(TABLE), (4,), generator=generator)
        candidates = torch.randint(5, (4, 2), generator=generator) if call % 2 else None
        before = len(computed)
        actual = cache.scores(states, candidates, compute)
        expected = TABLE[states] if candidates is None else TABLE[states].gather(1, candidates)
        assert torch.equal(actual, expected)
        assert previous.isdisjoint(computed[before:])
        previous = set(states.tolist())
        actual.fill_(torch.nan)  # a caller may overwrite the result
    has_room_for_all = max_rows >= len(TABLE)
    assert (len(computed) == len(TABLE)) == has_room_for_all
