import csv
import io
import json
import re
import subprocess
import sys
from collections import Counter
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import mlp_accel
from mlp_accel.parallel import dask
from tests.parallel.local_cluster import create_local_cluster

QUICK = "--layers 4 --epochs 2 --models 2"


def parse_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def find_table_row(output, label):
    (line,) = (line for line in output.splitlines() if line.startswith(label + "  "))
    return line.removeprefix(label).split()


def test_train_evaluate_predict(run, wdbc):
    summary = json.loads(run("train wdbc.csv --preset wdbc --backend numba -o m.json --json"))
    assert (summary["backend"], summary["iterations"]) == ("numba", 15_000)
    assert summary["train_seconds"] > 0
    assert summary["validation"]["accuracy"] >= 0.95
    assert summary["columns"]["id"] == "identifier"

    predictions = parse_rows(run("predict m.json wdbc.csv"))
    assert list(predictions[0]) == ["prediction", "probability_B", "probability_M"]
    pairs = zip(predictions, wdbc, strict=True)
    is_correct = [row["prediction"] == line.split(",")[1] for row, line in pairs]
    report = json.loads(run("evaluate m.json wdbc.csv --json"))
    assert report["accuracy"] == np.mean(is_correct) > 0.96
    assert "Confusion matrix" in run("evaluate m.json wdbc.csv")

    benign = [index for index, line in enumerate(wdbc) if ",B," in line]
    unlabelled = "".join(wdbc[index].replace(",B,", ",") for index in benign)
    actual = parse_rows(run("predict m.json - --backend numba", input=unlabelled))
    expected = parse_rows(run("predict m.json wdbc.csv --backend numba"))
    assert actual == [expected[index] for index in benign]


def test_original_trainer_flags(run, wdbc):
    output = run(
        "train --train_data_path wdbc.csv --output_param_path m/param.json --backend numba"
    )
    assert "30-50-50-2" in output
    assert "µs an iteration" in output
    loss, accuracy = run("predict --test_data_path wdbc.csv --param_path m/param.json").splitlines()
    assert float(loss.removeprefix("Loss:")) < 0.12
    assert float(accuracy.removeprefix("Accuracy:")) > 0.96


def test_flags_reach_the_network(run):
    run(
        "train --layers 24 24 5 wine --activation tanh relu logistic --loss log_loss --models 2 "
        "--optimizer sgd --momentum 0.9 --nesterov --iterations 7 --dtype float64 --validation 20"
    )
    model = mlp_accel.load("model.safetensors")
    assert model.spec.widths[1:] == (24, 24, 5, 3)
    assert [block.activation for block in model.spec.blocks[:3]] == ["tanh", "relu", "sigmoid"]
    assert (model.spec.loss.name, model.spec.dtype) == ("sigmoid", "float64")
    assert [history.iteration[-1] for history in model.histories] == [7, 7]
    assert model.summary["validation"]["rows"] == 20


@pytest.mark.parametrize("command", ["train", "sweep --folds 2"])
def test_network_and_loss_flags_are_applied(run, orders, command):
    run(
        f"{command} --quantiles 0.1 0.9 orders.csv --target cost --loss quantile --layers 8 8 "
        "--epochs 2 --models 1 --activation gelu --normalization rms --residual --warmup 0.1 "
        "--clip-norm 2 --precision bfloat16 --optimizer adamw"
    )
    model = mlp_accel.load("model.safetensors")
    expected = {"normalization": "rms", "residual": True, "warmup": 0.1, "clip_norm": 2}
    assert expected.items() <= model.summary["options"].items()
    assert (model.spec.precision.matmul_dtype, model.spec.loss.constants) == (
        "bfloat16",
        (0.1, 0.9),
    )


def test_existing_model_is_replaced_only_by_name_and_on_success(run):
    Path("model.safetensors").write_text("original")
    assert "Saved model-2.safetensors" in run(f"train wine {QUICK}")
    diverging = "train wine --target alcohol --optimizer sgd --learning-rate 1e9 --models 1"
    assert "diverged" in run(f"{diverging} -o model.safetensors", fails=True)
    assert Path("model.safetensors").read_text() == "original"
    run(f"train wine {QUICK} -o model.safetensors")
    assert mlp_accel.load("model.safetensors").classes == [1, 2, 3]
    assert len(list(Path().iterdir())) == 2


def test_report_has_the_baseline_and_warns_of_missed_positives(invoke, orders):
    result = invoke(
        "train orders.csv --target late --ignore cost --layers 4 --epochs 10 --models 5"
    )
    positive_count = (orders["late"] == "yes").sum()
    baseline = find_table_row(result.stdout, "constant prediction")
    assert (baseline[0], baseline[2]) == ("400", f"{1 - positive_count / 400:.4f}")
    assert float(find_table_row(result.stdout, "validation")[-1]) < 0.25
    assert f"of the {positive_count} rows of class 'yes'" in result.stderr
    assert "--threshold" in result.stderr
    assert "--class-weight balanced" in result.stderr

    flags = "--layers 4 --epochs 30 --models 2 --class-weight balanced"
    result = invoke(f"train orders.csv --target late --ignore cost {flags}")
    assert float(find_table_row(result.stdout, "validation")[-1]) > 0.4
    assert not result.stderr


def test_printed_times_add_up(run):
    output = run("train wine --layers 4 --epochs 50 --models 2")
    total, *stages = map(float, re.findall(r"\d+\.\d\d", re.search(r".* in total.*", output)[0]))
    assert sum(stages) == pytest.approx(total)
    pattern = r"([\d,]+) iterations in (\S+) s, (\S+) µs"
    count, seconds, step = (float(x.replace(",", "")) for x in re.search(pattern, output).groups())
    assert count * step / 1e6 == pytest.approx(seconds, abs=0.006)
    assert seconds in stages


def test_column_flag_takes_several_values_after_the_table(run, orders):
    for line in "orders.csv --ignore cost 3 --target late", "--ignore cost --ignore 3 orders.csv":
        columns = json.loads(run(f"train {line} {QUICK} --json"))["columns"]
        assert [name for name in columns if columns[name] == "ignored"] == ["noise", "cost"]


def test_report_explains_the_validation_and_the_unused_weights(run, orders):
    orders.with_columns(sample_weight=2 + pl.col("noise").abs()).write_csv("weighted.csv")
    line = "train weighted.csv --target cost --layers 4 --epochs 2 --models 2"
    output = run(line)
    assert "networks that did not train on it" in output and "name it in --weight" in output
    output = run(f"{line} --split time --weight sample_weight")
    assert "separate fit on the earlier rows" in output and "name it in --weight" not in output


def test_help_lists_each_flag_once_in_its_section(run):
    sections = dict(re.findall(r"(?m)^(\w.*):\n((?:  .*\n)+)", run("train --help")))
    flags = {
        title: re.findall(r"(?m)^  (?:-., )?(--\S+)", text) for title, text in sections.items()
    }
    assert [names[0] for names in flags.values()] == [
        "--output",
        "--target",
        "--layers",
        "--header",
    ]
    assert max(Counter(chain(*flags.values())).values()) == 1


def test_wide_table_is_summarized_by_type(run, orders):
    numbers = np.random.RandomState(1).normal(size=(400, 70))
    orders.hstack(pl.DataFrame(numbers)).write_csv("wide.csv")
    output = run(f"train wide.csv --target late {QUICK}")
    assert re.search(r"73  number +size, noise, cost, .* and \d+ more", output)
    assert re.search(r"1  left out: identifier +order_id", output)
    assert len(output.splitlines()) < 25


@pytest.mark.parametrize("command", [f"train {QUICK}", f"sweep --folds 2 {QUICK}", "split"])
@pytest.mark.parametrize(
    ("flags", "expected"),
    [("", "at random"), ("--group region", "by group"), ("--split time", "by time")],
)
def test_chosen_split_is_printed(run, orders, command, flags, expected):
    assert f"Split {expected}" in run(f"{command} orders.csv --target cost {flags}")


def test_json_is_alone_on_standard_output(invoke, orders):
    result = invoke(f"train orders.csv --target cost {QUICK} --json")
    assert json.loads(result.stdout)["baseline"].keys() == {"rows", "loss", "rmse"}
    assert "'order_id' (identifier)" in result.stderr
    assert "--numeric" in result.stderr


def test_time_limit_and_scheduler_reach_the_trainer(run, orders, monkeypatch):
    task_counts, run_on_cluster = [], dask.run_tasks_on_cluster

    def count_tasks(client, tasks, on_result):
        task_counts.append(len(tasks))
        run_on_cluster(client, tasks, on_result)

    monkeypatch.setattr(dask, "run_tasks_on_cluster", count_tasks)
    with create_local_cluster(1, processes=False) as cluster:
        flags = f"--time-limit 0.5 --scheduler {cluster.scheduler_address}"
        output = run(f"train orders.csv --target cost {QUICK} {flags}")
    assert re.search(r"selected from \d+ settings", output)  # with `epochs`, only under a limit
    assert task_counts[0] > 1


@pytest.mark.parametrize("name", ["a.arrow", "a.csv.zst", "parts/a.parquet"])
def test_file_formats_give_the_same_predictions(run, orders, name):
    Path("parts").mkdir()
    run(f"split orders.csv --target cost --train {name} --test b.csv")
    run("split orders.csv --target cost --train a.csv --test b.csv")
    data = name.partition("/")[0]
    run(f"train {data} --target cost {QUICK}")
    assert run(f"predict model.safetensors {data}") == run("predict model.safetensors a.csv")


def test_backend_defaults_to_the_environment_variable(run, monkeypatch):
    assert json.loads(run(f"train wine {QUICK} --json"))["backend"] == "numpy"
    monkeypatch.setenv("MLP_ACCEL_BACKEND", "abacus")
    assert "MLP_ACCEL_BACKEND" in run("train wine", fails=True)


@pytest.mark.parametrize(
    ("arguments", "forbidden"),
    [
        ("--help", {"numpy", "polars", "rich"}),
        ("train --help", {"numpy", "polars", "rich"}),
        ("sweep --help", {"numpy", "polars", "rich"}),
        ("train wine --preset wine --iterations 2", {"sklearn", "pandas", "matplotlib", "rich"}),
    ],
)
def test_unused_libraries_are_not_imported(arguments, forbidden):
    command = [sys.executable, "-X", "importtime", "-m", "mlp_accel", *arguments.split()]
    log = subprocess.run(command, capture_output=True, check=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    assert not imported & forbidden


def test_compilation_is_excluded_from_the_training_time(monkeypatch):
    """The clock is replaced with the number of compiled kernels in an empty cache."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", "cache")
    script = """
from itertools import count
from pathlib import Path
from mlp_accel import train
from mlp_accel.tabular import runner

ticks = count(step=1e-6)  # a clock must advance
runner.perf_counter = lambda: next(ticks) + sum(p.is_file() for p in Path("cache").rglob("*"))
model = train("wdbc", preset="wdbc", iterations=10, backend="numba", threads=1)
print(runner.perf_counter() > 1, model.summary["train_seconds"] < 1)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True True\n"
