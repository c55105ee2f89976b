"""Groups, times and sample weights, and the files that `split_table` writes with them."""

import calendar

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from mlp_accel import InputError
from mlp_accel.tabular.io.dataset_reader import read_dataset, read_validation_dataset
from mlp_accel.tabular.io.options import Dialect, Roles
from mlp_accel.tabular.io.split import split_table

random = np.random.RandomState(0)
KEYS = np.arange(200) // 10
DATES = np.datetime64("2024-01-01") + np.arange(200) // 2
BASE = {"x": random.rand(200), "y": random.rand(200)}


def read_with(columns, **roles):
    return read_dataset(columns | BASE, Roles("y", **roles))


def get_feature_names(dataset):
    return [column.name for column in dataset.schema.features]


@pytest.mark.parametrize("name", ["patient_id", "SubjectID", "id_customer", "engine no", "subject"])
@pytest.mark.parametrize("keys", [KEYS + 2**60, [f"P{key:02}" for key in KEYS]])
def test_repeated_unit_key_is_group(name, keys):
    dataset = read_with({name: keys})
    assert (dataset.group_name, get_feature_names(dataset)) == (name, ["x"])
    assert_array_equal(dataset.group_codes, KEYS)


@pytest.mark.parametrize(
    ("name", "roles"),
    [("store_id", {}), ("user_id", {"split": "random"}), ("user_id", {"categorical": "user_id"})],
)
def test_other_repeated_key_is_category(name, roles):
    dataset = read_with({name: KEYS}, **roles)
    assert (dataset.group_codes, get_feature_names(dataset)) == (None, [name, "x"])


def test_explicit_group_overrides_time_and_isolates_missing_keys():
    dataset = read_with({"site": np.where(KEYS < 19, KEYS, np.nan), "day": DATES}, group="site")
    assert (len(set(dataset.group_codes)), dataset.times) == (19 + 10, None)
    assert get_feature_names(dataset) == ["day", "x"]
    with pytest.raises(InputError, match="pass `group`"):
        read_with({}, split="group")


@pytest.mark.parametrize("dates", [DATES, DATES[::-1], np.tile(DATES[::4], 4)])
def test_ordered_dates_are_times(dates):
    dataset = read_with({"other": random.permutation(DATES), "day": dates})
    assert dataset.time_name == "day"
    assert_array_equal(dataset.times, dates.astype(float))
    assert_array_equal(read_dataset(pd.DataFrame(BASE, dates)).times, dates.astype(float))


def test_unordered_dates_are_times_only_on_request():
    columns = {"day": random.permutation(DATES)}
    assert read_with(columns).times is None
    assert read_with({"birth_date": DATES}).times is None
    assert_array_equal(read_with(columns, split="time").times, columns["day"].astype(float))


def test_weights_follow_labelled_rows():
    table = {"w": KEYS * 1.5, "x": BASE["x"], "y": np.where(KEYS == 3, np.nan, BASE["y"])}
    from_column = read_dataset(table, Roles(weight="w"))
    from_arrays = read_dataset(
        {"x": table["x"]}, y=table["y"], sample_weight=table["w"], groups=KEYS
    )
    for dataset in from_column, from_arrays, read_validation_dataset(from_column, table, Dialect()):
        assert_array_equal(dataset.sample_weights, table["w"][KEYS != 3])
        assert get_feature_names(dataset) == ["x"]
    assert_array_equal(from_arrays.row_indices, np.flatnonzero(KEYS != 3))
    assert len(set(from_arrays.group_codes)) == 19


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_invalid_weight_is_error(weight):
    with pytest.raises(InputError, match="row 11, column 'w'"):
        read_with({"w": np.where(KEYS == 1, weight, 1)}, weight="w")


def split_frame(directory, frame, **roles):
    frame.write_csv(directory / "all.csv")
    paths = directory / "train.csv", directory / "test.csv"
    result = split_table(directory / "all.csv", paths, 0.25, 0, Roles(**roles), Dialect())
    train, test = (pl.read_csv(path, schema=frame.schema) for path in paths)
    assert result.row_counts == [len(train), len(test)]
    assert pl.concat([train, test]).sort(frame.columns).equals(frame.sort(frame.columns))
    assert 0.2 <= len(test) / len(frame) <= 0.3
    return train, test


@pytest.mark.parametrize(("name", "roles"), [("patient_id", {}), ("site", {"group": "site"})])
def test_split_keeps_groups_together(tmp_path, name, roles):
    train, test = split_frame(tmp_path, pl.DataFrame({name: KEYS} | BASE), **roles)
    assert set(train[name]).isdisjoint(test[name])


def test_split_tests_on_latest_dates(tmp_path):
    frame = pl.DataFrame({"day": DATES} | BASE)
    train, test = split_frame(tmp_path, frame)
    assert train["day"].max() < test["day"].min()
    train, test = split_frame(tmp_path, frame, split="random")
    assert train["day"].max() > test["day"].min()


def test_split_keeps_copies_together(tmp_path):
    train, test = split_frame(tmp_path, pl.concat([pl.DataFrame(BASE)] * 3))
    assert set(train["x"]).isdisjoint(test["x"])


def test_split_accepts_unlabelled_rows_and_invalid_features(tmp_path):
    labels = [None if key == 0 else "ab"[key % 2] for key in KEYS]
    columns = {"day": ["01/02/2024", "02/01/2024"] * 100, "x": BASE["x"], "label": labels}
    split_frame(tmp_path, pl.DataFrame(columns), target="label")


def test_group_column_with_one_value_is_an_error():
    table = {"x": [0.5, 1.5, 0.25, 3.0], "site": ["a"] * 4, "y": [0, 1, 0, 1]}
    with pytest.raises(InputError, match="`group` column 'site' has one value"):
        read_dataset(table, Roles(group="site"))


def test_rows_in_order_by_day_but_not_within_it_are_in_date_order():
    random = np.random.RandomState(0)
    seconds = np.arange(200) // 8 * 86_400 + random.randint(86_400, size=200)
    times, labels = np.datetime64("2024-01-01") + seconds.astype("m8[s]"), random.rand(200)
    assert read_dataset({"when": times, "y": labels}).time_name == "when"
    assert read_dataset({"when": random.permutation(times), "y": labels}).time_name is None


def test_period_index_orders_the_rows():
    frame = pd.DataFrame(np.random.RandomState(0).rand(40, 2), columns=["x", "y"])
    frame.index = pd.period_range("2020-01", periods=40, freq="M", name="month")
    assert read_dataset(frame).time_name == "month"


@pytest.mark.parametrize("levels", [["patient_id"], ["day", "patient_id"]])
def test_repeated_key_in_pandas_index_is_group(levels):
    frame = pd.DataFrame({"patient_id": KEYS, "day": DATES} | BASE).set_index(levels)
    frame.iloc[0, -1] = np.nan
    for dataset in read_dataset(frame, Roles("y")), read_dataset(frame[["x"]], y=frame["y"]):
        assert dataset.group_name == "patient_id"
        assert_array_equal(dataset.group_codes, KEYS[1:])
    assert read_dataset(frame, Roles("y")).time_name == "day"
    assert read_dataset(frame, Roles("y", split="random")).group_codes is None
    assert read_dataset(pd.DataFrame(BASE, index=KEYS), Roles("y")).group_codes is None


@pytest.mark.parametrize("names", [["year", "month"], ["SaleYear", "SaleMonth", "SaleDay"]])
@pytest.mark.parametrize("step", [1, 9])
def test_ordered_year_and_month_columns_are_times(names, step):
    dates = pd.date_range("2020-01-01", periods=200, freq=f"{step}D")
    columns = dict(zip(names, map(np.array, (dates.year, dates.month, dates.day)), strict=False))
    dataset = read_with(columns)
    assert (dataset.time_name, get_feature_names(dataset)[-1]) == ("/".join(names), "x")
    expected = dates if len(names) == 3 else dates.to_period("M")
    assert_array_equal(np.unique(dataset.times, return_inverse=True)[1], expected.factorize()[0])
    order = np.random.RandomState(0).permutation(200)
    assert read_with({name: cells[order] for name, cells in columns.items()}).times is None
    assert read_with({f"birth_{name}": cells for name, cells in columns.items()}).times is None


def test_rows_in_order_by_year_alone_are_split_by_year():
    years, months = 2019 + KEYS // 4, np.random.RandomState(0).randint(1, 13, 200)
    for columns in {"year": years}, {"year": years[::-1], "month": months}:
        dataset = read_with(columns)
        assert dataset.time_name == "year"
        assert_array_equal(dataset.times, columns["year"])
    assert read_with({"year": years, "quarter": 1 + KEYS % 4}).time_name == "year/quarter"
    assert read_with({"year_built": years}).times is None
    assert read_with({"years": years - 2000}).times is None


@pytest.mark.parametrize("date_count", [3, 4, 5, 8])
def test_short_panel_is_split_by_time(date_count):
    steps = np.arange(200) % date_count
    for name, cells in ("day", DATES[0] + 30 * steps), ("year", 2015 + steps):
        assert_array_equal(np.unique(read_with({name: cells}).times, return_inverse=True)[1], steps)
        for seed in range(5):
            assert read_with({name: np.random.RandomState(seed).permutation(cells)}).times is None


def test_unnamed_date_index_in_parquet_orders_the_rows(tmp_path):
    pytest.importorskip("pyarrow")
    path, paths = tmp_path / "all.parquet", [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    pd.DataFrame({"x": BASE["x"], "price": BASE["y"]}, DATES).to_parquet(path)
    dataset = read_dataset(path)
    assert (get_feature_names(dataset), dataset.schema.target.names) == (["x"], ("price",))
    assert_array_equal(dataset.times, DATES.astype(float))
    split_table(path, paths, 50, 0, Roles(), Dialect())
    assert_array_equal(pl.read_parquet(paths[1])["x"], BASE["x"][150:])


def test_last_column_of_group_keys_is_not_the_default_target():
    with pytest.raises(InputError, match="not clear which column to predict"):
        read_dataset({"x": BASE["x"], "price": BASE["y"], "patient_id": KEYS})


def test_split_keeps_copies_with_other_dates_together(tmp_path):
    rows = np.arange(200) % 50
    frame = pl.DataFrame({"day": DATES} | {name: cells[rows] for name, cells in BASE.items()})
    train, test = split_frame(tmp_path, frame)
    assert set(train["x"]).isdisjoint(test["x"])
    train, test = split_frame(tmp_path, frame, split="time")
    assert train["day"].max() < test["day"].min()


@pytest.mark.parametrize(
    "columns",
    [
        {"year": pd.Categorical(2001 + KEYS)},
        {"season": [f"{2001 + key}/{2 + key:02}" for key in KEYS]},
        {"fiscal_year": [f"FY{2001 + key}" for key in KEYS]},
        {"month": 202_001 + KEYS // 12 * 100 + KEYS % 12},
        {"year": 2020 + KEYS // 12, "month": [calendar.month_abbr[1 + k % 12] for k in KEYS]},
        {"year": 2020 + KEYS // 4, "quarter": [f"Q{1 + key % 4}" for key in KEYS]},
    ],
)
def test_date_parts_in_other_notations_order_the_rows(columns):
    assert_array_equal(np.unique(read_with(columns).times, return_inverse=True)[1], KEYS)


def test_year_in_pandas_index_orders_the_rows():
    index = pd.MultiIndex.from_product([range(40), range(2000, 2005)], names=["country", "year"])
    assert_array_equal(
        read_dataset(pd.DataFrame(BASE, index)).times, np.tile(range(2000, 2005), 40)
    )


@pytest.mark.parametrize("frequency", ["Q", "M", "W", "D"])
def test_periods_in_parquet_are_their_first_days(tmp_path, frequency):
    pytest.importorskip("pyarrow")
    periods = pd.period_range("1965-02-03", periods=200, freq=frequency)
    pd.DataFrame(BASE, periods).to_parquet(tmp_path / "table.parquet")
    expected = periods.start_time.to_numpy().astype("M8[D]").astype(float)
    assert_array_equal(read_dataset(tmp_path / "table.parquet").times, expected)
