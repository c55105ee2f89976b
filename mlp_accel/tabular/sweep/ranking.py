"""Aggregates the results of a sweep's folds, and ranks its grid points."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, pstdev
from typing import Any, NamedTuple

from mlp_accel.tabular.metric_names import get_error_sign

from .cross_validation import FoldResult
from .grid import GridPoint, format_value


class RankedResult(NamedTuple):
    point_index: int
    fold_results: list[FoldResult]
    row: dict[str, Any]  # of the results table


def rank_results(
    points: Sequence[GridPoint],
    results: dict[int, FoldResult],
    metrics: Sequence[str],
    ranking_metric: str,
) -> list[RankedResult]:
    """Best first, with the other `metrics` breaking ties. A point with a failed fold is last."""
    ranking = []
    for index, point in enumerate(points):
        fold_results = [results[fit] for fit in range(index, len(results), len(points))]
        ranking.append(RankedResult(index, fold_results, _create_row(point, fold_results, metrics)))

    def compute_sort_key(result: RankedResult) -> list[float]:
        errors = (get_error_sign(name) * result.row[name] for name in (ranking_metric, *metrics))
        return [math.inf if math.isnan(error) else error for error in errors]

    ranking.sort(key=compute_sort_key)
    for rank, result in enumerate(ranking, 1):
        result.row["rank"] = rank
    return ranking


def compute_mean_and_std(values: Iterable[float | None]) -> tuple[float, float]:
    """Over the folds in which the metric is defined; NaN if there is none."""
    defined = [value for value in values if value is not None]
    return (fmean(defined), pstdev(defined)) if defined else (math.nan, math.nan)


def _create_row(
    point: GridPoint, fold_results: list[FoldResult], metrics: Sequence[str]
) -> dict[str, Any]:
    error = next((result["error"] for result in fold_results if "error" in result), None)
    row: dict[str, Any] = {"rank": None}
    for name, value in point.swept_values.items():
        row["head" if name == "loss" else name] = format_value(value)  # "loss" is a metric
    fold_scores = {
        name: [result.get("scores", {}).get(name) for result in fold_results] for name in metrics
    }
    for name, values in fold_scores.items():
        row[name], row[f"{name}_std"] = compute_mean_and_std(() if error else values)
    for name, values in fold_scores.items():
        for fold, value in enumerate(values, 1):
            row[f"{name}_fold{fold}"] = math.nan if value is None else value
    seconds = sum(result.get("seconds", 0) for result in fold_results)
    return row | {"seconds": seconds, "error": error}
