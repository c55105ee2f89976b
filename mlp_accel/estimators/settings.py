"""The estimators' parameters, and their translation to `NetworkSpec` and `TrainingConfig`.

Those two classes hold the range checks. Only parameters that neither has are checked here.
"""

import math
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mlp_accel.core.blocks import DenseBlock
from mlp_accel.core.loss import LossSpec
from mlp_accel.core.optimizer import OPTIMIZERS, Optimizer
from mlp_accel.core.precision import DTYPES
from mlp_accel.core.spec import ACTIVATION_ALIASES, NetworkSpec
from mlp_accel.errors import InputError
from mlp_accel.training.config import SCHEDULES, ScheduleFunction, Stopping, TrainingConfig
from mlp_accel.utils.checks import (
    UnknownKeywordError,
    check_boolean,
    check_choice,
    check_integer,
    check_keywords,
    check_number,
)
from mlp_accel.utils.threads import check_threads

AUTO_BATCH_SIZE = 200
MAX_CACHED_TRANSLATIONS = 1024
# The estimators' name for each keyword that the core's error messages quote.
_KEYWORDS = {
    "layers": "hidden_layer_sizes",
    "epochs": "max_iter",
    "learning_rate": "learning_rate_init",
    "schedule": "learning_rate",
    "power": "power_t",
    "l2": "alpha",
    "beta1": "beta_1",
    "beta2": "beta_2",
    "nesterov": "nesterovs_momentum",
    "tolerance": "tol",
    "seed": "random_state",
    "delta": "huber_delta",
}


# A dataclass gives each estimator the explicit signature that scikit-learn inspects.
@dataclass(eq=False, repr=False)
class MLPSettings:
    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str | Sequence[str] = "relu"
    _: KW_ONLY
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | Literal["auto"] = "auto"
    learning_rate: str | ScheduleFunction = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    dropout: float = 0.0
    weight_decay: float | None = None
    rho: float = 0.9
    monitor: str = "score"
    normalization: str | None = None
    residual: bool = False
    warmup: float = 0
    clip_norm: float | None = None
    dtype: DTypeLike | None = None
    precision: str = "float32"
    backend: str | None = None
    n_jobs: int | None = None


_OTHER_NAMES = ("hidden_layer_sizes", "activation", "random_state", "dtype", "backend")
_TRAINING_NAMES = [field.name for field in fields(MLPSettings) if field.name not in _OTHER_NAMES]
_get_training_values = attrgetter(*_TRAINING_NAMES)


class Architecture(NamedTuple):
    """What defines a fitted network in addition to `coefs_` and `activation`."""

    loss: str
    loss_constants: tuple[float, ...] = ()
    normalization: str | None = None
    residual: bool = False


def rename_keywords(error: InputError) -> InputError:
    """Return the core's error with the estimators' parameter names."""
    return InputError(re.sub(r"`(\w+)`", lambda m: f"`{_KEYWORDS.get(m[1], m[1])}`", str(error)))


def check_parameter_names(estimator: Any, names: Iterable[str]) -> None:
    """Check the names given to `set_params`. The message starts with scikit-learn's."""
    valid = estimator._get_param_names()
    for name in names:
        try:
            check_keywords([name.partition("__")[0]], valid)
        except UnknownKeywordError as error:
            raise InputError(
                f"Invalid parameter {name!r} for estimator {type(estimator).__name__}: {error}"
            ) from None


def get_hidden_widths(settings: MLPSettings) -> list[int]:
    sizes = settings.hidden_layer_sizes
    return list(sizes) if isinstance(sizes, Iterable) else [sizes]


def get_activation_names(settings: MLPSettings) -> list[Any]:
    names = settings.activation
    return list(names) if isinstance(names, list | tuple) else [names]


def select_dtype(settings: MLPSettings, natural_dtype: object) -> str:
    """Return the requested precision, or else float32 only for a float32 `natural_dtype`."""
    if settings.dtype is None:
        is_single = natural_dtype == np.float32 or settings.precision != "float32"
        return "float32" if is_single else "float64"
    for name in DTYPES:
        if settings.dtype in (name, getattr(np, name)):
            return name
    raise InputError(f"`dtype` must be None, 'float32' or 'float64', got {settings.dtype!r}")


def create_network_spec(
    settings: MLPSettings, architecture: Architecture, widths: Sequence[int], dtype: str
) -> NetworkSpec:
    names, options = tuple(get_activation_names(settings)), (settings.dropout, settings.precision)
    return _call_translation(_translate_network, names, architecture, dtype, *options, *widths)


def create_training_config(
    settings: MLPSettings, spec: NetworkSpec, is_incremental: bool
) -> TrainingConfig:
    """`is_incremental` is for `partial_fit`. For lbfgs, the result sizes the job and holds `l2`."""
    values = _get_training_values(settings)
    return _call_translation(_translate_training, spec, is_incremental, *values)


def _call_translation[Result](translate: Callable[..., Result], *arguments: Any) -> Result:
    """Cache the result, since a translation with its checks takes longer than a small epoch."""
    try:
        hash(arguments)
    except TypeError:  # an invalid value, or an unusual schedule function
        call = _call_with_renamed_errors
    else:
        call = _call_with_cache
    return call(translate, *arguments)


def _call_with_renamed_errors[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    try:
        return function(*arguments)
    except InputError as error:
        raise rename_keywords(error) from None


_call_with_cache: Any = lru_cache(MAX_CACHED_TRANSLATIONS, typed=True)(_call_with_renamed_errors)


def _translate_network(
    names: tuple[str, ...],
    architecture: Architecture,
    dtype: str,
    dropout: float,
    precision: str,
    *widths: int,
) -> NetworkSpec:
    for name in names:  # checks both values, even if there is no hidden layer to use them
        DenseBlock(1, ACTIVATION_ALIASES.get(str(name), name), dropout)
    loss_name, constants, normalization, residual = architecture
    loss = LossSpec(loss_name, constants)
    return NetworkSpec.from_widths(
        widths, names, loss, dropout, dtype, precision, normalization, residual
    )


def _translate_training(spec: NetworkSpec, is_incremental: bool, *values: Any) -> TrainingConfig:
    settings = MLPSettings(**dict(zip(_TRAINING_NAMES, map(_as_builtin, values), strict=True)))
    _check_own_settings(settings)
    schedule = settings.learning_rate
    if settings.solver in ("adam", "adamw") and schedule in ("invscaling", "adaptive"):
        schedule = "constant"  # as in scikit-learn
    monitor = "validation_accuracy" if settings.monitor == "score" else "validation_loss"
    optimizer = _create_optimizer(settings)
    weight_decay = settings.weight_decay
    return TrainingConfig(
        epochs=1 if is_incremental else settings.max_iter,
        batch_size=AUTO_BATCH_SIZE if settings.batch_size == "auto" else settings.batch_size,
        optimizer=optimizer,
        learning_rate=settings.learning_rate_init,
        schedule="constant" if schedule == "adaptive" else schedule,
        warmup=settings.warmup,
        cycle_epochs=settings.max_iter if is_incremental else None,
        power=settings.power_t,
        l2=settings.alpha,
        weight_decay=optimizer.default_weight_decay if weight_decay is None else weight_decay,
        stopping=Stopping(
            patience=int(min(settings.n_iter_no_change, sys.maxsize)),
            tolerance=settings.tol,
            monitor=monitor if settings.early_stopping else "loss",
            ties_stall=False,
            slows_first=schedule == "adaptive",
        ),
        shuffle=settings.shuffle,
        # scikit-learn reports the mean squared error over the outputs, but descends on the sum.
        report_scale=1 / spec.output_width if spec.loss.name == "squared_error" else 1.0,
        # It clips probabilities to the precision's epsilon when it reports a loss.
        max_term=-math.log(np.finfo(spec.dtype).eps) if spec.is_classifier else math.inf,
        max_loss_growth=None,  # it lets a loss spike and recover
    )


def _create_optimizer(settings: MLPSettings) -> Optimizer:
    """Every solver's options are checked, whichever is selected, as in scikit-learn."""
    check_boolean("nesterov", settings.nesterovs_momentum)
    create = partial(Optimizer, clip_norm=settings.clip_norm)
    momentum, epsilon = settings.momentum, settings.epsilon
    adam_name = "adamw" if settings.solver == "adamw" else "adam"
    sgd = create("sgd", momentum, settings.nesterovs_momentum and bool(momentum))
    adam = create(adam_name, beta1=settings.beta_1, beta2=settings.beta_2, epsilon=epsilon)
    rmsprop = create("rmsprop", rho=settings.rho, epsilon=epsilon)
    return {adam_name: adam, "rmsprop": rmsprop}.get(settings.solver, sgd)


def _check_own_settings(settings: MLPSettings) -> None:
    check_choice("solver", settings.solver, (*OPTIMIZERS, "lbfgs"))
    if not callable(settings.learning_rate):
        schedules = (*SCHEDULES, "invscaling", "adaptive")
        check_choice("schedule", settings.learning_rate, schedules)
    check_choice("monitor", settings.monitor, ("score", "loss"))
    check_number("validation_fraction", settings.validation_fraction, below=1)
    check_integer("max_iter", settings.max_iter)
    check_integer("max_fun", settings.max_fun)
    if settings.batch_size is None:  # which `TrainingConfig` would accept as all rows
        raise InputError('`batch_size` must be "auto" or an integer >= 1, got None')
    if settings.n_iter_no_change != math.inf:
        check_integer("n_iter_no_change", settings.n_iter_no_change)
    check_boolean("warm_start", settings.warm_start)
    check_boolean("early_stopping", settings.early_stopping)
    check_integer("verbose", settings.verbose, minimum=0)
    check_threads(settings.n_jobs, "n_jobs")
    if settings.solver == "lbfgs":
        _check_lbfgs_settings(settings)


def _check_lbfgs_settings(settings: MLPSettings) -> None:
    names = "dropout", "weight_decay", "warmup", "clip_norm"
    unsupported = [name for name in names if getattr(settings, name)]
    if settings.normalization == "batch":
        unsupported.append('normalization="batch"')
    if settings.precision != "float32":
        unsupported.append(f'precision="{settings.precision}"')
    if unsupported:
        raise InputError(f"lbfgs does not support `{unsupported[0]}`; use another `solver`")


def _as_builtin(value: Any) -> Any:
    """A NumPy float32 setting would otherwise lower the precision of the coefficients."""
    return value.item() if isinstance(value, np.generic) else value
