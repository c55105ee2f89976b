"""Reading and typing a table of 50 numeric columns, beside polars reading the same values."""

from functools import partial

import numpy as np
import polars as pl
import pytest

from mlp_accel.tabular.io.dataset_reader import read_dataset

ROW_COUNT, COLUMN_COUNT = 200_000, 50


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory, random = tmp_path_factory.mktemp("reading"), np.random.default_rng(0)
    table = pl.DataFrame(random.normal(size=(ROW_COUNT, COLUMN_COUNT)).round(4))
    table = table.with_columns(label=(pl.col("column_0") > 0).cast(pl.Int8))
    table.write_csv(directory / "plain.csv")
    table.write_csv(directory / "decimal_commas.csv", separator=";", decimal_comma=True)
    (directory / "spaces.txt").write_text(table.write_csv().replace(",", "   "))
    table.write_parquet(directory / "one_row_group.parquet", row_group_size=ROW_COUNT)
    return directory


def check_dataset(actual, expected):
    assert len(actual.values) == ROW_COUNT
    np.testing.assert_array_equal(actual.values, expected.values)


@pytest.mark.parametrize(
    ("file_name", "read_with_polars"),
    [
        ("plain.csv", pl.read_csv),
        ("decimal_commas.csv", partial(pl.read_csv, separator=";", decimal_comma=True)),
        ("one_row_group.parquet", pl.read_parquet),
    ],
    ids=["plain", "decimal_commas", "parquet"],
)
def test_against_polars(directory, compare_calls, file_name, read_with_polars):
    path = directory / file_name
    check_dataset(read_dataset(path), read_dataset(read_with_polars(path)))
    compare_calls(file_name, partial(read_dataset, path), "polars", partial(read_with_polars, path))


@pytest.mark.parametrize("file_name", ["decimal_commas.csv", "spaces.txt"])
def test_against_plain_csv(directory, compare_calls, file_name):
    ours, plain = (partial(read_dataset, directory / name) for name in (file_name, "plain.csv"))
    check_dataset(ours(), plain())
    compare_calls(file_name, ours, "our plain CSV", plain)
