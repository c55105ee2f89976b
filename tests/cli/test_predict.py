import io
import json
import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import mlp_accel

QUICK = {"layers": 8, "epochs": 20, "models": 2}


def train_model(data="orders.csv", **settings):
    model = mlp_accel.train(data, **QUICK | settings)
    model.save("m.json")
    return model


def read_output(text, **options):
    return pl.read_csv(io.StringIO(text), **options)


@pytest.mark.parametrize(
    "line",
    [
        "m.json orders.csv --keep order_id size",
        "--keep order_id size m.json orders.csv",
        "m.json --keep order_id --keep=size orders.csv",
        "m.json orders.csv --keep 1 -5 --backend numpy",
    ],
)
def test_kept_columns_are_copied_verbatim(run, orders, line):
    model = train_model(target="cost")
    output = read_output(run(f"predict {line}"), infer_schema=False)
    assert output.columns == ["order_id", "size", "prediction"]
    assert output[:, :2].equals(pl.read_csv("orders.csv", infer_schema=False)[:, :2])
    np.testing.assert_allclose(output["prediction"].cast(float), model.predict(orders), rtol=1e-6)


def test_kept_text_is_changed_only_if_it_is_a_formula(invoke, orders):
    train_model(target="cost")
    cells = ["=1+1", "@SUM(A1)", "-2+cmd|x", "+44 (20) 7946", "@name", "-a", None]
    orders[:7].with_columns(prediction=pl.Series(cells)).write_parquet("new.parquet")
    result = invoke("predict m.json new.parquet --keep prediction")
    output = read_output(result.stdout)
    assert output.columns == ["input_prediction", "prediction"]
    assert output["input_prediction"].to_list() == ["'=1+1", "'@SUM(A1)", "'-2+cmd|x", *cells[3:]]
    assert "apostrophe" in result.stderr


def test_invalid_kept_columns_are_errors(run, orders):
    train_model(target="cost")
    assert "did you mean 'order_id'" in run("predict m.json orders.csv --keep order", fails=True)
    orders.with_columns(tags=[1, 2]).write_parquet("new.parquet")
    assert "of --keep" in run("predict m.json new.parquet --keep tags -o out.csv", fails=True)
    assert not Path("out.csv").exists()


def test_predict_frame_keeps_the_types_of_classes_and_columns(orders):
    table = orders.with_columns(pl.col("late") == "yes", pl.col("order_id").cast(int))
    model = train_model(table, target="late")
    frame = model.predict_frame(table, keep="order_id", threshold=0.1)
    assert frame.columns == ["order_id", "prediction", "probability_False", "probability_True"]
    assert frame["order_id"].equals(table["order_id"], check_dtypes=True)
    assert frame["prediction"].equals(frame["probability_True"] > 0.1, check_dtypes=True)
    assert model.predict_frame(table).shape == (400, 3)


@pytest.mark.parametrize(
    ("target", "suffixes"), [("cost", [""]), (("cost", "noise"), ["_cost", "_noise"])]
)
def test_interval_columns(run, orders, target, suffixes):
    model = train_model(target=target)
    output = read_output(run("predict m.json orders.csv --interval 0.8"))
    expected = model.predict_interval(orders, 0.8).reshape(400, -1, 2)
    for index, suffix in enumerate(suffixes):
        np.testing.assert_allclose(
            output[f"lower{suffix}", f"upper{suffix}"], expected[:, index], 1e-6
        )
    assert "--interval must be" in run("predict m.json absent.csv --interval 90", fails=True)


def test_quantile_and_gaussian_columns(run, orders):
    model = train_model(target="cost", loss="quantile", quantiles=(0.1, 0.9))
    output = read_output(run("predict m.json orders.csv"))
    assert output.columns == ["prediction_cost_q0.1", "prediction_cost_q0.9"]
    np.testing.assert_allclose(output, model.predict(orders), rtol=1e-6)
    model = train_model(target="cost", loss="gaussian")
    output = read_output(run("predict m.json orders.csv"))
    assert output.columns == ["prediction", "std"]
    np.testing.assert_allclose(output["std"], model.predict_std(orders), rtol=1e-6)


def test_threshold_adds_indicator_columns(run):
    run("train wine --preset wine -o m.json")
    first = read_output(run("predict m.json wine --threshold 0.5")).row(0, named=True)
    assert [first[name] for name in ("prediction", "is_1", "is_2", "is_3")] == [1, 1, 0, 0]


@pytest.mark.parametrize("command", ["predict", "evaluate", "importance"])
def test_unusable_column_needs_a_flag_and_changed_unit_warns(invoke, orders, command):
    train_model(target="cost")
    orders.with_columns(region=pl.lit("east")).write_csv("new.csv")
    assert "--allow-unusable-columns" in invoke(f"{command} m.json new.csv", fails=True).stderr
    assert "'region'" in invoke(f"{command} m.json new.csv --allow-unusable-columns").stderr
    orders.with_columns(pl.col("size") + 1000).write_csv("new.csv")
    (warning,) = invoke(f"{command} m.json new.csv").stderr.splitlines()
    assert warning.startswith("Warning: ")
    assert "'size'" in warning


def test_memory_does_not_grow_with_rows_times_classes(run):
    values = np.random.RandomState(0).normal(size=20_000).round(3)
    train_model({"x": values[:1000], "y": [f"c{i % 500}" for i in range(1000)]}, epochs=1, models=1)
    pl.DataFrame({"x": values}).write_csv("new.csv")
    tracemalloc.start()
    try:
        run("predict m.json new.csv -o /dev/null")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 20_000 * 500 * 4  # the probabilities alone; their text is three times that


def test_evaluate_leads_with_the_positive_class_and_its_threshold_reproduces(run, orders):
    train_model(target="late", ignore="cost")
    report = json.loads(run("evaluate m.json orders.csv --costs 1 8 --json"))
    threshold = report["best_threshold"]
    lines = run("evaluate m.json orders.csv --costs 1 8").splitlines()
    assert lines[0].startswith("Positive class: 'yes'")
    assert [line.split()[0] for line in lines[1:3]] == ["precision", "recall"]
    assert any(f"--threshold {threshold}:" in line for line in lines)

    predicted = read_output(run(f"predict m.json orders.csv --threshold {threshold}"))["prediction"]
    costs = (predicted != orders["late"]).to_numpy() * np.where(orders["late"] == "yes", 8, 1)
    assert report["cost"] > report["best_cost"] == pytest.approx(costs.mean())
    again = json.loads(run(f"evaluate m.json orders.csv --threshold {threshold} --json"))
    assert again["positive_recall"] == report["best_recall"] > report["positive_recall"]


def test_importance_prints_and_plots_the_ranking(run, orders):
    model = train_model(target="cost", ignore="late")
    output = run("importance m.json orders.csv --plot importance.svg --max-rows 300")
    assert "300 rows, sampled from 400" in output
    assert [line.split()[0] for line in output.splitlines()[4:7]] == ["size", "region", "noise"]
    assert "Increase in RMSE" in Path("importance.svg").read_text()
    report = json.loads(run("importance m.json orders.csv --metric r2 --repeats 2 --json"))
    assert report == model.permutation_importance("orders.csv", metric="r2", repeats=2)
    assert "--repeats must be" in run("importance m.json orders.csv --repeats 0", fails=True)
