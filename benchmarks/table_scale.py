"""Time and peak memory of reading, training and predicting, as a table grows.

python -m benchmarks.table_scale [--rows 100000 1000000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

COLUMN_COUNT = 50
CHUNK_ROWS = 20_000
READ_PROGRAM = (
    "import sys; from mlp_accel.tabular.io.dataset_reader import read_dataset; "
    "read_dataset(sys.argv[1])"
)


def write_table(path, row_count, categories=0):
    """With `categories`, the last feature is text with that many values."""
    random = np.random.RandomState(0)
    with path.open("wb") as stream:
        for start in range(0, row_count, CHUNK_ROWS):
            x = random.normal(size=(min(CHUNK_ROWS, row_count - start), COLUMN_COUNT)).round(4)
            columns = {f"x{index}": column for index, column in enumerate(x.T)}
            if categories:
                codes = pl.Series(random.randint(categories, size=len(x)))
                columns[f"x{COLUMN_COUNT - 1}"] = "c" + codes.cast(pl.String)
            columns["label"] = np.where(x[:, 0] * x[:, 1] + np.sin(3 * x[:, 2]) > 0, "yes", "no")
            pl.DataFrame(columns).write_csv(stream, include_header=start == 0)


def measure_process(*arguments):
    """The seconds and peak resident megabytes of a whole Python process, on Linux."""
    start_time = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - start_time, usage.ru_maxrss * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--categories", type=int, default=0, help="values in one text column")
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as directory:
        table, model = Path(directory, "table.csv"), Path(directory, "model.safetensors")
        jobs = {
            "read": ("-c", READ_PROGRAM, table),
            "train": ("-m", "mlp_accel", "train", table, "--output", model, *flags),
            "predict": ("-m", "mlp_accel", "predict", model, table),
        }
        for row_count in arguments.rows:
            write_table(table, row_count, arguments.categories)
            print(f"{row_count:,} rows: {row_count * COLUMN_COUNT * 4 / 1e6:.0f} MB as float32")
            for name, job in jobs.items():
                seconds, megabytes = measure_process(*job)
                print(f"  {name:8}{seconds:7.1f} s{megabytes:7.0f} MB", flush=True)


if __name__ == "__main__":
    main()
