from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import unique_labels

from mlp_accel.core.loss import LossSpec
from mlp_accel.errors import InputError
from mlp_accel.nn.activations import log_softmax
from mlp_accel.serialization.pickling import export_class
from mlp_accel.utils.arrays import get_array_module, is_sparse, to_host
from mlp_accel.utils.checks import suggest_constructor_keywords

from .base import BaseMLP, Features, require_minibatch_solver
from .data import (
    FittedAttributes,
    ValidatedData,
    broadcast_sample_weights,
    copy_to_host,
    is_plain_column,
    validate_arguments,
)
from .docstrings import insert_shared_sections
from .labels import compute_class_weights, encode_labels, find_classes
from .prediction import compute_outputs


class _ClassLabels:
    """Declares the fitted attribute outside the dataclass, which would make it a parameter."""

    classes_: np.ndarray


@export_class
@insert_shared_sections
@suggest_constructor_keywords
@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, BaseMLP, _ClassLabels):
    """A multilayer perceptron classifier that replaces `sklearn.neural_network.MLPClassifier`.

    Parameters
    ----------
    ...
        All parameters of scikit-learn's class, and `dropout`, `normalization`, `residual`,
        `backend` and others. `help(MLPClassifier)` describes each.
    class_weight : dict, "balanced" or None, default=None
        A factor on the sample weight of each class's rows.

    Attributes
    ----------
    classes_ : ndarray
        The sorted class labels, or the column indices of a multi-label target.
    ...
        `coefs_`, `intercepts_`, `loss_curve_` and the other attributes of scikit-learn's class.
    """

    _: KW_ONLY
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None
    loss: ClassVar[str] = "log_loss"
    _sparse_labels: ClassVar[bool] = False  # fitting sets it on the instance

    @require_minibatch_solver
    def partial_fit(
        self,
        X: Features,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Train for one more epoch.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, features)
            The training rows.
        y : array-like of shape (rows,) or (rows, labels)
            The labels.
        sample_weight : array-like of shape (rows,) or float, optional
            The weight of each row in the loss.
        classes : array-like, optional
            All class labels. The first call requires it.

        Returns
        -------
        self
        """
        if self.class_weight == "balanced":
            raise InputError(
                '`class_weight="balanced"` requires all the rows at once; for partial_fit, pass '
                "a dict from sklearn.utils.class_weight.compute_class_weight"
            )
        fitted = getattr(self, "classes_", None)
        if classes is None and fitted is None:
            raise InputError("classes must be passed on the first call to partial_fit.")
        if classes is not None and not (fitted is not None and np.array_equal(classes, fitted)):
            labels = unique_labels(classes)
            if fitted is not None and not np.array_equal(labels, fitted):
                raise InputError(
                    f"`classes={labels}` is not the same as on last call to partial_fit, "
                    f"which had {fitted}; fit a new estimator"
                )
            fitted = labels if fitted is None else fitted
        return self._partial_fit(X, y, sample_weight, classes=fitted)

    def predict(self, X: Features) -> np.ndarray:
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : array-like, sparse matrix or GPU array of shape (rows, features)
            The rows. For a GPU array, numeric results are CuPy arrays.

        Returns
        -------
        ndarray of shape (rows,), or an indicator matrix for a multi-label model
        """
        probabilities = compute_outputs(self, X)
        if self.out_activation_ == "softmax":
            indices = probabilities.argmax(axis=1)
        elif probabilities.shape[1] == 1:
            indices = (probabilities[:, 0] > 0.5).view(np.uint8)
        else:
            indicators = (probabilities > 0.5).astype(int)
            if not self._sparse_labels:
                return indicators
            uses_sparse_arrays = get_config().get("sparse_interface") == "sparray"
            return (csr_array if uses_sparse_arrays else csr_matrix)(to_host(indicators))
        labels = self.classes_.take(to_host(indices), mode="clip")  # there may be a single class
        xp = get_array_module(indices)
        return labels if xp is np or labels.dtype.kind not in "iubf" else xp.asarray(labels)

    def predict_proba(self, X: Features) -> np.ndarray:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like, sparse matrix or GPU array of shape (rows, features)
            The rows.

        Returns
        -------
        ndarray of shape (rows, classes), in the order of `classes_`
        """
        probabilities = compute_outputs(self, X)
        if probabilities.shape[1] > 1:
            return probabilities
        return np.concatenate((1 - probabilities, probabilities), axis=1)

    def predict_log_proba(self, X: Features) -> np.ndarray:
        """Return the logarithm of `predict_proba`, which is finite even where that underflows.

        Parameters
        ----------
        X : array-like, sparse matrix or GPU array of shape (rows, features)
            The rows.

        Returns
        -------
        ndarray of shape (rows, classes)
        """
        probabilities = self.predict_proba(X)
        xp, tiny = get_array_module(probabilities), np.finfo(probabilities.dtype).tiny
        logarithms, underflows = xp.log(xp.maximum(probabilities, tiny)), probabilities < tiny
        if not underflows.any():
            return logarithms
        logits = compute_outputs(self, X, logits=True)
        if logits.shape[1] == 1:
            logits = xp.concatenate((-logits, logits), axis=1)
        is_softmax = self.out_activation_ == "softmax"
        exact = log_softmax(logits) if is_softmax else -xp.logaddexp(0, -logits)
        return xp.where(underflows, exact, logarithms)

    def score(self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy of `predict`.

        Parameters
        ----------
        X : array-like, sparse matrix or GPU array of shape (rows, features)
            The rows.
        y : array-like of shape (rows,) or (rows, labels)
            The true labels.
        sample_weight : array-like of shape (rows,) or float, optional
            The weight of each row.

        Returns
        -------
        float
        """
        predicted, expected = to_host(self.predict(X)), copy_to_host(y)
        # scikit-learn's validation takes longer than a small fit, and plain labels need none.
        is_plain = is_plain_column(expected, predicted.shape[0]) and predicted.ndim == 1
        if (
            is_plain
            and sample_weight is None
            and expected.dtype.kind == predicted.dtype.kind != "f"
        ):
            return int(np.count_nonzero(predicted == expected)) / len(expected)
        weights = broadcast_sample_weights(sample_weight, predicted.shape[0])
        return float(accuracy_score(expected, predicted, sample_weight=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _validate_arguments(
        self,
        X: Any,
        y: Any,
        weights: Any,
        fitted: FittedAttributes | None,
        is_subset: bool = False,
        classes: np.ndarray | None = None,
    ) -> ValidatedData:
        X, y, attributes = validate_arguments(self, X, y, fitted, y_is_numeric=False)
        if classes is None and fitted:
            classes = fitted.get("classes_")
        if classes is None or not is_subset or y.ndim == 2:
            actual = find_classes(y)
            if classes is not None and set(actual) != set(classes):
                raise _create_class_mismatch_error(classes, actual, is_subset)
            classes = actual if classes is None else classes
        if y.ndim == 1 and fitted and fitted.get("_is_multilabel"):
            raise InputError("the model is multi-label, so `y` must be an indicator matrix")
        if y.ndim == 2 and fitted and not fitted.get("_is_multilabel", True):
            raise InputError("the model has one label for each row, so `y` must be one column")
        attributes.update(classes_=classes, _is_multilabel=y.ndim == 2, _sparse_labels=is_sparse(y))
        output_count = len(classes) if y.ndim == 2 or len(classes) > 2 else 1
        weights = broadcast_sample_weights(weights, y.shape[0])
        return ValidatedData(X, encode_labels(y, classes), weights, output_count, attributes)

    def _select_loss(self, source: ValidatedData) -> LossSpec:
        is_multiclass = source.targets.ndim == 1 and source.target_count > 1
        return LossSpec("softmax" if is_multiclass else "sigmoid")

    def _compute_class_weights(self, source: ValidatedData) -> np.ndarray | None:
        if self.class_weight is None:
            return None
        return compute_class_weights(self.class_weight, source)


def _create_class_mismatch_error(
    expected: np.ndarray, actual: np.ndarray, is_subset: bool
) -> InputError:
    if is_subset:
        return InputError(f"`y` must have the model's labels {expected}, got {actual}")
    return InputError(
        "warm_start can only be used where `y` has the same classes as in the previous call to "
        f"fit. Previously got {expected}, `y` has {actual}"
    )
