"""`mlp_accel.train` as scikit-learn estimators."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from inspect import cleandoc
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_sample_weight,
    check_array,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from mlp_accel.errors import InputError
from mlp_accel.serialization.pickling import VersionedState, export_class
from mlp_accel.tabular.arguments import TrainArguments
from mlp_accel.tabular.io.dataset import Dataset
from mlp_accel.tabular.train import Columns, train
from mlp_accel.utils.random import draw_seed

from .data import check_unmasked, collect_lazy_frame
from .docstrings import expand_docstring

MAX_MEAN_REPEATS = 4  # integer weights up to this mean are applied by repeating the rows

_OWN_PARAMETERS = """
random_state : int, RandomState or None, optional
    Determines the split, the initial weights and the row order. An integer is `train`'s `seed`.
allow_unusable_columns : bool, default True
    Whether to predict on data in which a column has only missing values or unseen categories,
    as a fold of a sorted table may, with a warning. If False, that is an error.
"""


def _document_parameters[T: type](cls: T) -> T:
    """Insert the entries of `train`'s docstring for the keywords that the estimator shares."""
    text = cleandoc(train.__doc__ or "") + _OWN_PARAMETERS
    entries = {m[1]: m[0] for m in re.finditer(r"^(\w+) : .*\n(?:    .*\n)+", text, re.MULTILINE)}
    parameters = "".join(entries.get(field.name, "") for field in fields(cls))
    return expand_docstring(cls, parameters.rstrip())


@dataclass(kw_only=True, repr=False, eq=False)
class _TabularEstimator(VersionedState, BaseEstimator):
    """The fields are keywords of `train`, for which None is the default."""

    preset: str | None = None
    numeric: Columns | None = None
    categorical: Columns | None = None
    date: Columns | None = None
    ignore: Columns | None = None
    group: str | int | None = None
    split: str | None = None
    weight: str | int | None = None
    layers: int | Sequence[int] | None = None
    activation: str | Sequence[str] | None = None
    normalization: str | None = None
    residual: bool | None = None
    loss: str | None = None
    dropout: float | None = None
    input_shrinkage: float | None = None
    init: str | None = None
    models: int | None = None
    time_limit: float | None = None
    optimizer: str | None = None
    learning_rate: float | None = None
    momentum: float | None = None
    nesterov: bool | None = None
    schedule: str | None = None
    warmup: float | None = None
    clip_norm: float | None = None
    l2: float | None = None
    weight_decay: float | None = None
    batch_size: int | None = None
    epochs: int | None = None
    iterations: int | None = None
    patience: int | None = None
    keep_best: bool | None = None
    scaling: str | None = None
    bins: int | None = None
    embeddings: bool | None = None
    validation: float | None = None
    dtype: str | None = None
    precision: str | None = None
    backend: str | None = None
    threads: int | None = None
    random_state: int | np.random.RandomState | None = None
    allow_unusable_columns: bool = True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit_model(
        self, X: Any, labels: np.ndarray, sample_weight: Any, task: str, **overrides: Any
    ) -> Self:
        check_consistent_length(X, labels)
        if sample_weight is not None:
            if self.weight is not None:
                raise InputError("pass `sample_weight` or set `weight`, not both")
            sample_weight = _check_sample_weight(sample_weight, labels, ensure_non_negative=True)
            if isinstance(X, np.ndarray) and _are_small_counts(sample_weight):
                row_indices = np.repeat(np.arange(len(labels)), sample_weight.astype(int))
                X, labels, sample_weight = X[row_indices], labels[row_indices], None
        settings = self.get_params() | overrides
        backend, threads, seed = map(settings.pop, ("backend", "threads", "random_state"))
        del settings["allow_unusable_columns"]
        if not isinstance(seed, Integral):
            seed = draw_seed(check_random_state(seed))
        arguments = TrainArguments.from_settings(task=task, seed=seed, **settings)
        dataset = self._restore_classes(arguments.read_dataset(X, labels))
        if sample_weight is not None:
            rows = slice(None) if dataset.row_indices is None else dataset.row_indices
            dataset = replace(dataset, sample_weights=sample_weight[rows])
        self.model_ = arguments.fit_model(dataset, backend, threads)
        return self

    def _restore_classes(self, dataset: Dataset) -> Dataset:
        return dataset

    def _check_features(self, X: Any, y: Any = (), is_training: bool = False) -> Any:
        """Data frames and arrays with text are passed on unchanged."""
        if y is None:
            raise InputError("`fit` requires y to be passed, but the target y is None")
        if not is_training:
            check_is_fitted(self)
        check_unmasked(y=y)
        X = collect_lazy_frame(X)
        if isinstance(X, np.ma.MaskedArray):
            missing: Any = np.nan if X.dtype.kind in "biuf" else None
            X = np.where(np.ma.getmaskarray(X), missing, X.data)
        if hasattr(X, "columns"):
            validate_data(self, X, reset=is_training, skip_check_array=True)
            return X
        return validate_data(
            self,
            X,
            reset=is_training,
            dtype=None if _contains_text(X) else "numeric",
            ensure_all_finite="allow-nan",
            ensure_min_samples=2 if is_training else 1,
        )

    def _call_model(self, method: str, X: Any, *arguments: Any) -> np.ndarray:
        X = self._check_features(X)
        keywords = {"allow_unusable_columns": self.allow_unusable_columns}
        return np.asarray(getattr(self.model_, method)(X, *arguments, **keywords))


@export_class
@_document_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class TabularClassifier(ClassifierMixin, _TabularEstimator):
    """The model of `mlp_accel.train` as a classifier, for raw data frames or arrays.

    It encodes categories, dates and missing values itself, and its probabilities are calibrated.

    Parameters
    ----------
    ...
        The keywords of `mlp_accel.train`, with `random_state` for `seed`.
        `help(TabularClassifier)` describes each.

    Attributes
    ----------
    model_ : Model
        The trained model, with `summary`, `save` and `export`.
    classes_ : ndarray
        The class of each column of `predict_proba`.
    n_features_in_ : int
        The number of columns in training.
    feature_names_in_ : ndarray
        Their names, if they were all strings.
    """

    class_weight: str | Mapping[Any, float] | None = None
    label_smoothing: float | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the model.

        Parameters
        ----------
        X : data frame or array of shape (rows, columns)
            The features.
        y : array-like of shape (rows,)
            The class labels.
        sample_weight : array-like of shape (rows,), optional
            A non-negative weight for each row.

        Returns
        -------
        self
        """
        X = self._check_features(X, y, is_training=True)
        y = column_or_1d(check_array(y, dtype=None, ensure_2d=False, input_name="y"), warn=True)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        return self._fit_model(X, codes, sample_weight, "classification")

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each of `classes_`.

        Parameters
        ----------
        X : data frame or array of shape (rows, columns)
            The columns of training, in the same order.

        Returns
        -------
        ndarray of shape (rows, classes)
        """
        return self._call_model("predict_proba", X)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class.

        Parameters
        ----------
        X : data frame or array of shape (rows, columns)
            The columns of training, in the same order.

        Returns
        -------
        ndarray of shape (rows,)
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    def _restore_classes(self, dataset: Dataset) -> Dataset:
        """The labels are read as indices, so that the reader merges and omits none of them."""
        target = dataset.schema.target
        classes = tuple(
            label if isinstance(label, str | int | float) else str(label)
            for label in self.classes_.tolist()
        )
        schema = replace(dataset.schema, target=replace(target, classes=classes))
        labels = np.array(target.classes, np.int32)[dataset.labels]
        return replace(dataset, schema=schema, labels=labels)


@export_class
@_document_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class TabularRegressor(RegressorMixin, _TabularEstimator):
    """The model of `mlp_accel.train` as a regressor, for raw data frames or arrays.

    It encodes categories, dates and missing values itself, and scales the targets.

    Parameters
    ----------
    ...
        The keywords of `mlp_accel.train`, with `random_state` for `seed`.
        `help(TabularRegressor)` describes each.

    Attributes
    ----------
    model_ : Model
        The trained model, with `summary`, `save` and `export`.
    n_features_in_ : int
        The number of columns in training.
    feature_names_in_ : ndarray
        Their names, if they were all strings.
    """

    quantiles: float | Sequence[float] | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the model.

        Parameters
        ----------
        X : data frame or array of shape (rows, columns)
            The features.
        y : array-like of shape (rows,) or (rows, targets)
            The targets.
        sample_weight : array-like of shape (rows,), optional
            A non-negative weight for each row.

        Returns
        -------
        self
        """
        X = self._check_features(X, y, is_training=True)
        y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        return self._fit_model(X, y, sample_weight, "regression")

    def predict(self, X: Any) -> np.ndarray:
        """Predict the targets.

        Parameters
        ----------
        X : data frame or array of shape (rows, columns)
            The columns of training, in the same order.

        Returns
        -------
        ndarray of shape (rows,) or (rows, targets)
        """
        return self._call_model("predict", X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Predict conformal intervals, as `Model.predict_interval` does.

        Parameters
        ----------
        X : data frame or array of shape (rows, columns)
            The columns of training, in the same order.
        coverage : float, default 0.9
            The fraction of new rows whose target is expected to lie within its interval.

        Returns
        -------
        ndarray of shape (rows, 2) or (rows, targets, 2)
            The lower and the upper bound.
        """
        return self._call_model("predict_interval", X, coverage)


def _contains_text(X: Any) -> bool:
    array = np.asarray(X) if isinstance(X, list | tuple | np.ndarray) else np.empty(0)
    if array.dtype.kind == "O":
        return any(isinstance(cell, str) for cell in array.flat)
    return array.dtype.kind in "SU"


def _are_small_counts(weights: np.ndarray) -> bool:
    return bool(not (weights % 1).any() and 0 < weights.mean() <= MAX_MEAN_REPEATS)
