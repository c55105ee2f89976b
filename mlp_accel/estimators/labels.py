"""Class labels, their indices among a network's outputs, and their weights."""

from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import type_of_target, unique_labels

from mlp_accel.errors import InputError

from .data import ValidatedData, to_dense


def find_classes(y: Any) -> np.ndarray:
    """Return the sorted labels, or the column indices of an indicator matrix."""
    if y.ndim == 1 and y.dtype.kind in "iubU":
        classes = np.unique(y)
        if 2 * len(classes) <= max(len(y), 20):  # otherwise scikit-learn warns
            return classes
    if "multioutput" in type_of_target(y, input_name="y"):
        raise InputError(
            "Multioutput target data is not supported with label binarization: pass one column "
            "of labels, or a matrix of zeros and ones"
        )
    return np.asarray(unique_labels(y))


def encode_labels(y: Any, classes: np.ndarray) -> np.ndarray:
    if y.ndim == 2:
        return to_dense(y) != 0
    try:
        indices = np.minimum(classes.searchsorted(y), len(classes) - 1)
        if (classes[indices] == y).all():
            return indices
    except TypeError:  # strings cannot be compared with numbers
        pass
    raise InputError(
        f"`y` has classes not in `self.classes_`: it has {np.unique(y)}, and the model {classes}; "
        "pass every class to the first fit"
    )


def compute_class_weights(class_weight: Any, data: ValidatedData) -> np.ndarray:
    """Return the weight of each class, by class index."""
    if not isinstance(class_weight, dict) and class_weight != "balanced":
        raise InputError(f"`class_weight` must be None, 'balanced' or a dict, got {class_weight!r}")
    if data.targets.ndim == 2:
        raise InputError("`class_weight` does not support multi-label `y`; use `sample_weight`")
    classes, sample_weights = data.attributes["classes_"], data.sample_weights
    if isinstance(class_weight, dict):  # a fold or a call of `partial_fit` may lack a class
        weights = compute_class_weight(class_weight, classes=classes, y=classes)
    else:
        weights = compute_class_weight(
            class_weight,
            classes=np.arange(len(classes)),
            y=data.take_selected(data.targets),
            sample_weight=None if sample_weights is None else data.take_selected(sample_weights),
        )
        weights[np.isinf(weights)] = 0  # a class whose total sample weight is 0
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(
            f"the values of `class_weight` must be finite and >= 0, got {class_weight}"
        )
    return np.asarray(weights)
