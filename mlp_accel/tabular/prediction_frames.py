"""Predictions as data frames with named columns, for `predict_frame` and `mlp-accel predict`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

if TYPE_CHECKING:
    from .model import Model

KEPT_PREFIX = "input_"  # for a kept column that has the name of an output column


class PredictionFormatter:
    """Builds the output columns of a chunk of rows.

    `format_label` converts each predicted class as text. Without it, classes keep their type.
    """

    def __init__(
        self,
        model: Model,
        threshold: float | None = None,
        interval: float | None = None,
        format_label: Callable[[str], str] | None = None,
    ) -> None:
        self._model, self._decoder, self._pipeline = model, model.decoder, model.get_pipeline()
        self._threshold, self._interval, self._format_label = threshold, interval, format_label
        self._decoder.check_threshold(threshold)
        if interval is not None:
            self._pipeline.get_interval_quantile(interval)  # fails before any data is read
        self._class_names = [str(label) for label in model.classes]
        labels = list(map(format_label, self._class_names)) if format_label else model.classes
        self._labels = pl.Series(labels, strict=False)
        # float32 prints fewer digits, which suffice unless the target's offset dwarfs its spread.
        pairs = zip(model.encoding.target_center, model.encoding.target_scale, strict=True)
        is_centered = all(abs(center) < 100 * scale < 1e30 for center, scale in pairs)
        self._dtype = model.spec.dtype if is_centered and format_label else None

    def create_frame(
        self, data: Any, dialect: dict[str, Any], keep: str | int | Sequence[str | int]
    ) -> pl.DataFrame:
        chunks = self.iterate_frames(data, dialect, [keep] if isinstance(keep, str | int) else keep)
        return pl.concat([pl.DataFrame([*kept, *predictions]) for kept, predictions in chunks])

    def iterate_frames(
        self, data: Any, dialect: dict[str, Any], keep: Sequence[str | int]
    ) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Yield the `keep` columns and the output columns of each chunk. Their names differ."""
        for values, kept in self._pipeline.iterate_chunks(data, dialect, keep=keep):
            outputs = self._pipeline.ensemble.predict(values)
            if self._model.classes:
                columns = self._create_class_columns(outputs)
            else:
                columns = self._create_regression_columns(values, outputs)
            yield _rename_conflicts(kept, columns), pl.DataFrame(columns)

    def _create_class_columns(self, outputs: np.ndarray) -> dict[str, Any]:
        decoder, names = self._decoder, self._class_names
        is_multilabel = self._model.schema.target.task == "multilabel"
        indicators = {}
        if is_multilabel or (self._threshold is not None and len(names) > 2):
            is_selected = decoder.compute_predictions(outputs, self._threshold)
            indicators = _name_columns("is", names, is_selected)
        if is_multilabel:
            texts = (";".join(compress(names, row)) for row in is_selected.tolist())
            prediction = pl.Series(list(map(self._format_label or str, texts)))
        else:
            threshold = None if indicators else self._threshold
            prediction = self._labels[decoder.compute_class_indices(outputs, threshold)]
        probabilities = _name_columns("probability", names, decoder.compute_probabilities(outputs))
        return {"prediction": prediction, **probabilities, **indicators}

    def _create_regression_columns(self, values: np.ndarray, outputs: np.ndarray) -> dict[str, Any]:
        decoder, target_names = self._decoder, self._model.schema.target.names
        groups: list[tuple[str, Sequence[str], np.ndarray]]
        groups = [("prediction", decoder.output_names, decoder.compute_predictions(outputs))]
        if decoder.has_std:
            groups.append(("std", target_names, decoder.compute_std(outputs)))
        if self._interval is not None:
            bounds = self._pipeline.compute_interval(values, outputs, self._interval)
            groups.append(("lower", target_names, bounds[..., 0]))
            groups.append(("upper", target_names, bounds[..., 1]))
        columns: dict[str, Any] = {}
        for prefix, names, matrix in groups:
            matrix = np.asarray(matrix, self._dtype)
            columns |= (
                {prefix: matrix} if matrix.ndim == 1 else _name_columns(prefix, names, matrix)
            )
        return columns


def _name_columns(prefix: str, names: Sequence[str], matrix: np.ndarray) -> dict[str, np.ndarray]:
    columns = np.ascontiguousarray(matrix.T)
    return {f"{prefix}_{name}": column for name, column in zip(names, columns, strict=True)}


def _rename_conflicts(kept: pl.DataFrame, output_columns: dict[str, Any]) -> pl.DataFrame:
    for name in kept.columns:
        if name in output_columns:
            new_name = name
            while new_name in output_columns or new_name in kept.columns:
                new_name = KEPT_PREFIX + new_name
            kept = kept.rename({name: new_name})
    return kept
