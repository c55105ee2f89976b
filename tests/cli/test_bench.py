import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from mlp_accel.bench import measure
from mlp_accel.bench.inputs import WorkloadInputs
from mlp_accel.bench.workloads import WORKLOADS, Workload
from mlp_accel.core.optimizer import Optimizer
from mlp_accel.errors import MlpAccelError

SMALL_WORKLOAD = Workload((6, 9, 3), batch_size=8, batch_count=5, iterations=20)


def run_bench(arguments):
    # In a separate process, because the command sets the CPU affinity.
    command = [sys.executable, "-m", "mlp_accel", "bench", *arguments.split()]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_custom_shape_writes_json_and_chart(tmp_path):
    result = run_bench("5-7-3 --iterations 40 --batch-size 8 --output out.json --chart out.svg")
    assert result.returncode == 0, result.stderr
    (workload,) = json.loads((tmp_path / "out.json").read_text())["workloads"]
    numpy, numba, cupy = workload["results"]
    assert numba["speedup_over_numpy"] == pytest.approx(
        numpy["us_per_iteration"] / numba["us_per_iteration"]
    )
    assert numba["gflops"] * 1e9 == pytest.approx(numba["samples_per_second"] * (4 * 35 + 6 * 21))
    assert ("cupy skipped" in result.stdout) == ("skipped" in cupy)
    chart = (tmp_path / "out.svg").read_text()
    assert "5-7-3, batch 8" in chart
    assert f"{numba['iterations_per_second']:,.0f}" in chart


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mnits", "unknown workload"),
        ("5-0-3", "got 0"),
        ("9-900000-900000-2", "memory"),
        ("--chart chart.txt", ".png"),
        ("--dtype float64 --precision bfloat16", "float32"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    result = run_bench(arguments)
    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("name", ["sklearn", "estimator"])
@pytest.mark.parametrize("workload_name", ["wdbc", "default"])
def test_estimators_take_the_same_steps_as_numpy(name, workload_name):
    assert measure.prepare_case(name, WORKLOADS[workload_name]).relative_error < 0.002


@pytest.mark.parametrize("name", ["jax", "jax-graph-unrolled", "torch", "torch-graph"])
@pytest.mark.parametrize("model_count", [1, 3])
def test_peers_take_the_same_steps_as_numpy(name, model_count):
    pytest.importorskip(name.partition("-")[0])
    case = measure.prepare_case(name, replace(SMALL_WORKLOAD, model_count=model_count), threads=1)
    assert case.relative_error < 0.002
    first, second = case.train(), case.train()
    np.testing.assert_array_equal(first, second)
    assert len(np.unique(first, axis=0)) == model_count


@pytest.mark.parametrize(
    "changes",
    [
        {"activation": "gelu", "normalization": "layer", "residual": True},
        {"activation": "mish", "normalization": "rms", "embedding": "periodic", "loss": "huber"},
        {"normalization": "batch", "embedding": "category", "optimizer": Optimizer("sgd")},
    ],
    ids=["residual", "periodic", "category"],
)
def test_jax_layers_take_the_same_steps_as_numpy(changes):
    pytest.importorskip("jax")
    workload = replace(SMALL_WORKLOAD, widths=(6, 9, 9, 3), **changes)
    assert measure.prepare_case("jax", workload).relative_error < 0.002


@pytest.mark.parametrize("name", ["numba", "estimator"])
@pytest.mark.parametrize(("progress", "message"), [(0, r"100\.0%"), (0.9, r"10\.0%")])
def test_untrained_or_undertrained_model_is_not_timed(monkeypatch, name, progress, message):
    prepare_training = measure.prepare_training

    def prepare_partial_training(implementation, inputs):
        change = prepare_training("numpy", inputs)() - inputs.parameters
        return lambda: inputs.parameters + change * (1 if implementation == "numpy" else progress)

    monkeypatch.setattr(measure, "prepare_training", prepare_partial_training)
    with pytest.raises(MlpAccelError, match=f"{name} differs from numpy by {message}"):
        measure.measure_workload(WORKLOADS["wdbc"], [name])


def test_each_peer_epoch_contains_every_row_once():
    indices = WorkloadInputs(replace(SMALL_WORKLOAD, model_count=2)).draw_batch_indices()
    epochs = indices.transpose(1, 0, 2).reshape(8, 40)
    assert (np.sort(epochs) == np.arange(40)).all()
    assert (epochs[0] != epochs[4]).any()
