from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from mlp_accel.core.loss import CLASSIFICATION_LOSSES, LossSpec
from mlp_accel.errors import InputError
from mlp_accel.kernels.formulas import LOSSES
from mlp_accel.serialization.pickling import export_class
from mlp_accel.utils.arrays import Array, to_host
from mlp_accel.utils.checks import check_choice, suggest_constructor_keywords

from .base import BaseMLP, Features, require_minibatch_solver
from .data import (
    FittedAttributes,
    ValidatedData,
    broadcast_sample_weights,
    copy_to_host,
    to_dense,
    validate_arguments,
)
from .docstrings import insert_shared_sections
from .holdout import select_point_columns
from .prediction import compute_outputs, get_fitted_architecture
from .settings import rename_keywords


@dataclass(eq=False, repr=False)
class _LossSetting:
    """`loss` is scikit-learn's first parameter, and a dataclass lists its last base's first."""

    loss: str = "squared_error"


@export_class
@insert_shared_sections
@suggest_constructor_keywords
@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, BaseMLP, _LossSetting):
    """A multilayer perceptron regressor that replaces `sklearn.neural_network.MLPRegressor`.

    Parameters
    ----------
    loss : str, default="squared_error"
        "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "gaussian"
        (which learns a mean and a variance), or a name from `register_loss`.
    ...
        All parameters of scikit-learn's class, and `dropout`, `normalization`, `residual`,
        `backend` and others. `help(MLPRegressor)` describes each.
    huber_delta : float, default=1.0
        The error above which the "huber" loss is linear.
    quantiles : float or sequence of float, default=0.5
        The levels that the "quantile" loss predicts, each between 0 and 1.

    Attributes
    ----------
    ...
        `coefs_`, `intercepts_`, `loss_curve_` and the other attributes of scikit-learn's class.
    """

    _: KW_ONLY
    huber_delta: float = 1.0
    quantiles: float | Sequence[float] = 0.5

    @require_minibatch_solver
    def partial_fit(
        self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one more epoch.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, features)
            The training rows.
        y : array-like of shape (rows,) or (rows, targets)
            The targets.
        sample_weight : array-like of shape (rows,) or float, optional
            The weight of each row in the loss.

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, sample_weight)

    @overload
    def predict(self, X: Features, *, return_std: Literal[False] = False) -> np.ndarray: ...
    @overload
    def predict(
        self, X: Features, *, return_std: Literal[True]
    ) -> tuple[np.ndarray, np.ndarray]: ...
    def predict(self, X: Features, *, return_std: bool = False) -> Any:
        """Predict the targets.

        Parameters
        ----------
        X : array-like, sparse matrix or GPU array of shape (rows, features)
            The rows. For a GPU array, the result is a CuPy array.
        return_std : bool, default=False
            Whether to return the standard deviations too. It requires the "gaussian" loss.

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs), or a pair of them
            With several `quantiles`, each target has one column for each level.
        """
        outputs = compute_outputs(self, X)
        is_gaussian = "gaussian" in self.__dict__.get("_architecture", ())  # a fast first test
        if is_gaussian and get_fitted_architecture(self).loss == "gaussian":
            means = _flatten_column(outputs[:, ::2])
            return (means, _flatten_column(outputs[:, 1::2] ** 0.5)) if return_std else means
        if return_std:
            raise InputError('`return_std` requires a model fitted with `loss="gaussian"`')
        return _flatten_column(outputs)

    def score(self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the R² of `predict`; with several `quantiles`, of the level nearest 0.5.

        Parameters
        ----------
        X : array-like, sparse matrix or GPU array of shape (rows, features)
            The rows.
        y : array-like of shape (rows,) or (rows, targets)
            The true targets.
        sample_weight : array-like of shape (rows,) or float, optional
            The weight of each row.

        Returns
        -------
        float
        """
        predicted = to_host(self.predict(X))
        name, constants, *_ = get_fitted_architecture(self)
        if name == "quantile" and predicted.ndim == 2:
            predicted = predicted[:, select_point_columns(LossSpec(name, constants))]
        weights = broadcast_sample_weights(sample_weight, len(predicted))
        return float(r2_score(copy_to_host(y), predicted, sample_weight=weights))

    def _validate_arguments(
        self, X: Any, y: Any, weights: Any, fitted: FittedAttributes | None, is_subset: bool = False
    ) -> ValidatedData:
        X, y, attributes = validate_arguments(self, X, y, fitted, y_is_numeric=True)
        weights = broadcast_sample_weights(weights, y.shape[0])
        return ValidatedData(X, to_dense(y), weights, 1 if y.ndim == 1 else y.shape[1], attributes)

    def _select_loss(self, source: ValidatedData) -> LossSpec:
        check_choice(
            "loss", self.loss, [name for name in LOSSES if name not in CLASSIFICATION_LOSSES]
        )
        constants = {"huber": [self.huber_delta], "quantile": self.quantiles}.get(self.loss, ())
        if self.loss == "quantile" and not np.size(constants):
            raise InputError("`quantiles` must have at least one level")
        try:
            return LossSpec(self.loss, tuple(np.ravel(constants).tolist()))
        except InputError as error:
            raise rename_keywords(error) from None


def _flatten_column(values: Array) -> Array:
    return values.ravel() if values.shape[1] == 1 else values
