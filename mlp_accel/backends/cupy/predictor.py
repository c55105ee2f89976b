"""The `Predictor` of the CuPy backend."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mlp_accel.backends.base import Predictor
from mlp_accel.core.data import Data, as_features, as_parameters, check_features
from mlp_accel.errors import BackendError
from mlp_accel.utils.arrays import Array, is_sparse

from .datasets import DeviceCsr, upload_features
from .jobs import VALIDATION_ONLY, Job
from .model import DeviceModel
from .strategies import start_jobs

MAX_CHUNK_VALUES = 2**22  # of the features and outputs that are on the device at a time


class CupyPredictor:
    """Keeps the parameters on the device, and uploads an array again only if its values differ."""

    def __init__(self, model: DeviceModel) -> None:
        self._model, self._context, self._spec = model, model.context, model.spec
        self._host_parameters = np.zeros(model.spec.parameter_count, model.spec.dtype)

    def __call__(self, parameters: Sequence[Array], features: Any, logits: bool = False) -> Array:
        """The result is on the device if `features` is, and otherwise on the host."""
        context, spec = self._context, self._spec
        arrays = as_parameters(spec, parameters)
        if isinstance(features, DeviceCsr):
            features = features.host_matrix
        features = as_features(features, spec.input_width, spec.dtype)
        check_features(spec, features)
        row_count = features.shape[0]
        with context.activate():  # its lock also protects the cached parameters
            self._update_parameters(arrays)
            if context.contains(features):
                return self._enqueue_prediction(features, logits)
            predictions = np.empty((row_count, spec.output_width), spec.dtype)
            row_size = features.nnz // (row_count or 1) if is_sparse(features) else spec.input_width
            chunk_rows = max(MAX_CHUNK_VALUES // (row_size + spec.output_width), 1)
            for start in range(0, row_count, chunk_rows):
                chunk = slice(start, start + chunk_rows)
                device_features = upload_features(context, features[chunk])
                self._enqueue_prediction(device_features, logits).get(out=predictions[chunk])
            return predictions

    def _update_parameters(self, arrays: Sequence[np.ndarray]) -> None:
        for info, array in zip(self._spec.parameters, arrays, strict=True):
            cached = info.view(self._host_parameters)
            if not np.array_equal(cached, array):
                values = array.copy()  # another thread may modify `array` during the upload
                self._context.write(info.view(self._model.state[0]), values)
                cached[...] = values

    def _enqueue_prediction(self, features: Array, logits: bool) -> Array:
        shape = features.shape[0], self._spec.output_width
        predictions = self._context.create_empty(shape, self._spec.dtype)
        if len(predictions):
            data = Data(features, None, None, np.empty(0, np.int32))
            start_jobs(
                self._context, [Job(self._model, None, VALIDATION_ONLY, data, predictions, logits)]
            )
        return predictions


class FallbackPredictor:
    """Predicts on the GPU until that fails, and from then on on the CPU, with host results."""

    def __init__(
        self, create_model: Callable[[], DeviceModel], create_fallback: Callable[[], Predictor]
    ) -> None:
        self._create_model, self._create_fallback = create_model, create_fallback
        self._predictor: Predictor | None = None

    def __call__(self, parameters: Sequence[Array], features: Any, logits: bool = False) -> Array:
        try:
            self._predictor = self._predictor or CupyPredictor(self._create_model())
            return self._predictor(parameters, features, logits)
        except BackendError as error:
            logger = logging.getLogger("mlp_accel")
            logger.warning("Predicting on the CPU, because the cupy backend failed: %s", error)
            self._predictor = self._create_fallback()
            return self._predictor(parameters, features, logits)
