import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from waa_rl.policy.packing import of_like_length, pack

rows = st.lists(st.lists(st.integers(-1, 1), min_size=1, max_size=8), min_size=1, max_size=12)


@given(rows, st.integers(1, 40), st.sampled_from([4, 1e9]))
def test_each_token_sees_its_own_row_and_nothing_else(rows, budget, crossover):
    packs = pack([np.array(row) for row in rows], budget, crossover)
    batches = list(of_like_length(packs))
    assert sorted(row for batch in batches for one in batch for row in one.rows) == list(range(len(rows)))
    for one in packs:
        assert one.length <= budget or len(one.rows) == 1
        tokens, reach = np.zeros(one.length), one.reach(one.length + 2)
        for row, path in zip(one.rows, one.paths, strict=True):
            tokens[path] = rows[row]
        for row, path in zip(one.rows, one.paths, strict=True):
            for count, place in enumerate(path, 1):
                assert [tokens[j] for j in range(place + 1) if place < reach[j]] == rows[row][:count]


def test_rows_that_share_nothing_stay_apart():
    assert len(pack([np.array([row, 0, 0]) for row in range(4)], 100, 1e9)) == 4
    assert [one.length for one in pack([np.array([0, 0, row]) for row in range(4)], 100, 1e9)] == [6]
