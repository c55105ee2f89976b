"""The low-latency path gives exactly the values of the general path, or declines."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from mlp_accel import InputError
from mlp_accel.tabular.io.dataset_reader import read_dataset
from mlp_accel.tabular.io.options import Dialect, Roles
from mlp_accel.tabular.io.row_converter import RowConverter
from mlp_accel.tabular.io.schema_reader import SchemaReader

random = np.random.RandomState(0)
TIMES = pd.date_range("2024-01-01 09:00:01.25", periods=40, freq="149h")
TRAINING = pd.DataFrame(
    {
        "Number": np.where(np.arange(40) % 5, random.normal(size=40), np.nan),
        "large": 10**12 + random.randint(100, size=40),
        "binary": np.arange(40) % 2,
        "flag": np.arange(40) % 3 == 0,
        "town": random.choice(["Cork", "New York", None], 40),
        "zip": random.choice([10001, 94110], 40),
        "time": TIMES,
        "day": TIMES.strftime("%d/%m/%y"),
        "zoned": TIMES.tz_localize("Europe/Paris"),
        "timestamp": TIMES.as_unit("s").asi8,
        "wait": pd.to_timedelta(random.randint(10**8, size=40), "ms"),
        "y": random.rand(40),
    }
)
CELLS = [
    *(None, np.nan, pd.NA, pd.NaT, "", "NA", "-", -999.9, "-999.9", np.float32(-999.9), True),
    *(0, 1.0, 2.5, np.float32(0.1), np.int64(10001), 10001.0, 2**53 + 1, 10**400, np.inf, 1e39),
    *("1.234", "1,234", " 2.5 ", "yes", "cork ", "Derry", "10001", [2.5], ["Cork"], [1, 2], "inf"),
    *("2024-03-05", "05/03/24", "03/25/2024", "5 Mar 2024 1:02 PM", "2024-03-05T01:02:03.5+02:00"),
    *(date(2024, 3, 5), datetime(2024, 3, 5, 1), datetime(2024, 3, 5, 1, tzinfo=UTC), "12:30"),
    *(np.datetime64("2024-03-05T01:02:03.000000001"), 1_700_000_000, timedelta(1, 2, 3)),
]


def create_reader(dtype):
    dataset = read_dataset(TRAINING, Roles(target="y"), Dialect(missing="-999.9"), dtype)
    return dataset, SchemaReader(dataset.schema, dtype)


def read_generally(reader, data):
    return np.concatenate([batch.values for batch in reader.read_features(data, Dialect())])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_row_container_gives_file_values(write_file, dtype):
    dataset, reader = create_reader(dtype)
    assert_array_equal(read_generally(reader, write_file(TRAINING.to_csv())), dataset.values)
    records = TRAINING.to_dict("records")
    for index in range(6):
        record = records[index]
        renamed = {name.upper(): cell for name, cell in reversed(record.items())}
        frames = TRAINING.iloc[[index]], TRAINING.iloc[index], pl.DataFrame([record])
        for data in record, renamed, [record], *frames:
            actual = reader.convert_directly(data)
            assert_array_equal(actual, dataset.values[[index]], strict=True)
    for data in records, TRAINING, pl.DataFrame(records):
        assert_array_equal(reader.convert_directly(data), dataset.values, strict=True)
    assert_array_equal(read_generally(reader, TRAINING.iloc[3]), dataset.values[[3]])


@pytest.mark.parametrize("name", TRAINING.columns[:-1])
def test_any_converted_cell_agrees_with_general_path(name):
    dataset = read_dataset(TRAINING[[name, "y"]], None, Dialect(missing="-999.9"), "float64")
    reader, converted_count = SchemaReader(dataset.schema, "float64"), 0
    for cell in CELLS:
        if (actual := reader.convert_directly({name: cell})) is not None:
            assert_array_equal(actual, read_generally(reader, {name: cell}), err_msg=repr(cell))
            converted_count += 1
    assert converted_count >= 10


@pytest.mark.parametrize("missing", [(), "-999.9"])
@pytest.mark.parametrize("name", TRAINING.columns[:-1])
def test_many_rows_give_the_values_of_single_rows(name, missing):
    dataset = read_dataset(TRAINING[[name, "y"]], None, Dialect(missing=missing), "float32")
    converter = RowConverter(dataset.schema, "float32", max_row_count=0)
    records = TRAINING[[name]].to_dict("records")
    expected = np.concatenate([converter.convert(record) for record in records])
    for cell in CELLS:
        last_row, actual = (converter.convert([*x, {name: cell}]) for x in ([], records))
        if last_row is None:
            assert actual is None, cell
        else:
            assert_array_equal(actual, np.vstack([expected, last_row]), repr(cell), strict=True)


def test_invalid_input_is_left_to_general_path():
    _, reader = create_reader("float32")
    record = TRAINING.to_dict("records")[1]
    for changes in {"Number": "many"}, {"Number": np.inf}, {"day": "03/25/24"}:
        assert reader.convert_directly(record | changes) is None
        with pytest.raises(InputError):
            read_generally(reader, record | changes)
    assert reader.convert_directly({"Number": 1.0}) is None
    for unusable in TRAINING.assign(town="Derry"), TRAINING.assign(large=np.nan):
        assert reader.convert_directly(unusable) is None
