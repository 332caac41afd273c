import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from recbole_mindsim.data.ragged import Ragged


@given(st.integers(0, 900), st.integers(0, 2**32 - 1))
@example(0, 0)
@example(256, 0)
@example(513, 0)
def test_lists_sorted_in_blocks_equal_lists_sorted_one_by_one(count, seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 6, count)
    lists = Ragged.from_lengths(rng.permutation(lengths.sum()), lengths)
    keys = rng.integers(0, 3, lengths.sum())
    key_of = dict(zip(lists.values, keys, strict=True))
    sorted_lists = lists.sorted_by(keys)
    assert [sorted_lists[row].tolist() for row in range(count)] == [
        sorted(lists[row].tolist(), key=key_of.get) for row in range(count)
    ]
