"""Inference of column kinds, the target and the task."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from mlp_accel import InputError
from mlp_accel.tabular.io.dataset_reader import read_dataset
from mlp_accel.tabular.io.options import Dialect, Roles

ROW_COUNT = 200
random = np.random.RandomState(0)
NUMBERS, OTHERS = random.normal(size=(2, ROW_COUNT))
WORDS = random.choice(["yes", "no"], ROW_COUNT)
IDS = random.choice(10**6, ROW_COUNT, replace=False) + 10**6


def infer_kinds(table, **roles):
    schema = read_dataset(table, Roles(**roles)).schema
    return {column.name: column.kind for column in schema.columns}


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("age", random.randint(18, 90, ROW_COUNT), "number"),
        ("income", IDS, "number"),
        ("year", 1820 + np.arange(ROW_COUNT), "number"),
        ("valid", random.randint(0, 5000, ROW_COUNT), "number"),
        ("PassengerId", IDS, "identifier"),
        ("CUSTOMERID", IDS, "identifier"),
        ("amount paid", IDS, "number"),
        ("customer_id", [f"{'C' * (i == 7)}{n}" for i, n in enumerate(IDS)], "identifier"),
        ("zip", [f"{10001 + i % 9}{'-1234' * (i == 7)}" for i in range(ROW_COUNT)], "category"),
        ("order date", np.where(IDS % 9, 20240101 + IDS % 28, np.nan), "date"),
        ("n", random.permutation(ROW_COUNT), "identifier"),
        ("patient", 2000 + 17 * np.arange(ROW_COUNT), "identifier"),
        ("ticket", [f"T-{number}" for number in IDS], "identifier"),
        ("store_id", random.randint(0, 6, ROW_COUNT), "category"),
        ("children", random.choice(["0", "1", "2", "3+"], ROW_COUNT), "category"),
        ("severity", random.choice(["None", "Mild"], ROW_COUNT), "category"),
        ("member", NUMBERS > 0, "category"),
        ("review", [f"it was number {number} of them" for number in IDS], "text"),
        ("Notes", random.choice(["came back as malignant", "all was well"], ROW_COUNT), "text"),
        ("born", np.datetime64("1990-01-01") + random.randint(0, 9000, ROW_COUNT), "date"),
        ("site", ["Anvers"] * ROW_COUNT, "constant"),
        ("unused", [None] * ROW_COUNT, "empty"),
        ("depth", 5 * np.arange(ROW_COUNT), "number"),
        ("lambda", 400 + np.arange(ROW_COUNT), "number"),
        ("timestamp", 1_700_000_000 + 60 * np.arange(ROW_COUNT), "date"),
        ("created_at", 1_700_000_000_000 + IDS * 1000, "date"),
        ("turnover", 1_700_000_000 + IDS, "number"),
        ("merchant_id", np.arange(ROW_COUNT) // 3, "category"),
        ("merchant_id", [f"m{index // 2}" for index in range(ROW_COUNT)], "category"),
        ("district", [f"{7 * (index % 20):05}" for index in range(ROW_COUNT)], "category"),
        ("area_code", [f"{index % 20:03}" for index in range(ROW_COUNT)], "category"),
        ("dialing", [f"0{17 * (index % 20)}" for index in range(ROW_COUNT)], "category"),
        ("product_code", 1000 + IDS % 30, "category"),
        ("shop_no", IDS % 30, "category"),
        ("merchant", IDS % 30, "category"),
        ("account_number", IDS % 30, "category"),
        ("visit_number", IDS % 30, "number"),
        ("LOAN", IDS, "number"),
        ("loan", 5000 + np.arange(ROW_COUNT), "identifier"),
        ("reynolds_number", IDS, "number"),
        ("policy_number", IDS, "identifier"),
        ("sold_on", 45_000 + IDS % 300, "date"),
        ("spent_on", 45_000 + IDS % 300, "number"),
        ("dt", 20240101 + IDS % 28, "date"),
        ("date_key", 20240101 + IDS % 28, "date"),
        ("ID", np.arange(ROW_COUNT) // 4, "group"),
        ("subject", 1 + np.arange(ROW_COUNT) % 8, "group"),
        ("speaker", random.choice(list("abcdefghijkl"), ROW_COUNT), "group"),
        ("patient_id_anon", np.arange(ROW_COUNT) // 4, "group"),
        ("customer_email", [f"{index // 4}@example.org" for index in range(ROW_COUNT)], "group"),
        ("rownum", np.arange(ROW_COUNT), "identifier"),
        ("mrn", np.arange(ROW_COUNT) // 4, "group"),
        ("pat_id", np.arange(ROW_COUNT) // 4, "group"),
        ("patient_id", np.arange(ROW_COUNT) // 2, "group"),
        ("Subject", np.arange(ROW_COUNT) // 10, "group"),
        ("subject", random.choice(list("abcdefghijkl"), ROW_COUNT), "category"),
        ("sample_weight", abs(OTHERS), "weight"),
        ("weight", abs(OTHERS), "number"),
        ("wait", pd.to_timedelta(IDS, "s").astype(str), "number"),
    ],
)
def test_column_kind(name, cells, kind):
    assert infer_kinds({"x": NUMBERS, name: cells, "label": WORDS})[name] == kind


def test_roles_override_inferred_kinds():
    table = {"id": IDS, "level": IDS % 4, "day": 20240101 + IDS % 28, "x": NUMBERS, "z": WORDS}
    kinds = infer_kinds(table, numeric="id", categorical=2, date="Day", ignore=["x"])
    assert list(kinds.values()) == ["number", "category", "date", "ignored", "target"]


def test_row_number_is_feature_when_there_is_no_other():
    assert infer_kinds({"n": np.arange(ROW_COUNT), "label": WORDS})["n"] == "number"
    with pytest.raises(InputError, match="no column to learn from"):
        infer_kinds({"id": np.arange(ROW_COUNT), "label": WORDS})


def test_numeric_labels_keep_their_type_in_any_container():
    labels = [2, 10, None, 10]
    for y in labels, pd.Series(labels, dtype=object), pd.Series(labels, dtype="category"):
        dataset = read_dataset(NUMBERS[:4], y=y)
        assert (dataset.schema.target.classes, dataset.labels.tolist()) == ((2, 10), [0, 1, 1])


def test_array_columns_are_never_identifiers():
    features = np.stack([np.arange(ROW_COUNT), NUMBERS], axis=1)
    assert read_dataset(features, y=WORDS).values.shape == (ROW_COUNT, 2)


def test_unlabelled_rows_are_dropped_and_counted():
    table = {"x": ["1", "2", "-9", "4", "5"], "label": ["+", "?", "-", None, "None"]}
    dataset = read_dataset(table, dialect=Dialect(missing="-9"))
    assert (dataset.unlabelled_count, dataset.schema.target.classes) == (2, ("+", "-", "None"))
    np.testing.assert_array_equal(dataset.values[:, 0], [1, np.nan, 5])


@pytest.mark.parametrize(
    ("table", "target"),
    [
        ({"id": IDS, "kind": WORDS, "a": NUMBERS, "b": OTHERS}, "kind"),
        ({"a": NUMBERS, "Class": WORDS, "b": OTHERS}, "Class"),
        ({"x": NUMBERS, "y": OTHERS, "price": NUMBERS * 2}, "price"),
        ({"a": NUMBERS, "sex": WORDS, "cost": OTHERS}, "cost"),
    ],
)
def test_target_inference(table, target):
    assert infer_kinds(table)[target] == "target"


@pytest.mark.parametrize(
    ("table", "candidates"),
    [
        ({"a": NUMBERS, "label": WORDS, "target": OTHERS}, "'label', 'target'"),
        ({"letter": WORDS, "a": NUMBERS, "b": OTHERS}, "'letter', 'b'"),
        ({"id": IDS, "sex": WORDS, "a": NUMBERS, "bought": IDS % 2}, "'sex', 'bought'"),
        ({"a": NUMBERS, "sex": WORDS, "id": IDS}, "'sex'"),
    ],
)
def test_ambiguous_target_error_lists_candidates(table, candidates):
    with pytest.raises(InputError, match=f"`target`, such as {candidates}"):
        read_dataset(table)


def test_target_by_name_or_position():
    table = {"a": NUMBERS, "Body Mass": OTHERS, "c": WORDS}
    for target in "Body Mass", "body_mass", 2, "2", -2:
        assert infer_kinds(table, target=target)["Body Mass"] == "target"
    for target, message in (0, "from 1 to 3"), (4, "from 1 to 3"), ("Bdy Mass", "did you mean"):
        with pytest.raises(InputError, match=message):
            infer_kinds(table, target=target)


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (NUMBERS, "regression"),
        (IDS, "regression"),
        (random.binomial(8, 0.5, ROW_COUNT) + 2, "regression"),
        (np.arange(ROW_COUNT) % 10, "classification"),
        (np.repeat([1, 2, 3, 4, 5, 7], [48, 22, 42, 20, 22, 46]), "classification"),
        (np.sign(NUMBERS), "classification"),
        (np.repeat(range(5), [150, 30, 15, 4, 1]), "regression"),
        (np.repeat([0, 1, 2, 3, 6], [120, 50, 20, 8, 2]), "regression"),
        (np.repeat(range(7), [130, 5, 15, 25, 15, 7, 3]), "regression"),
        (np.repeat([1, 2, 3], [150, 30, 20]), "classification"),
        (np.repeat([0, 1, 2], [150, 30, 20]), "classification"),
        (np.repeat(range(5), [90, 5, 70, 5, 30]), "classification"),
    ],
)
def test_task_inference(labels, task):
    assert read_dataset({"a": OTHERS, "b": labels}).schema.target.task == task


def test_task_overrides_inference():
    table = {"a": OTHERS, "b": np.arange(ROW_COUNT) % 3}
    assert read_dataset(table, Roles(task="regression")).labels.shape == (ROW_COUNT, 1)
    with pytest.raises(InputError, match="200 classes in 200 rows"):
        read_dataset(table, Roles(target="a", task="classification"))
    with pytest.raises(InputError, match="is not a number"):
        read_dataset({"a": OTHERS, "b": ["low", "high"] * 100}, Roles(task="regression"))


def test_short_codes_are_case_sensitive():
    labels = random.choice(["AA", "Aa", "aa"], ROW_COUNT)
    assert read_dataset(NUMBERS[:, None], y=labels).schema.target.classes == ("AA", "Aa", "aa")


@pytest.mark.parametrize("name", ["loan_principal", "area", "abc"])
@pytest.mark.parametrize("values", [IDS, np.sort(IDS), 1000 + 10 * np.arange(ROW_COUNT)])
def test_amount_in_first_column_is_feature(name, values):
    assert infer_kinds({name: values, "x": NUMBERS, "label": WORDS})[name] == "number"


def test_saved_pandas_index_is_neither_feature_nor_target(tmp_path):
    frame = pd.DataFrame({"x": NUMBERS, "kind": WORDS}, index=IDS - 10**6)
    frame.to_csv(tmp_path / "table.csv")
    written = pl.DataFrame({"x": NUMBERS, "kind": WORDS, "__index_level_0__": IDS})
    written.write_parquet(tmp_path / "table.parquet")
    for name in "table.csv", "table.parquet":
        schema = read_dataset(tmp_path / name).schema
        assert ([c.name for c in schema.features], schema.target.names) == (["x"], ("kind",))


def test_integer_pandas_label_is_not_a_position():
    frame = pd.DataFrame({0: NUMBERS, 1: OTHERS, 2: WORDS})
    assert list(infer_kinds(frame, target=2, ignore=0).values()) == ["ignored", "number", "target"]
    assert infer_kinds(frame, target=-1)["column_3"] == "target"


def test_arrow_table_keeps_column_names():
    table = pytest.importorskip("pyarrow").table({"label": WORDS, "x": NUMBERS})
    assert infer_kinds(table) == {"label": "target", "x": "number"}


@pytest.mark.parametrize(
    ("name", "task"), [("claim_count", "regression"), ("class", "classification")]
)
def test_target_name_decides_between_counts_and_classes(name, task):
    for counts in [100, 60, 40], [150, 30, 15, 4, 1]:
        table = {"a": OTHERS, name: np.repeat(range(len(counts)), counts)}
        assert read_dataset(table).schema.target.task == task


@pytest.mark.parametrize("task", [None, "classification"])
@pytest.mark.parametrize(
    ("cells", "classes", "labels"),
    [
        (["1.1", "1.10", "2.1"], ("1.1", "1.10", "2.1"), [0, 1, 2]),
        (["7", "007", "8"], ("007", "7", "8"), [1, 0, 2]),
        (["1", "1.0", "2"], (1, 2), [0, 0, 1]),
        (["NA", "EU", "AS"], ("AS", "EU", "NA"), [2, 1, 0]),
        (["yes", "Y", "no", "0"], ("0", "Y"), [1, 1, 0, 0]),
        (["N", "F"], ("F", "N"), [1, 0]),
    ],
)
def test_distinct_labels_stay_distinct(write_file, cells, classes, labels, task):
    lines = [f"{x},{label}\n" for x, label in zip(NUMBERS, cells * 30, strict=False)]
    dataset = read_dataset(write_file("x,label\n" + "".join(lines)), Roles(task=task))
    assert (dataset.schema.target.classes, dataset.labels.tolist()) == (classes, labels * 30)


@pytest.mark.parametrize(
    ("first_row", "has_na_level"), [("NA,a,a", False), ("1.5,,", True), ("NA,,", False)]
)
def test_table_shows_whether_na_among_words_is_missing(write_file, first_row, has_na_level):
    lines = [f"{x},{word},{word}" for x, word in zip(NUMBERS, ["NA", "a", "b"] * 30, strict=False)]
    dataset = read_dataset(write_file("\n".join(["x,word,label", first_row, *lines])))
    expected = ("NA",) * has_na_level + ("a", "b")
    assert dataset.schema.target.classes == dataset.schema.features[1].categories == expected
    assert ("as a class" if has_na_level else "as missing") in dataset.notes[0]


def test_frequent_label_na_among_words_is_ambiguous_unless_declared(write_file):
    table = {"x": NUMBERS[:90], "label": ["NA", "MALE", "FEMALE"] * 30}
    path = write_file(pd.DataFrame(table).to_csv(index=False))
    with pytest.raises(InputError, match="may be a class or a missing label"):
        read_dataset(path)
    assert read_dataset(path, None, Dialect(missing="NA")).unlabelled_count == 30
    declared = pd.DataFrame(table).astype({"label": "category"})
    for dataset in read_dataset(declared), read_dataset(path, None, Dialect(not_missing="NA")):
        assert dataset.schema.target.classes == ("FEMALE", "MALE", "NA")


@pytest.mark.parametrize("start", [2**53, 2**63, -(2**62)])
def test_large_integer_labels_are_exact(start):
    labels = [start + index % 7 for index in range(ROW_COUNT)]
    for y in labels, np.array(labels), pd.Series(labels).convert_dtypes():
        dataset = read_dataset(NUMBERS, y=y)
        assert [dataset.schema.target.classes[code] for code in dataset.labels] == labels


@pytest.mark.parametrize("rate", [0.3, 1, 3])
def test_poisson_counts_are_regressed(rate):
    for seed in range(10):
        counts = np.random.RandomState(seed).poisson(rate, 3000)
        assert read_dataset(counts + 0.5, y=counts).schema.target.task == "regression"


@pytest.mark.parametrize("counts", [[980, 1000, 20], [1400, 400, 140, 60], [900, 600, 480, 20]])
def test_imbalanced_classes_are_not_counts(counts):
    labels = np.repeat(range(len(counts)), counts)
    assert read_dataset(labels + 0.5, y=labels).schema.target.task == "classification"


@pytest.mark.parametrize("start", [0, 1])
def test_short_tail_under_a_neutral_name_is_ambiguous(start):
    labels = start + np.random.RandomState(0).poisson(0.1, 1000)
    features, classes = labels + 0.5, tuple(range(start, start + 3))
    with pytest.raises(InputError, match=r"'y' \(.*\) may be counts or classes; pass `task"):
        read_dataset(features, y=labels)
    assert read_dataset({"x": features, "claims": labels}).schema.target.task == "regression"
    for dataset in (
        read_dataset({"x": features, "label": labels}),
        read_dataset(features, Roles(task="classification"), y=labels),
        read_dataset(features, y=pd.Series(labels, dtype="category")),
    ):
        assert dataset.schema.target.classes == classes


def test_boolean_words_form_multilabel_target():
    table = {"x": NUMBERS, "a": WORDS, "b": np.where(OTHERS > 0, "True", "False")}
    dataset = read_dataset(table, Roles(target=["a", "b"]))
    assert dataset.schema.target.task == "multilabel"
    np.testing.assert_array_equal(dataset.labels.T, [WORDS == "yes", OTHERS > 0])


def test_thousands_of_levels_keep_their_codes():
    cells = [f"m{code}" for code in random.randint(5000, size=15_000)]
    dataset = read_dataset({"merchant": cells, "y": random.rand(15_000)})
    categories = np.array(dataset.schema.features[0].categories)
    assert categories[dataset.values[:, 0].astype(int)].tolist() == cells


def test_duplicate_target_name_is_error(write_file):
    with pytest.raises(InputError, match="several columns named 'y'"):
        read_dataset(write_file("y,x,y\n1.5,2,1.5\n2.5,3,2.5\n"), Roles(target="y"))


def test_repeated_header_in_frame_is_not_a_class():
    table = {"color": ["red", "blue", "color", "red"], "label": ["a", "b", "label", "b"]}
    dataset = read_dataset(pd.DataFrame(table))
    assert dataset.schema.target.classes == ("a", "b")
    np.testing.assert_array_equal(dataset.labels, [0, 1, 1])
    assert dataset.notes == ["Left out 1 repeated header row(s)."]


def test_frequent_na_label_in_memory_is_a_class():
    dataset = read_dataset({"x": NUMBERS[:90]}, y=["NA", "north", "south"] * 30)
    assert dataset.schema.target.classes == ("NA", "north", "south") and len(dataset) == 90


def test_quarters_and_weeks_are_dates():
    cells = ["2023Q4", "Q1 2024", "2024-Q3", "2021-W01", "2020-W53"]
    expected = ["2023-10-01", "2024-01-01", "2024-07-01", "2021-01-04", "2020-12-28"]
    dataset = read_dataset({"period": cells}, y=NUMBERS[:5])
    days = dataset.values[:, 0] + dataset.schema.features[0].origin
    np.testing.assert_array_equal(days, np.array(expected, "M8[D]").astype(int))


def test_column_name_in_place_of_labels_suggests_target():
    with pytest.raises(InputError, match="pass `target='label'`"):
        read_dataset({"x": NUMBERS, "label": WORDS}, y="label")
    with pytest.raises(InputError, match="for a file, pass `target`"):
        read_dataset("wine", y=WORDS)
