"""Date order, two-digit years, Unix times, time zones and durations."""

from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mlp_accel import InputError
from mlp_accel.tabular.io.dataset_reader import read_dataset
from mlp_accel.tabular.io.options import Roles

TIMES = pd.date_range("2024-01-01 09:00", periods=40, freq="149h")
ZONED = TIMES.tz_localize("America/New_York")


def to_days(times):
    times = pd.to_datetime(pd.Series(times), utc=True)
    return ((times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy()


def read_training(cells, name="when", **roles):
    table = {name: cells, "y": np.sqrt(np.arange(len(cells)))}
    return read_dataset(table, Roles(**roles), dtype="float64")


def get_values(dataset):
    return dataset.values[:, 0] + dataset.schema.features[0].origin


@pytest.mark.parametrize(
    ("form", "expected", "contradiction"),
    [("%d/%m/%Y", "2024-11-02", "03/25/2024"), ("%m/%d/%Y", "2024-02-11", "25/03/2024")],
)
def test_date_order_comes_from_model(read_values, form, expected, contradiction):
    dataset = read_training(TIMES.strftime(form))
    assert read_values(dataset, {"when": ["02/11/2024"]}) == to_days([expected])
    table = {"when": ["02/11/2024", contradiction]}
    with pytest.raises(InputError, match=r"row 2.*contradicts.*`date_order="):
        read_values(dataset, table)
    with pytest.raises(InputError, match="`date_order="):
        read_values(dataset, {"when": ["02/11/2024"], "other": [contradiction]})
    order = "month-first" if form.startswith("%d") else "day-first"
    assert read_values(dataset, table, date_order=order)[1] == to_days(["2024-03-25"])


def test_each_column_has_its_own_date_order():
    table = {"a": ["01/02/2024", "01/13/2024"], "b": ["01/02/2024", "13/01/2024"], "y": [0, 1]}
    features = read_dataset(table).schema.features
    assert [column.day_first for column in features] == [False, True]


def test_ambiguous_column_takes_order_of_later_column():
    table = {"a": ["01/02/2024", "01/03/2024"], "b": ["01/02/2024", "13/01/2024"], "y": [0, 1]}
    assert np.ptp(read_dataset(table).values[:, 0]) == 29


@pytest.mark.parametrize(
    ("name", "years"),
    [
        ("birth_date", range(1940, 2000)),
        ("DOB", range(1935, 1965)),
        ("dob", range(1950, 2015)),
        ("founded", range(1930, 1960)),
        ("bday", range(1932, 1938)),
        ("date", range(1955, 2010)),
        ("date", range(2015, 2025)),
        ("maturity", range(2025, 2056)),
    ],
)
def test_two_digit_years(read_values, name, years):
    cells = [f"03/15/{year % 100:02}" for year in years]
    dataset, expected = read_training(cells, name), to_days([f"{year}-03-15" for year in years])
    assert_array_equal(get_values(dataset), expected)
    assert read_values(dataset, {name: cells[:1]}) == expected[0]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_unix_times_are_dates(read_values, unit):
    numbers = TIMES.as_unit(unit).asi8
    for cells in numbers, numbers.astype(str):
        dataset = read_training(cells, date="when")
        assert_allclose(get_values(dataset), to_days(TIMES), rtol=1e-14)
    for cells in numbers, TIMES, TIMES.astype(str):
        assert_allclose(read_values(dataset, {"when": cells})[:, 0], to_days(TIMES), rtol=1e-14)
    with pytest.raises(InputError, match="not a Unix time"):
        read_values(dataset, {"when": TIMES.as_unit("ms" if unit == "s" else "s").asi8})


def test_spreadsheet_serial_numbers_are_dates(read_values):
    serials = (TIMES - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
    dataset = read_training(serials, "order date")
    assert_allclose(get_values(dataset), to_days(TIMES), rtol=1e-14)
    assert_allclose(read_values(dataset, {"order date": TIMES})[:, 0], to_days(TIMES), rtol=1e-14)
    actual = read_values(read_training(TIMES), {"when": serials})
    assert_allclose(actual[:, 0], to_days(TIMES), rtol=1e-14)
    assert read_training(serials, "paid to date").schema.features[0].kind == "number"


def test_same_instant_has_same_value_in_any_zone(read_values):
    dataset = read_training(ZONED)
    assert_allclose(get_values(dataset), to_days(ZONED), rtol=1e-14)
    for cells in (
        ZONED.tz_convert("Asia/Kolkata"),
        ZONED.tz_convert("-00:30"),
        ZONED.astype(str),
        ZONED.strftime("%Y-%m-%d %H:%M %Z"),
        list(ZONED.to_pydatetime()),
        pl.Series(TIMES.to_numpy()).dt.replace_time_zone("America/New_York"),
        TIMES,
        TIMES.astype(str),
    ):
        assert_allclose(read_values(dataset, {"when": cells})[:, 0], to_days(ZONED), rtol=1e-14)


def test_naive_time_takes_fixed_training_offset(read_values):
    zoned = TIMES.tz_localize("+05:30")
    actual = read_values(read_training(zoned.astype(str)), {"when": TIMES})
    assert_allclose(actual[:, 0], to_days(zoned), rtol=1e-14)


@pytest.mark.parametrize(("training", "cells"), [(TIMES, ZONED), (ZONED.astype(str), TIMES)])
def test_undetermined_time_zone_is_error(read_values, training, cells):
    with pytest.raises(InputError, match="time zone"):
        read_values(read_training(training), {"when": cells})


def test_durations_are_seconds_in_any_notation(read_values):
    seconds = np.arange(-5, 35) * 10_000.5
    durations = pd.to_timedelta(seconds, "s")
    series = pl.Series(durations.to_numpy())
    objects = [timedelta(seconds=value) for value in seconds]
    dataset = read_training(series)
    text_forms = durations.astype(str), list(map(str, objects)), series.dt.to_string("iso")
    for cells in durations, objects, *text_forms:
        assert_array_equal(get_values(read_training(cells)), seconds)
        assert_array_equal(read_values(dataset, {"when": cells})[:, 0], seconds)
