"""No input, log or finished model is lost, and no temporary file is left."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import mlp_accel

QUICK = "--target cost --layers 4 --epochs 1 --models 1"
NATIVE_CALL = "hashlib.pbkdf2_hmac('md5', b'', b'', 2**30)"  # only the watchdog can end it


@pytest.fixture(autouse=True)
def save_model(enter_empty_directory, orders):
    mlp_accel.train(orders, target="cost", layers=4, epochs=1, models=1).save("m.json")


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("create_link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    ("line", "name"),
    [
        (f"train orders.csv {QUICK} -o", "link.json"),
        (f"train wine --validation orders.csv {QUICK} -o", "link.json"),
        (f"train orders.csv {QUICK} --plot", "link.png"),
        (f"sweep orders.csv {QUICK} --results", "link.csv"),
        ("predict m.json orders.csv -o", "link.csv"),
        ("split orders.csv --test", "link.csv"),
        ("histogram orders.csv -o", "link.png"),
        ("importance m.json orders.csv --plot", "link.png"),
        ("import m.json --scale-from orders.csv -o", "link.json"),
    ],
)
def test_output_cannot_replace_a_linked_input(run, create_link, line, name):
    create_link(Path(name), "orders.csv")
    before = read_files()
    assert "also an input" in run(f"{line} {name}", fails=True)
    assert read_files() == before


def test_output_cannot_replace_a_part_of_an_input_directory(run, orders):
    Path("parts").mkdir()
    orders.write_parquet("parts/0.parquet")
    assert "also an input" in run("split parts --train parts/0.parquet", fails=True)
    for _ in range(2):
        run(f"train parts {QUICK} -o parts/model.json")


@pytest.mark.parametrize("line", ["train absent.csv -o", "sweep absent.csv -o", "export m.json"])
@pytest.mark.parametrize("name", ["new.tsv.gz", "table.data", "link.json"])
def test_model_is_not_written_over_a_table(run, line, name):
    Path("table.data").write_text("1,2\n3,4\n")
    Path("link.json").symlink_to("orders.csv")
    before = read_files()
    assert name in run(f"{line} {name}", fails=True)
    assert read_files() == before


def test_model_without_a_suffix_can_be_replaced(run):
    for seed in 0, 1:
        run(f"train orders.csv {QUICK} -o model --seed {seed}")
    assert mlp_accel.load("model").summary["options"]["seed"] == 1


def test_redirections_cannot_replace_or_extend_the_input(run_process):
    before = read_files()
    with Path("orders.csv").open() as stream:
        assert "also an input" in run_process("predict m.json - -o orders.csv", stdin=stream).stderr
    with Path("orders.csv").open("a") as stream:
        assert "also an input" in run_process("predict m.json orders.csv", stdout=stream).stderr
    assert read_files() == before


@pytest.mark.parametrize(
    ("line", "header", "row_count"),
    [
        ("predict m.json orders.csv -o /dev/stdout", "prediction", 400),
        ("split orders.csv --test /dev/fd/1", "order_id,size,noise,region,cost,late", 80),
    ],
)
def test_standard_output_by_name_appends_only_the_table(run_process, line, header, row_count):
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as stream:
        assert run_process(line, stdout=stream).returncode == 0
    lines = Path("log").read_text().splitlines()
    assert (lines[:2], len(lines)) == (["earlier", header], 2 + row_count)


@pytest.mark.parametrize("line", ["predict m.json orders.csv", "describe orders.csv --json"])
def test_short_write_is_an_error(run_process, monkeypatch, line):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    with Path("out").open("w") as stream:
        result = run_process(
            line,
            stdout=stream,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99)),
        )
    assert result.returncode == 1
    (error,) = result.stderr.splitlines()
    assert "cannot write standard output" in error


@pytest.mark.parametrize("command", ["train", "sweep --folds 2"])
def test_closed_pipe_does_not_lose_the_model(run_process, command):
    reader, writer = os.pipe()
    os.close(reader)
    result = run_process(f"{command} orders.csv {QUICK}", stdout=writer, stderr=writer)
    os.close(writer)
    assert result.returncode == 0
    assert mlp_accel.load("model.safetensors").summary["task"] == "regression"


@pytest.mark.parametrize(
    ("number", "call"),
    [
        (signal.SIGINT, NATIVE_CALL),
        (signal.SIGTERM, NATIVE_CALL),
        (signal.SIGTERM, "time.sleep(100)"),
        (signal.SIGHUP, "time.sleep(100)"),
    ],
)
def test_signal_leaves_no_temporary_file(call, number):
    script = f"""
import hashlib, os, signal, time, mlp_accel.cli
signal.signal({int(number)}, signal.SIG_DFL)
os.fsync = lambda _: (print("saving", flush=True), {call})
mlp_accel.cli.main()
"""
    before = read_files()
    command = [sys.executable, "-c", script, "train", "orders.csv", *QUICK.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True) as process:
        try:
            assert "saving\n" in process.stdout
            assert len(read_files()) == len(before) + 2  # the reserved name and the partial file
            time.sleep(0.1)
            process.send_signal(number)
            assert process.wait(30) == 128 + number
        finally:
            process.kill()
        assert "Traceback" not in process.stderr.read()
    assert read_files() == before
