"""Permutation importance of a model's original columns."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from mlp_accel.errors import InputError
from mlp_accel.utils.checks import check_integer
from mlp_accel.utils.random import create_random_state

from .evaluation import LabelledSource, concatenate_batches, create_evaluator, select_rows
from .metric_names import check_metric, get_error_sign

if TYPE_CHECKING:
    from .io.schema_reader import LabelledBatch
    from .model import Model


def compute_importance(
    model: Model,
    source: LabelledSource,
    metric: str | None,
    repeats: int,
    max_rows: int,
    seed: int,
    on_progress: Callable[[float], object] | None,
) -> dict[str, Any]:
    """The result of `Model.permutation_importance`."""
    target = model.schema.target
    metric = metric or ("rmse" if target.task == "regression" else "loss")
    check_metric(metric, target.task, len(target.classes))
    check_integer("repeats", repeats)
    check_integer("max_rows", max_rows, minimum=2)
    random = create_random_state(seed)
    sample, total_row_count = _sample_rows(model, source, max_rows, random)
    values, labels, _, weights = sample
    if len(labels) < 2:
        raise InputError("permutation importance requires at least 2 labelled rows, got 1")
    evaluator, ensemble = create_evaluator(model), model.get_pipeline().ensemble

    def compute_score() -> float:
        score = evaluator.compute_metric(metric, ensemble.predict(values), labels, weights)
        if score is None:
            raise InputError(f'`metric="{metric}"` is undefined on these labels; choose another')
        return score

    score = compute_score()
    # All columns share the permutations, so that their differences have less noise.
    permutation_seed, columns = random.randint(2**31), {}
    for index, name in enumerate(model.columns):
        original, increases = values[:, index].copy(), []
        generator = np.random.default_rng(permutation_seed)
        for _ in range(repeats):
            values[:, index] = generator.permutation(original)
            increases.append(get_error_sign(metric) * (compute_score() - score))
        values[:, index] = original
        columns[name] = {"mean": float(np.mean(increases)), "std": float(np.std(increases))}
        if on_progress:
            on_progress((index + 1) / values.shape[1])
    return {
        "metric": metric,
        "score": score,
        "rows": len(labels),
        "total_rows": total_row_count,
        "repeats": repeats,
        "importance": dict(sorted(columns.items(), key=lambda item: -item[1]["mean"])),
    }


def _sample_rows(
    model: Model, source: LabelledSource, max_rows: int, random: np.random.RandomState
) -> tuple[LabelledBatch, int]:
    """A copy of a uniform sample of the rows, in bounded memory, and the count of all rows."""
    sample: list[LabelledBatch] = []
    keys, row_count = np.empty(0), 0
    for batch in source.iterate_batches(model):
        row_count += len(batch.labels)
        keys = np.concatenate([keys, random.random_sample(len(batch.labels))])
        selected = np.sort(keys.argsort()[:max_rows])
        sample, keys = (
            [select_rows(concatenate_batches([*sample, batch]), selected)],
            keys[selected],
        )
    return sample[0], row_count
