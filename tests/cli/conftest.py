import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from mlp_accel.cli import cli
from mlp_accel.tabular.io.builtin import BUILTIN

COMMAND = [sys.executable, "-m", "mlp_accel"]


@pytest.fixture(autouse=True)
def enter_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    monkeypatch.setenv("MLP_ACCEL_BACKEND", "numpy")


@pytest.fixture(scope="session")
def invoke():
    """Runs a command in this process, checks whether it `fails`, and returns click's result."""

    def invoke(line, fails=False, input=None):
        result = CliRunner().invoke(cli, line, input=input, catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return result

    return invoke


@pytest.fixture(scope="session")
def run(invoke):
    """Returns the standard output of a command, or with `fails`, its standard error."""

    def run(line, fails=False, input=None):
        result = invoke(line, fails, input)
        return result.stderr if fails else result.stdout

    return run


@pytest.fixture(scope="session")
def run_process():
    def run_process(line, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.run([*COMMAND, *line.split()], text=True, timeout=120, **options)

    return run_process


@pytest.fixture
def wdbc(tmp_path):
    """wdbc.csv in its published layout: no header, and an identifier first."""
    rows = BUILTIN["wdbc"].read_text().splitlines()[1:]
    lines = [f"{842302 + 7919 * index % 100003},{row}\n" for index, row in enumerate(rows)]
    (tmp_path / "wdbc.csv").write_text("".join(lines))
    return lines


@pytest.fixture
def orders(tmp_path):
    """orders.csv: `cost` depends on `size` and `region`; about 10% of `late` is "yes"."""
    random = np.random.RandomState(0)
    size, noise = random.normal(size=(2, 400)).round(3)
    region = random.choice(["north", "south", "west"], 400)
    frame = pl.DataFrame(
        {
            "order_id": [f"{index:05}" for index in random.permutation(400)],
            "size": size,
            "noise": noise,
            "region": region,
            "cost": (500 + 100 * size + 80 * (region == "west") + random.normal(0, 20, 400)).round(
                2
            ),
            "late": np.where(size + random.normal(0, 2, 400) > 2.8, "yes", "no"),
        }
    )
    frame.write_csv(tmp_path / "orders.csv")
    return frame
