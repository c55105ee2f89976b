"""The validation rows of early stopping, and their R² score."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit

from mlp_accel.backends.base import Backend
from mlp_accel.core.data import Data
from mlp_accel.core.loss import LossSpec
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import BackendError, InputError
from mlp_accel.training.recorder import AffineScorer, Scorer
from mlp_accel.training.session import select_fallback
from mlp_accel.utils.arrays import Array, to_host


def split_validation_rows(
    data: Data, labels: np.ndarray | None, fraction: float, random: np.random.RandomState
) -> tuple[Data, Data]:
    """Draw the split of scikit-learn's MLP, which stratifies only binary `labels`."""
    strata = None if labels is None else labels > 0
    if strata is not None and 1 in (strata.sum(), (~strata).sum()):
        strata = strata.astype(str)  # so that the error message equals scikit-learn's
    splitter_type = ShuffleSplit if strata is None else StratifiedShuffleSplit
    splitter = splitter_type(1, test_size=fraction, random_state=random)
    training, validation = next(splitter.split(data.row_indices, strata))
    if len(validation) < 2:
        raise InputError(
            "The validation set is too small: raise `validation_fraction`, or pass more rows"
        )
    return data.select(training), data.select(validation)


def select_point_columns(loss: LossSpec) -> slice:
    """Return the outputs that R² scores: each Gaussian's mean, or the quantile nearest 0.5."""
    first = 0
    if loss.name == "quantile":
        first = int(np.argmin(np.abs(np.subtract(loss.constants, 0.5))))
    return slice(first, None, loss.outputs_per_target)


def create_r2_scorer(backend: Backend, spec: NetworkSpec, validation: Data) -> Scorer:
    """For one target with squared error, R² follows from the loss, and needs no prediction."""
    scorer = R2Scorer(backend, spec, validation)
    if spec.loss.name == "squared_error" and spec.output_width == 1 and scorer.variances[0] > 0:
        return AffineScorer(1.0, -2 / float(scorer.variances[0]))
    return scorer


class R2Scorer:
    """R², averaged over the targets. A constant target scores 0, or 1 if it is met exactly."""

    def __init__(self, backend: Backend, spec: NetworkSpec, validation: Data) -> None:
        self._backend, self._spec, self._validation = backend, spec, validation
        rows, self._columns = validation.row_indices, select_point_columns(spec.loss)
        self._targets = to_host(validation.targets)[rows, self._columns].astype(np.float64)
        weights = np.ones(len(rows))
        if validation.sample_weights is not None:
            weights = to_host(validation.sample_weights)[rows]
        self._weights = weights / np.float64(validation.compute_total_weight())
        shifted = self._targets - self._targets[0]  # a constant target's variance is then exactly 0
        self.variances = self._weights @ (shifted - self._weights @ shifted) ** 2
        self._predict: Callable[[list[Array]], Array] | None = None

    def __call__(self, loss: float, get_parameters: Callable[[], Array]) -> float:
        arrays = self._spec.split_parameters(to_host(get_parameters()))
        try:
            outputs = self._compute_outputs(arrays)
        except BackendError as error:
            self._backend, self._predict = select_fallback(self._backend, error), None
            outputs = self._compute_outputs(arrays)
        errors = self._weights @ (outputs[:, self._columns] - self._targets) ** 2
        scores = np.where(self.variances > 0, 1 - errors / self.variances, errors == 0)
        return float(scores.mean())

    def _compute_outputs(self, arrays: list[Array]) -> np.ndarray:
        if self._predict is None:
            features = self._validation.features[self._validation.row_indices]
            predictor = self._backend.create_predictor(self._spec, threads=1)
            self._predict = partial(predictor, features=features)
        return to_host(self._predict(arrays))
