"""Every file format and notation gives the same dataset, or an error that names the cause."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest
from compression import zstd

from mlp_accel import InputError
from mlp_accel.tabular.io import delimited, sources
from mlp_accel.tabular.io.dataset_reader import read_dataset
from mlp_accel.tabular.io.options import Dialect, Roles

NAMES = ["length", "mass", "region", "label"]
ROWS = [
    [1.5 + i / 4, 1200 + 37 * (i % 9), ["North Cape", "Isle, south"][i % 3 > 0], "ab"[i % 2]]
    for i in range(24)
]


def format_table(separator=",", cell=str, header=True, rows=ROWS):
    def quote_cell(value):
        text = cell(value)
        return f'"{text}"' if separator.strip() in text.strip('"') and '"' not in text else text

    lines = [NAMES] * header + rows
    if not separator.strip():
        return "".join(
            separator.join(f'"{v}"' if " " in str(v) else str(v) for v in line) + "\n"
            for line in lines
        )
    return "".join(separator.join(map(quote_cell, line)) + "\n" for line in lines)


def format_european(value):
    if isinstance(value, int):
        return f"{value:,}".replace(",", ".")
    return str(value).replace(".", ",") if isinstance(value, float) else value


MASS_SUM = sum(row[1] for row in ROWS)
CLEAN = format_table()
HEAD, _, BODY = CLEAN.partition("\n")
VARIANTS = {
    "clean": CLEAN,
    "no header": format_table(header=False),
    "semicolons": format_table(";"),
    "tabs": format_table("\t"),
    "bars": format_table("|"),
    "runs of spaces": format_table("   "),
    "padded": format_table(", "),
    "quoted": format_table(cell=lambda value: f'"{value}"'),
    "decimal commas and thousands points": format_table(";", format_european),
    "thousands commas": format_table(cell=lambda v: f"${v:,}" if isinstance(v, int) else str(v)),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "title": "Survey of 2024\n\n" + CLEAN,
    "padded title": "Survey,,,\nExported,2024-01-31,,\n,,,\n" + CLEAN,
    "title with commas": "Birds, fish, seals\n" + CLEAN,
    "comments": "# by me, here, now, again\n# more\n" + CLEAN,
    "spaces and a tab": format_table("  ").replace('  "', '\t"'),
    "title with no header": "Survey\n" + BODY,
    "excel's separator line": "sep=;\n" + format_table(";"),
    "units": f"{HEAD}\ncm,g,,\n{BODY}",
    "group names": f"size,size,where,what\n{CLEAN}",
    "empty rows": CLEAN.replace("a\n", "a\n\n  \n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separator on the header": f"{HEAD},\n{BODY}",
    "trailing separator on the rows": HEAD + "\n" + BODY.replace("\n", ",\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "totals": CLEAN + "Total,31000,,\n",
    "units in cells": format_table(cell=lambda v: f"{v} mm" if isinstance(v, float) else str(v)),
    "concatenated files": format_table(rows=ROWS[:10]) + "\ufeff" + format_table(rows=ROWS[10:]),
    "labelled totals": CLEAN + f"105,{MASS_SUM},Total,a\n",
    "unlabelled totals": CLEAN + f"105,{MASS_SUM},,a\n",
    "totals and means": CLEAN + f"105,{MASS_SUM},Total,a\n4.4,{MASS_SUM / 24},Average,a\n",
    "currency codes": format_table(cell=lambda v: f"USD {v}" if isinstance(v, int) else str(v)),
    "aligned columns": "".join(f"  {line}  \n" for line in format_table("  ").splitlines()),
    "code fence": f"```csv\n{CLEAN}```\n",
    "a label in another case": CLEAN.replace(",a\n", ",A\n", 1),
    "a category in another case": CLEAN.replace("North Cape", "NORTH  CAPE.", 2),
}


def assert_equals_reference(dataset):
    assert [column.kind for column in dataset.schema.features] == ["number", "number", "category"]
    assert dataset.schema.features[2].categories == ("Isle, south", "North Cape")
    assert dataset.schema.target.classes == ("a", "b")
    expected = [[length, mass, region == "North Cape"] for length, mass, region, _ in ROWS]
    np.testing.assert_array_equal(dataset.values, expected)
    np.testing.assert_array_equal(dataset.labels, np.arange(24) % 2)


@pytest.mark.parametrize("variant", VARIANTS)
def test_file_variant_gives_reference_dataset(write_file, variant):
    dataset = read_dataset(write_file(VARIANTS[variant]))
    assert_equals_reference(dataset)
    if "no header" not in variant:
        assert [column.name for column in dataset.schema.columns] == NAMES


def test_container_gives_reference_dataset(write_file, tmp_path):
    frame = pl.DataFrame(ROWS, NAMES, orient="row")
    frame.write_parquet(tmp_path / "table [1].parquet")
    containers = [
        frame,
        frame.lazy(),
        frame.to_dict(as_series=False),
        frame.to_dicts(),
        pd.DataFrame(ROWS, columns=NAMES),
        pd.DataFrame(ROWS, columns=NAMES).convert_dtypes().astype({"region": "category"}),
        ROWS,
        tmp_path / "table [1].parquet",
        write_file(gzip.compress(CLEAN.encode()), "table.csv.gz"),
        write_file(zstd.compress(CLEAN.encode()), "table.csv.zst"),
        write_file(frame.write_ipc(None).getvalue(), "table.arrow"),
        write_file(frame.write_ipc_stream(None).getvalue(), "table.arrows"),
        frame.to_numpy(structured=True),
        list(pd.DataFrame(ROWS, columns=NAMES).itertuples(index=False)),
    ]
    for container in containers:
        assert_equals_reference(read_dataset(container))


def test_non_utf8_file_requires_encoding(write_file):
    path = write_file(CLEAN, encoding="utf-16")
    with pytest.raises(InputError, match="`encoding`"):
        read_dataset(path)
    assert_equals_reference(read_dataset(path, dialect=Dialect(encoding="utf-16")))


def test_result_is_independent_of_batch_size(write_file, monkeypatch):
    rows = [[i / 8, "" if i < 900 else i % 7, f"line\nbreak {i % 3}", i % 2] for i in range(1600)]
    path = write_file(
        format_table(cell=lambda v: f'"{v}"' if "\n" in str(v) else str(v), rows=rows)
    )
    inputs = path, pl.read_csv(path, infer_schema_length=None)
    datasets = list(map(read_dataset, inputs))
    monkeypatch.setattr(delimited, "BLOCK_LENGTH", 3000)
    monkeypatch.setattr(delimited, "MIN_BLOCK_ROWS", 1)
    monkeypatch.setattr(sources, "BATCH_CELLS", 1)
    for source, expected in zip(inputs, datasets, strict=True):
        actual = read_dataset(source)
        assert actual.schema.columns == expected.schema.columns
        np.testing.assert_array_equal(actual.values, datasets[0].values)
    assert np.isnan(actual.values[:, 1]).sum() == 900


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1e3", " 2.5 ", "+3.", "\u22124", "\uff15"], [1000, 2.5, 3, -4, 5]),
        (["$1,200.50", "(3.5)", "45%", "-$2", "1'000", "7-"], [1200.5, -3.5, 0.45, -2, 1000, -7]),
        (["16 884,924", "1.725,5", "0,125", "1,5", "7"], [16884.924, 1725.5, 0.125, 1.5, 7]),
        (["1.5", "?", "NA", "#DIV/0!", "-"], [1.5, *[np.nan] * 4]),
    ],
)
def test_number_notations(write_file, cells, values):
    text = "a;label\n" + "".join(f"{cell};{i % 2}\n" for i, cell in enumerate(cells))
    dataset = read_dataset(write_file(text), dtype="float64")
    np.testing.assert_allclose(dataset.values[:, 0], values)


def test_ambiguous_number_requires_decimal(write_file):
    path = write_file("a;label\n1.250;x\n2.500;y\n3.750;x\n")
    with pytest.raises(InputError, match=r"row 2, column 'a': '1\.250'.*`decimal="):
        read_dataset(path)
    assert read_dataset(path, dialect=Dialect(decimal=",")).values[0, 0] == 1250
    assert read_dataset(path, dialect=Dialect(decimal=".")).values[0, 0] == 1.25


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"),
        *("%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%Y-%m-%d %H:%M:%S.%f"),
        *("%Y%m%dT%H%M%S", "%a, %d %b %Y %H:%M:%S GMT", "%d%b%Y", "%A, %B %d, %Y at %I:%M %p"),
    ],
)
def test_date_notations(write_file, form):
    times = pd.date_range("2023-12-30", periods=9, freq="53h")
    times = times if "%M" in form else times.floor("D")
    text = "day;label\n" + "".join(f"{t.strftime(form)};{i % 2}\n" for i, t in enumerate(times))
    dataset = read_dataset(write_file(text), dtype="float64")
    (column,) = dataset.schema.features
    assert column.kind == "date"
    expected = (times - pd.Timestamp(0)) / pd.Timedelta(days=1)
    np.testing.assert_allclose(dataset.values[:, 0] + column.origin, expected, rtol=1e-12)


def test_ambiguous_date_requires_date_order(write_file):
    path = write_file("day,label\n01/02/2024,x\n01/03/2024,y\n")
    with pytest.raises(InputError, match=r"'01/02/2024'.*`date_order="):
        read_dataset(path)
    for order, day_count in ("day-first", 29), ("month-first", 1):
        assert np.ptp(read_dataset(path, dialect=Dialect(date_order=order)).values) == day_count


def test_origin_preserves_float32_precision():
    seconds = 1_700_000_000 + np.arange(40) % 13 + 0.5
    dataset = read_dataset({"seconds": seconds, "label": np.arange(40) % 2})
    origin = dataset.schema.features[0].origin
    np.testing.assert_array_equal(dataset.values[:, 0].astype(float) + origin, seconds)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("color,shape\nred,round\nblue,flat\nred,flat\n", ["color", "shape"]),
        ("red,round\nblue,flat\nred,flat\nblue,round\n", ["column_1", "column_2"]),
        ("0,1,2\n0.5,0.1,1\n0.7,0.3,0\n", ["0", "1", "2"]),
        ("0,1,target\n0.5,0.1,1\n0.7,0.3,0\n", ["0", "1", "target"]),
        (",,x,label\n1,1,0.5,p\n1,2,0.7,q\n2,1,0.2,p\n", ["column_1", "column_2", "x", "label"]),
        ("# a b\n0.5 1\n0.7 0\n", ["a", "b"]),
        ("a,a,b\n0.5,0.1,1\n0.7,0.3,0\n", ["a", "a_2", "b"]),
        ('"a" "b"\n"r1" 0.5 1\n"r2" 0.7 0\n', ["column_1", "a", "b"]),
    ],
)
def test_header_detection(write_file, text, names):
    assert [
        c.name for c in read_dataset(write_file(text), Roles(target=-1)).schema.columns
    ] == names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n ,, \n", "is empty"),
        (HEAD + "\n", "no rows of data"),
        (CLEAN.replace("2.0,", "about 2,"), "row 4, column 'length': 'about 2' is not a number"),
        (BODY.replace("1.5,", "about 2,"), "row 1, column 'column_1': 'about 2' is not a number"),
        (CLEAN.replace("2.0,", "inf,"), "row 4, column 'length': 'inf' is infinite"),
        (CLEAN.replace("2.0,", "1e39,"), "too large for float32"),
        (CLEAN.replace("2.0,", ""), "row 4 has 3 fields"),
        (CLEAN.replace("2.0,", "2,0,"), "row 4 has 5 fields"),
        (CLEAN + '1,2,x,"a\n1,2,x,b\n', "row 26 opens a quote"),
        (CLEAN.replace(",b\n", ",a\n"), "only one class, 'a'"),
        (CLEAN.replace(",b\n", ",\n").replace(",a\n", ",?\n"), "has a label in '"),
        ("a\n1\n2\n", "one column"),
        (CLEAN + "mass,length,region,label\n", "row 26 repeats the header"),
        (b"PK\x03\x04\x00\x00", "workbook"),
        (b"PAR1\x15\x00\x15\x00", "cannot read"),
        ("a," * 50_001 + "b\n" + "1," * 50_001 + "2\n", "more than 50,000 columns"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_invalid_file_error_names_cause(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_dataset(write_file(content))


def test_missing_file_and_empty_directory_are_errors(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: no such file"):
        read_dataset(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="directory"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "loader"), [("wdbc", "load_breast_cancer"), ("wine", "load_wine")]
)
def test_builtin_table_matches_scikit_learn(name, loader):
    from sklearn import datasets

    features, labels = getattr(datasets, loader)(return_X_y=True)
    dataset = read_dataset(name, dtype="float64")
    np.testing.assert_array_equal(dataset.values, features)
    np.testing.assert_array_equal(dataset.labels, 1 - labels if name == "wdbc" else labels)


@pytest.mark.parametrize("unit", ["", " kg"])
def test_decimal_comma_is_detected_in_last_row(write_file, unit):
    cells = [f"{cell}{unit}" for cell in [*range(150), "1,234", "2,5"]]
    frame = pl.DataFrame({"a": cells, "label": np.arange(152) % 2})
    for source in frame, write_file(frame.write_csv(separator="\t")):
        dataset = read_dataset(source, dtype="float64")
        assert dataset.values[-2:, 0].tolist() == [1.234, 2.5]


@pytest.mark.parametrize(
    ("first_row", "row_count"),
    [("Total,465,930", 30), (",465,930", 30), ("north,465,930", 30), ("Total,12,7", 31)],
)
def test_totals_above_the_data_are_left_out(write_file, first_row, row_count):
    rows = [f"{'north' if i % 2 else 'south'},{i},{2 * i}" for i in range(1, 31)]
    dataset = read_dataset(write_file("\n".join(["region,amount,y", first_row, *rows])))
    assert len(dataset) == row_count
    assert ("Left out a row of totals above the data." in dataset.notes) == (row_count == 30)


@pytest.mark.parametrize(
    "above", [["Total,465,930"], [",465,930"], ["Sum,465,930", "Mean,15.5,31"]]
)
@pytest.mark.parametrize(
    "below", [["Total,465,930"], [",465,930"], ["Sum,465,930", "Mean,15.5,31"]]
)
def test_totals_above_and_below_the_data_are_left_out(write_file, above, below):
    rows = [f"{'north' if i % 2 else 'south'},{i},{2 * i}" for i in range(1, 31)]
    dataset = read_dataset(write_file("\n".join(["region,amount,y", *above, *rows, *below])))
    assert dataset.labels.ravel().tolist() == list(range(2, 62, 2))


@pytest.mark.parametrize("label", ["{} Total", "Subtotal", "Total {}"])
@pytest.mark.parametrize("is_above", [False, True])
def test_subtotals_are_left_out(write_file, monkeypatch, label, is_above):
    monkeypatch.setattr("mlp_accel.tabular.io.delimited.BLOCK_LENGTH", 800)
    monkeypatch.setattr("mlp_accel.tabular.io.delimited.MIN_BLOCK_ROWS", 1)
    amounts, lines = np.random.RandomState(0).randint(1, 999, (12, 9)), []
    for region, values in zip("abcdefghijkl", amounts, strict=True):
        rows = [f"{region},{value % 2},{value}" for value in values]
        rows.insert(0 if is_above else 9, f"{label.format(region)},,{values.sum()}")
        lines += rows
    text = "\n".join(["region,odd,y", *lines, f"Grand Total,,{amounts.sum()}"])
    dataset = read_dataset(write_file(text))
    assert dataset.labels.ravel().tolist() == amounts.ravel().tolist()
    assert dataset.notes == ["Left out 13 rows of subtotals and totals."]


def test_firm_named_total_is_data_among_subtotals(write_file):
    amounts, lines = np.random.RandomState(0).randint(1, 999, (4, 9)), ["firm,odd,y"]
    for firm, values in zip(["Acme", "Total Wine", "Sum Total", "Zeta"], amounts, strict=True):
        lines += [*(f"{firm},{x % 2},{x}" for x in values), f"{firm} Total,,{values.sum()}"]
    dataset = read_dataset(write_file("\n".join(lines)))
    assert dataset.labels.ravel().tolist() == amounts.ravel().tolist()


def test_category_named_total_is_data():
    random = np.random.RandomState(0)
    damage = random.choice(["total loss", "dent", "scratch", "glass"], 300)
    assert len(read_dataset({"damage": damage, "y": random.randint(100, 999, 300)})) == 300


@pytest.mark.parametrize("label", ["Total", None])
def test_totals_around_several_batches_are_left_out(monkeypatch, label):
    monkeypatch.setattr("mlp_accel.tabular.io.sources.BATCH_CELLS", 1)
    amounts = np.random.RandomState(0).rand(1200)
    cells = np.r_[amounts.sum(), amounts, amounts.sum()]
    columns = {"region": [label, *["north", "south"] * 600, label], "x": cells * 2, "y": cells}
    assert read_dataset(columns, Roles("y")).labels.ravel().tolist() == amounts.tolist()


@pytest.mark.parametrize("page_rows", [2, 5, 8])
def test_frequent_header_in_text_table_is_not_a_class(write_file, page_rows):
    random, lines = np.random.RandomState(0), []
    for index in range(80):
        lines += ["color,size,label"] * (index % page_rows == 0)
        lines.append(
            ",".join(map(random.choice, (["red", "blue"], ["big", "small"], ["on", "off"])))
        )
    dataset = read_dataset(write_file("\n".join(lines)))
    assert (len(dataset), dataset.schema.target.classes) == (80, ("off", "on"))
    assert len(read_dataset(write_file("cat,meow\ndog,bark\ncow,moo\n" * 20))) == 60
