"""Tabular models on the GPU backend."""

import csv
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import mlp_accel
from mlp_accel.cli import cli

pytest.importorskip("polars")  # GPU images may lack it


def count_models_in_largest_launch(device):
    return max(launch.grid[1] for launch in device.launches if launch.name == "update_tiles")


def test_default_recipe_runs_on_the_fused_step_and_predicts_without_a_gpu(
    emulator, device, tmp_path, monkeypatch
):
    settings = {"layers": 4, "epochs": 2}
    model, reference = (mlp_accel.train("wine", backend=x, **settings) for x in ("cupy", "numpy"))
    assert "gemm" not in {launch.name for launch in device.launches}
    assert count_models_in_largest_launch(device) > 4
    model.save(tmp_path / "wine.safetensors")
    monkeypatch.setitem(sys.modules, "cupy", None)
    actual = mlp_accel.load(tmp_path / "wine.safetensors", backend="numpy").predict_proba("wine")
    np.testing.assert_allclose(actual, reference.predict_proba("wine"), atol=1e-3)


def test_sweep_folds_share_launches(emulator, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    features = np.random.default_rng(0).normal(size=(40, 4))
    np.savetxt("table.csv", np.c_[features, features[:, 0] > 0], "%g", ",")
    losses = []
    for name in ("cupy", "numpy"):
        flags = f"--folds 2 --layers 5 --models 2 --epochs 2 --l2 0,9 --backend {name}"
        result = CliRunner().invoke(cli, f"sweep table.csv {flags} --results {name}.csv")
        assert result.exit_code == 0, result.output
        rows = csv.DictReader(Path(f"{name}.csv").read_text().splitlines())
        losses.append([float(row["loss"]) for row in rows])
    np.testing.assert_allclose(*losses, atol=1e-3)
    assert count_models_in_largest_launch(device) == 8
