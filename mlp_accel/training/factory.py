"""The one function through which every front end assembles a fit."""

import numpy as np

from mlp_accel.backends.base import Backend, Engine
from mlp_accel.core.data import BatchSource, Data, check_features
from mlp_accel.core.initializers import initialize_parameters
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.utils.random import draw_seed

from .config import TrainingConfig
from .generators import acquire_random_state, release_random_state
from .memory import check_memory
from .recorder import Scorer
from .sampler import CounterSampler, EpochSampler, Sampler
from .session import EngineSession
from .trainer import Trainer


def create_trainer(
    backend: Backend,
    spec: NetworkSpec | None,
    config: TrainingConfig,
    data: BatchSource,
    validation: BatchSource | None = None,
    init: str | np.ndarray = "glorot",
    seed: int | np.random.RandomState | None = None,
    threads: int | None = None,
    *,
    dropout_seed: int | None = None,
    scorer: Scorer | None = None,
    engine: Engine | None = None,
    sampler: Sampler | None = None,
) -> Trainer:
    """Create a trainer with a fresh optimizer state.

    Parameters
    ----------
    backend : Backend
        Runs the steps. If it fails before the first step has run, its `fallback` replaces it.
    spec : NetworkSpec or None
        None only with an `engine` over layer objects that no specification describes.
    config : TrainingConfig
        The settings of the fit.
    data, validation : BatchSource
        The training rows, and optional rows that are scored after each epoch.
    init : str or ndarray
        The name of an initializer, or the flat parameters.
    seed : int, RandomState or None
        Gives every backend the same parameters, row order and dropout masks.
    threads : int or None
        The maximum number of threads.
    dropout_seed : int or None
        By default it is drawn from `seed`.
    scorer : callable or None
        Replaces accuracy on the validation rows.
    engine : Engine or None
        An engine to reset and use instead of a new one.
    sampler : Sampler or None
        The row order. By default it follows `config.shuffle` and `seed`.
    """
    random = acquire_random_state(seed)
    if spec is not None:
        config.check_monitor(spec.is_classifier or scorer is not None)
        check_memory(spec, config, len(data))
        resident = (source for source in (data, validation) if isinstance(source, Data))
        for features in {id(source.features): source.features for source in resident}.values():
            check_features(spec, features)
    if isinstance(init, str):
        assert spec is not None
        init = initialize_parameters(spec, init, random)
    if dropout_seed is None:
        dropout_seed = draw_seed(random)
    if sampler is None and config.shuffle:
        sampler = CounterSampler(data.row_indices, draw_seed(random))
    sampler = sampler or EpochSampler(data.row_indices, None, backend)
    if isinstance(seed, int):
        release_random_state(random)
    sources = data, validation
    session = EngineSession(backend, spec, config.optimizer, threads, sources, init, engine)
    return Trainer(session, config, sampler, dropout_seed, scorer)
