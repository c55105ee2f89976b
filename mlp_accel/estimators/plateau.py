"""Detects a fit that met its stopping rule before it learned anything from the features."""

import numpy as np
from scipy.special import entr
from sklearn.exceptions import ConvergenceWarning

from .problem import FitProblem

MAX_LOSS_RATIO = 0.99  # a converged loss above this fraction of a constant prediction's is suspect


def create_plateau_warning(problem: FitProblem, loss: float) -> ConvergenceWarning | None:
    """`loss` is the lowest training loss, as reported, without the penalty."""
    baseline = _compute_constant_loss(problem) * problem.config.report_scale
    if not 0 < MAX_LOSS_RATIO * baseline < loss:
        return None
    return ConvergenceWarning(
        f"Training stopped on a plateau: its loss of {loss:.4g} is no better than the "
        f"{baseline:.4g} of a constant prediction. Scale the data, use another `activation`, or "
        "raise `learning_rate_init` or `n_iter_no_change`."
    )


def _compute_constant_loss(problem: FitProblem) -> float:
    """Return the training loss of the best constant output, or 0 if it has no closed form."""
    source, loss_name = problem.source, problem.spec.loss.name
    if loss_name not in ("softmax", "sigmoid", "squared_error"):
        return 0.0
    targets, weights = source.take_selected(source.targets), source.sample_weights
    if weights is not None:
        weights = source.take_selected(weights).astype(np.float64)
    if problem.spec.is_classifier and targets.ndim == 1:
        totals = np.bincount(targets, weights)
        if problem.class_weights is not None:
            totals = totals * problem.class_weights[: len(totals)]
        return float(entr(totals / totals.sum()).sum())
    targets = targets.astype(np.float64)
    if loss_name == "sigmoid":
        means = np.average(targets, 0, weights)
        return float(np.sum(entr(means) + entr(1 - means)))
    deviations = targets - targets[0]  # so that a constant target has a variance of exactly 0
    deviations -= np.average(deviations, 0, weights)
    return float(np.sum(np.average(deviations**2, 0, weights))) / 2
