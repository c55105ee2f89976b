"""Reading delimited text in blocks, so that memory does not grow with the file."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, TextIO

import numpy as np
import polars as pl

from mlp_accel.errors import InputError

from .hints import LayoutHint
from .layout import CODE_FENCE, MAX_LINE_LENGTH, detect_layout, split_lines
from .names import normalize_name
from .options import Dialect

BLOCK_LENGTH = 2**22  # in characters
MAX_BLOCK_LENGTH = 2**26
MIN_BLOCK_ROWS = 500  # a wide table gets longer blocks, since each column has a cost per block
LAYOUT_LINE_COUNT = 120
MAX_LINES_PER_CELL = 2000
_QUOTE, _NEWLINE, _SPACE = b'"\n '
_SWAP_MARKS = bytes.maketrans(b".,", b",.")


class ParsedRows(NamedTuple):
    frame: pl.DataFrame
    row_numbers: np.ndarray  # from 1; in a text file, as a spreadsheet numbers the rows
    is_last: bool


class DelimitedReader:
    """Yields frames of strings whose columns are named "0", "1", ...

    Attributes
    ----------
    layout : Layout
    numeric_marks : dict
        Columns that later blocks may hold as float64, each with its decimal mark.
    repeated_header_count : int
    """

    def __init__(self, stream: TextIO, name: str, dialect: Dialect, hint: LayoutHint) -> None:
        self._stream, self._name, self._hint = stream, name, hint
        self._block_length = BLOCK_LENGTH
        text = self._read_block()
        *lines, rest = text.split("\n", LAYOUT_LINE_COUNT)
        lines = [line + "\n" for line in lines]
        layout = detect_layout(lines, dialect, hint)
        if layout is None:
            raise InputError(f"{name} is empty; give a table with rows of data")
        self.layout = layout
        self.numeric_marks: dict[str, str] = {}
        self.repeated_header_count = 0
        self._pending = "".join(lines[layout.skipped_line_count :]) + rest
        self._row_offset = layout.skipped_line_count
        self._keys = [str(index) for index in range(layout.width)]
        row_length = len(lines[-1])
        self._block_length = min(max(BLOCK_LENGTH, MIN_BLOCK_ROWS * row_length), MAX_BLOCK_LENGTH)

    def read_blocks(self) -> Iterator[ParsedRows]:
        text, self._pending = self._pending or self._read_block(), ""
        while text:
            following = self._read_block()
            frame, is_blank = self._parse_regular(text) or self._parse_irregular(text)
            row_numbers = np.arange(1, len(frame) + 1) + self._row_offset
            self._row_offset += len(frame)
            if not self._hint.is_predicting:
                is_blank = _find_empty_rows(frame)
            is_kept = ~(is_blank | self._find_repeated_headers(frame, row_numbers))
            if not is_kept.all():
                frame, row_numbers = frame.filter(is_kept), row_numbers[is_kept]
            if len(frame):
                yield ParsedRows(frame, row_numbers, not following)
            text = following

    def _read_block(self) -> str:
        """Text that ends with a line, outside quotes."""
        parts = [self._stream.read(self._block_length)]
        quote_count = parts[0].count('"') if '"' in parts[0] else 0
        while len(parts) <= MAX_LINES_PER_CELL and (not parts[1:] or quote_count % 2) and parts[-1]:
            parts.append(self._stream.readline(MAX_LINE_LENGTH))
            quote_count += parts[-1].count('"')
            if len(parts[-1]) == MAX_LINE_LENGTH:
                raise InputError(f"{self._name} has a line of over 16 MB; check that it is a table")
        text = "".join(parts).replace("\0", "").replace("\ufeff", "")
        return text if text.endswith("\n") or not text else text + "\n"

    def _parse_regular(self, text: str) -> tuple[pl.DataFrame, np.ndarray] | None:
        """The rows and the mask of blank lines, or None if polars might misread the text.

        polars is fast, but it silently pads short rows and accepts stray quotes.
        """
        separator, content = self.layout.separator, text.encode()
        if separator == " ":
            content = _collapse_spaces(content)
        is_blank = _scan_rows(content, separator, len(self._keys))
        if is_blank is None:
            return None
        content = separator.join(self._keys).encode() + b"\n" + content
        frame = self._parse_with_numbers(content) if self.numeric_marks else None
        if frame is None and (frame := self._read_csv(content, separator, set())) is not None:
            self._drop_unparsable_columns(frame)
        if frame is None or len(frame) != len(is_blank):
            return None
        # In a table of one column, a blank line is a missing value.
        return frame, is_blank & (len(self._keys) > 1)

    def _parse_with_numbers(self, content: bytes) -> pl.DataFrame | None:
        ((mark, _),) = Counter(self.numeric_marks.values()).most_common(1)
        numeric_keys = {key for key, each in self.numeric_marks.items() if each == mark}
        separator = self.layout.separator
        if mark == ".":
            return self._read_csv(content, separator, numeric_keys)
        # polars' `decimal_comma` would also accept 1.234, as a fraction.
        swapped_separator = separator.encode().translate(_SWAP_MARKS).decode()
        frame = self._read_csv(content.translate(_SWAP_MARKS), swapped_separator, numeric_keys)
        restore = pl.col(pl.String).str.replace_many([".", ","], [",", "."])
        return None if frame is None else frame.with_columns(restore)

    def _read_csv(self, content: bytes, separator: str, numeric: set[str]) -> pl.DataFrame | None:
        schema = {key: pl.Float64 if key in numeric else pl.String for key in self._keys}
        try:
            return pl.read_csv(content, separator=separator, schema=schema)
        except pl.exceptions.PolarsError:
            return None

    def _drop_unparsable_columns(self, frame: pl.DataFrame) -> None:
        """Keep later blocks from failing on the same columns, which would parse each twice."""
        for key, mark in list(self.numeric_marks.items()):
            cells = frame[key].str.strip_chars_start()
            if mark == ",":
                cells = cells.str.replace_many([".", ","], [",", "."])
            if cells.cast(pl.Float64, strict=False).null_count() > cells.null_count():
                del self.numeric_marks[key]

    def _parse_irregular(self, text: str) -> tuple[pl.DataFrame, np.ndarray]:
        width, rows, is_blank = len(self._keys), [], []
        try:  # an open quote consumes the appended empty line
            *records, last = split_lines([*io.StringIO(text), "\n"], self.layout.separator)
        except csv.Error as error:
            raise InputError(f"cannot read {self._name} ({error}); check its quotes") from None
        for row_number, cells in enumerate(records, self._row_offset + 1):
            is_fence = bool(cells) and cells[0].startswith(CODE_FENCE)
            is_empty = not "".join(cells).strip()
            is_blank.append(is_fence or (is_empty and len(cells) <= 1 < width))
            if is_fence or is_empty:
                cells = [""] * width
            elif len(cells) < width or "".join(cells[width:]).strip():
                raise InputError(
                    f"{self._name}, row {row_number} has {len(cells)} fields, but the table has "
                    f"{width} columns; correct the row, or pass `separator`"
                )
            rows.append(cells[:width])
        if last:
            row_number = self._row_offset + len(records) + 1
            raise InputError(f"{self._name}, row {row_number} opens a quote that is never closed")
        columns = zip(self._keys, zip(*rows, strict=True), strict=True)
        frame = pl.DataFrame([pl.Series(key, cells, pl.String) for key, cells in columns])
        return frame, np.array(is_blank)

    def _find_repeated_headers(self, frame: pl.DataFrame, row_numbers: np.ndarray) -> np.ndarray:
        """The mask of the header rows that concatenating files leaves among the data."""
        is_header, header = np.zeros(len(frame), bool), self.layout.header or []
        names = [name for name in header if name and not name.isdigit()]
        if not names or (cells := frame.to_series(header.index(names[0]))).dtype != pl.String:
            return is_header
        expected = list(map(normalize_name, header))
        for index in cells.str.strip_chars().is_in(names).arg_true():
            actual = [normalize_name(str(cell or "").strip()) for cell in frame.row(index)]
            is_header[index] = actual == expected
            if actual != expected and sorted(actual) == sorted(expected):
                raise InputError(
                    f"{self._name}, row {row_numbers[index]} repeats the header with the columns "
                    "in another order; give all rows the same order"
                )
        self.repeated_header_count += int(is_header.sum())
        return is_header


def _collapse_spaces(content: bytes) -> bytes:
    """Replace each run of spaces and tabs outside quotes by one space, and strip each line."""
    characters = np.frombuffer(content.replace(b"\t", b" "), np.uint8)
    is_space = characters == _SPACE
    if _QUOTE in content:
        is_space &= ~np.logical_xor.accumulate(characters == _QUOTE)
    is_redundant = is_space.copy()
    is_redundant[1:] &= is_space[:-1] | (characters[:-1] == _NEWLINE)
    if is_redundant.any():
        characters = characters.compress(~is_redundant)
    is_trailing = (characters[:-1] == _SPACE) & (characters[1:] == _NEWLINE)
    if is_trailing.any():
        characters = characters[np.append(~is_trailing, True)]
    return characters.tobytes()


def _scan_rows(content: bytes, separator: str, width: int) -> np.ndarray | None:
    """The mask of blank lines, if the others have `width` fields and no stray quotes."""
    characters = np.frombuffer(content, np.uint8)
    is_end, is_separator = characters == _NEWLINE, characters == ord(separator)
    if _QUOTE in content:
        is_quote = characters == _QUOTE
        quotes, is_boundary = np.flatnonzero(is_quote), is_end | is_separator | is_quote
        if (
            len(quotes) % 2
            or not (is_boundary[quotes[::2] - 1] & is_boundary[quotes[1::2] + 1]).all()
        ):
            return None
        is_outside = ~np.logical_xor.accumulate(is_quote)
        is_end &= is_outside
        is_separator &= is_outside
    is_blank = np.diff(np.flatnonzero(is_end), prepend=-1) == 1
    # polars rejects a long row, so the expected total implies that no row is short.
    expected_count = np.count_nonzero(~is_blank) * (width - 1)
    return is_blank if np.count_nonzero(is_separator) == expected_count else None


def _find_empty_rows(frame: pl.DataFrame) -> np.ndarray:
    is_empty = np.ones(len(frame), bool)
    for cells in frame.iter_columns():
        is_text = cells.dtype == pl.String
        is_missing = (cells.str.strip_chars() == "").fill_null(True) if is_text else cells.is_null()
        is_empty &= is_missing.to_numpy()
        if not is_empty.any():
            break
    return is_empty
