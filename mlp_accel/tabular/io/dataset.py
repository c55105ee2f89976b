"""A typed table in memory. This module does not import polars."""

from dataclasses import dataclass, field

import numpy as np

from .schema import Schema


@dataclass(frozen=True, eq=False)
class Dataset:
    """The labelled rows of a table, ready to be encoded. No statistic has been fitted to them.

    Attributes
    ----------
    schema : Schema
    values : ndarray of shape (rows, features)
        Numbers and dates (in days) minus their column's origin, and category codes. A missing
        value is NaN, and an unknown category is -1.
    labels : ndarray
        int32 class codes of shape (rows,), or float64 values of shape (rows, targets).
    unlabelled_count : int
        The number of rows that were left out because they have no label.
    notes : list of str
        Sentences for the user about other rows that were left out, and doubtful choices.
    row_indices : ndarray or None
        The index of each row among the data rows of the source.
    sample_weights : ndarray or None
        Finite, non-negative float64 weights, from `Roles.weight`.
    weight_name : str or None
        The column that `sample_weights` came from.
    group_codes : ndarray or None
        int32 codes that are equal within a group. Each missing key has a code of its own.
    group_name : str or None
        The column that `group_codes` came from.
    times : ndarray or None
        float64 values that increase with the date that orders the rows; NaN where it is missing.
    time_name : str or None
        The column that `times` came from.
    split : str or None
        The value of `Roles.split`.
    """

    schema: Schema
    values: np.ndarray
    labels: np.ndarray
    unlabelled_count: int = 0
    notes: list[str] = field(default_factory=list)
    row_indices: np.ndarray | None = None
    sample_weights: np.ndarray | None = None
    weight_name: str | None = None
    group_codes: np.ndarray | None = None
    group_name: str | None = None
    times: np.ndarray | None = None
    time_name: str | None = None
    split: str | None = None

    def __len__(self) -> int:
        return len(self.labels)
