"""Detecting the separator, the header and the first data row from the first lines of a file."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

from .hints import LayoutHint
from .options import Dialect
from .scalars import MISSING_TOKENS, is_missing_number, is_number, parse_number

SEPARATORS = "\t;,| "  # in order of preference
MAX_SCORED_COLUMNS = 100
MAX_LINE_LENGTH = 2**24
MAX_REPEATED_HEADER_FRACTION = 0.1
CODE_FENCE = "```"
_SEVERAL_FIELDS = re.compile(r"[\t;,|]|^[-+\d.]+( +[-+\d.]+){2}")

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))


class Layout(NamedTuple):
    separator: str
    width: int
    header: list[str] | None
    skipped_line_count: int  # the lines above the data
    title_row_count: int  # the non-empty rows above the data, other than the header


class TextRecord(NamedTuple):
    cells: list[str]
    first_line: int
    end_line: int

    @property
    def nonempty_cells(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def split_lines(lines: Iterable[str], separator: str) -> Any:
    """A `csv.reader`. The separator " " stands for any run of spaces and tabs."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def detect_layout(lines: list[str], dialect: Dialect, hint: LayoutHint) -> Layout | None:
    """Returns None if the lines hold no cells."""
    separator = dialect.separator or _detect_separator(lines)
    records = list(_parse_records(lines, separator))
    if not records:
        return None
    if not dialect.separator and hint.is_single_column(lines[: records[-1].end_line]):
        separator = "\t"  # the commas and spaces are within cells
        records = list(_parse_records(lines, separator))
    width = _find_usual_width(records)
    header, data_start = _HeaderDetector(records, width, dialect, hint).detect()
    names = None
    if header is not None:
        names = _align_header(header.cells, width, records[data_start:])
        width = len(names)
    skipped_line_count = records[data_start - 1].end_line if data_start else 0
    if header is None and data_start:  # empty rows below a title are not data
        skipped_line_count = records[data_start].first_line
    return Layout(separator, width, names, skipped_line_count, data_start - (header is not None))


def _parse_records(lines: list[str], separator: str) -> Iterator[TextRecord]:
    reader, first_line = split_lines(lines, separator), 0
    for cells in reader:
        record = TextRecord([cell.strip() for cell in cells], first_line, reader.line_num)
        first_line = reader.line_num
        if record.nonempty_cells and not record.cells[0].startswith(CODE_FENCE):
            yield record


def _find_usual_width(records: list[TextRecord]) -> int:
    widths = Counter(len(record.cells) for record in records[len(records) // 3 :])
    return max(widths, key=lambda width: (widths[width], width))


def _detect_separator(lines: list[str]) -> str:
    """The separator that gives rows of equal width whose cells contain no other separator."""
    lines = [line for line in lines if line.strip(SEPARATORS + '"\n')]
    candidates = [each for each in SEPARATORS if any(each in line for line in lines)]
    scores = {separator: _score_separator(lines, separator) for separator in candidates}
    best = max(scores, key=scores.__getitem__, default=",")
    return best if scores.get(best) else ","


def _score_separator(lines: list[str], separator: str) -> float:
    records = list(_parse_records(lines, separator))
    if not records or (width := _find_usual_width(records)) == 1:
        return 0
    body = records[len(records) // 3 :]
    regular_fraction = sum(len(record.cells) == width for record in body) / len(body)
    cells = list(chain(*(record.cells[:MAX_SCORED_COLUMNS] for record in body[:20])))
    # A comma before a space is weak evidence of several fields, since prose and dates have them.
    penalty = sum(
        1 if _SEVERAL_FIELDS.search(cell.replace(", ", " ")) else 0.5
        for cell in cells
        if _SEVERAL_FIELDS.search(cell) and not is_number(cell)
    )
    score = regular_fraction + 1 - penalty / len(cells)
    if separator == " ":  # spaces also occur within text, so they need stronger evidence
        has_commas = any(cell.endswith(",") for cell in cells)
        return 0 if regular_fraction < 0.8 or has_commas else score - 0.01
    return score + 0.1 * (len(records[0].cells) == width)


class _HeaderDetector:
    """Classifies the first records as titles, the header, rows of units, and data."""

    def __init__(self, records: list[TextRecord], width: int, dialect: Dialect, hint: LayoutHint):
        self._records, self._width, self._dialect, self._hint = records, width, dialect, hint
        later = records[max(1, len(records) // 3) :]
        self._body = [record.cells for record in later if len(record.cells) == width]
        self._columns = [
            [cells[index] for cells in self._body if cells[index] not in MISSING_TOKENS]
            for index in range(width)
        ]
        self._numeric_indices = [
            index
            for index, cells in enumerate(self._columns)
            if sum(map(is_number, cells[:10])) > len(cells[:10]) / 2
        ]
        self._used_width = sum(map(bool, self._columns)) or len(records[-1].nonempty_cells)

    def detect(self) -> tuple[TextRecord | None, int]:
        """The header, and the index of the first data record."""
        records, hint = self._records, self._hint
        pairs = enumerate(pairwise([*records, records[-1]]))
        start = next((index for index, pair in pairs if not self._is_title(*pair)), 0)
        stop = start + 1
        if len(self._numeric_indices) >= 2 and self._is_mostly_words(records[start]):
            while stop < len(records) and self._is_mostly_words(records[stop]):
                stop += 1
        # Among rows of group names, column names and units, the column names vary the most.
        index = max(range(start, stop), key=lambda i: len(set(records[i].nonempty_cells) - {"#"}))
        index = next((i for i in range(stop) if hint.is_known_header(records[i].cells)), index)
        header = records[index]
        if self._is_header(header):
            index += 1
            while index < stop and self._is_units(records[index], header):
                index += 1
            return header, index
        return None, next((i for i in range(start) if self._is_sparse_data(records[i])), start)

    def _get_numeric_cells(self, record: TextRecord) -> list[str]:
        return [record.cells[index] for index in self._numeric_indices if index < len(record.cells)]

    def _count_words(self, record: TextRecord) -> int:
        """The number of cells that hold a word although their column is numeric."""
        return sum(
            not (is_number(cell) or is_missing_number(cell) or cell in self._dialect.missing)
            for cell in self._get_numeric_cells(record)
        )

    def _is_mostly_words(self, record: TextRecord) -> bool:
        numeric_count = len(self._numeric_indices)
        return self._count_words(record) >= max(min(2, numeric_count), numeric_count / 2, 1)

    def _is_title(self, record: TextRecord, following: TextRecord) -> bool:
        cells, first, nonempty = record.cells, record.cells[0], record.nonempty_cells
        widths = len(cells), len(_strip_comment_prefix(cells))
        if first.startswith(("#", "sep=")) and self._width not in widths:
            return True
        precedes_words = self._is_mostly_words(following)
        if first.startswith("# ") and (following.cells[0].startswith("#") or precedes_words):
            return True
        if len(cells) <= self._used_width / 2:
            return True
        if len(cells) < self._used_width and len(following.cells) == self._width and precedes_words:
            return True
        is_last_with_words = self._count_words(record) > 0 == self._count_words(following)
        if len(nonempty) > 1 and cells[-1] and is_last_with_words:
            return False  # pandas leaves the names of its index columns empty
        return len(nonempty) <= self._used_width / 2 and not is_number(nonempty[0])

    def _is_units(self, record: TextRecord, header: TextRecord) -> bool:
        has_number = any(map(is_number, self._get_numeric_cells(record)))
        return not has_number and not self._hint.is_data(record.cells, header.cells)

    def _is_sparse_data(self, record: TextRecord) -> bool:
        """Whether a record that looks like a title is data, in a file without a header."""
        is_data = self._hint.is_predicting and not self._count_words(record)
        return len(record.cells) == self._width and (is_data or len(record.nonempty_cells) > 1)

    def _is_header(self, record: TextRecord) -> bool:
        if self._dialect.header is not None:
            return self._dialect.header
        cells, word_count = record.cells, self._count_words(record)
        if (is_header := self._hint.classify_first_row(cells, word_count > 0)) is not None:
            return is_header
        if word_count > len(self._numeric_indices) / 2:
            return True
        if self._recurs_as_data(cells):
            return False
        numbers = [value for cell in cells if (value := parse_number(cell)) is not None]
        if not numbers:
            return not any(cell and cell in MISSING_TOKENS for cell in cells)
        # Numeric names: 0, 1, 2, ... from pandas, or years, or wavelengths.
        steps = {later - earlier for earlier, later in pairwise(numbers)}
        if word_count:
            return all(step > 0 for step in steps) and all(map(float.is_integer, numbers))
        if len(numbers) < 3 or len(steps) > 1 or min(steps) <= 0 or not any(self._columns):
            return False
        has_fractions = any("." in cell for column in self._columns for cell in column)
        return "." not in "".join(cells) and (has_fractions or len(numbers) > 5)

    def _recurs_as_data(self, cells: list[str]) -> bool:
        """Whether a word occurs again in its column, other than in a repeated header."""
        others = [row for row in self._body if row != cells]
        max_copy_count = (len(cells) > 1) * math.ceil(MAX_REPEATED_HEADER_FRACTION * len(others))
        is_frequent = len(self._body) - len(others) > max_copy_count * (len(others) > 4)
        if is_frequent and not self._may_be_page_header(cells, others):
            return True
        words = [(i, cell) for i, cell in enumerate(cells[: self._width]) if not is_number(cell)]
        return any(
            row[index] == word and word not in MISSING_TOKENS
            for row in others
            for index, word in words
        )

    def _may_be_page_header(self, cells: list[str], others: list[list[str]]) -> bool:
        """Whether frequent copies of `cells` separate rows whose columns vary independently.

        The words of a data row would then also occur in other combinations.
        """
        indices = [index for index, row in enumerate(self._body) if row == cells]
        if len(set(cells)) < len(cells) or any(b - a < 3 for a, b in pairwise(indices)):
            return False
        level_counts = [len(set(column)) for column in zip(*others, strict=True)]
        distinct_count = len(set(map(tuple, others)))
        # If one column determines the others, it must be a key for the test to be conclusive.
        is_keyed = len(cells) > 1 and distinct_count == len(others) > 10
        return is_keyed or distinct_count > max(level_counts, default=0)


def _strip_comment_prefix(cells: list[str]) -> list[str]:
    """`numpy.savetxt` writes its header as a comment."""
    return cells[1:] if cells[0] == "#" else [cells[0].removeprefix("# "), *cells[1:]]


def _align_header(names: list[str], width: int, body: list[TextRecord]) -> list[str]:
    """The names, adjusted for trailing separators and for a first column without a name."""
    names = list(names) if len(names) == width and names[0] == "#" else _strip_comment_prefix(names)
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) < width and not any(any(record.cells[len(names) :]) for record in body):
        return names + [""] * (width - len(names))
    if len(names) == width - 1 and len({record.cells[0] for record in body}) == len(body) > 1:
        return ["", *names]  # R writes no name for its column of row names
    return names
