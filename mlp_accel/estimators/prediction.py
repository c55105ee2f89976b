"""A fitted estimator's network, read from its attributes in each call so that edits take effect."""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn.utils.validation import check_is_fitted, validate_data

from mlp_accel.backends.base import Predictor
from mlp_accel.backends.registry import select_backend
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import InputError
from mlp_accel.utils.arrays import Array, as_array, get_array_module
from mlp_accel.utils.checks import check_choice

from .data import (
    check_device_columns,
    check_unmasked,
    collect_lazy_frame,
    convert_plain_frame,
    is_plain_matrix,
)
from .parameters import get_fitted_widths, get_parameter_arrays
from .settings import Architecture, MLPSettings, create_network_spec, select_dtype

# The loss that each value of `out_activation_` implies, for weights that the user has assigned.
_DEFAULT_LOSSES = {
    "softmax": "softmax",
    "logistic": "sigmoid",
    "identity": "squared_error",
    "exp": "poisson",
}
_OUTPUT_ACTIVATIONS = {
    "softmax": "softmax",
    "sigmoid": "logistic",
    "poisson": "exp",
    "gamma": "exp",
}
_FAST_PATH_TYPES = (np.ndarray, csr_array, csr_matrix)


class CachedPredictor(NamedTuple):
    """An entry of an estimator's `_predictors`, which is keyed by the dtype of the features."""

    settings: tuple[object, ...]
    spec: NetworkSpec
    predict: Predictor


def compute_outputs(estimator: MLPSettings, X: Any, logits: bool = False) -> Array:
    """Return the network's outputs, as a `Predictor` does."""
    # One row takes a few microseconds, and scikit-learn's validation ten times as long. A plain
    # array therefore goes directly to the cached predictor, which rejects invalid input itself.
    attributes = vars(estimator)
    if type(X) in _FAST_PATH_TYPES and X.size and "feature_names_in_" not in attributes:
        outputs = _call_cached_predictor(estimator, X, logits)
        if outputs is not None:
            return outputs
    elif (values := convert_plain_frame(X, attributes)) is not None:
        outputs = _call_cached_predictor(estimator, values, logits)
        if outputs is not None:
            return outputs
    X = validate_features(estimator, X)
    is_on_host = get_array_module(X) is np
    if is_on_host and (outputs := _call_cached_predictor(estimator, X, logits)) is not None:
        return outputs
    spec = create_fitted_spec(estimator, X.dtype)
    predict = select_backend(estimator.backend, features=X).create_predictor(spec, estimator.n_jobs)
    if is_on_host and "_predictors" in attributes:
        settings = deepcopy(_get_prediction_settings(estimator))
        attributes["_predictors"][X.dtype] = CachedPredictor(settings, spec, predict)
    return predict(get_parameter_arrays(spec, attributes), X, logits)


def validate_features(estimator: MLPSettings, X: Any) -> Array:
    _check_fitted(estimator)
    if is_plain_matrix(X, vars(estimator)):
        return X
    X = collect_lazy_frame(X)
    check_unmasked(X=X)
    device_features = as_array(X)
    if get_array_module(device_features) is np:
        return validate_data(estimator, X, reset=False, accept_sparse="csr")
    check_device_columns(X, vars(estimator))
    return device_features


def get_output_activation(loss_name: str) -> str:
    """Return scikit-learn's `out_activation_`."""
    return _OUTPUT_ACTIVATIONS.get(loss_name, "identity")


def get_fitted_architecture(estimator: MLPSettings) -> Architecture:
    """An `out_activation_` that the user has assigned overrides the fitted loss."""
    attributes = vars(estimator)
    output_activation = attributes.get("out_activation_", "")
    check_choice("out_activation_", output_activation, _DEFAULT_LOSSES)
    default_loss = _DEFAULT_LOSSES[output_activation]
    architecture = Architecture(*attributes.get("_architecture", [default_loss]))
    if get_output_activation(architecture.loss) == output_activation:
        return architecture
    return architecture._replace(loss=default_loss, loss_constants=())


def create_fitted_spec(estimator: MLPSettings, *dtypes: np.dtype) -> NetworkSpec:
    """Use the requested precision, or else one that holds the parameters and `dtypes`."""
    _check_fitted(estimator)
    widths = get_fitted_widths(vars(estimator))
    common_dtype = np.result_type(*map(np.asarray, vars(estimator)["coefs_"]), *dtypes, np.float32)
    dtype = select_dtype(estimator, common_dtype)
    return create_network_spec(estimator, get_fitted_architecture(estimator), widths, dtype)


def _call_cached_predictor(estimator: MLPSettings, X: Array, logits: bool) -> Array | None:
    attributes = vars(estimator)
    try:
        settings, spec, predict = attributes["_predictors"][X.dtype]
        if settings == _get_prediction_settings(estimator):
            return predict(get_parameter_arrays(spec, attributes), X, logits)
    except (LookupError, InputError):
        pass  # there is none yet, or it does not match the input or the edited parameters
    return None


def _check_fitted(estimator: MLPSettings) -> None:
    if not hasattr(estimator, "coefs_"):
        check_is_fitted(estimator, "coefs_")


def _get_prediction_settings(estimator: MLPSettings) -> tuple[object, ...]:
    attributes = vars(estimator)
    return (
        estimator.activation,
        attributes["out_activation_"],
        attributes.get("_architecture"),
        getattr(attributes["coefs_"][0], "dtype", None),
        estimator.dtype,
        estimator.precision,
        estimator.backend,
        estimator.n_jobs,
    )
