"""Test error and CPU time of the default recipe beside default CatBoost, on one core.

    python -m benchmarks.table_accuracy [DIRECTORY] [--tables NAME...] [--time-factor 10]

DIRECTORY holds NAME.csv.gz files with a column "target", and a manifest.json that lists the
"name" and "task" of each. Without it, scikit-learn's bundled tables are used.

The error is 1 - ROC AUC for two classes, the log loss for more, and the RMSE for regression. Rows
are assigned to five folds at random. A table of over 3,000 rows is tested on the first fold only.
"""

import argparse
import json
import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets, metrics

import mlp_accel

FOLD_COUNT = 5
MAX_CROSS_VALIDATED_ROWS = 3000


class Table(NamedTuple):
    name: str
    features: pd.DataFrame
    labels: np.ndarray  # class indices, or floats
    task: str

    def select(self, mask: np.ndarray) -> "Table":
        return self._replace(features=self.features[mask], labels=self.labels[mask])

    @property
    def test_masks(self) -> list[np.ndarray]:
        folds = np.random.default_rng(0).permutation(len(self.labels)) % FOLD_COUNT
        tested_count = FOLD_COUNT if len(folds) <= MAX_CROSS_VALIDATED_ROWS else 1
        return [folds == fold for fold in range(tested_count)]


class Result(NamedTuple):
    error: float
    cpu_seconds: float  # over all folds


Method = Callable[[Table, pd.DataFrame], np.ndarray]  # (training rows, test features)


def read_tables(directory: Path, names: list[str] | None) -> Iterator[Table]:
    for entry in json.loads((directory / "manifest.json").read_text()):
        if names is None or entry["name"] in names:
            path = directory / f"{entry['name']}.csv.gz"
            frame = pd.read_csv(path, keep_default_na=False, na_values=[""])
            labels = frame.pop("target").to_numpy()
            if entry["task"] != "regression":
                labels = np.unique(labels, return_inverse=True)[1]
            text_columns = frame.select_dtypes(exclude="number").columns
            frame = frame.astype(dict.fromkeys(text_columns, "string"))
            yield Table(entry["name"], frame, labels, entry["task"])


def load_bundled_tables(names: list[str] | None) -> Iterator[Table]:
    tasks = {"breast_cancer": "classification", "wine": "classification", "diabetes": "regression"}
    for name in names or tasks:
        features, labels = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
        yield Table(name, features, labels.to_numpy(), tasks[name])


def predict_with_model(model: Any, task: str, features: pd.DataFrame) -> np.ndarray:
    return model.predict(features) if task == "regression" else model.predict_proba(features)


def run_mlp_accel(table: Table, features: pd.DataFrame, **settings: Any) -> np.ndarray:
    model = mlp_accel.train(table.features, table.labels, task=table.task, threads=1, **settings)
    return predict_with_model(model, table.task, features)


def run_catboost(table: Table, features: pd.DataFrame) -> np.ndarray:
    from catboost import CatBoostClassifier, CatBoostRegressor

    text_columns = list(features.select_dtypes(exclude="number"))
    training, test = (
        frame.fillna(dict.fromkeys(text_columns, "missing")).astype(
            dict.fromkeys(text_columns, object)
        )
        for frame in (table.features, features)
    )
    model = (CatBoostRegressor if table.task == "regression" else CatBoostClassifier)(
        cat_features=text_columns, thread_count=1, verbose=0, allow_writing_files=False
    )
    return predict_with_model(model.fit(training, table.labels), table.task, test)


def compute_error(table: Table, predictions: np.ndarray) -> float:
    if table.task == "regression":
        return metrics.root_mean_squared_error(table.labels, predictions)
    if predictions.shape[1] == 2:
        return 1 - metrics.roc_auc_score(table.labels, predictions[:, 1])
    return metrics.log_loss(table.labels, predictions, labels=range(predictions.shape[1]))


def measure_method(method: Method, table: Table) -> Result:
    start_seconds = process_time()
    errors = [
        compute_error(table.select(mask), method(table.select(~mask), table.features[mask]))
        for mask in table.test_masks
    ]
    return Result(float(np.mean(errors)), process_time() - start_seconds)


def print_summary(name: str, results: list[Result], references: list[Result]) -> None:
    errors, seconds = np.transpose(results)
    reference_errors, reference_seconds = np.transpose(references)
    ratios = errors / reference_errors
    print(
        f"{name}: {np.exp(np.log(ratios).mean()):.3f} of CatBoost's error (geometric mean), "
        f"lower on {np.count_nonzero(ratios < 1)} of {len(ratios)}, worst {ratios.max():.2f}, "
        f"{seconds.sum() / reference_seconds.sum():.2f} of its CPU time"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", nargs="?", type=Path)
    parser.add_argument("--tables", nargs="+", metavar="NAME")
    parser.add_argument(
        "--time-factor", type=float, help="also search, for this multiple of the default's time"
    )
    arguments = parser.parse_args()
    logging.getLogger("mlp_accel").setLevel(logging.ERROR)
    tables = load_bundled_tables(arguments.tables)
    if arguments.directory:
        tables = read_tables(arguments.directory, arguments.tables)

    results: dict[str, list[Result]] = {}
    for table in tables:
        run_mlp_accel(table, table.features, iterations=1)  # so that compilation is not timed
        row = {"CatBoost": measure_method(run_catboost, table)}
        row["default"] = measure_method(run_mlp_accel, table)
        if arguments.time_factor:
            time_limit = arguments.time_factor * row["default"].cpu_seconds / len(table.test_masks)
            row["search"] = measure_method(partial(run_mlp_accel, time_limit=time_limit), table)
        cells = [f"{name} {error:.5g} ({seconds:.1f} s)" for name, (error, seconds) in row.items()]
        print(f"{table.name:18}", *cells, sep="  ", flush=True)
        for name, result in row.items():
            results.setdefault(name, []).append(result)
    references = results.pop("CatBoost")
    for name, method_results in results.items():
        print_summary(name, method_results, references)


if __name__ == "__main__":
    main()
