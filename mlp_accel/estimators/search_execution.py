"""Routes a search's arguments, runs its tasks, and reports those that failed."""

import warnings
from collections import Counter
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from joblib.parallel import get_active_backend
from sklearn import get_config
from sklearn.exceptions import FitFailedWarning
from sklearn.utils.metadata_routing import process_routing

from mlp_accel.errors import InputError
from mlp_accel.parallel.executors import run_tasks

from .search_tasks import FoldResult, SearchTasks

MAX_REPORTED_REASONS = 5


def route_params(
    search: Any, params: dict[str, Any], scorers: list[Any], row_count: int | None
) -> tuple[dict[str, Any], ...]:
    """Return the parameters for fitting, for splitting and for scoring."""
    weights = params.get("sample_weight")
    if weights is not None and np.ndim(weights) == 0:  # metrics do not accept a scalar
        weights = params["sample_weight"] = np.full(row_count or 0, weights)
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(search, "fit", **params)
        return dict(routed.estimator.fit), routed.splitter.split, dict(routed.scorer.score)
    split_params = {"groups": params.pop("groups", None)}
    is_weighted = weights is not None and _check_scorers_accept_weights(scorers)
    return params, split_params, {"sample_weight": weights} if is_weighted else {}


def run_search_tasks(
    tasks: SearchTasks, all_params: list[dict[str, Any]], n_jobs: int | None, verbose: int
) -> list[FoldResult]:
    """Return the results in the order of the task indices."""
    if verbose:
        print(f"{len(tasks)} fits: {len(all_params)} candidates on {len(tasks.splits)} folds")
    indices = tasks.sort_indices()
    starters = [partial(tasks.start_task, index) for index in indices]
    results: dict[int, FoldResult] = {}
    on_result = partial(_store_result, results, indices, all_params if verbose > 1 else None)
    # scikit-learn saves and restores the global warning filters, which is not thread-safe.
    with warnings.catch_warnings():
        backend = get_active_backend()[0]
        if client := getattr(backend, "client", None):
            from mlp_accel.parallel.dask import run_tasks_on_cluster

            # A search that is itself a Dask task releases its worker slot while it waits.
            with backend.retrieval_context():
                run_tasks_on_cluster(client, starters, on_result)
        else:
            run_tasks(starters, on_result, n_jobs)
    return [results[index] for index in range(len(tasks))]


def report_failures(
    results: list[FoldResult], fold_count: int, error_score: object
) -> dict[tuple[int, int], str]:
    """Warn if some fits failed, or raise if all did. Return the reasons by (candidate, fold)."""
    failures = {
        divmod(index, fold_count): result.failure
        for index, result in enumerate(results)
        if result.failure
    }
    counts = Counter(failures.values()).most_common(MAX_REPORTED_REASONS)
    reasons = "".join(f"\n  {count} x {reason}" for reason, count in counts)
    if not any(result.scores for result in results):
        raise InputError(f"All the {len(results)} fits failed:{reasons}")
    if failures:
        warnings.warn(
            f"{len(failures)} fits failed out of a total of {len(results)}, and score "
            f"{error_score}. `failures_` has every reason; the most frequent are:{reasons}",
            FitFailedWarning,
            stacklevel=3,
        )
    return failures


def _store_result(
    results: dict[int, FoldResult],
    indices: list[int],
    printed_params: list[dict[str, Any]] | None,
    position: int,
    result: FoldResult,
) -> None:
    results[indices[position]] = result
    if printed_params:
        candidate, fold = divmod(indices[position], len(indices) // len(printed_params))
        print(
            f"[{len(results)}/{len(indices)}] fold {fold + 1} of {printed_params[candidate]}: "
            f"{result.failure or result.scores['test']}"
        )


def _check_scorers_accept_weights(scorers: list[Any]) -> bool:
    """Return whether any does, and warn as `GridSearchCV` does for each that does not."""
    unweighted = [scorer for scorer in scorers if not _accepts_sample_weight(scorer)]
    for scorer in unweighted:
        warnings.warn(
            f"The scoring {scorer} does not support sample_weight, so its scores are unweighted",
            stacklevel=4,
        )
    return len(unweighted) < len(scorers)


def _accepts_sample_weight(scorer: Any) -> bool:
    if hasattr(scorer, "_accept_sample_weight"):  # no public method tells this about its metric
        return bool(scorer._accept_sample_weight())
    return "sample_weight" in signature(scorer).parameters
