"""Fits normalized conformal intervals to the out-of-fold errors of a regression.

Two small networks predict the absolute error, each trained on half of the validation rows. A
row's conformal score is its error over the prediction of the network that did not train on it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlp_accel.core.blocks import DenseBlock
from mlp_accel.core.initializers import initialize_parameters
from mlp_accel.core.loss import LossSpec
from mlp_accel.core.spec import NetworkSpec
from mlp_accel.training.config import Stopping, TrainingConfig
from mlp_accel.training.factory import create_trainer
from mlp_accel.utils.integers import ceil_div
from mlp_accel.utils.random import create_random_state

from .encoded_data import create_data
from .ensemble import Member
from .intervals import Intervals
from .metrics import select_point_outputs
from .problem import TabularProblem
from .runner import TrainerRunner
from .scoring import ScoredRows
from .training_rows import RowSubset

MAX_ROWS = 10_000
MAX_VALUES = 2**23  # rows x encoded inputs
MIN_ROWS = 4
ERROR_FLOOR = 0.01  # of the mean error; the gamma loss requires positive targets
HIDDEN_WIDTH = 32
SCALE_CONFIG = TrainingConfig(
    epochs=24,
    batch_size=64,
    learning_rate=0.005,
    schedule="cosine",
    weight_decay=0.1,
    stopping=Stopping(patience=5),
)


class ErrorSample(NamedTuple):
    """Rows, and the absolute errors of networks that did not train on them."""

    rows: RowSubset
    errors: np.ndarray  # (rows, targets), in the targets' units
    parts: np.ndarray  # for each row, the index of its entry in the `ScoredRows`


def sample_errors(problem: TabularProblem, scored_rows: ScoredRows) -> ErrorSample | None:
    """None if the task is not regression, or if there are too few rows."""
    row_count = sum(rows.row_count for rows, _ in scored_rows)
    if problem.recipe.spec.is_classifier or row_count < MIN_ROWS:
        return None
    stride = ceil_div(row_count, max(100, min(MAX_ROWS, MAX_VALUES // problem.encoder.width)))
    row_indices, errors, parts = [], [], []
    for part, (rows, members) in enumerate(scored_rows):
        rows = rows.select(slice(None, None, stride))
        outputs = select_point_outputs(problem.predict_outputs(members, rows), problem.loss)
        row_indices.append(rows.row_indices)
        errors.append(abs(problem.encoding.inverse_transform_targets(outputs) - rows.labels))
        parts.append(np.full(rows.row_count, part))
    all_rows = RowSubset(rows.dataset, np.concatenate(row_indices))
    return ErrorSample(all_rows, np.concatenate(errors), np.concatenate(parts))


def fit_intervals(
    problem: TabularProblem,
    runner: TrainerRunner,
    sample: ErrorSample,
    later_sample: ErrorSample | None = None,
) -> Intervals:
    """With `later_sample`, the errors of a split by time, the scores are taken from those rows."""
    has_folds = sample.parts.any()  # which keep groups and copies together
    halves = (sample.parts if has_folds else np.arange(len(sample.parts))) % 2
    members = _fit_scale_networks(problem, runner, sample, halves)
    if later_sample:
        scores = later_sample.errors / problem.predict_outputs(members, later_sample.rows)
    else:
        scores = np.concatenate(
            [
                sample.errors[halves == half]
                / problem.predict_outputs([member], sample.rows.select(halves == half))
                for half, member in enumerate(members)
            ]
        )
    return Intervals(members, np.sort(scores, axis=0))


def _fit_scale_networks(
    problem: TabularProblem, runner: TrainerRunner, sample: ErrorSample, halves: np.ndarray
) -> Sequence[Member]:
    """Network i is validated on half i. It predicts each error over its mean."""
    mean_errors = sample.errors.mean(axis=0)
    targets = sample.errors / np.where(mean_errors > 0, mean_errors, 1) + ERROR_FLOOR
    hidden = DenseBlock(HIDDEN_WIDTH, "relu")
    blocks = hidden, hidden, DenseBlock(targets.shape[1])
    spec = replace(problem.recipe.spec, blocks=blocks, loss=LossSpec("gamma"))
    data = create_data(problem.encode_rows(sample.rows), targets, None, spec)
    data = problem.backend.to_device(data)
    random = create_random_state(problem.options.seed)
    initial = _initialize_constant_network(spec, random)
    trainers = [
        create_trainer(
            problem.backend,
            spec,
            SCALE_CONFIG,
            data.select(halves != half),
            data.select(halves == half),
            initial,
            half,
            threads=1,
        )
        for half in range(2)
    ]
    # After a divergence the scale stays constant, and the intervals are still valid.
    return [
        Member(spec, initial if error else trainer.parameters)
        for trainer, error in zip(trainers, runner.run_trainers(trainers), strict=True)
    ]


def _initialize_constant_network(spec: NetworkSpec, random: np.random.RandomState) -> np.ndarray:
    parameters = initialize_parameters(spec, "glorot", random)
    for info in spec.layers[-1].parameters:
        info.view(parameters)[...] = 0
    return parameters
