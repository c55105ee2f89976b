"""Conformal prediction intervals, scaled by a model of the absolute error."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlp_accel.errors import InputError
from mlp_accel.utils.checks import check_number

from .ensemble import Member

ROUNDING_TOLERANCE = 1e-9  # keeps 10 * 0.7 = 7.000000000000001 from rounding up to 8


class Intervals(NamedTuple):
    """An interval's half-width is a quantile of `scores` times the mean output of `members`."""

    members: Sequence[Member]  # predict a positive error scale for each target
    scores: np.ndarray  # (rows, targets): absolute error over that scale; each column ascends

    def get_quantile(self, coverage: float) -> np.ndarray:
        """For each target, the score that a new row stays below with probability `coverage`."""
        check_number("coverage", coverage, below=1, allow_zero=False)
        row_count = len(self.scores)
        rank = max(1, math.ceil((row_count + 1) * coverage - ROUNDING_TOLERANCE))
        if rank > row_count:
            required_count = math.ceil(coverage / (1 - coverage) - ROUNDING_TOLERANCE)
            raise InputError(
                f"`coverage={coverage}` requires at least {required_count} validation rows, but "
                f"the model has {row_count}; lower it, or train on more rows"
            )
        quantile: np.ndarray = self.scores[rank - 1]
        return quantile
