"""The training, validation and baseline scores of `Model.summary`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .ensemble import Member
from .losses import OutputLayer, compute_constant_outputs
from .metrics import ScoreAccumulator, choose_positive_index
from .problem import TabularProblem
from .runner import FoldNetwork
from .training_rows import RowSubset

# Each entry is a set of rows, and the members whose mean predicts them.
ScoredRows = Sequence[tuple[RowSubset, Sequence[Member]]]


def list_validation_rows(problem: TabularProblem, networks: Sequence[FoldNetwork]) -> ScoredRows:
    """The holdout with all members if there is one, or else each fold with its own members."""
    if problem.rows.holdout:
        return [(problem.rows.holdout, [network.member for network in networks])]
    return [
        (rows, [network.member for network in networks if network.fold == fold])
        for fold in sorted({network.fold for network in networks})
        if (rows := problem.rows.get_validation_rows(fold))
    ]


def score_members(problem: TabularProblem, scored_rows: ScoredRows) -> dict[str, Any]:
    score = _create_score(problem)
    for rows, members in scored_rows:
        for chunk, outputs in problem.iterate_outputs(members, rows):
            _add_rows(score, outputs, chunk)
    return score.summarize()


def score_validation(problem: TabularProblem, scored_rows: ScoredRows) -> dict[str, Any]:
    """The validation score, and that of the best constant for the training rows on those rows."""
    if not scored_rows:
        return {"validation": None, "baseline": None}
    constant, baseline = compute_baseline_outputs(problem), _create_score(problem)
    chunk_rows = max(1, 2**20 // len(constant))
    for rows, _ in scored_rows:
        for start in range(0, rows.row_count, chunk_rows):
            chunk = rows.select(slice(start, start + chunk_rows))
            _add_rows(baseline, np.broadcast_to(constant, (chunk.row_count, len(constant))), chunk)
    return {"validation": score_members(problem, scored_rows), "baseline": baseline.summarize()}


def compute_baseline_outputs(problem: TabularProblem) -> np.ndarray:
    rows = problem.rows.training
    targets = problem.encoding.transform_targets(rows.labels)
    output_layer = OutputLayer(problem.loss, problem.output_width)
    return compute_constant_outputs(targets, rows.sample_weights, output_layer)


def _create_score(problem: TabularProblem) -> ScoreAccumulator:
    target = problem.dataset.schema.target
    positive_index = choose_positive_index(target, problem.rows.training.labels)
    return ScoreAccumulator(target, problem.loss, problem.encoding, positive_index)


def _add_rows(score: ScoreAccumulator, outputs: np.ndarray, rows: RowSubset) -> None:
    score.add(outputs, rows.labels, rows.sample_weights)
