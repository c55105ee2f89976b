"""Data frames, workbooks, Parquet directories, large files and forked processes."""

import gzip
import subprocess
import sys
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from mlp_accel import InputError
from mlp_accel.tabular.io import delimited, sources
from mlp_accel.tabular.io.dataset_reader import read_dataset
from mlp_accel.tabular.io.options import Dialect

random = np.random.RandomState(0)
FRAME = pl.DataFrame(
    {"a": random.rand(1200), "b": random.rand(1200) * 1e-12, "y": random.rand(1200)}
)


def test_dask_frame_matches_by_name(read_values):
    dask_dataframe = pytest.importorskip("dask.dataframe")
    frame = dask_dataframe.from_pandas(pd.DataFrame(FRAME.to_dict())[["b", "a"]], npartitions=2)
    assert_array_equal(read_values(read_dataset(FRAME), frame), FRAME[:, :2])


def test_masked_cells_are_missing(read_values):
    masked = np.ma.masked_greater(FRAME[:, :2].to_numpy(), 0.9)
    labels = np.ma.masked_equal(np.arange(1200) % 3, 2)
    expected = masked.filled(np.nan)
    dataset = read_dataset(masked, y=labels, dtype="float64")
    assert_array_equal(dataset.values, expected[~labels.mask])
    for data in masked, list(masked), {"column_1": masked[:, 0], "column_2": masked[:, 1]}:
        assert_array_equal(read_values(dataset, data), expected)


def test_missing_token_matches_float32_cells(read_values):
    cells = np.array([1.5, -999.9, 2.5] * 5, np.float32)
    table = {"x": cells, "y": np.arange(15) % 2}
    dataset = read_dataset(table, dialect=Dialect(missing=-999.9))
    assert_array_equal(dataset.values[:3, 0], [1.5, np.nan, 2.5])
    for data in cells.astype(float), ["1.5", "-999.90", "2.5"]:
        assert_array_equal(read_values(dataset, {"x": data})[:3, 0], [1.5, np.nan, 2.5])


def test_records_may_omit_keys(read_values):
    actual = read_values(read_dataset(FRAME), [{"a": 1}, {"b": 2, "a": pd.NA}])
    assert_array_equal(actual, [[1, np.nan], [np.nan, 2]])


def test_large_row_group_is_read_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BATCH_CELLS", 1)
    FRAME.write_parquet(tmp_path / "table.parquet")
    assert_array_equal(
        read_dataset(tmp_path / "table.parquet", dtype="float64").values, FRAME[:, :2]
    )


def test_parquet_directory_is_read_in_natural_order(tmp_path):
    for index, part in enumerate(FRAME.iter_slices(100)):
        directory = tmp_path / f"site={'ab'[index // 11]}"
        directory.mkdir(exist_ok=True)
        part.write_parquet(directory / f"part.{index}.parquet")
    (tmp_path / "_SUCCESS").touch()
    dataset = read_dataset(tmp_path, dtype="float64")
    assert [column.name for column in dataset.schema.features] == ["site", "a", "b"]
    assert_array_equal(dataset.values, np.c_[np.arange(1200) >= 1100, FRAME[:, :2]])


def test_workbook_keeps_precision_dates_and_layout(tmp_path):
    path, frame = tmp_path / "table.xlsx", FRAME[:30]
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as workbook:
        workbook.add_worksheet("Notes").write(0, 0, "Exported by the survey team")
        sheet = workbook.add_worksheet("Data")
        sheet.write_row(0, 1, ["Survey"])
        sheet.write_row(2, 1, ["day", *frame.columns])
        for index, row in enumerate(frame.rows()):
            sheet.write_row(index + 3, 1, [datetime(2024, 1, index + 1), *row])
        workbook.add_worksheet("Other").write_column(0, 0, ["x", 1, 2])
        workbook.add_worksheet("Empty")
    for sheet in None, "data", 2:
        dataset = read_dataset(path, dialect=Dialect(sheet=sheet), dtype="float64")
        np.testing.assert_allclose(dataset.values, np.c_[range(30), frame[:, :2]], rtol=1e-14)
        assert any("`sheet`" in note for note in dataset.notes) == (sheet is None)
    with pytest.raises(InputError, match="choose `sheet` from 'Notes', 'Data', 'Other'"):
        read_dataset(path, dialect=Dialect(sheet="Absent"))


@pytest.mark.parametrize(
    ("separator", "decimal"), [(",", "."), (";", ","), (",", ","), (" ", "."), (" ", ",")]
)
def test_later_blocks_parse_like_first(write_file, monkeypatch, separator, decimal):
    monkeypatch.setattr(delimited, "BLOCK_LENGTH", 4000)
    monkeypatch.setattr(delimited, "MIN_BLOCK_ROWS", 1)
    frame = FRAME.select("a", pl.Series("text", ["p.q,r  s", "t"] * 600), "b", "y")
    text = frame.write_csv(separator=separator, decimal_comma=decimal == ",")
    thousands = "1.234" if decimal == "," else '"1,234"'
    text += separator.join([thousands, "t", "NA", "1"]) + "\n"
    text = text.replace(" t ", " \t t   ").replace("\n", " \n  " if separator == " " else "\n")
    dataset = read_dataset(write_file(text), dtype="float64")
    assert dataset.schema.features[1].categories == ("p.q,r  s", "t")
    expected = np.c_[frame["a"], np.arange(1200) % 2, frame["b"]]
    assert_array_equal(dataset.values, [*expected, [1234, 1, np.nan]])


def test_totals_are_detected_across_blocks(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_LENGTH", 4000)
    monkeypatch.setattr(delimited, "MIN_BLOCK_ROWS", 1)
    frame = pl.concat([FRAME, FRAME.sum()])
    for source in frame, write_file(frame.write_csv()):
        dataset = read_dataset(source)
        assert (len(dataset), dataset.notes) == (1200, ["Left out a row of totals below the data."])


def test_repeated_header_in_text_table_is_dropped(write_file):
    rows = [f"{random.choice(['red', 'blue'])},{'ab'[index % 2]}\n" for index in range(20)]
    dataset = read_dataset(write_file("".join(["color,label\n", *rows] * 3)))
    assert (len(dataset), dataset.schema.target.classes) == (60, ("a", "b"))
    assert dataset.schema.features[0].name == "color"


FORK_SCRIPT = """
import os, signal
from mlp_accel.errors import MlpAccelError
from mlp_accel.tabular.io.dataset_reader import read_dataset
from mlp_accel.tabular.io.schema_reader import SchemaReader

schema = read_dataset("wine").schema
if os.fork() == 0:
    signal.alarm(30)
    row = {column.name: 1.0 for column in schema.features}
    print(SchemaReader(schema, "float32").convert_directly(row).sum(), flush=True)
    try:
        read_dataset("wine")
    except MlpAccelError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="requires fork")
def test_forked_child_converts_rows_and_rejects_tables():
    output = subprocess.check_output([sys.executable, "-c", FORK_SCRIPT], text=True, timeout=100)
    assert output.startswith("13.0\n")
    assert '"spawn"' in output


FOREIGN_FORK_SCRIPT = """
import os, signal, polars

polars.read_csv(b"a,b\\n1,2")
if os.fork() == 0:
    signal.alarm(30)
    from mlp_accel.tabular.io import dataset_reader, fork_check

    fork_check.PROBE_TIMEOUT_SECONDS = 0.2
    try:
        dataset_reader.read_dataset("wine")
    except fork_check.MlpAccelError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="requires fork")
def test_forked_child_rejects_tables_after_its_parent_used_polars_itself():
    command = [sys.executable, "-c", FOREIGN_FORK_SCRIPT]
    assert '"spawn"' in subprocess.check_output(command, text=True, timeout=100)


@pytest.mark.parametrize("suffix", [".parquet", ".parquet.gz"])
def test_named_index_of_a_parquet_file_is_not_the_default_target(tmp_path, suffix):
    frame = pd.DataFrame({"x": np.arange(40) / 7, "price": np.arange(40) ** 1.5})
    content = frame.set_axis(pd.Index(["north", "south"] * 20, name="region")).to_parquet()
    path = tmp_path / f"table{suffix}"
    path.write_bytes(gzip.compress(content) if suffix.endswith(".gz") else content)
    assert_array_equal(read_dataset(path).labels.ravel(), frame["price"])
