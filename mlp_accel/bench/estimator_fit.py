"""A whole `fit` of `MLPClassifier` or `MLPRegressor`, from scikit-learn or from mlp_accel."""

import warnings
from dataclasses import replace
from importlib import import_module
from itertools import chain

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from mlp_accel.errors import BackendError
from mlp_accel.utils.integers import ceil_div

from .inputs import SEED, TrainingFunction, WorkloadInputs
from .workloads import Workload


def adapt_workload(workload: Workload, device: str, library: str) -> Workload:
    """The estimators use one output for two classes, and train whole epochs."""
    if (
        workload.dropout
        or not workload.spec.is_dense_chain
        or workload.model_count > 1
        or workload.optimizer.name not in ("sgd", "adam")
        or workload.activation not in ("identity", "sigmoid", "tanh", "relu")
        or workload.loss not in ("softmax", "sigmoid", "squared_error", "poisson")
        or (workload.loss == "sigmoid" and workload.widths[-1] > 1)
        or (library != "mlp_accel" and (workload.precision != "float32" or device != "cpu"))
    ):
        raise BackendError("scikit-learn's MLP does not support this workload")
    if (workload.loss, workload.widths[-1]) == ("softmax", 2):
        workload = replace(workload, widths=(*workload.widths[:-1], 1), loss="sigmoid")
    epoch_count = ceil_div(workload.iterations, workload.batch_count)
    return replace(workload, iterations=epoch_count * workload.batch_count)


def prepare_training(inputs: WorkloadInputs, library: str) -> TrainingFunction:
    workload, data, optimizer = inputs.workload, inputs.data, inputs.workload.optimizer
    if data.has_labels and len(np.unique(data.targets)) < workload.widths[-1]:
        raise BackendError("the estimators require at least one row of each class")
    settings = {
        "hidden_layer_sizes": workload.widths[1:-1],
        "activation": workload.activation.replace("sigmoid", "logistic"),
        "solver": optimizer.name,
        "momentum": optimizer.momentum,
        "nesterovs_momentum": optimizer.nesterov,
        "alpha": 0.0,
        "batch_size": workload.batch_size,
        "learning_rate_init": workload.config.learning_rate,
        "max_iter": workload.iterations // workload.batch_count,
        "n_iter_no_change": workload.iterations,
        "shuffle": inputs.shuffle,
        "random_state": SEED,
    }
    if library == "mlp_accel":
        settings["backend"] = "cupy" if inputs.device == "cuda" else "numba"
    if workload.precision != "float32":
        settings["precision"] = workload.precision
    module, spec = import_module(library), workload.spec
    estimator_class = module.MLPClassifier if spec.is_classifier else module.MLPRegressor
    if not spec.is_classifier:
        settings["loss"] = workload.loss

    def train() -> np.ndarray:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = estimator_class(**settings).fit(data.features, data.targets.squeeze())
        arrays = chain.from_iterable(zip(model.coefs_, model.intercepts_, strict=True))
        return np.asarray(spec.flatten_parameters(list(arrays)))[None]

    return train
