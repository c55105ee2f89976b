"""Reading for prediction: each row's values depend only on that row and the schema."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from mlp_accel import InputError
from mlp_accel.tabular.io import delimited, sources
from mlp_accel.tabular.io.dataset_reader import read_dataset
from mlp_accel.tabular.io.options import Dialect, Roles
from mlp_accel.tabular.io.schema_reader import SchemaReader

NAN = np.nan
X = np.arange(40) / 4
Y = np.random.RandomState(0).rand(40) + 50


def read_training(**columns):
    return read_dataset({**columns, "y": Y}, Roles(target="y"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b\n,\n1,2\n,\n3,4\n,\n", [[NAN, NAN], [1, 2], [NAN, NAN], [3, 4], [NAN, NAN]]),
        (",\n1,2\n", [[NAN, NAN], [1, 2]]),
        ("Report,\n,\n1,2\n3,4\n5,6\n", [[1, 2], [3, 4], [5, 6]]),
        ("a,b\n,\n", [[NAN, NAN]]),
        ("a;b\n;\n1;2;\n", [[NAN, NAN], [1, 2]]),
        ("a,b\nNA,-\n\n1,2\n\n", [[NAN, NAN], [1, 2]]),
        ("name,a,b\nShell,5,1\nBP,2,1\nTotal,1,1\n", [[5, 1], [2, 1], [1, 1]]),
        ("name,a,b\nShell,5,1\nBP,2,1\nTotal,7,2\n", [[5, 1], [2, 1]]),
        ("a,b\n1,2\n3,4\nTotal,6\n", [[1, 2], [3, 4]]),
        ("a,b\n" + "1,2\n" * 6 + "6,12\n", [[1, 2]] * 6 + [[6, 12]]),
        ("a,b\n1,2\na,b\n3,4\n", [[1, 2], [3, 4]]),
        ("Report\n\nb,a\nkg,cm\n1,2\n3,4\n5,6\n", [[2, 1], [4, 3], [6, 5]]),
        ("1,2,3\n1.5,2.5,50.5\n2.5,3.5,50.5\n", [[1, 2], [1.5, 2.5], [2.5, 3.5]]),
    ],
)
def test_every_data_row_is_read(write_file, read_values, text, expected):
    assert_array_equal(read_values(read_training(a=X, b=X), write_file(text)), expected)


def test_omitted_rows_are_logged(write_file, read_values, caplog):
    read_values(read_training(a=X, b=X), write_file("a,b\n1,2\n\n,\n3,4\nTotal,6\n"))
    assert "Kept 1 row(s) in which every feature is missing" in caplog.text
    assert "1 empty row" in caplog.text
    assert "row of totals" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("purple,huge\nred,big\n", [[-1, -1], [1, 0]]),
        ("Red,Small\nred,big\n", [[1, 1], [1, 0]]),
        ("purple,\nred,big\nred,big\n", [[-1, NAN], [1, 0], [1, 0]]),
        ("size,color\nhuge,purple\nbig,red\n", [[-1, -1], [1, 0]]),
    ],
)
def test_first_row_of_new_categories_is_data(write_file, read_values, text, expected):
    dataset = read_training(color=["red", "blue"] * 20, size=["big", "small"] * 20)
    assert_array_equal(read_values(dataset, write_file(text)), expected)


def test_known_category_is_neither_title_nor_total(write_file, read_values):
    dataset = read_training(part=["Total", "Half"] * 20, x=X)
    actual = read_values(dataset, write_file("Half,\nHalf,2\nHalf,1\nTotal,3\n"))
    assert_array_equal(actual, [[0, NAN], [0, 2], [0, 1], [1, 3]])


@pytest.mark.parametrize(
    ("levels", "text", "expected"),
    [
        (["New York", "San Jose"], "a\nNew York\n\nSan Jose\n", [0, NAN, 1]),
        (["New York", "San Jose"], "New York\nSan Jose\n", [0, 1]),
        ([1.5, 2.5], "a\n1,5\n2,5\n", [1.5, 2.5]),
        ([1.5, 2.5], 'a\n""\n2.5\n\n1\n', [NAN, 2.5, NAN, 1]),
    ],
)
def test_single_column_file(write_file, read_values, levels, text, expected):
    assert_array_equal(read_values(read_training(a=levels * 20), write_file(text))[:, 0], expected)


@pytest.mark.parametrize("row_count", [1, 40])
@pytest.mark.parametrize("omitted", [[], ["id"], ["y"], ["id", "y"]])
def test_headerless_columns_are_not_shifted(write_file, read_values, omitted, row_count):
    frame = pl.DataFrame({"id": 1000 + np.arange(40), "a": X, "b": X[::-1], "y": Y})
    path = write_file(frame[:row_count].drop(omitted).write_csv(include_header=False))
    assert_array_equal(read_values(read_dataset(frame), path), frame[:row_count, ["a", "b"]])


def test_ambiguous_headerless_columns_are_error(write_file, read_values):
    digits = np.arange(40) % 9
    dataset = read_dataset(
        {"id": np.arange(40), "a": digits, "y": digits * 1.0}, Roles("y", "regression")
    )
    with pytest.raises(InputError, match="may be 'id', 'a' or 'a', 'y'; add a header"):
        read_values(dataset, write_file("1,2\n3,4\n"))


def test_empty_last_cell_does_not_shift_columns(write_file, read_values):
    dataset = read_dataset({"y": X, "a": X, "b": X})
    with pytest.raises(InputError, match="add a header"):
        read_values(dataset, write_file("1,2,\n"))
    assert_array_equal(read_values(dataset, write_file("1,2,\n" * 10)), [[1, 2]] * 10)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [1], "c": [1]}, "lacks the column 'b'"),
        (np.zeros((2, 5)), "has 5 column"),
        (pd.DataFrame([[1, 2, 3]], columns=["a", "b", "a"]), "different columns named 'a'"),
    ],
)
def test_wrong_columns_are_error(read_values, data, message):
    with pytest.raises(InputError, match=message):
        read_values(read_training(a=X, b=X), data)


@pytest.mark.parametrize(
    ("mark", "other", "ambiguous_values"), [(",", ".", [1.234, 1234]), (".", ",", [1234, 1.234])]
)
def test_decimal_mark_comes_from_model(write_file, read_values, mark, other, ambiguous_values):
    frame = pl.DataFrame({"x": X, "y": Y})
    dataset = read_dataset(write_file(frame.write_csv(separator=";", decimal_comma=mark == ",")))
    text = "x;z\n1,234;a\n1.234;b\n"
    assert_array_equal(read_values(dataset, write_file(text))[:, 0], ambiguous_values)
    with pytest.raises(InputError, match=f'`decimal="{other}"`'):
        read_values(dataset, write_file(f"x;z\n2{other}5;a\n"))
    with pytest.raises(InputError, match="`decimal="):
        read_values(dataset, write_file(f"{text}1;2{other}5\n"))
    actual = read_values(dataset, write_file(text), decimal=other)
    assert_array_equal(actual[::-1, 0], ambiguous_values)


def test_other_row_never_changes_decimal_mark(write_file, read_values):
    dataset = read_training(x=X)
    assert read_values(dataset, {"x": ["1.234"]}) == 1.234
    with pytest.raises(InputError, match="`decimal="):
        read_values(dataset, {"x": ["1.234", "2,5"]})
    assert_array_equal(read_values(dataset, write_file("x;z\n1,234;a\n2,5;a\n")), [[1.234], [2.5]])


def test_unit_is_optional(read_values):
    assert read_values(read_training(**{"x (mm)": X}), {"x (mm)": ["2.5 mm"]}) == 2.5
    dataset = read_training(x=[f"{x} mm" for x in X])
    assert_array_equal(read_values(dataset, {"x": ["2.5 mm", 2.5]}), [[2.5], [2.5]])
    with pytest.raises(InputError, match="'2 cm' is not a number"):
        read_values(dataset, {"x": ["2 cm"]})


BOOLEAN_PAIRS = [(False, True), (0, 1), (0.0, 1.0), ("no", "yes"), ("N", "Y"), ("FALSE", "TRUE")]


@pytest.mark.parametrize("training_pair", BOOLEAN_PAIRS)
def test_boolean_spellings_are_equivalent(read_values, training_pair):
    dataset = read_dataset({"flag": training_pair * 20, "y": training_pair * 20}, Roles(target="y"))
    reader = SchemaReader(dataset.schema, "float32")
    for pair in [*BOOLEAN_PAIRS, ("0", "1"), ("f", "t")]:
        (batch,) = reader.read_labelled({"flag": pair, "y": pair}, Dialect())
        assert (batch.values[:, 0].tolist(), batch.labels.tolist()) == ([0, 1], [0, 1])


@pytest.mark.parametrize("levels", [["F", "M"], ["N", "S"], ["0", "1", "2", "3+"], list("ACGT")])
def test_other_codes_are_not_booleans(read_values, levels):
    dataset = read_training(code=np.resize(levels, 40))
    assert_array_equal(read_values(dataset, {"code": ["yes", "no"]}), [[-1], [-1]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"smoker": ["A", "B"] * 20}, "'smoker' has none of the training categories"),
        ({"smoker": [None] * 40}, "'smoker' is empty"),
        ({"x": [NAN] * 40}, "'x' is empty"),
    ],
)
def test_unusable_column_is_error_unless_allowed(read_values, changes, message):
    columns = {"smoker": ["current", "never"] * 20, "x": X}
    dataset, table = read_training(**columns), pl.DataFrame(columns | changes)
    with pytest.raises(InputError, match=f"{message}.*`allow_unusable_columns=True`"):
        read_values(dataset, table)
    with pytest.warns(UserWarning, match=message):
        assert len(read_values(dataset, table, allow_unusable_columns=True)) == 40
    assert len(read_values(dataset, table[:3])) == 3


def test_usability_is_judged_over_all_batches(read_values, monkeypatch):
    monkeypatch.setattr(sources, "BATCH_CELLS", 1)
    dataset = read_training(x=X, sparse=[1.5, 2.5] + [NAN] * 38)
    assert len(read_values(dataset, {"x": [NAN] * 600 + [1], "sparse": [NAN] * 601})) == 601


@pytest.mark.parametrize("labels", [("10%", "20%"), ("$1,000", "$2,000"), ("1", "0", "0", "-")])
def test_labels_are_read_as_in_training(write_file, labels):
    path = write_file(pl.DataFrame({"x": X, "y": np.resize(labels, 40)}).write_csv())
    dataset = read_dataset(path)
    (batch,) = SchemaReader(dataset.schema, "float32").read_labelled(path, Dialect())
    assert_array_equal(batch.labels, dataset.labels)
    assert batch.unlabelled_count == dataset.unlabelled_count


@pytest.mark.parametrize("dtype", ["M8[D]", "M8[ns]", "m8[s]"])
def test_temporal_labels_keep_their_type(dtype):
    labels = np.array([20_000, 19_000] * 20, f"{dtype[0]}8[D]").astype(dtype)
    schema = read_dataset(X, Roles(task="classification"), y=labels).schema
    assert_array_equal(np.array(schema.target.classes), labels[1::-1])
    for y in labels, pd.Series(labels).astype(str):
        (batch,) = SchemaReader(schema, "float32").read_labelled(X, Dialect(), y)
        assert batch.labels.tolist() == [1, 0] * 20


def test_unknown_label_error_suggests_relabel():
    reader = SchemaReader(read_dataset({"x": X, "y": ["top", "low"] * 20}).schema, "float32")
    table = {"x": [1, 2], "y": ["top.", "low"]}
    with pytest.raises(InputError, match=r"never saw.*`relabel` \('top\.' to 'top'\)"):
        next(reader.read_labelled(table, Dialect()))
    (batch,) = reader.read_labelled(table, Dialect(), relabel={"top.": "top"})
    assert batch.labels.tolist() == [1, 0]


def test_kept_columns_are_verbatim_in_every_batch(write_file, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_LENGTH", 100)
    monkeypatch.setattr(delimited, "MIN_BLOCK_ROWS", 1)
    frame = pl.DataFrame({"ID": ["007", "NA", None, "1,2"] * 20, "x": ["1.50", "+2"] * 40})
    reader = SchemaReader(read_training(x=X).schema, "float32")
    batches = list(reader.read_features(write_file(frame.write_csv()), Dialect(), keep=["id", 2]))
    assert len(batches) > 2
    assert pl.concat(batch.kept for batch in batches).equals(frame)
    assert np.concatenate([batch.values[:, 0] for batch in batches]).tolist() == [1.5, 2] * 40


@pytest.mark.parametrize("levels", [[False, True], ["no", "yes"], [0, 1]])
@pytest.mark.parametrize("cells", [[1, 2], [1] * 19 + [2], [-1, 1], [0, 0, 2]])
def test_recoded_boolean_column_is_error(read_values, levels, cells):
    dataset = read_training(flag=levels * 20, x=X)
    table = pl.DataFrame({"flag": np.resize(cells, 40), "x": X})
    for data in table, table.to_numpy():
        assert SchemaReader(dataset.schema, "float32").convert_directly(data) is None
    with pytest.raises(InputError, match="'flag' has values other than its two"):
        read_values(dataset, table)
    assert len(read_values(dataset, {"flag": [0, 1] * 18 + [2] * 4, "x": X})) == 40
