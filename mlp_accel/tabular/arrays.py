"""The default recipe on numeric arrays, for machines without polars."""

from typing import Any

import numpy as np

from mlp_accel.errors import InputError
from mlp_accel.utils.checks import check_choice

from .io.dataset import Dataset
from .io.options import TASKS
from .io.schema import Column, Schema, Target
from .options import Options
from .problem import TrainingContext
from .trainer import FittedEnsemble, TabularTrainer


def fit_arrays(
    features: np.ndarray,
    labels: np.ndarray,
    task: str,
    backend: str | None = None,
    threads: int | None = None,
    **settings: Any,
) -> FittedEnsemble:
    """Train as `train` does on a matrix and one target. `settings` are fields of `Options`."""
    check_choice("task", task, TASKS)
    options = Options.from_settings(**settings)
    values, labels = np.asarray(features, options.dtype), np.asarray(labels)
    if values.ndim != 2 or labels.shape != values.shape[:1]:
        raise InputError(
            f"`features` and `labels` must have shapes (rows, columns) and (rows,), "
            f"got {values.shape} and {labels.shape}"
        )
    if task == "regression":
        target, labels = Target(("y",), task), labels.astype(np.float64)[:, None]
    else:
        classes, codes = np.unique(labels, return_inverse=True)
        target, labels = Target(("y",), task, tuple(classes.tolist())), codes.astype(np.int32)
    columns = [Column(f"column_{index + 1}") for index in range(values.shape[1])]
    dataset = Dataset(Schema((*columns, Column("y", "target")), target, False), values, labels)
    context = TrainingContext.from_dataset(dataset, backend, threads)
    return TabularTrainer(dataset, options, context).fit_ensemble()
