"""Whole processes: each command beside the script that would replace it."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import mlp_accel
from benchmarks.order_table import ROW_COUNTS, create_order_table, fit_pipeline

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "mlp_accel"]
READ = "import pandas as pd; table = pd.read_csv('table.csv'); "
LOAD = "import joblib; model = joblib.load('pipeline.joblib'); "
FIT = "from benchmarks.order_table import fit_pipeline; model = fit_pipeline(table); "
PLOT = "import matplotlib.pyplot as plt; "
# The arguments of each command, and the equivalent script.
COMMANDS = {
    "train": (
        "table.csv --target label --output trained.safetensors",
        READ + FIT + "import joblib; joblib.dump(model, 'trained.joblib')",
    ),
    "predict": (
        "model.safetensors table.csv --output predictions.csv",
        READ + LOAD + "pd.DataFrame(model.predict_proba(table)).to_csv('peer.csv')",
    ),
    "evaluate": ("model.safetensors table.csv", READ + LOAD + "model.score(table, table.label)"),
    "importance": (
        "model.safetensors table.csv --max-rows 2000 --plot importance.png",
        READ + LOAD + PLOT + "from sklearn.inspection import permutation_importance as permute; "
        "rows = table.sample(min(len(table), 2000)); X = rows.drop(columns='label'); "
        "result = permute(model, X, rows.label, scoring='neg_log_loss'); "
        "plt.barh(X.columns, result.importances_mean); plt.savefig('peer.png')",
    ),
    "describe": ("table.csv", READ + "print(table.describe(include='all'))"),
    "histogram": (
        "table.csv --target label --output histogram.png",
        READ + PLOT + "table.hist(); plt.savefig('peer.png')",
    ),
    "plot": (
        "model.safetensors --output history.png",
        LOAD + PLOT + "plt.plot(model[-1].loss_curve_); plt.savefig('peer.png')",
    ),
    "split": (
        "table.csv --target label",
        READ + "from sklearn.model_selection import train_test_split as split; "
        "a, b = split(table, stratify=table.label); a.to_csv('a.csv'); b.to_csv('b.csv')",
    ),
    "export": ("model.safetensors model.onnx", LOAD + "joblib.dump(model, 'copy.joblib')"),
    "sweep": (
        "table.csv --target label --layers 32 --layers 64 --epochs 5 --folds 3",
        READ + LOAD + "from sklearn.model_selection import GridSearchCV; "
        "model[-1].set_params(max_iter=5, early_stopping=False); "
        "GridSearchCV(model, {'mlpclassifier__hidden_layer_sizes': [32, 64]}, cv=3, n_jobs=-1)"
        ".fit(table, table.label)",
    ),
    "backends": ("", "import sklearn; sklearn.show_versions()"),
    "--help": ("", "import click"),
}


def run_process(command, directory=None, **environment):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module", params=ROW_COUNTS)
def input_directory(request, tmp_path_factory):
    table = create_order_table(request.param)
    directory = tmp_path_factory.mktemp(f"{request.param}_rows", numbered=False)
    table.to_csv(directory / "table.csv", index=False)
    mlp_accel.train(table, target="label", epochs=2).save(directory / "model.safetensors")
    joblib.dump(fit_pipeline(table), directory / "pipeline.joblib")
    return directory


@pytest.mark.parametrize("name", COMMANDS)
def test_command(input_directory, tmp_path, compare_calls, name):
    arguments, script = COMMANDS[name]

    def run_in_new_directory(command):
        """Earlier outputs would let `sweep` resume, and make `split` refuse to overwrite."""
        directory = Path(tempfile.mkdtemp(dir=tmp_path))
        for path in input_directory.iterdir():
            (directory / path.name).hardlink_to(path)
        run_process(command, directory)

    ours = partial(run_in_new_directory, [*COMMAND, name, *arguments.split()])
    peer = partial(run_in_new_directory, [sys.executable, "-c", script])
    compare_calls(f"mlp-accel {name}, {input_directory.name}", ours, "script", peer)


@pytest.fixture
def wdbc_path(tmp_path):
    """The table as it is published: no header, then an identifier, M or B, and 30 numbers."""
    table = pd.read_csv(next(Path(mlp_accel.__file__).parent.rglob("wdbc.csv")))
    table.set_axis(range(842_302, 842_302 + len(table))).to_csv(tmp_path / "wdbc.csv", header=False)
    return tmp_path / "wdbc.csv"


def test_import(wdbc_path, tmp_path, compare_calls):
    random, layers = np.random.default_rng(0), []
    for shape, activation in ((30, 50), "Sigmoid"), ((50, 50), "Sigmoid"), ((50, 2), "Softmax"):
        weights, bias = random.normal(size=shape).tolist(), [0.0] * shape[1]
        layers += [{"layer": "Affine", "weights": weights, "bias": bias}, {"layer": activation}]
    (tmp_path / "param.json").write_text(json.dumps({"params": layers}))
    arguments = ["import", "param.json", "--scale-from", wdbc_path, "--output", "model.safetensors"]
    script = (
        "import json, joblib, pandas as pd; from sklearn.preprocessing import MinMaxScaler; "
        "scaler = MinMaxScaler().fit(pd.read_csv('wdbc.csv', header=None).iloc[:, 2:]); "
        "joblib.dump((scaler, json.load(open('param.json'))), 'peer.joblib')"
    )
    ours = partial(run_process, [*COMMAND, *arguments], tmp_path)
    peer = partial(run_process, [sys.executable, "-c", script], tmp_path)
    compare_calls("mlp-accel import, wdbc", ours, "script", peer)


@pytest.mark.parametrize("name", ["mlp-accel", "mlp-accel, first run", "scikit-learn script"])
def test_train_wdbc(benchmark, wdbc_path, tmp_path, name):
    benchmark.group = "the whole wdbc job"
    output_path = tmp_path / "model.safetensors"
    command = [*COMMAND, "train", wdbc_path, "--preset", "wdbc", "--json", "--output", output_path]
    if name == "scikit-learn script":
        command = [sys.executable, ROOT / "benchmarks/wdbc_script.py", wdbc_path, output_path]

    def run_job():
        cache = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=tmp_path)} if "first" in name else {}
        return json.loads(run_process(command, **cache))

    assert run_job()["validation"]["accuracy"] > 0.9
    benchmark.pedantic(run_job, rounds=3)
