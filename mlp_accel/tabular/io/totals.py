"""Recognizing rows that hold the sums or means of other rows."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise, product, starmap, takewhile
from typing import Any

import numpy as np
import polars as pl

from .cells import CellError, CellFormat, to_numbers, to_text
from .dates import are_mostly_dates
from .hints import LayoutHint
from .scalars import is_number, parse_number
from .schema import Column

MAX_COMPARED_COLUMNS = 20
MAX_LABEL_COLUMNS = 3
MAX_SUMMARY_ROWS = 4
MIN_ROWS_WITHOUT_LABEL = 5
VERIFIED_SUBTOTAL_COUNT = 2
RELATIVE_TOLERANCE = 1e-3  # the rows may be rounded, while the sum is of their exact values
_LABEL = re.compile(r"(grand |sub)?totals?:?|(sum|average|mean):?", re.IGNORECASE)
_SUBTOTAL_AFFIXES = (r"(?i)^\s*(sub)?totals?\b[:\s-]*", r"(?i)[\s-]*\b(sub)?totals?:?\s*$")


class TotalsDetector:
    """Accumulates column sums over the blocks of a table.

    The first and last blocks are parsed only if the last row is a candidate. Of the blocks between
    them, only numeric columns are summed.
    """

    def __init__(self, hint: LayoutHint) -> None:
        self._hint = hint
        self._first: pl.DataFrame | None = None
        self._middle_sums: list[dict[str, tuple[float, int]]] = []
        # The column that labels the subtotals, and whether the labels name its groups.
        self._subtotal_style: tuple[str, bool] | None = None
        self._previous_keys = pl.Series(dtype=pl.String)  # that column of the previous block

    def find_subtotals(self, frame: pl.DataFrame, decimal: str, is_first: bool) -> np.ndarray:
        """The mask of a block's labelled subtotals, if the first block's are sums of sections."""
        if is_first:
            styles = product(frame.columns[:MAX_LABEL_COLUMNS], (True, False))
            verified = (style for style in styles if self._has_subtotals(frame, *style, decimal))
            self._subtotal_style = next(verified, None)
        if self._subtotal_style is None:
            return np.zeros(len(frame), bool)
        key, names_groups = self._subtotal_style
        is_subtotal = self._find_subtotal_labels(frame[key], names_groups)
        self._previous_keys = frame[key].cast(pl.String)
        return is_subtotal

    def _find_subtotal_labels(self, cells: pl.Series, names_groups: bool) -> np.ndarray:
        """With `names_groups`, "North Total" is a label only if "North" is among the cells."""
        if cells.dtype != pl.String:
            return np.zeros(len(cells), bool)
        is_label = cells.str.contains("|".join(_SUBTOTAL_AFFIXES)).fill_null(False)
        if names_groups and is_label.any():
            groups = pl.concat([pl.Series(["", "grand"]), self._previous_keys, cells])
            groups = groups.str.strip_chars().str.to_lowercase().implode()
            names = (cells.str.replace(x, "") for x in _SUBTOTAL_AFFIXES)
            is_named = [
                (name != cells) & name.str.strip_chars().str.to_lowercase().is_in(groups)
                for name in names
            ]
            is_label &= is_named[0] | is_named[1]
        return is_label.to_numpy()

    def _has_subtotals(
        self, frame: pl.DataFrame, key: str, names_groups: bool, decimal: str
    ) -> bool:
        """Whether the first sections between labelled rows all sum to the row below, or above."""
        indices = np.flatnonzero(self._find_subtotal_labels(frame[key], names_groups)).tolist()
        if len(indices) < 2 or self._hint.is_known_value(str(frame[key][indices[0]]).strip()):
            return False
        sections = [(a, b) for a, b in pairwise([-1, *indices, len(frame)]) if b - a > 2]

        def is_sum(row_index: int, section: pl.DataFrame) -> bool:
            row = frame.row(row_index, named=True)
            outcomes = Counter(self._compare_cells(row, [section], decimal, True, True))
            return outcomes["sum"] > outcomes["other"]

        below = [(b, frame[a + 1 : b]) for a, b in sections[:3] if b < len(frame)]
        above = [(a, frame[a + 1 : b]) for a, b in sections[:3] if a >= 0]
        return any(
            sum(starmap(is_sum, pairs)) >= VERIFIED_SUBTOTAL_COUNT for pairs in (below, above)
        )

    def add(self, frame: pl.DataFrame) -> None:
        """Record a block other than the last."""
        if self._first is None:
            self._first = frame
            return
        columns = [cells for cells in frame if cells.dtype.is_numeric()][:MAX_COMPARED_COLUMNS]
        self._middle_sums.append(
            {cells.name: (float(cells.cast(float).sum()), cells.count()) for cells in columns}
        )

    def count_trailing_rows(self, frame: pl.DataFrame, decimal: str) -> int:
        """How many rows at the end of `frame`, the last block, hold totals or means."""
        count = _count_labelled_rows(frame, step=-1)
        if count > 1 and self._ends_with_totals(frame[: 1 - count], decimal):
            return count
        return int(self._ends_with_totals(frame, decimal))

    def count_leading_rows(self, frame: pl.DataFrame, decimal: str, is_last: bool) -> int:
        """How many rows at the start of `frame`, the first block, hold totals or means."""
        counts = {max(1, _count_labelled_rows(frame, step=1)), 1}
        # The last rows may repeat the totals, and are then not part of the sums.
        trailing_counts = {0, max(1, _count_labelled_rows(frame, step=-1)) * is_last}
        for count, trailing_count in product(sorted(counts, reverse=True), trailing_counts):
            data = frame[count : len(frame) - trailing_count]
            if self._is_totals(frame.row(count - 1, named=True), [data], decimal, is_last):
                return count
        return 0

    def _ends_with_totals(self, frame: pl.DataFrame, decimal: str) -> bool:
        above = [each for each in (self._first, frame[:-1]) if each is not None]
        return self._is_totals(frame.row(-1, named=True), above, decimal, is_complete=True)

    def _is_totals(
        self, row: dict[str, Any], blocks: list[pl.DataFrame], decimal: str, is_complete: bool
    ) -> bool:
        """Unless `is_complete`, more blocks follow, so `row` must exceed the sums so far."""
        row_count = sum(map(len, blocks))
        cells = {key: cell for key, cell in row.items() if _is_present(cell)}
        label_key = self._find_label(cells, blocks)
        if row_count < 2 or (
            label_key is None and (self._hint.is_predicting or row_count < MIN_ROWS_WITHOUT_LABEL)
        ):
            return False
        if label_key is not None and _holds_numbers_or_dates(blocks[0][label_key]):
            return True
        outcomes: Counter[str] = Counter()
        for outcome in self._compare_cells(
            cells, blocks, decimal, label_key is not None, is_complete
        ):
            outcomes[outcome] += 1
            if outcomes["other"] > outcomes["sum"] + 2 or outcomes.total() == MAX_COMPARED_COLUMNS:
                break
        if label_key is not None:
            return outcomes["sum"] + outcomes["mean"] >= max(1, outcomes["other"])
        min_sum_count = 1 if len(cells) < len(row) and is_complete else 2
        return outcomes["sum"] >= max(min_sum_count, 2 * outcomes["other"])

    def _find_label(self, cells: dict[str, Any], blocks: list[pl.DataFrame]) -> str | None:
        """The column in which the candidate row, and no other, says something like "Total"."""
        for key, cell in list(cells.items())[:MAX_LABEL_COLUMNS]:
            if _is_label(cell):
                recurs = any((frame[key].cast(pl.String) == cell).any() for frame in blocks)
                return None if recurs or self._hint.is_known_value(cell.strip()) else key
        return None

    def _compare_cells(
        self,
        cells: dict[str, Any],
        blocks: list[pl.DataFrame],
        decimal: str,
        has_label: bool,
        is_complete: bool,
    ) -> Iterator[str]:
        """Yields "sum", "mean" or "other" for each number in the candidate row."""
        for key, cell in cells.items():
            value: Any = parse_number(cell.strip(), decimal) if isinstance(cell, str) else cell
            if type(value) not in (int, float) or any(key not in s for s in self._middle_sums):
                continue
            try:
                parts = [
                    to_numbers(f[key], Column(key), CellFormat(decimal=decimal)) for f in blocks
                ]
            except CellError:
                continue
            values = np.concatenate(parts)
            values = values[np.isfinite(values)]
            total = values.sum() + sum(sums[key][0] for sums in self._middle_sums)
            count = len(values) + sum(sums[key][1] for sums in self._middle_sums)
            # A column with one large value equals its sum by chance.
            is_distinctive = has_label or abs(total) > 1.5 * abs(values).max(initial=0)
            exceeds_partial_sum = not is_complete and abs(value) > abs(total)
            if exceeds_partial_sum or abs(value - total) <= RELATIVE_TOLERANCE * abs(total):
                yield "sum" if is_distinctive and total else "neutral"
            elif count and abs(value - total / count) <= RELATIVE_TOLERANCE * abs(total / count):
                yield "mean" if count >= MIN_ROWS_WITHOUT_LABEL else "other"
            else:
                yield "other"


def _count_labelled_rows(frame: pl.DataFrame, step: int) -> int:
    """How many first rows, or last rows if `step` is -1, say something like "Total"."""
    labels = frame[:, :MAX_LABEL_COLUMNS]
    rows = (labels.head if step > 0 else labels.tail)(MAX_SUMMARY_ROWS).rows()[::step]
    return len(list(takewhile(lambda row: any(map(_is_label, row)), rows)))


def _is_label(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_LABEL.fullmatch(cell.strip()))


def _is_present(cell: Any) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None and cell == cell


def _holds_numbers_or_dates(cells: pl.Series) -> bool:
    text = to_text(cells.tail(100), CellFormat()).drop_nulls()
    return bool(len(text)) and (all(map(is_number, text)) or are_mostly_dates(text))
