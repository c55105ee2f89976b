"""Searches and sweeps on a real Dask cluster: worker processes, on loopback."""

import csv
import os
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from distributed import Client
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mlp_accel
from mlp_accel import MLPClassifier, MLPSearchCV
from mlp_accel.cli import cli
from mlp_accel.parallel import dask as dask_executor
from mlp_accel.parallel.tasks import PendingTask
from tests.parallel.local_cluster import create_local_cluster

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SWEEP = "sweep wine --folds 3 --models 1 --layers 6 --epochs 5 --seed 1:4 --output model --results"


@pytest.fixture(scope="module")
def client():
    with create_local_cluster(2) as workers, Client(workers) as client:
        yield client


def test_tasks_are_sent_to_each_worker_once_and_removed_afterwards(client, tmp_path):
    class ArrivalLogger:
        def __setstate__(self, state):
            self.__dict__ = state
            with self.log.open("a") as stream:
                print(os.getpid(), file=stream)

        def start_task(self, index):
            return PendingTask([], lambda _: index**2)

    payload, results = ArrivalLogger(), {}
    payload.log = tmp_path / "arrivals"
    dask_executor.run_tasks_on_cluster(
        client, [partial(payload.start_task, index) for index in range(100)], results.__setitem__
    )
    assert results == {index: index**2 for index in range(100)}
    arrivals = [pid for pid in map(int, payload.log.read_text().split()) if pid != os.getpid()]
    assert sorted(arrivals) == sorted(client.run(os.getpid).values())
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert "mlp-accel" not in str(plugins)


def test_payload_larger_than_one_message_is_split_into_parts(client, monkeypatch):
    monkeypatch.setattr(dask_executor, "MAX_PART_BYTES", 2**16)
    part_sizes, register_plugin = [], client.register_plugin

    def record_size(plugin, name):
        part_sizes.append(len(plugin.content))
        register_plugin(plugin, name=name)

    monkeypatch.setattr(client, "register_plugin", record_size)
    values, results = np.random.RandomState(0).rand(4, 10_000), {}
    tasks = [partial(PendingTask, [], lambda _, row=row: values[row].sum()) for row in range(4)]
    dask_executor.run_tasks_on_cluster(client, tasks, results.__setitem__)
    assert results == dict(enumerate(values.sum(axis=1)))
    assert max(part_sizes) == 2**16 < values.nbytes < sum(part_sizes) < 2 * values.nbytes


def test_sweep_on_a_scheduler_matches_the_local_results(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables = []
    for flags in ("local.csv", f"remote.csv --scheduler {client.scheduler.address}"):
        result = CliRunner().invoke(cli, f"{SWEEP} {flags}", catch_exceptions=False)
        assert result.exit_code == 0, result.output
        with Path(flags.split()[0]).open() as stream:
            tables.append([row | {"seconds": None} for row in csv.DictReader(stream)])
    assert len(tables[0]) == 4
    assert tables[0] == tables[1]


def test_nested_searches_do_not_deadlock_the_workers(client):
    X, y = load_wine(return_X_y=True)
    estimator = MLPClassifier(6, max_iter=3, random_state=0)
    search = MLPSearchCV(estimator, {"alpha": [0, 1]}, cv=2, scoring="neg_log_loss")
    local = cross_val_score(search, X, y, cv=3)
    with joblib.parallel_config(backend="dask"):
        np.testing.assert_array_equal(cross_val_score(search, X, y, cv=3, n_jobs=-1), local)


def test_search_results_are_unchanged_when_a_worker_is_killed(client, tmp_path):
    X, y = load_wine(return_X_y=True)
    parent, log, killed_pid_path = os.getpid(), tmp_path / "scored", tmp_path / "killed_pid_path"

    def score_or_kill_worker(model, X, y):
        if os.getpid() != parent:
            with log.open("a") as stream:
                print(os.getpid(), file=stream)
            if len(log.read_text().split()) > 12 and not killed_pid_path.exists():
                killed_pid_path.write_text(str(os.getpid()))
                psutil.Process().kill()
        return float(np.log(model.predict_proba(X)[np.arange(len(y)), y]).mean())

    pipeline = make_pipeline(StandardScaler(), MLPClassifier(6, max_iter=9))
    search = MLPSearchCV(
        pipeline, {"mlpclassifier__random_state": range(8)}, scoring=score_or_kill_worker
    )
    local = search.fit(X, y).cv_results_
    with joblib.parallel_config(backend="dask"):
        remote = search.fit(X, y).cv_results_
    assert int(killed_pid_path.read_text()) not in client.run(os.getpid).values()
    assert len(log.read_text().split()) > 40
    for name in (name for name in local if name.endswith("test_score")):
        np.testing.assert_array_equal(remote[name], local[name])


def test_unreachable_scheduler_is_reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dask_executor, "CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # bound but not listening: connections are refused
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        result = CliRunner().invoke(cli, f"{SWEEP} all.csv --scheduler {address}")
    assert result.exit_code == 1
    assert f"no Dask scheduler answers at {address}" in result.output


def test_lost_scheduler_is_reported_and_finished_fits_are_kept(tmp_path):
    program = (
        "from mlp_accel.cli import main; from mlp_accel.parallel import dask as dask_executor; "
        "dask_executor.CONNECT_SECONDS = 3; main()"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(mlp_accel.__file__).parent.parent)}
    flags = f"{SWEEP} all.csv --seed 5:1000".split()
    with create_local_cluster(1) as workers:
        command = [sys.executable, "-c", program, *flags, "--scheduler", workers.scheduler_address]
        process = subprocess.Popen(
            command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True
        )
        while process.poll() is None and not any(
            path.stat().st_size for path in tmp_path.glob("*.progress")
        ):
            time.sleep(0.02)
    try:
        errors = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert process.returncode == 1
    assert "disconnected" in errors
    assert "Traceback" not in errors
    assert "accuracy" in next(tmp_path.glob("*.progress")).read_text()


def test_missing_dask_extra_is_reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = CliRunner().invoke(cli, f"{SWEEP} all.csv --scheduler unused")
    assert result.exit_code == 1
    assert "`dask` extra" in result.output
