"""Divide jobs into groups, and select a strategy for each group."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import batched

import numpy as np

from mlp_accel.backends.base import StepResults
from mlp_accel.errors import BackendError
from mlp_accel.utils.checks import check_choice
from mlp_accel.utils.integers import round_up

from .context import GpuContext
from .cublas_strategy import CublasGroup
from .execution import PendingResults, enqueue_jobs
from .fused_strategy import FusedGroup
from .group import MAX_LAUNCH_FLOPS, GroupKey, ModelGroup
from .jobs import Job, create_group_key
from .model import count_row_values
from .self_test import verify_strategy

STRATEGIES: tuple[type[ModelGroup], ...] = (FusedGroup, CublasGroup)  # in order of preference
STRATEGY_VARIABLE = "MLP_ACCEL_GPU_STRATEGY"
MAX_GROUP_MODELS = 1024
MAX_GROUP_MEMORY_FRACTION = 1 / 16


def get_forced_strategy() -> str:
    """Return the name in MLP_ACCEL_GPU_STRATEGY, or an empty string if it is not set."""
    name = os.environ.get(STRATEGY_VARIABLE, "")
    if name:
        check_choice(STRATEGY_VARIABLE, name, [strategy.name for strategy in STRATEGIES])
    return name


def select_strategy(context: GpuContext, key: GroupKey) -> type[ModelGroup]:
    """The number of models has no influence, so that a model rounds alike in any group."""
    forced_name = key.structure.forced_strategy
    for strategy in STRATEGIES:
        feature = strategy.find_unsupported_feature(context, key)
        if strategy.name == forced_name and feature:
            raise BackendError(
                f"the {forced_name} strategy does not support {feature}; unset {STRATEGY_VARIABLE}"
            )
        if strategy.name == forced_name or (
            not (forced_name or feature) and strategy.is_efficient(key)
        ):
            return strategy
    raise AssertionError("the last strategy runs every network")


def count_max_models(context: GpuContext, key: GroupKey) -> int:
    """Bound the memory of a group and the duration of its launches. Further models reuse it."""
    spec = key.structure.spec
    # Each layer has up to four matrices, and each parameter a gradient beside its state.
    value_count = 4 * key.batch_size * count_row_values(spec, key.is_sparse)
    value_count += (key.structure.state_row_count + 1) * spec.parameter_count
    slot_bytes = max(value_count, 1) * np.dtype(spec.dtype).itemsize
    max_by_memory = int(MAX_GROUP_MEMORY_FRACTION * context.memory_bytes) // slot_bytes
    max_by_time = MAX_LAUNCH_FLOPS // max(key.batch_size * spec.flops_per_row, 1)
    return max(min(max_by_memory, max_by_time, MAX_GROUP_MODELS), 1)


def start_jobs(context: GpuContext, jobs: Sequence[Job]) -> PendingResults:
    """Enqueue the jobs, and return a function that waits for their results, in the same order."""
    indices_by_key: dict[GroupKey, list[int]] = defaultdict(list)
    for index, job in enumerate(jobs):
        indices_by_key[create_group_key(job)].append(index)
    # Every allocation of a group and every self-test precedes the first change to a model.
    groups = []
    for key, key_indices in indices_by_key.items():
        for indices in batched(key_indices, count_max_models(context, key)):
            groups.append((indices, _get_group(context, key, [jobs[i] for i in indices])))
    pending = [
        (indices, enqueue_jobs(group, [jobs[i] for i in indices])) for indices, group in groups
    ]

    def get_results() -> list[StepResults]:
        results: dict[int, StepResults] = {}
        for indices, get_group_results in pending:
            results.update(zip(indices, get_group_results(), strict=True))
        return [results[index] for index in range(len(jobs))]

    return get_results


def _get_group(context: GpuContext, key: GroupKey, jobs: Sequence[Job]) -> ModelGroup:
    dropout_layers = frozenset().union(
        *(job.model.dropout_layers for job in jobs if job.step_count)
    )
    key = key._replace(dropout_layers=dropout_layers)
    # Rounding to three significant bits lets a group outlive the stopping of a few models.
    slot_count = round_up(len(jobs), 2 ** max(len(jobs).bit_length() - 3, 0))
    return context.get_group((key, slot_count), partial(_create_group, context, key, slot_count))


def _create_group(context: GpuContext, key: GroupKey, slot_count: int) -> ModelGroup:
    strategy = select_strategy(context, key)
    verify_strategy(context, strategy, key)
    return strategy(context, key, slot_count)
