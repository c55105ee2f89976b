"""Reads the labelled rows of a table, and computes the report of `Model.evaluate`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mlp_accel.errors import InputError
from mlp_accel.utils.checks import check_number

from .evaluator import Evaluator

if TYPE_CHECKING:
    from .io.schema_reader import LabelledBatch
    from .model import Model


class LabelledSource(NamedTuple):
    """The arguments of `Model.evaluate` that determine the rows."""

    data: Any
    y: Any
    relabel: Mapping[Any, Any] | None
    weight: str | int | None
    dialect: dict[str, Any]

    def iterate_batches(self, model: Model) -> Iterator[LabelledBatch]:
        """Rows of weight 0 are omitted, as in training. At least one row is yielded."""
        relabel = {str(old): str(new) for old, new in (self.relabel or {}).items()}
        row_count = 0
        for batch in model.get_pipeline().iterate_labelled(
            self.data, self.dialect, y=self.y, relabel=relabel, weight=self.weight
        ):
            if batch.sample_weights is not None:
                batch = select_rows(batch, batch.sample_weights > 0)
            row_count += len(batch.labels)
            yield batch
        if not row_count:
            raise InputError("the sample weights are all zero; give some row a positive weight")


def select_rows(batch: LabelledBatch, rows: np.ndarray) -> LabelledBatch:
    weights = None if batch.sample_weights is None else batch.sample_weights[rows]
    return batch._replace(
        values=batch.values[rows], labels=batch.labels[rows], sample_weights=weights
    )


def concatenate_batches(batches: Sequence[LabelledBatch]) -> LabelledBatch:
    weights = [batch.sample_weights for batch in batches if batch.sample_weights is not None]
    return batches[0]._replace(
        values=np.concatenate([batch.values for batch in batches]),
        labels=np.concatenate([batch.labels for batch in batches]),
        unlabelled_count=sum(batch.unlabelled_count for batch in batches),
        sample_weights=np.concatenate(weights) if weights else None,
    )


def evaluate_model(model: Model, source: LabelledSource, evaluator: Evaluator) -> dict[str, Any]:
    predict = model.get_pipeline().ensemble.predict
    no_outputs = np.empty((0, model.spec.output_width), model.spec.dtype)
    outputs, labels, unlabelled_count, weights = concatenate_batches(
        [
            batch._replace(values=predict(batch.values) if len(batch.values) else no_outputs)
            for batch in source.iterate_batches(model)
        ]
    )
    return evaluator.compute_report(outputs, labels, weights) | {"unlabelled": unlabelled_count}


def create_evaluator(
    model: Model,
    positive: Any = None,
    threshold: float | None = None,
    costs: Sequence[float] | None = None,
) -> Evaluator:
    """Validate the arguments of `Model.evaluate` that determine the metrics."""
    target = model.schema.target
    model.decoder.check_threshold(threshold)
    two_class_arguments = {"positive": positive, "costs": costs}
    if target.task == "classification":
        two_class_arguments["threshold"] = threshold
    for name, value in two_class_arguments.items():
        if value is not None and len(target.classes) != 2:
            raise InputError(f"`{name}` requires a model of two classes; omit it")
    positive_index = _find_positive_index(model, positive) if len(target.classes) == 2 else None
    checked_costs = None if costs is None else _check_costs(costs)
    return Evaluator(
        target, model.spec.loss, model.encoding, positive_index, threshold, checked_costs
    )


def _find_positive_index(model: Model, positive: Any) -> int:
    classes = model.schema.target.classes
    if positive is None:
        return int(model.summary.get("train", {}).get("positive_class") != classes[0])
    for index, label in enumerate(classes):
        if positive in (label, str(label)):
            return index
    raise InputError(f"`positive` must be {classes[0]!r} or {classes[1]!r}, got {positive!r}")


def _check_costs(costs: Any) -> tuple[float, float]:
    if np.shape(costs) != (2,):
        raise InputError(
            f"`costs` must be the costs of a false positive and of a false negative, got {costs!r}"
        )
    for cost in costs:
        check_number("costs", cost, allow_zero=False)
    return float(costs[0]), float(costs[1])
