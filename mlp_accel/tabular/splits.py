"""Seeded, stratified partitions of rows that respect copies, groups and time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mlp_accel.errors import InputError

from .copies import find_copies
from .io.dataset import Dataset
from .near_copies import label_components

MAX_REGRESSION_STRATA = 10
# Of the groups with rows on both sides of a time split, the fraction that goes to the test side.
SPANNING_TEST_FRACTION = 1 / 3


class Partition(NamedTuple):
    """Two disjoint row masks. A split by both time and group leaves some rows in neither."""

    is_train: np.ndarray
    is_test: np.ndarray


@dataclass(frozen=True, eq=False)
class RowStructure:
    """The dependencies between a table's rows. `train`, `split` and `sweep` partition by it."""

    labels: np.ndarray  # class indices (rows,), or targets (rows, targets)
    group_codes: np.ndarray | None = None
    times: np.ndarray | None = None  # if given, the test rows are later than the training rows
    copy_codes: np.ndarray | None = None
    group_name: str | None = None
    time_name: str | None = None

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> RowStructure:
        is_category = [column.kind == "category" for column in dataset.schema.features]
        copy_codes = find_copies(dataset.values, dataset.labels, is_category)
        times = dataset.times
        if times is None and dataset.split == "time":
            times = np.arange(len(dataset))
        names = dataset.group_name, dataset.time_name
        return cls(dataset.labels, dataset.group_codes, times, copy_codes, *names)

    def select(self, row_indices: np.ndarray) -> RowStructure:
        arrays: dict[str, Any] = {
            name: getattr(self, name)[row_indices]
            for name in ("labels", "group_codes", "times", "copy_codes")
            if getattr(self, name) is not None
        }
        return replace(self, **arrays)

    def ignore_time(self) -> RowStructure:
        return replace(self, times=None)

    @cached_property
    def unit_codes(self) -> np.ndarray | None:
        """Consecutive codes of the sets of rows that stay together; None if each row is alone."""
        codes = self.copy_codes if self.group_codes is None else self.group_codes
        if self.group_codes is not None and self.copy_codes is not None:
            codes = _merge_codes(self.group_codes, self.copy_codes)
        return None if codes is None else np.unique(codes, return_inverse=True)[1]

    def summarize(self) -> dict[str, Any]:
        """The value of `summary["split"]`."""
        method = "random" if self.group_codes is None else "group"
        copy_codes = () if self.copy_codes is None else self.copy_codes
        return {
            "method": method if self.times is None else "time",
            "group": None if self.group_codes is None else self.group_name,
            "time": None if self.times is None else self.time_name,
            "copies": len(copy_codes) - len(np.unique(copy_codes)),
        }

    def describe(self) -> str:
        return describe_split(self.summarize())

    def assign_folds(self, fold_count: int, random: np.random.RandomState) -> np.ndarray:
        """Each row's fold, without regard to time, or -1 for a row that is never held out."""
        if self.unit_codes is None:
            return assign_folds(self.labels, fold_count, random)
        order = self._order_units(random, np.bincount(self.unit_codes))[0]
        unit_folds = np.full(self.unit_codes.max() + 1, -1, np.int32)
        if len(unit_folds) > 1:
            unit_folds[order] = np.arange(len(order)) % fold_count
        return unit_folds[self.unit_codes]

    def hold_out(self, size: float, random: np.random.RandomState) -> Partition:
        """Test on a fraction of the rows (`size` < 1), or on about `size` rows."""
        test_count = _count_test_rows(size, len(self.labels))
        if self.times is not None:
            return self._split_at(self._find_cutoff(test_count), np.inf, random)
        if self.unit_codes is None:
            is_test = hold_out(self.labels, size, random)
        else:
            is_test = self._hold_out_units(self.unit_codes, test_count, random)
        return Partition(~is_test, is_test)

    def create_partitions(self, fold_count: int, random: np.random.RandomState) -> list[Partition]:
        """Cross-validation folds. In time order, each is tested after training on earlier rows."""
        if self.times is None:
            folds = self.assign_folds(fold_count, random)
            partitions = [Partition(folds != fold, folds == fold) for fold in range(fold_count)]
        else:  # the tests cover the later half, so that each fold trains on many rows
            counts = np.linspace(len(self.labels) / 2, 0, fold_count, endpoint=False)
            cutoffs = [self._find_cutoff(max(1, round(count))) for count in counts.tolist()]
            ends = [*cutoffs[1:], np.inf]
            partitions = [self._split_at(*span, random) for span in zip(cutoffs, ends, strict=True)]
        if not all(mask.any() for partition in partitions for mask in partition):
            unit = {"random": "rows", "group": "groups", "time": "dates"}[
                self.summarize()["method"]
            ]
            raise InputError(f"there are too few {unit} for {fold_count} folds; lower `folds`")
        return partitions

    def _order_units(
        self, random: np.random.RandomState, sizes: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The units that may be held out, sorted by stratum and then by size, and their strata."""
        codes, labels = self.unit_codes, self.labels
        assert codes is not None
        if labels.ndim == 1:
            # A unit is stratified by its rarest class. The only unit of a class stays in training.
            class_count = labels.max() + 1
            pairs = np.unique(codes.astype(np.int64) * class_count + labels)
            units, classes = np.divmod(pairs, class_count)
            unit_counts = np.bincount(classes)
            by_frequency = np.argsort(-unit_counts[classes], kind="stable")
            strata = np.empty(codes.max() + 1, np.intp)
            strata[units[by_frequency]] = classes[by_frequency]  # the last assignment is kept
            order = random.permutation(np.flatnonzero(unit_counts[strata] > 1))
        else:
            strata = _compute_quantile_strata(np.bincount(codes, labels[:, 0]) / np.bincount(codes))
            order = random.permutation(len(strata))
        keys = (strata[order],) if sizes is None else (-sizes[order], strata[order])
        order = order[np.lexsort(keys)]
        return order, strata[order]

    def _hold_out_units(
        self, codes: np.ndarray, test_count: int, random: np.random.RandomState
    ) -> np.ndarray:
        order, strata = self._order_units(random)
        # Interleave the strata, so that any prefix is stratified. Each keeps its last unit.
        ranks = np.arange(len(order)) - np.searchsorted(strata, strata)
        stratum_sizes = np.bincount(strata)[strata]
        quantiles = (ranks + random.rand(len(order))) / stratum_sizes
        is_candidate = ranks < stratum_sizes - 1
        order = order[is_candidate][np.argsort(quantiles[is_candidate])]
        if not len(order):
            return np.zeros(len(codes), bool)
        unit_count = abs(np.bincount(codes)[order].cumsum() - test_count).argmin() + 1
        return np.isin(codes, order[:unit_count])

    @cached_property
    def _finite_times(self) -> np.ndarray:
        """A row without a date counts as the earliest."""
        assert self.times is not None
        return np.nan_to_num(self.times.astype(np.float64), nan=np.finfo(np.float64).min)

    def _find_cutoff(self, test_count: int) -> float:
        """The time from which on there are about `test_count` rows. Equal times stay together."""
        times, counts = np.unique(self._finite_times, return_counts=True)
        if len(times) < 2:
            raise InputError('a split by time needs two distinct dates; pass `split="random"`')
        later_counts = counts[::-1].cumsum()[::-1]
        return float(times[1 + abs(later_counts[1:] - test_count).argmin()])

    def _split_at(self, start: float, end: float, random: np.random.RandomState) -> Partition:
        is_train = self._finite_times < start
        is_test = ~is_train & (self._finite_times < end)
        if (codes := self.unit_codes) is None:
            return Partition(is_train, is_test)
        spanning = random.permutation(np.intersect1d(codes[is_train], codes[is_test]))
        test_units, train_units = np.split(
            spanning, [round(len(spanning) * SPANNING_TEST_FRACTION)]
        )
        partition = Partition(
            is_train & ~np.isin(codes, test_units), is_test & ~np.isin(codes, train_units)
        )
        # A single group that spans all dates can be split only by time.
        return partition if all(map(np.any, partition)) else Partition(is_train, is_test)


def describe_split(split: dict[str, Any]) -> str:
    """One sentence for a `summary["split"]`."""
    clauses = []
    if split["method"] == "time":
        source = repr(split["time"]) if split["time"] else "the row order"
        clauses.append(f"by time, with the latest rows by {source} held out")
    if split["group"]:
        clauses.append(f"by group, with the rows of each {split['group']!r} kept together")
    if split["method"] == "file":
        clauses.append("by the validation table")
    copies = f"; {split['copies']:,} repeated row(s) stay with their originals"
    return f"Split {', and '.join(clauses) or 'at random'}{copies * bool(split['copies'])}."


def assign_folds(labels: np.ndarray, fold_count: int, random: np.random.RandomState) -> np.ndarray:
    """For independent rows: each row's fold, or -1 for a row that is never held out."""
    order = _order_by_stratum(labels, random)
    folds = np.full(len(labels), -1, np.int32)
    folds[order] = np.arange(len(order)) % fold_count
    return folds


def hold_out(labels: np.ndarray, size: float, random: np.random.RandomState) -> np.ndarray:
    """For independent rows: the mask of the test rows. Each class keeps a training row."""
    count = _count_test_rows(size, len(labels))
    order = _order_by_stratum(labels, random)
    count = min(count, len(order))
    positions = (np.arange(count) + random.rand()) * len(order) / max(count, 1)
    is_test = np.zeros(len(labels), bool)
    is_test[order[positions.astype(int)]] = True
    if labels.ndim == 1:
        for label in np.setdiff1d(labels, labels[~is_test]):
            is_test[np.argmax(labels == label)] = False
    return is_test


def _count_test_rows(size: float, row_count: int) -> int:
    count = int(size) if size >= 1 else min(max(1, round(size * row_count)), row_count - 1)
    if count >= row_count:
        raise InputError(
            f"holding out {count:,} of {row_count:,} rows leaves none to train on; "
            "hold out a fraction, such as 0.2"
        )
    return count


def _order_by_stratum(labels: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Row indices, of which evenly spaced ones are a stratified sample.

    The only row of a class is omitted, so it always stays in training.
    """
    order = random.permutation(len(labels))
    if labels.ndim == 1:
        order = order[np.bincount(labels)[labels[order]] > 1]
        return order[np.argsort(labels[order], kind="stable")]
    return order[np.argsort(_compute_quantile_strata(labels[order, 0]), kind="stable")]


def _compute_quantile_strata(targets: np.ndarray) -> np.ndarray:
    ranks = np.argsort(np.argsort(targets, kind="stable"))
    return ranks * min(MAX_REGRESSION_STRATA, len(targets) // 10 + 1) // len(targets)


def _merge_codes(group_codes: np.ndarray, copy_codes: np.ndarray) -> np.ndarray:
    """Joins groups that share a copied row, unless that would join most of the table."""
    groups = np.unique(group_codes, return_inverse=True)[1]
    _, first_indices, copies = np.unique(copy_codes, return_index=True, return_inverse=True)
    merged = label_components(int(groups.max()) + 1, groups, groups[first_indices][copies])[groups]
    return merged if np.bincount(merged).max() <= len(merged) / 2 else groups
