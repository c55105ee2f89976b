from typing import Any

import numpy as np

from mlp_accel.core.spec import ACTIVATION_ALIASES
from mlp_accel.errors import InputError

from .activations import Activation
from .affine import Affine
from .losses import NamedLoss

_LOSS_NAMES = {
    "softmax": "softmax",
    "logistic": "sigmoid",
    "identity": "squared_error",
    "exp": "poisson",
}


def convert_from_sklearn(estimator: Any) -> list[Any]:
    """Copies of a fitted MLP's layers, and its loss."""
    if not all(hasattr(estimator, name) for name in ("coefs_", "intercepts_", "out_activation_")):
        raise InputError(
            f"{type(estimator).__name__} is not a fitted MLPClassifier or MLPRegressor; fit it "
            "first, and take it out of any pipeline"
        )
    for keyword in ("normalization", "residual"):
        if getattr(estimator, keyword, None):
            raise InputError(
                f"an estimator with `{keyword}` cannot be converted; use its save method"
            )
    names = (
        [estimator.activation] if isinstance(estimator.activation, str) else estimator.activation
    )
    layers: list[Any] = []
    for index, arrays in enumerate(zip(estimator.coefs_, estimator.intercepts_, strict=True)):
        if index:
            name = names[(index - 1) % len(names)]
            layers.append(Activation(ACTIVATION_ALIASES.get(name, name)))
        layers.append(Affine.from_weights(*map(np.array, arrays)))
    loss_name = getattr(estimator, "loss", None)
    if loss_name in (None, "log_loss"):
        loss_name = _LOSS_NAMES[estimator.out_activation_]
    attribute = {"huber": "huber_delta", "quantile": "quantiles"}.get(loss_name)
    constants = np.ravel(getattr(estimator, attribute)).tolist() if attribute else ()
    return [*layers, NamedLoss(loss_name, constants)]
