"""What a caller knows about a table before it is opened, to tell data rows from other rows."""

from collections.abc import Sequence
from difflib import get_close_matches

from .date_text import parse_date_head, parse_date_tail
from .names import match_names, normalize_name
from .scalars import MISSING_TOKENS, is_missing_number, is_number
from .schema import Column, Schema
from .vocabulary import UNKNOWN_CODE, parse_boolean

MAX_COMPARED_NAMES = 50


class LayoutHint:
    """The hint for training, where only the target's name may be known.

    Parameters
    ----------
    names : sequence of str
        A first row that contains one of these is the header.
    """

    is_predicting = False  # whether every data row needs an output row, even if it is empty

    def __init__(self, names: Sequence[str] = ()) -> None:
        self._names = names
        self.notes: list[str] = []

    def is_known_header(self, cells: list[str]) -> bool:
        """Whether a row is certainly the header, wherever it is among the first rows."""
        return False

    def classify_first_row(self, cells: list[str], has_words: bool) -> bool | None:
        """True for a header, False for data, None if unknown.

        `has_words` says whether the row has words in columns that are numeric below it.
        """
        return True if match_names(self._names, cells) else None

    def is_data(self, cells: list[str], header: list[str]) -> bool:
        """Whether a row of words directly below `header` is data, rather than units."""
        return False

    def is_known_value(self, text: str) -> bool:
        return False

    def is_single_column(self, lines: list[str]) -> bool:
        """Whether the table has one column, although its cells contain separators."""
        return False


class SchemaHint(LayoutHint):
    """The hint for a table that is read with a model's schema."""

    def __init__(self, schema: Schema, is_predicting: bool) -> None:
        super().__init__([column.name for column in schema.columns])
        self._schema, self.is_predicting = schema, is_predicting

    def is_known_header(self, cells: list[str]) -> bool:
        schema = self._schema
        indices = match_names(self._names, cells) if schema.has_header else {}
        is_complete = all(column.name in indices for column in schema.features)
        is_majority = len(indices) > min(len(cells), len(self._names)) / 2
        return is_complete or (is_majority and len(indices) > 1)

    def classify_first_row(self, cells: list[str], has_words: bool) -> bool | None:
        if self.is_known_header(cells):
            return True
        if has_words:
            return False if any(map(self.is_known_value, cells)) else None
        if any(map(is_number, cells)):  # only pandas' default labels are a numeric header
            return None if cells == list(map(str, range(len(cells)))) else False
        if any(map(self.is_known_value, cells)):
            return False
        if self._resembles_names(cells):
            return True
        if not any(map(is_missing_number, cells)) and not any(map(str.isdigit, "".join(cells))):
            self.notes.append(
                "The first row has neither column names nor known values, and is read as data; "
                "pass `header=True` if it is a header."
            )
        return False

    def _resembles_names(self, cells: list[str]) -> bool:
        names = list(map(normalize_name, self._names[:MAX_COMPARED_NAMES]))
        keys = map(normalize_name, cells[:MAX_COMPARED_NAMES])
        return any(get_close_matches(key, names, cutoff=0.8) for key in keys)

    def is_data(self, cells: list[str], header: list[str]) -> bool:
        indices = match_names(self._names, header)
        numeric_cells = [
            cells[indices[column.name]]
            for column in self._schema.features
            if column.kind == "number" and indices.get(column.name, len(cells)) < len(cells)
        ]
        has_units = any(
            not (is_missing_number(cell) or cell[0].isdigit()) and parse_boolean(cell) is None
            for cell in numeric_cells
        )
        return (bool(indices) and not has_units) or any(map(self.is_known_value, cells))

    def is_known_value(self, text: str) -> bool:
        schema = self._schema
        if text in MISSING_TOKENS or is_number(text):
            return False
        vocabularies = (column.vocabulary for column in schema.features if column.categories)
        return any(
            vocabulary.get_code(text) != UNKNOWN_CODE
            for vocabulary in (schema.target.vocabulary, *vocabularies)
        )

    def is_single_column(self, lines: list[str]) -> bool:
        column, *other_columns = self._schema.features
        first, *others = [line.strip() for line in lines if line.strip()]
        if other_columns or any(self.is_known_header([line]) for line in others[:1]):
            return False
        return self.is_known_header([first]) or any(
            self._is_one_value(line, column) for line in (first, *others[:10])
        )

    def _is_one_value(self, line: str, column: Column) -> bool:
        if column.kind == "category":
            return " " in line and self.is_known_value(line)
        if column.kind == "number":
            return column.decimal == "," and "," in line and is_number(line)
        head, colon, tail = line.partition(":")
        return bool(parse_date_head(head + colon, 1970) and (not colon or parse_date_tail(tail)))
