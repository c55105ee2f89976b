import numpy as np
import pytest
from sklearn.datasets import load_iris

from mlp_accel import InputError
from mlp_accel.tabular.copies import find_copies
from mlp_accel.tabular.row_hashes import hash_rows
from mlp_accel.tabular.splits import RowStructure


def create_random():
    return np.random.RandomState(0)


def count_codes(values, labels, is_category=None):
    codes = find_copies(values, labels, is_category or [False] * values.shape[1])
    return None if codes is None else len(set(codes))


def test_row_hashes_are_equal_only_for_equal_rows():
    grid = np.indices((40, 40, 40)).reshape(3, -1).T - 20
    assert len(set(hash_rows(grid))) == len(grid)
    assert len(set(hash_rows(np.array([[0.0, np.nan], [-0.0, -np.nan]])))) == 1


@pytest.mark.parametrize("column_count", [1, 8])
@pytest.mark.parametrize("row_count", [30, 200])
def test_repeated_measurements_are_copies(column_count, row_count):
    values = create_random().normal(size=(row_count, column_count))
    labels = np.arange(row_count) % 2
    assert count_codes(values, labels) is None
    assert count_codes(np.tile(values, (3, 1)), np.tile(labels, 3)) == row_count


def test_repeats_in_a_small_grid_of_categories_are_not_copies():
    values = create_random().randint(3, size=(500, 3))
    assert count_codes(values, values.sum(axis=1) % 2, [True] * 3) is None
    sparse = np.unique(create_random().randint(10, size=(200, 6)), axis=0)
    assert count_codes(np.tile(sparse, (2, 1)), np.tile(sparse[:, 0], 2), [True] * 6) == len(sparse)


def test_equal_features_with_different_labels_are_not_copies():
    values = np.tile(create_random().normal(size=(100, 2)), (2, 1))
    assert count_codes(values, np.repeat([0, 1], 100)) is None
    assert count_codes(values, np.arange(200.0)[:, None]) is None


@pytest.mark.parametrize("is_regression", [False, True])
def test_groups_and_copies_stay_together_in_balanced_folds(is_regression):
    groups = create_random().randint(100, size=2000)
    labels = groups[:, None] * 1.0 if is_regression else (groups % 5 == 0).astype(int)
    copies = np.arange(2000)
    copies[-5:] = copies[:5]
    structure = RowStructure(labels, groups, copy_codes=copies)
    partitions = [
        *structure.create_partitions(5, create_random()),
        structure.hold_out(0.2, create_random()),
    ]
    for is_train, is_test in partitions:
        assert (is_train ^ is_test).all()
        assert not set(groups[is_train]) & set(groups[is_test])
        assert not set(copies[is_train]) & set(copies[is_test])
        assert is_test.mean() == pytest.approx(0.2, abs=0.04)
        assert labels[is_test].mean() == pytest.approx(labels.mean(), rel=0.3)


def test_the_only_group_of_a_class_stays_in_training():
    groups = np.arange(200) // 10
    labels = np.where(groups == 7, 2, np.arange(200) % 2)
    structure = RowStructure(labels, groups)
    assert set(structure.assign_folds(5, create_random())[groups == 7]) == {-1}
    assert set(labels[structure.hold_out(0.99, create_random()).is_train]) == {0, 1, 2}


def test_a_time_split_tests_on_later_dates_only():
    times = create_random().permutation(np.arange(300) // 3).astype(float)
    structure = RowStructure(np.arange(300) % 2, times=times)
    assert set(times[structure.hold_out(0.2, create_random()).is_test]) == set(range(80, 100))
    for fold, (is_train, is_test) in enumerate(structure.create_partitions(5, create_random())):
        assert set(times[is_test]) == set(range(50 + 10 * fold, 60 + 10 * fold))
        assert set(times[is_train]) == set(range(50 + 10 * fold))


def test_a_split_by_time_and_group_respects_both():
    times, groups = np.divmod(np.arange(600), 30)
    structure = RowStructure(np.arange(600) % 2, groups, times)
    is_train, is_test = structure.hold_out(0.2, create_random())
    assert times[is_train].max() < times[is_test].min()
    assert not set(groups[is_train]) & set(groups[is_test])


def test_too_few_groups_for_the_folds_is_an_error():
    with pytest.raises(InputError, match="too few groups for 5 folds"):
        RowStructure(np.arange(30) % 2, np.arange(30) // 10).create_partitions(5, create_random())


def test_a_single_group_is_split_by_time_alone():
    structure = RowStructure(np.arange(50) % 2, np.zeros(50, int), np.arange(50))
    assert np.flatnonzero(structure.hold_out(10, create_random()).is_test).tolist() == [
        *range(40, 50)
    ]


def test_repeated_table_of_few_possible_rows_has_copies():
    random = create_random()
    values, labels = random.randint(2, size=(400, 9)), random.randint(2, size=400)
    assert count_codes(values, labels) is None
    codes = find_copies(np.tile(values, (3, 1)), np.tile(labels, 3), [False] * 9)
    assert np.bincount(codes).tolist() == [3] * 400
    rows = np.tile(np.c_[values, labels], (3, 1))
    assert len(np.unique(np.c_[codes, rows], axis=0)) == 400


def test_copies_stay_together_beside_a_conflicting_label():
    values = create_random().normal(size=(50, 2))[[*range(50), 0, 0, 0]]
    codes = find_copies(values, np.array([0] * 52 + [1]), [False] * 2)
    assert len(set(codes[[0, 50, 51, 52]])) == 1 and len(set(codes)) == 50


@pytest.mark.parametrize("row_count", [300, 3000])
@pytest.mark.parametrize("copy_count", [2, 3])
def test_a_partly_repeated_small_grid_has_copies(row_count, copy_count):
    random = create_random()
    values, labels = (
        random.randint(5, size=(row_count + 5, 4)),
        random.randint(2, size=row_count + 5),
    )
    assert count_codes(values, labels) is None
    rows = np.r_[np.tile(np.arange(row_count), copy_count), row_count : row_count + 5]
    assert count_codes(values[rows], labels[rows]) == row_count + 5


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("has_fixed_column", [False, True])
def test_copies_that_differ_in_one_column_share_a_code(is_regression, has_fixed_column):
    random, originals = create_random(), np.r_[0:300, 0:100, 0:100, 0:10]
    values = random.normal(size=(300, 7))[originals]
    labels = random.normal(size=(300, 1)) if is_regression else random.randint(2, size=300)
    columns = 3 if has_fixed_column else random.randint(7, size=200)
    values[np.arange(300, 500), columns] = random.normal(size=200)
    codes = find_copies(values, labels[originals], [False] * 7)
    assert len(set(codes)) == len(set(zip(codes, originals, strict=True))) == 300


def test_rows_that_differ_in_one_column_and_their_label_are_not_copies():
    random = create_random()
    values = np.c_[random.normal(size=(100, 4)).repeat(5, axis=0), random.normal(size=500)]
    assert count_codes(values, (values[:, -1] > 0).astype(int)) is None
    assert count_codes(values, values.sum(axis=1, keepdims=True)) is None


def test_neighbors_in_a_grid_are_not_copies():
    grid = np.indices((4,) * 5).reshape(5, -1).T
    assert count_codes(grid, (grid[:, 0] > 1).astype(int)) is None
    random = create_random()
    values = np.c_[random.randint(30, size=600), random.normal(size=600)]
    assert count_codes(values, values[:, 0].astype(int) % 2, [True, False]) is None


def test_rows_that_coincide_at_a_low_resolution_are_not_copies():
    values, labels = load_iris(return_X_y=True)
    assert count_codes(values, labels) == len(np.unique(values, axis=0))
    words = create_random().rand(500, 300) < 0.008
    assert count_codes(words * 1.0, words[:, :80].any(axis=1) * 1) == len(np.unique(words, axis=0))
