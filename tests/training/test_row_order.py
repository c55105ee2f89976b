"""The counter-based permutations that shuffle the rows."""

import numpy as np
import pytest
from scipy import stats

from mlp_accel.backends.base import ShuffledRows
from mlp_accel.backends.registry import select_backend


def draw_passes(row_count, pass_count, seed=0):
    rows = ShuffledRows(np.arange(row_count, dtype=np.int32), seed, 0, row_count * pass_count)
    return np.asarray(rows).reshape(pass_count, row_count)


@pytest.mark.parametrize("row_count", [1, 2, 3, 4, 5, 16, 17, 455, 1024, 1025, 70_001])
def test_each_pass_is_a_permutation(row_count):
    assert (np.sort(draw_passes(row_count, 3), axis=1) == np.arange(row_count)).all()


@pytest.mark.parametrize("row_count", [1, 2, 5, 64, 455, 4097])
@pytest.mark.parametrize("start", [0, 7, 2**40 + 3])
def test_compiled_order_equals_the_reference(row_count, start):
    rows = ShuffledRows(np.arange(row_count, dtype=np.int32) * 3, 2**32 - 5, start, 9000)
    np.testing.assert_array_equal(
        select_backend("numba").expand_rows(rows), np.asarray(rows), strict=True
    )


@pytest.mark.parametrize("row_count", [2, 7, 50, 130])
def test_each_row_is_equally_likely_at_each_position(row_count):
    cells = draw_passes(row_count, 40 * row_count) * row_count + np.arange(row_count)
    counts = np.bincount(cells.ravel(), minlength=row_count**2).reshape(row_count, row_count)
    assert stats.chi2_contingency(counts).pvalue > 1e-4


def test_batch_means_of_sorted_rows_vary_as_under_uniform_shuffling():
    means = draw_passes(1000, 300).reshape(-1, 50).mean(axis=1)
    expected_variance = np.arange(1000).var() / 50 * (1000 - 50) / (1000 - 1)
    assert means.var() == pytest.approx(expected_variance, rel=0.06)


def test_adjacent_seeds_share_no_pass():
    passes = np.concatenate([draw_passes(40, 20, seed) for seed in range(20)])
    assert len(np.unique(passes, axis=0)) == len(passes)
