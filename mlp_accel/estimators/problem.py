"""The input and the output of a solver."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import check_random_state

from mlp_accel.backends.base import Backend, Engine
from mlp_accel.backends.registry import JobSize, select_backend
from mlp_accel.core.data import Data, as_parameters
from mlp_accel.core.loss import LossSpec
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.errors import BackendError, DivergenceError, InputError
from mlp_accel.training.config import TrainingConfig
from mlp_accel.training.generators import acquire_random_state
from mlp_accel.training.memory import check_memory
from mlp_accel.training.resume_state import Checkpoint
from mlp_accel.training.session import select_fallback
from mlp_accel.utils.arrays import to_host

from .data import FittedAttributes, ValidatedData
from .parameters import draw_initial_parameters, get_fitted_widths, get_parameter_arrays
from .settings import (
    Architecture,
    MLPSettings,
    create_network_spec,
    get_activation_names,
    get_hidden_widths,
    rename_keywords,
    select_dtype,
)


class WarmStartState(NamedTuple):
    """What the next `partial_fit` or warm start needs in order to continue the same fit."""

    checkpoint: Checkpoint
    converged: bool
    seed: object  # the estimator's `random_state`
    random: np.random.RandomState | None  # kept only if it was created from an integer seed
    split_state: Any  # the generator's state before it drew the validation rows
    dropout_seed: int | None
    best_validation_loss: float | None  # of the epoch that early stopping kept

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"checkpoint": self.checkpoint.to_dict()}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        return cls(**state)._replace(checkpoint=Checkpoint.from_dict(state["checkpoint"]))


class FitResult(NamedTuple):
    """A solver's final or intermediate result."""

    parameters: np.ndarray
    attributes: dict[str, Any]  # the fitted attributes that describe the training
    warm_start_state: WarmStartState | None = None
    warning: Warning | None = None


# Receives the result of each epoch, and ends the fit by returning true.
type EpochCallback = Callable[[FitResult], object]


@dataclass
class FitProblem:
    """`previous` holds the estimator's fitted attributes if the fit resumes, and is else empty."""

    settings: MLPSettings
    previous: Mapping[str, Any]
    backend: Backend
    spec: NetworkSpec
    config: TrainingConfig
    data: Data
    validation: Data | None
    parameters: np.ndarray
    random: np.random.RandomState
    source: ValidatedData
    class_weights: np.ndarray | None
    architecture: tuple[Any, ...]  # an `Architecture` as a plain tuple, which pickles hold
    has_reported: bool = False  # whether the estimator has received a result

    def compute_validation_loss(self, engine: Engine, validation: Data) -> float:
        """Return the value that `validation_loss_curve_` reports."""
        loss, _ = engine.evaluate(validation)
        return loss / validation.compute_total_weight() * self.config.report_scale


def create_fit_spec(
    settings: MLPSettings, previous: FittedAttributes, source: ValidatedData, loss: LossSpec
) -> NetworkSpec:
    """A resumed fit keeps the widths and the precision of `coefs_`."""
    architecture = Architecture(
        loss.name, loss.constants, settings.normalization, settings.residual
    )
    ends = source.features.shape[-1], source.target_count * loss.outputs_per_target
    widths, natural_dtype = [ends[0], *get_hidden_widths(settings), ends[1]], source.features.dtype
    if previous:
        widths = get_fitted_widths(previous)
        natural_dtype = getattr(previous["coefs_"][0], "dtype", None)
        if (widths[0], widths[-1]) != ends:
            raise InputError(
                f"the fitted network has {widths[0]} inputs and {widths[-1]} outputs, but the "
                f"data requires {ends[0]} and {ends[1]}; fit a new estimator"
            )
        if Architecture(*previous.get("_architecture", [loss.name]))[2:] != architecture[2:]:
            raise InputError(
                "`normalization` and `residual` cannot change in a resumed fit; fit a new estimator"
            )
    return create_network_spec(
        settings, architecture, widths, select_dtype(settings, natural_dtype)
    )


def create_problem(
    settings: MLPSettings,
    previous: FittedAttributes,
    spec: NetworkSpec,
    config: TrainingConfig,
    sources: list[ValidatedData],
    class_weights: np.ndarray | None,
    model_count: int = 1,
) -> FitProblem:
    """`sources` is the training data, then any validation data.

    `model_count` is the number of similar fits, which `auto` considers in choosing a backend.
    """
    row_count = len(sources[0])
    check_memory(spec, config, row_count)  # before the parameters are allocated
    job = JobSize(
        spec, config.get_batch_size(row_count), config.count_steps(row_count), model_count
    )
    backend = select_backend(settings.backend, job, sources[0].features)
    try:
        data, *validation = (_load_data(each, backend, spec, class_weights) for each in sources)
    except BackendError as error:
        backend = select_fallback(backend, error)
        data, *validation = (_load_data(each, backend, spec, class_weights) for each in sources)
    random = _select_random_state(settings.random_state, previous.get("_warm_start_state"))
    if previous:
        arrays = as_parameters(spec, get_parameter_arrays(spec, previous))
        parameters = spec.flatten_parameters(arrays)
    else:
        parameters = draw_initial_parameters(spec, get_activation_names(settings), random)
    return FitProblem(
        settings,
        previous,
        backend,
        spec,
        config,
        data,
        validation[0] if validation else None,
        parameters,
        random,
        sources[0],
        class_weights,
        (spec.loss.name, spec.loss.constants, settings.normalization, bool(settings.residual)),
    )


def create_non_finite_error(detail: object) -> DivergenceError:
    """The message starts with scikit-learn's, which callers match."""
    return DivergenceError(
        "Solver produced non-finite parameter weights. The input data may contain large values "
        f"and need to be preprocessed. In detail, {detail}"
    )


def _load_data(
    source: ValidatedData, backend: Backend, spec: NetworkSpec, class_weights: np.ndarray | None
) -> Data:
    data = source.to_device(backend, spec)
    if class_weights is None:
        return data
    weights = class_weights[source.targets]
    if data.sample_weights is not None:
        weights = weights * to_host(data.sample_weights)
    return replace(data, sample_weights=weights.astype(spec.dtype))


def _select_random_state(seed: object, state: WarmStartState | None) -> np.random.RandomState:
    """The stream of an integer seed continues where the previous call left it."""
    if state and state.random and isinstance(seed, Integral) and seed == state.seed:
        return state.random
    try:
        return acquire_random_state(seed) if type(seed) is int else check_random_state(seed)
    except InputError as error:
        raise rename_keywords(error) from None
