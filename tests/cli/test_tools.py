"""describe, split, backends, import and export."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest

import mlp_accel


def test_help_lists_every_command_module(run):
    modules = Path(mlp_accel.__file__).parent.glob("cli/[!_]*.py")
    names = [line.split()[0] for line in run("--help").partition("Commands:\n")[2].splitlines()]
    assert names == sorted(path.stem.rstrip("_") for path in modules)
    for name in names:
        assert f" {name} [OPTIONS]" in run(f"{name} --help")


def test_describe_agrees_with_pandas(run, wdbc):
    wdbc[3] = wdbc[3].replace(",11.42,", ",?,")
    Path("wdbc.csv").write_text("".join(wdbc))
    described = json.loads(run("describe wdbc.csv --json"))
    names = list(described)
    assert names[2:32:10] == ["radius_mean", "radius_se", "radius_worst"]
    expected = pd.read_csv("wdbc.csv", names=names, na_values="?").describe()
    for name, statistics in expected.to_dict().items():
        assert {key: described[name][key] for key in statistics} == pytest.approx(statistics)
    assert (described["radius_mean"]["missing"], described["diagnosis"]["distinct"]) == (1, 2)
    assert len(run("describe wdbc.csv").splitlines()) == 33


def test_describe_shortens_integers_and_days_and_reports_rows_left_out(invoke):
    Path("sales.csv").write_text("day,units\n2024-01-01,1\n2024-01-02,2\n2024-01-04,7\nTotal,10\n")
    result = invoke("describe sales.csv")
    _, days, units = map(str.split, result.stdout.splitlines())
    assert days[-5:] == ["2024-01-01", "2024-01-01", "2024-01-02", "2024-01-03", "2024-01-04"]
    assert units[-5:] == ["1", "1.5000", "2", "4.5000", "7"]
    assert "a row of totals below the data" in result.stderr


def test_split_is_seeded_and_stratified_and_loses_no_row(run, wdbc):
    def split_rows(line, **options):
        run(f"split {line} --train a.csv --test b.csv", **options)
        return [Path(name).read_text().splitlines(keepends=True) for name in ("a.csv", "b.csv")]

    train, test = split_rows("wdbc.csv")
    assert sorted(train + test) == sorted(wdbc)
    assert len(test) == 114
    assert sum(",M," in line for line in test) in (42, 43)
    assert split_rows("-", input="".join(wdbc)) == [train, test] != split_rows("wdbc.csv --seed 1")


def test_split_keeps_the_header_and_existing_files(run):
    run("split wine --test-size 30")
    assert pd.read_csv("wine_test.csv").shape == (30, 14)
    assert "already exists" in run("split wine", fails=True)
    run("split wine --target alcohol --train a.parquet --test b.parquet")
    assert mlp_accel.train("a.parquet", epochs=1).summary["train"]["rows"] == 142


def test_suffix_selects_the_compression(run):
    run("split wine --train a.csv.gz --test b.csv.xz")
    run("train a.csv.gz --layers 4 --epochs 1 --models 1 -o model")
    run("predict model b.csv.xz -o predictions.csv.gz")
    assert pd.read_csv("predictions.csv.gz").shape == (36, 4)
    assert run("predict model wine -o -") == run("predict model wine")
    assert "as CSV" in run("predict model wine -o predictions.parquet", fails=True)


def test_split_rejects_cells_that_csv_cannot_hold(run):
    pl.DataFrame({"tags": [[1]] * 8, "x": range(8), "y": [0, 1] * 4}).write_parquet("t.parquet")
    assert ".parquet" in run("split t.parquet --train a.csv --test b.csv", fails=True)
    assert [path.name for path in Path().iterdir()] == ["t.parquet"]


def test_backends_are_listed_with_their_bfloat16_support(run):
    numpy_line, numba_line = run("backends").splitlines()[:2]
    assert (numpy_line.split()[:2], numba_line.split()[:2]) == (
        ["numpy", "available"],
        ["numba", "available"],
    )
    assert numpy_line.endswith("bfloat16 is not accelerated")
    is_accelerated = json.loads(run("backends --json"))["numba"]["accelerates_bfloat16"]
    assert numba_line.endswith("bfloat16 is accelerated") == is_accelerated


def test_import_and_export(run, wdbc):
    random = np.random.RandomState(0)
    weights = [random.normal(size=shape) for shape in ((30, 5), (5,), (5, 2), (2,))]
    first, second = (
        {"layer": "Affine", "weights": matrix.tolist(), "bias": bias.tolist()}
        for matrix, bias in (weights[:2], weights[2:])
    )
    others = [{"layer": name} for name in ("Sigmoid", "Softmax", "BinaryCrossEntropy")]
    Path("param.json").write_text(json.dumps({"params": [first, others[0], second, *others[1:]]}))
    assert "mlp-accel import param.json --scale-from" in run("predict param.json wdbc.csv", True)
    assert "takes 30 numbers" in run("import param.json --scale-from wine -o m.json", fails=True)
    run("import param.json --scale-from wdbc.csv --output m.safetensors")

    features = np.loadtxt("wdbc.csv", delimiter=",", usecols=range(2, 32))
    scaled = (features - features.min(axis=0)) / np.ptp(features, axis=0)
    odds = np.exp(1 / (1 + np.exp(-scaled @ weights[0] - weights[1])) @ weights[2] + weights[3])
    expected = odds / odds.sum(axis=1, keepdims=True)
    model = mlp_accel.load("m.safetensors")
    assert model.classes == ["M", "B"]
    np.testing.assert_allclose(model.predict_proba("wdbc.csv"), expected)

    run("export m.safetensors m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    (actual,) = session.run(["probabilities"], {"input": features.astype(np.float32)})
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert "no training history" in run("plot m.safetensors", fails=True)
