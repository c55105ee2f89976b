"""The schema of a network that was trained on arrays, by an estimator or a `Network`."""

from collections.abc import Iterable
from typing import Any

from mlp_accel.core.spec import NetworkSpec

from .io.names import make_unique_names
from .io.schema import Column, Schema, Target
from .labels import normalize_label


def create_plain_schema(
    spec: NetworkSpec, classes: Iterable[Any] | None, columns: Iterable[Any] | None
) -> Schema:
    """A sigmoid loss without `classes` is multi-label. One sigmoid output may have two classes."""
    target_count = spec.output_width // spec.loss.outputs_per_target
    if classes is None and spec.loss.name == "softmax":
        classes = range(target_count)
    labels = () if classes is None else tuple(map(normalize_label, classes))
    task = "classification" if labels else "multilabel" if spec.is_classifier else "regression"
    is_single = labels or target_count == 1
    targets = ["y"] if is_single else [f"y{index + 1}" for index in range(target_count)]
    features = [""] * spec.input_width if columns is None else list(map(str, columns))
    names = make_unique_names([*features, *targets])
    kinds = ["number"] * len(features) + ["target"] * len(targets)
    target = Target(tuple(names[len(features) :]), task, labels)
    return Schema(tuple(map(Column, names, kinds)), target, has_header=columns is not None)
