"""Which rows each network of an ensemble trains and is validated on."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlp_accel.errors import InputError

from .copies import repeats_by_chance
from .io.dataset import Dataset
from .options import DEFAULT_FOLDS, Options
from .rounded_copies import sample_rounded_copies
from .row_hashes import hash_rows
from .splits import RowStructure

MIN_EPOCH_SELECTION_ROWS = 8
MAX_REPEATED_FRACTION = 0.2  # of a validation table; fewer repeats are removed from it
MIN_ROUNDED_COPIES = 8  # fewer rows may be near training rows by chance

logger = logging.getLogger("mlp_accel")


class RowSubset(NamedTuple):
    dataset: Dataset
    row_indices: np.ndarray

    @property
    def row_count(self) -> int:
        return len(self.row_indices)

    @property
    def labels(self) -> np.ndarray:
        return self.dataset.labels[self.row_indices]

    @property
    def sample_weights(self) -> np.ndarray | None:
        weights = self.dataset.sample_weights
        return None if weights is None else weights[self.row_indices]

    def get_column(self, feature_index: int) -> np.ndarray:
        return self.dataset.values[self.row_indices, feature_index]

    def select(self, positions: np.ndarray | slice) -> RowSubset:
        return RowSubset(self.dataset, self.row_indices[positions])


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Network i of an ensemble is validated on fold i, so the holdout stays an unbiased test.

    A single network has no folds, and is validated on the holdout.
    """

    training: RowSubset
    folds: np.ndarray  # for each training row; -1 is never held out
    holdout: RowSubset | None
    model_count: int

    @classmethod
    def from_options(
        cls,
        options: Options,
        rows: RowSubset,
        structure: RowStructure,
        holdout: RowSubset | None,
        random: np.random.RandomState,
    ) -> TrainingRows:
        """`structure` describes the whole dataset, of which only `rows` are used."""
        structure = structure.ignore_time()
        has_validation = options.validation != 0 or holdout is not None
        size = options.validation
        if size is None and options.networks_per_recipe == 1:
            size = 1 / DEFAULT_FOLDS
        if holdout is None and size:
            is_train, is_test = structure.select(rows.row_indices).hold_out(size, random)
            rows, holdout = rows.select(is_train), rows.select(is_test) if is_test.any() else None
        folds = np.full(rows.row_count, -1)
        if options.networks_per_recipe > 1 and has_validation and rows.row_count > 1:
            rows = _sort_by_content(rows)
            fold_count = max(DEFAULT_FOLDS, options.networks_per_recipe)
            folds = structure.select(rows.row_indices).assign_folds(fold_count, random)
        return cls(rows, folds, holdout, options.networks_per_recipe)

    @property
    def rows_per_network(self) -> int:
        return int(np.count_nonzero(self.folds != 0))

    def get_validation_rows(self, fold: int) -> RowSubset | None:
        if self.model_count == 1:
            return self.holdout
        rows = self.training.select(self.folds == fold)
        return rows if rows.row_count else None

    def can_select_epoch(self, fold: int, options: Options) -> bool:
        rows = self.get_validation_rows(fold)
        min_count = MIN_EPOCH_SELECTION_ROWS if options.patience is None else 1
        return rows is not None and rows.row_count >= min_count


def _sort_by_content(rows: RowSubset) -> RowSubset:
    """An order that makes the model independent of the order of the table's rows."""
    hashes = hash_rows(rows.dataset.values, rows.row_indices)
    return rows.select(np.lexsort((hash_rows(rows.labels), hashes)))


def remove_training_copies(validation: Dataset, training: Dataset) -> RowSubset:
    """The rows of a validation table that are not training rows. Many repeats are an error."""
    is_rounded = sample_rounded_copies(validation, training)
    if is_rounded.sum() >= max(MIN_ROUNDED_COPIES, MAX_REPEATED_FRACTION * len(is_rounded)):
        raise _create_overlap_error(
            f"except for rounding, about {is_rounded.mean():.0%} of the rows of `validation`"
        )
    validation_hashes, training_hashes = (
        hash_rows(dataset.values) ^ hash_rows(dataset.labels) >> np.uint64(1)
        for dataset in (validation, training)
    )
    rows = RowSubset(validation, np.arange(len(validation)))
    is_copy = np.isin(validation_hashes, training_hashes)
    if not is_copy.any():
        return rows
    distinct_indices = np.unique(hash_rows(training.values), return_index=True)[1]
    is_category = [column.kind == "category" for column in training.schema.features]
    is_same_table = np.array_equal(np.sort(validation_hashes), np.sort(training_hashes))
    if not is_same_table and repeats_by_chance(training.values, distinct_indices, is_category):
        return rows
    counts = f"{np.count_nonzero(is_copy):,} of the {len(validation):,} rows of `validation`"
    if is_copy.mean() >= MAX_REPEATED_FRACTION:
        raise _create_overlap_error(counts)
    logger.warning("Left out %s, which are also training rows.", counts)
    return rows.select(~is_copy)


def _create_overlap_error(rows_description: str) -> InputError:
    return InputError(
        f"{rows_description} are also training rows, which would inflate the validation score; "
        "pass a table of other rows, or a fraction such as `validation=0.2`"
    )
