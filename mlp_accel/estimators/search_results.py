"""Builds scikit-learn's `cv_results_` from the results of a search's fits."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from scipy.stats import rankdata

from mlp_accel.errors import InputError

from .search_tasks import FoldResult


def get_metric_names(results: Sequence[FoldResult]) -> list[str] | None:
    """Return None if the scorer returns a single number."""
    scores = next(result.scores["test"] for result in results if result.scores)
    return list(scores) if isinstance(scores, dict) else None


def create_cv_results(
    candidates: list[dict[str, Any]],
    results: Sequence[FoldResult],
    subsets: Sequence[str],
    error_score: Any,
) -> dict[str, Any]:
    """`results` is ordered by candidate, then fold. `subsets` is "test", and optionally "train"."""
    columns: dict[str, Any] = {}
    for name in ("fit_time", "score_time"):
        seconds = np.reshape([getattr(result, name) for result in results], (len(candidates), -1))
        columns |= _summarize_folds(name, seconds)
    for name in dict.fromkeys(name for params in candidates for name in params):
        columns[f"param_{name}"] = _create_parameter_column(name, candidates)
    columns["params"] = candidates
    for metric in get_metric_names(results) or ["score"]:
        for subset in subsets:
            name = f"{subset}_{metric}"
            values = [_get_score(each.scores.get(subset, error_score), metric) for each in results]
            scores = np.reshape(values, (len(candidates), -1))
            columns |= {f"split{fold}_{name}": column for fold, column in enumerate(scores.T)}
            columns |= _summarize_folds(name, scores)
            if subset == "test":
                means = columns[f"mean_{name}"]
                sort_keys = np.where(np.isnan(means), np.inf, -means)
                columns[f"rank_{name}"] = rankdata(sort_keys, method="min").astype(np.int32)
    return columns


def _summarize_folds(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    return {f"mean_{name}": values.mean(axis=1), f"std_{name}": values.std(axis=1)}


def _get_score(scores: Any, metric: str) -> float:
    score = scores[metric] if isinstance(scores, dict) else scores
    if not isinstance(score, Real) and getattr(score, "size", None) != 1:
        raise InputError(f"`scoring` must return a number, got {score!r}")
    return float(np.asarray(score).item())


def _create_parameter_column(name: str, candidates: list[dict[str, Any]]) -> np.ma.MaskedArray:
    """The column is masked for the candidates that do not set the parameter."""
    values = {index: params[name] for index, params in enumerate(candidates) if name in params}
    is_numeric = all(isinstance(value, Real | np.bool_) for value in values.values())
    dtype = np.array(list(values.values())).dtype if is_numeric else object
    column = np.ma.masked_all(len(candidates), dtype)
    for index, value in values.items():
        column[index] = value
    return column
