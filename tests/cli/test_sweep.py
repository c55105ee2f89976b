import csv
import signal
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import mlp_accel
from mlp_accel.backends.numpy import NumpyBackend
from mlp_accel.cli import cli
from mlp_accel.tabular.portfolio import PORTFOLIO
from mlp_accel.tabular.splits import assign_folds
from mlp_accel.tabular.sweep.cross_validation import CrossValidation

RANDOM = np.random.RandomState(0)
X = RANDOM.normal(size=(150, 3)).round(3)
VALUES = (X[:, 0] * X[:, 1] + X[:, 2] + RANDOM.normal(size=150) / 3).round(3)
LABELS = (VALUES > 0).astype(int)
QUICK = "--folds 3 --layers 8 --models 1 --epochs 10"
GRID = f"{QUICK} --learning-rate 1e-5,0.03 --dropout 0:0.2:2"


def write_table(path, y):
    np.savetxt(path, np.c_[X, y], "%g", ",", header="a,b,c,target", comments="")


@pytest.fixture(autouse=True)
def write_tables(enter_empty_directory):
    write_table("classes.csv", LABELS)
    write_table("values.csv", VALUES)


def run_sweep(arguments, status=0):
    result = CliRunner().invoke(cli, ["sweep", *arguments.split()], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def read_results(path="sweep.csv"):
    with Path(path).open() as stream:
        return [row | {"seconds": None} for row in csv.DictReader(stream)]


def list_progress_logs():
    return list(Path().glob("*.progress"))


def interrupt_sweep(arguments, fit_count):
    start = CrossValidation.start_fit

    def start_or_interrupt(self, fit_index):
        if fit_index == fit_count:
            raise KeyboardInterrupt
        return start(self, fit_index)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CrossValidation, "start_fit", start_or_interrupt)
        return run_sweep(f"{arguments} --threads 1", status=130)


def test_fold_scores_match_train_and_evaluate():
    output = run_sweep(f"classes.csv {GRID}")
    rows = read_results()
    assert [row["rank"] for row in rows] == ["1", "2", "3", "4"]
    assert rows == sorted(rows, key=lambda row: -float(row["accuracy"]))
    rows_by_loss = sorted(rows, key=lambda row: float(row["loss"]))
    assert [row["learning_rate"] for row in rows_by_loss] == ["0.03", "0.03", "1e-05", "1e-05"]
    assert f"{float(rows[0]['accuracy']):.4f}" in output
    folds = assign_folds(LABELS, 3, np.random.RandomState(0))
    for row in rows:
        swept = {name: float(row[name]) for name in ("learning_rate", "dropout")}
        reports = [
            mlp_accel.train(
                X[folds != fold], LABELS[folds != fold], layers=8, models=1, epochs=10, **swept
            ).evaluate(X[folds == fold], LABELS[folds == fold])
            for fold in range(3)
        ]
        for name in ("accuracy", "loss"):
            expected = [each[name] for each in reports]
            assert [float(row[f"{name}_fold{n}"]) for n in (1, 2, 3)] == pytest.approx(expected)
            assert float(row[name]) == pytest.approx(np.mean(expected))
            assert float(row[f"{name}_std"]) == pytest.approx(np.std(expected))
    assert not list_progress_logs()


@pytest.mark.parametrize(
    "flags",
    ["--models 1", "--models 1 --patience 2", "--models 3 --validation 0.3", "--preset wdbc"],
)
def test_best_setting_is_refitted_on_all_rows(flags):
    run_sweep(
        f"classes.csv --layers 8 --epochs 60 --optimizer adam --learning-rate 1e-5,0.1 "
        f"--folds 2 --batch-size 32 {flags}"
    )
    model = mlp_accel.load("model.safetensors")
    assert model.summary["options"]["learning_rate"] == 0.1
    assert model.summary["train"]["rows"] == 150
    assert model.summary["cross_validation"]["accuracy"] == float(read_results()[0]["accuracy"])
    assert model.evaluate("classes.csv")["accuracy"] > 0.75
    if "patience" in flags:
        assert len(model.histories[0]) < 30


def test_results_are_independent_of_thread_count_and_replace_no_file():
    run_sweep(f"values.csv {GRID} --threads 1")
    run_sweep(f"values.csv {GRID} --threads 2")
    assert read_results() == read_results("sweep-2.csv")
    errors = [float(row["rmse"]) for row in read_results()]
    assert errors == sorted(errors)
    assert Path("model-2.safetensors").exists()


def test_boolean_flags_layers_and_ranking_by_loss():
    run_sweep(f"classes.csv {QUICK} --layers 4 4 --keep-best --no-keep-best --rank-by-loss")
    rows = read_results()
    assert {(row["layers"], row["keep_best"]) for row in rows} == {
        (layers, keep) for layers in ("8", "4 4") for keep in ("True", "False")
    }
    assert rows == sorted(rows, key=lambda row: float(row["loss"]))


@pytest.mark.parametrize(("metric", "is_descending"), [("positive_recall", True), ("mae", False)])
def test_ranking_by_metric(metric, is_descending):
    write_table("table.csv", (VALUES > 1).astype(int) if is_descending else VALUES)
    output = run_sweep(f"table.csv {GRID} --metric {metric}")
    scores = [float(row[metric]) for row in read_results()]
    assert scores == sorted(scores, reverse=is_descending) != scores[::-1]
    assert mlp_accel.load("model.safetensors").summary["cross_validation"][metric] == scores[0]
    baseline = float(output.partition(f"constant prediction scores {metric}")[2].split(",")[0])
    assert baseline == pytest.approx(
        0 if is_descending else abs(VALUES - VALUES.mean()).mean(), 0.03
    )


def test_sample_and_class_weights_reach_the_folds():
    rows = np.c_[X, np.where(LABELS, 0.001, 1), LABELS]
    np.savetxt("table.csv", rows, "%g", ",", header="a,b,c,w,target", comments="")
    run_sweep(f"table.csv {QUICK} --weight w --metric positive_recall --results weight.csv")
    (row,) = read_results("weight.csv")
    assert float(row["positive_recall"]) < 0.5 < 0.9 < float(row["accuracy"])
    run_sweep(f"classes.csv {QUICK} --class-weight 0=1,1=1000 --metric positive_recall")
    assert float(read_results()[0]["positive_recall"]) > 0.95


def test_folds_and_settings_share_launches(monkeypatch):
    group_sizes, start_group = [], NumpyBackend.start_group

    def record_group(self, requests):
        group_sizes.append(len(requests))
        return start_group(self, requests)

    monkeypatch.setattr(NumpyBackend, "supports_lockstep", True)
    monkeypatch.setattr(NumpyBackend, "start_group", record_group)
    run_sweep(f"classes.csv {GRID}")
    assert max(group_sizes) == 12

    # Without a length, each fit first screens the portfolio of recipes.
    group_sizes.clear()
    run_sweep("classes.csv --layers 2 --folds 4 --models 2 --batch-size 1000 --threads 1")
    assert group_sizes[0] == 4 * len(PORTFOLIO)


def test_values_may_be_spaced():
    run_sweep(
        "--epochs=1 2 --l2 0, 1 --layers 3 3,4 --optimizer sgd adam classes.csv "
        "--folds 2 --models 1"
    )
    swept = [(row["epochs"], row["l2"], row["layers"], row["optimizer"]) for row in read_results()]
    assert sorted(swept) == list(product("12", ["0.0", "1.0"], ["3 3", "4"], ["adam", "sgd"]))


def test_diverging_setting_scores_nan_with_its_reason():
    output = run_sweep(f"values.csv {QUICK} --optimizer sgd --learning-rate 1000,0.01")
    converged, diverged = read_results()
    assert (converged["learning_rate"], converged["error"], diverged["rmse"]) == ("0.01", "", "nan")
    assert "diverged" in diverged["error"]
    assert diverged["error"] in output


def test_same_command_resumes(monkeypatch):
    run_sweep(f"classes.csv {GRID} --results whole.csv")
    assert "the same command resumes" in interrupt_sweep(f"classes.csv {GRID}", fit_count=5)
    (path,) = list_progress_logs()
    path.write_bytes(path.read_bytes()[:-9])  # a truncated line
    interrupt_sweep(f"classes.csv {GRID}", fit_count=7)
    started, start = [], CrossValidation.start_fit
    monkeypatch.setattr(
        CrossValidation, "start_fit", lambda self, n: started.append(n) or start(self, n)
    )
    assert "Resuming: 7 of 12" in run_sweep(f"classes.csv {GRID}")
    assert sorted(started) == [7, 8, 9, 10, 11]
    assert read_results() == read_results("whole.csv")
    assert not list_progress_logs()


@pytest.mark.parametrize(
    ("flags", "difference"),
    [
        ("--l2 1", "options"),
        ("--fold-seed 1", "options"),
        ("--metric f1", "options"),
        ("--ignore a", "data"),
        ("", "data"),
    ],
)
def test_changed_data_or_options_prevent_resuming(flags, difference):
    interrupt_sweep(f"classes.csv {GRID}", fit_count=5)
    if not flags:
        write_table("classes.csv", np.r_[1 - LABELS[:1], LABELS[1:]])
    output = run_sweep(f"classes.csv {GRID} {flags}")
    assert f"with other {difference}" in output
    assert "Resuming" not in output
    assert len(list_progress_logs()) == 1


def test_sigint_keeps_finished_fits_and_scikit_learn_is_not_imported():
    program = "import sys; sys.modules['sklearn'] = None; from mlp_accel.cli import main; main()"
    arguments = ["sweep", "classes.csv", "--layers", "4", "--epochs", "1,100000000"]
    root = str(Path(mlp_accel.__file__).parent.parent)
    command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {root!r}); {program}"]
    with subprocess.Popen([*command, *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None and not any(
                p.stat().st_size for p in list_progress_logs()
            ):
                time.sleep(0.02)
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert process.returncode == 130, errors
    assert "Traceback" not in errors
    assert "accuracy" in list_progress_logs()[0].read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv", "absent.csv"),
        ("classes.csv --folds 151", "too few rows"),
        ("classes.csv --layers 24,24", "24 is given twice; separate the layers"),
        ("classes.csv --dropout 0,2", "--dropout must be"),
        ("classes.csv --epochs many", "not an integer"),
        ("classes.csv --loss softmax,mse", "mixes classification and regression"),
        ("classes.csv --loss softmax,sigmoid --rank-by-loss", "cannot be compared"),
        ("classes.csv --metric mae", "--metric mae does not apply"),
        ("classes.csv --metric f1 --rank-by-loss", "not both"),
        ("classes.csv --results classes.csv", "also an input"),
        ("classes.csv --results same --output same", "another output"),
        ("classes.csv --output sweep.csv", "with --results"),
        ("classes.csv --output sweep-2.csv", "with --results"),
        ("classes.csv --output nowhere/model", "directory does not exist"),
        (f"values.csv {QUICK} --loss poisson", "every setting failed"),
    ],
)
def test_invalid_arguments_leave_no_file(arguments, message):
    result = CliRunner().invoke(cli, ["sweep", *arguments.split()], catch_exceptions=False)
    assert result.exit_code in (1, 2)
    assert message in result.output
    assert {path.name for path in Path().iterdir()} == {"classes.csv", "values.csv"}
