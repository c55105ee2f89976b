"""The typed records of a network's input stage."""

import math
from dataclasses import dataclass
from functools import cached_property

from mlp_accel.errors import InputError
from mlp_accel.utils.checks import check_integer, check_number

from .blocks import ParameterShape

MAX_LEVELS = 2**24  # a code is stored as a float32


@dataclass(frozen=True)
class DenseInput:
    """Rows of `width` numbers."""

    width: int

    def __post_init__(self) -> None:
        check_integer("inputs", self.width)

    @property
    def output_width(self) -> int:
        return self.width

    def list_parameters(self) -> tuple[ParameterShape, ...]:
        return ()


@dataclass(frozen=True)
class SparseInput(DenseInput):
    """The same rows in CSR format. Backends derive it from the data; it is never stored."""

    index_dtype: str = "int32"


@dataclass(frozen=True)
class EmbeddedColumns:
    """Input columns that each yield `units` values, column after column."""

    columns: tuple[int, ...]
    units: int

    def __post_init__(self) -> None:
        check_integer("width", self.units)
        for column in self.columns:
            check_integer("columns", column, minimum=0)
        if not self.columns or len(set(self.columns)) < len(self.columns):
            raise InputError(f"`columns` must be one or more distinct indices, got {self.columns}")

    @property
    def output_width(self) -> int:
        return len(self.columns) * self.units

    def list_parameters(self) -> tuple[ParameterShape, ...]:
        raise NotImplementedError


@dataclass(frozen=True)
class CategoryColumns(EmbeddedColumns):
    """Code `k` in the i-th column selects row `row_offsets[i] + k` of one table."""

    level_counts: tuple[int, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.level_counts) != len(self.columns):
            raise InputError(
                f"`levels` has {len(self.level_counts)} values for {len(self.columns)} `columns`"
            )
        for count in self.level_counts:
            check_integer("levels", count)
        if (total := sum(self.level_counts)) > MAX_LEVELS:
            raise InputError(f"`levels` must sum to at most {MAX_LEVELS:,}, got {total:,}")

    @cached_property
    def row_offsets(self) -> tuple[int, ...]:
        offsets = [0]
        for count in self.level_counts[:-1]:
            offsets.append(offsets[-1] + count)
        return tuple(offsets)

    def list_parameters(self) -> tuple[ParameterShape, ...]:
        shape = (sum(self.level_counts), self.units)
        return (ParameterShape("table", shape, True, "normal", self.units**-0.5, "table"),)


@dataclass(frozen=True)
class PeriodicColumns(EmbeddedColumns):
    """Column i's `z` yields `cos(2 pi frequencies[i] z + phases[i]) @ weights[i] + biases[i]`."""

    frequency_count: int = 16
    frequency_scale: float = 0.1  # the standard deviation of the initial frequencies

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("frequencies", self.frequency_count)
        check_number("frequency_scale", self.frequency_scale)

    def list_parameters(self) -> tuple[ParameterShape, ...]:
        shape, bound = (len(self.columns), self.frequency_count), self.frequency_count**-0.5
        return (
            ParameterShape("frequencies", shape, False, "normal", self.frequency_scale),
            ParameterShape("phases", shape, False, "uniform", math.pi),
            ParameterShape("weights", (*shape, self.units), True, "uniform", bound),
            ParameterShape("biases", (len(self.columns), self.units), False, "constant"),
        )


@dataclass(frozen=True)
class EmbeddingInput:
    """Outputs the `numeric_columns` unchanged, and then each embedding's values, in order."""

    width: int
    embeddings: tuple[EmbeddedColumns, ...]

    def __post_init__(self) -> None:
        check_integer("inputs", self.width)
        for embedding in self.embeddings:
            if (column := max(embedding.columns)) >= self.width:
                raise InputError(
                    f"`columns` has index {column}, but there are {self.width} columns"
                )

    @cached_property
    def categories(self) -> tuple[CategoryColumns, ...]:
        return tuple(each for each in self.embeddings if isinstance(each, CategoryColumns))

    @cached_property
    def numeric_columns(self) -> tuple[int, ...]:
        """Every column that does not hold category codes."""
        code_columns = {column for each in self.categories for column in each.columns}
        return tuple(column for column in range(self.width) if column not in code_columns)

    @cached_property
    def output_width(self) -> int:
        return len(self.numeric_columns) + sum(each.output_width for each in self.embeddings)

    def list_parameters(self) -> tuple[ParameterShape, ...]:
        return tuple(
            declared._replace(name=f"{index}.{declared.name}")
            for index, embedding in enumerate(self.embeddings)
            for declared in embedding.list_parameters()
        )


type Input = DenseInput | EmbeddingInput
