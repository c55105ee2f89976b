"""Reads tables and runs a model's networks on one backend, in chunks of bounded memory."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mlp_accel.backends.base import Backend
from mlp_accel.errors import InputError
from mlp_accel.utils.checks import check_keywords

from .ensemble import Ensemble
from .io.options import Dialect
from .io.schema_reader import FeatureBatch, LabelledBatch, SchemaReader
from .output_decoder import drop_single_column
from .range_check import RangeCheck

if TYPE_CHECKING:
    from .model import Model

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])
# The direct conversion leaves any table with an unusable column to the general path.
_DIRECT_DIALECTS: tuple[dict[str, bool], ...] = (
    {},
    {"allow_unusable_columns": True},
    {"allow_unusable_columns": False},
)


class InferencePipeline:
    """What a `Model` prepares once for each backend. Thread-safe."""

    def __init__(self, model: "Model", backend: Backend) -> None:
        self._encoding, self._decoder, self._intervals = (
            model.encoding,
            model.decoder,
            model.intervals,
        )
        self._is_classifier = model.spec.is_classifier
        self._range_check = RangeCheck(model.schema.features)
        self.reader = SchemaReader(model.schema, model.spec.dtype)
        encoder, ensemble_class = model.encoder, Ensemble
        if backend.name == "numba":
            from .compiled_encoder import CompiledEncoder  # imports Numba
            from .compiled_ensemble import CompiledEnsemble

            encoder, ensemble_class = (
                CompiledEncoder(model.encoding, encoder.dtype),
                CompiledEnsemble,
            )
        self.ensemble = ensemble_class(backend, model.members, encoder)
        if model.intervals:
            self._error_ensemble = ensemble_class(backend, model.intervals.members, encoder)

    def map_chunks(
        self, data: Any, dialect: dict[str, Any], convert: Callable[..., np.ndarray]
    ) -> np.ndarray:
        """Concatenate `convert(values, outputs)` over the chunks of `data`."""
        values = self.reader.convert_directly(data) if dialect in _DIRECT_DIALECTS else None
        if values is None:
            chunks = [
                convert(x, self.ensemble.predict(x)) for x, _ in self.iterate_chunks(data, dialect)
            ]
            return np.concatenate(chunks)
        self._warn_if_out_of_range(values, set())
        if len(values) <= self.ensemble.max_chunk_rows:
            return convert(values, self.ensemble.predict(values))
        return np.concatenate(
            [convert(x, self.ensemble.predict(x)) for _, x in self.ensemble.split_rows(values)]
        )

    def iterate_chunks(
        self, data: Any, dialect: dict[str, Any], keep: Sequence[str | int] = ()
    ) -> Iterator[FeatureBatch]:
        """The batches of `SchemaReader.read_features`, cut so that their outputs are small."""
        shown_warnings: set[str] = set()
        for values, kept in self.reader.read_features(data, _create_dialect(dialect), keep):
            self._warn_if_out_of_range(values, shown_warnings)
            for rows, chunk in self.ensemble.split_rows(values):
                yield FeatureBatch(chunk, kept[rows] if keep else kept)

    def iterate_labelled(
        self, data: Any, dialect: dict[str, Any], **read_options: Any
    ) -> Iterator[LabelledBatch]:
        """`read_options` are those of `SchemaReader.read_labelled`."""
        shown_warnings: set[str] = set()
        for batch in self.reader.read_labelled(data, _create_dialect(dialect), **read_options):
            self._warn_if_out_of_range(batch.values, shown_warnings)
            yield batch

    def get_interval_quantile(self, coverage: float) -> np.ndarray:
        """Raises `InputError` if the model cannot give intervals of this coverage."""
        if self._is_classifier:
            raise InputError("prediction intervals require a regression model")
        if not self._intervals:
            raise InputError(
                "this model has no prediction intervals; train it again with validation rows"
            )
        return self._intervals.get_quantile(coverage)

    def compute_interval(
        self, values: np.ndarray, outputs: np.ndarray, coverage: float
    ) -> np.ndarray:
        """The result of `Model.predict_interval` for a chunk and its `ensemble.predict`."""
        half_widths = self.get_interval_quantile(coverage) * self._error_ensemble.predict(values)
        centers = self._decoder.compute_point_predictions(outputs)
        lower = self._encoding.clip_targets(centers - half_widths)
        return drop_single_column(np.stack([lower, centers + half_widths], axis=-1))

    def _warn_if_out_of_range(self, values: np.ndarray, shown_warnings: set[str]) -> None:
        for message in self._range_check.list_warnings(values):
            if message not in shown_warnings:
                shown_warnings.add(message)
                warnings.warn(message, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def _create_dialect(keywords: dict[str, Any]) -> Dialect:
    check_keywords(keywords, [field.name for field in fields(Dialect)])
    return Dialect(**keywords)
