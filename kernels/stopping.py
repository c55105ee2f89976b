"""The early-stopping rule, in plain Python that both the trainer and compiled loops run."""

from collections.abc import Sequence

import numpy as np

# The entries of `EarlyExit.state`. An epoch's score is SCORE_OFFSET plus each of its four sums
# times the corresponding factor.
BEST_SCORE, BAD_EPOCH_COUNT, PATIENCE, TOLERANCE, SCORE_OFFSET = range(5)
LOSS_FACTOR, SQUARES_FACTOR, VALIDATION_LOSS_FACTOR, VALIDATION_CORRECT_FACTOR = range(5, 9)
STATE_SIZE = 9
# `should_stop` rounds a score differently from the trainer. Requiring this much more improvement,
# relative to the score, ensures that it never runs past the epoch at which the trainer stops.
ROUNDING_MARGIN = 1e-9


def apply_stopping_rule(
    scores: Sequence[float], best: float, bad_epoch_count: int, tolerance: float, ties_stall: bool
) -> tuple[float, int, int]:
    """Return the best score, the bad epoch count, and the index of a new best score or -1."""
    best_index = -1
    for index, score in enumerate(scores):
        improves = score > best + tolerance if ties_stall else score >= best + tolerance
        bad_epoch_count = 0 if improves else bad_epoch_count + 1
        if score > best:
            best, best_index = score, index
    return best, bad_epoch_count, best_index


def should_stop(
    state: np.ndarray,
    epoch: int,
    epoch_ends: np.ndarray,
    step_weights: np.ndarray,
    step_sums: np.ndarray,
    validation_sums: np.ndarray,
) -> bool:
    """Update `state` with the call's `epoch`, and return whether the engine must return now.

    The arguments are the fields of `EarlyExit`, and the `StepResults` arrays filled so far.
    """
    loss = squares = 0.0
    for step in range(epoch_ends[epoch - 1] if epoch else 0, epoch_ends[epoch]):
        loss += step_weights[step] * step_sums[step, 0]
        squares += step_weights[step] * step_sums[step, 2]
    score = state[SCORE_OFFSET] + state[LOSS_FACTOR] * loss + state[SQUARES_FACTOR] * squares
    if epoch < len(validation_sums):
        score += state[VALIDATION_LOSS_FACTOR] * validation_sums[epoch, 0]
        score += state[VALIDATION_CORRECT_FACTOR] * validation_sums[epoch, 1]
    tolerance = state[TOLERANCE] + ROUNDING_MARGIN * (abs(score) + abs(state[SCORE_OFFSET]))
    state[BEST_SCORE], state[BAD_EPOCH_COUNT], _ = apply_stopping_rule(
        (score,), state[BEST_SCORE], int(state[BAD_EPOCH_COUNT]), tolerance, True
    )
    return bool(state[BAD_EPOCH_COUNT] > state[PATIENCE])
