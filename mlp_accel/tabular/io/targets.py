"""Inferring which column to predict, and whether its numbers are classes or a regression target."""

from collections.abc import Sequence

import numpy as np

from mlp_accel.errors import InputError

from . import name_hints
from .column_builder import ColumnBuilder
from .names import normalize_name, quote_all, quote_value

MAX_AMBIGUOUS_LEVELS = 6  # so few declining frequencies may be imbalanced classes or counts
MIN_TAIL_ROWS = 30  # the frequencies of fewer rows do not show a tail


def infer_target(columns: Sequence[ColumnBuilder]) -> ColumnBuilder:
    columns = [column for column in columns if column.is_read and not column.is_saved_index]
    if len(columns) < 2:
        raise InputError(
            "the table has one column, but training needs a target and a feature; "
            "if it has more, pass `separator`"
        )
    candidates = _find_candidates(columns)
    # pandas writes an index such as `patient_id` as the last column of a Parquet file.
    is_key = candidates[0].may_be_group and name_hints.suggests_identifier(candidates[0].name)
    is_usable = candidates[0].likely_kind in ("number", "category", "empty") and not is_key
    if len(candidates) > 1 or not is_usable:
        if len(candidates) == 1:
            candidates = list(filter(_holds_classes, columns)) or list(columns)
        names = quote_all([column.name for column in candidates])
        raise InputError(f"it is not clear which column to predict; pass `target`, such as {names}")
    return candidates[0]


def _find_candidates(columns: Sequence[ColumnBuilder]) -> list[ColumnBuilder]:
    named = [column for column in columns if name_hints.suggests_target(column.name)]
    if any(normalize_name(column.name) == "x" for column in columns):  # y is a coordinate
        named = [column for column in named if normalize_name(column.name) != "y"]
    starts_with_key = columns[0].likely_kind == "identifier"
    first, *others = columns[1:] if starts_with_key else columns
    precedes_numbers = others and all(column.likely_kind == "number" for column in others)
    is_key = first.may_be_group or name_hints.suggests_identifier(first.name)
    if is_key or not (precedes_numbers and _holds_classes(first)):
        return named or [columns[-1]]
    last = others[-1]
    if starts_with_key:
        alternatives = named or [last] * (_count_distinct(last) <= 3)
        return list(dict.fromkeys([first, *alternatives]))
    is_only_class = first.likely_kind == "category" or not any(map(_holds_classes, others))
    return named or ([first, last] if is_only_class else [last])


def _count_distinct(column: ColumnBuilder) -> int:
    return len(np.unique(column.sample[~np.isnan(column.sample)]))


def _holds_classes(column: ColumnBuilder) -> bool:
    if column.likely_kind == "number":
        return _count_distinct(column) > 1 and are_class_codes(column.name, column.sample)
    return column.likely_kind == "category"


def are_class_codes(name: str, values: np.ndarray) -> bool:
    """Whether numbers denote classes, as digits do, rather than ratings, counts or amounts."""
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(levels) <= 2:
        return True
    if (levels % 1).any() or len(levels) > counts.sum() / 2:
        return False
    if name_hints.suggests_class(name):
        return True
    is_balanced = counts.min() >= counts.max() / 5
    is_count = len(levels) >= 4 + levels[0] and _have_tail(levels, counts)
    if name_hints.suggests_count(name) or is_count:
        return False
    if len(levels) <= 4:
        return True
    if levels[0] not in (0, 1) or levels[-1] - levels[0] >= len(levels):
        # Class codes may skip a number; a few amounts such as 10, 20, 50 are not codes.
        is_compact = levels[0] in (0, 1) and levels[-1] - levels[0] <= len(levels) + 1
        is_irregular = (is_compact or not is_balanced) and not _has_inner_peak(counts)
        return bool(len(levels) <= 10 and is_irregular)
    if len(levels) <= 10:
        return bool(is_balanced or not _has_inner_peak(counts))
    return bool(len(levels) <= 50 and is_balanced and counts.min() >= 5)


def check_not_counts(name: str, classes: Sequence[object], counts: np.ndarray) -> None:
    """Three or four inferred classes that thin out into a tail may equally be counts."""
    if not (len(classes) > 2 and type(classes[0]) is int) or name_hints.suggests_class(name):
        return
    if counts.sum() >= MIN_TAIL_ROWS and _have_tail(np.array(classes), counts):
        raise InputError(
            f"the values of the target {quote_value(name)} ({', '.join(map(str, classes))}) may be "
            'counts or classes; pass `task="regression"` or `task="classification"`'
        )


def _have_tail(levels: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the frequencies of 0, 1, 2, ... thin out into a tail, apart from excess zeros."""
    if levels[0] not in (0, 1) or levels[2] != levels[0] + 2:
        return False
    if len(levels) <= MAX_AMBIGUOUS_LEVELS:
        # Imbalanced classes end abruptly: a tail would go on, or would not have dropped so far.
        third_last, second_last, last = counts[-3:].astype(float)
        if last**2 / second_last > 5 or last + 2 < second_last**2 / third_last / 6:
            return False
    has_tail = counts[-1] <= counts.max() / 5
    return has_tail and (_is_unimodal(counts) or (len(levels) > 5 and _is_unimodal(counts[1:])))


def _is_unimodal(counts: np.ndarray) -> bool:
    """Whether the counts rise to their maximum and then fall, within sampling noise."""
    peak, steps, noise = counts.argmax(), np.diff(counts), 1.5 * np.sqrt(counts[1:] + counts[:-1])
    return bool((steps >= -noise)[:peak].all() and (steps <= noise)[peak:].all())


def _has_inner_peak(counts: np.ndarray) -> bool:
    return bool(0 < counts.argmax() < len(counts) - 1) and _is_unimodal(counts)
