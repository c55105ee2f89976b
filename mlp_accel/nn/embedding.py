"""Input layers with their own parameters. Each appends its values to the columns that it keeps."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

from mlp_accel.core.blocks import ParameterShape
from mlp_accel.core.data import as_codes
from mlp_accel.core.inputs import CategoryColumns, EmbeddingInput, PeriodicColumns
from mlp_accel.serialization.pickling import export_class
from mlp_accel.utils.arrays import Array, get_array_module

from .base import ParameterLayer, Pullback


@export_class
class Embedding(ParameterLayer):
    """Replace category codes with learned vectors. `params` is `[table]`.

    The output has the other columns first, in order, and then `width` values for each code
    column. The table stacks the columns' levels. A fused step updates only the rows that its batch
    reads, so the moments and weight decay of other rows stand still.

    Parameters
    ----------
    levels : int or sequence of int
        The number of levels of each code column. Its codes run from 0 to that number minus 1.
    width : int
        The length of each vector.
    columns : int or sequence of int, optional
        The indices of the code columns. By default they are the leading columns.
    seed : int, optional
        The seed of the initial table.
    dtype : dtype, default "float64"
        The type of the table.
    """

    def __init__(
        self,
        levels: int | Iterable[int],
        width: int,
        columns: int | Iterable[int] | None = None,
        seed: int | None = None,
        dtype: Any = "float64",
    ) -> None:
        self.levels, self.width = _as_tuple(levels), width
        self.columns = _as_tuple(range(len(self.levels)) if columns is None else columns)
        if len(self.levels) == 1:
            self.levels *= len(self.columns)
        self._initialize(seed, dtype)

    def to_record(self) -> CategoryColumns:
        """The record that describes this layer to the fused engines."""
        return CategoryColumns(self.columns, self.width, self.levels)

    def list_parameters(self) -> tuple[ParameterShape, ...]:
        return self.to_record().list_parameters()

    def forward(self, x: Array, is_train: bool = True) -> Array:
        xp, record = get_array_module(x), self.to_record()
        self._move_to(xp)
        self._kept_columns = list(EmbeddingInput(x.shape[1], (record,)).numeric_columns)
        self._rows = as_codes(record, x) + xp.asarray(record.row_offsets)
        vectors = self.params[0][self._rows].reshape(len(x), record.output_width)
        return xp.concatenate([x[:, self._kept_columns], vectors], axis=1)

    def backward(self, grad: Array) -> Array:
        xp, kept_count = get_array_module(grad), len(self._kept_columns)
        self._used_rows, positions = xp.unique(self._rows.ravel(), return_inverse=True)
        self._row_grads = xp.zeros((len(self._used_rows), self.width), grad.dtype)
        xp.add.at(self._row_grads, positions, grad[:, kept_count:].reshape(-1, self.width))
        return self._compute_input_gradient(grad)

    def _linearize(self) -> Pullback:
        return self._compute_input_gradient

    def _compute_input_gradient(self, grad: Array) -> Array:
        xp, kept_count = get_array_module(grad), len(self._kept_columns)
        input_grad = xp.zeros((len(grad), kept_count + len(self.columns)), grad.dtype)
        input_grad[:, self._kept_columns] = grad[:, :kept_count]
        return input_grad

    @property
    def grads(self) -> list[Array]:  # type: ignore[override]
        """The gradient of the whole table, which is built only on request."""
        table_grad = get_array_module(self.params[0]).zeros_like(self.params[0])
        table_grad[self._used_rows] = self._row_grads
        return [table_grad]

    def get_row_gradients(self) -> tuple[Array, Array]:
        """The indices of the table rows that the last batch read, and the gradient of each."""
        return self._used_rows, self._row_grads


@export_class
class PeriodicEmbedding(ParameterLayer):
    """Append learned periodic features of numeric columns.

    A column's value `z` yields `cos(2 pi frequencies z + phases) @ weights + biases`, with its
    own parameters. The output has all the input columns first. `params` is
    `[frequencies, phases, weights, biases]`.

    Parameters
    ----------
    columns : int or sequence of int
        The indices of the columns, which should be standardized.
    width : int, default 3
        The number of values appended for each column.
    frequencies : int, default 16
        The number of cosines for each column.
    frequency_scale : float, default 0.1
        The standard deviation of the initial frequencies.
    seed : int, optional
        The seed of the initial parameters.
    dtype : dtype, default "float64"
        The type of the parameters.
    """

    def __init__(
        self,
        columns: int | Iterable[int],
        width: int = 3,
        frequencies: int = PeriodicColumns.frequency_count,
        frequency_scale: float = PeriodicColumns.frequency_scale,
        seed: int | None = None,
        dtype: Any = "float64",
    ) -> None:
        self.columns, self.width = _as_tuple(columns), width
        self.frequencies, self.frequency_scale = frequencies, frequency_scale
        self._initialize(seed, dtype)

    def to_record(self) -> PeriodicColumns:
        """The record that describes this layer to the fused engines."""
        return PeriodicColumns(self.columns, self.width, self.frequencies, self.frequency_scale)

    def list_parameters(self) -> tuple[ParameterShape, ...]:
        return self.to_record().list_parameters()

    def forward(self, x: Array, is_train: bool = True) -> Array:
        xp = get_array_module(x)
        self._move_to(xp)
        appended_width = EmbeddingInput(x.shape[1], (self.to_record(),)).output_width - x.shape[1]
        frequencies, phases, weights, biases = self.params
        # These have the axes (column, row, frequency), so that the products are batched.
        self._scaled = (2 * math.pi) * x[:, list(self.columns)].T[:, :, None]
        self._angles = self._scaled * frequencies[:, None] + phases[:, None]
        self._cosines = xp.cos(self._angles)
        values = (self._cosines @ weights + biases[:, None]).transpose(1, 0, 2)
        return xp.concatenate([x, values.reshape(len(x), appended_width)], axis=1)

    def backward(self, grad: Array) -> Array:
        xp, weights = get_array_module(grad), self.params[2]
        value_grad = self._select_value_gradient(grad)
        angle_grad = -xp.sin(self._angles) * (value_grad @ weights.transpose(0, 2, 1))
        self.grads = [
            (angle_grad * self._scaled).sum(axis=1),
            angle_grad.sum(axis=1),
            self._cosines.transpose(0, 2, 1) @ value_grad,
            value_grad.sum(axis=1),
        ]
        return self._add_column_gradient(grad, (angle_grad * self.params[0][:, None]).sum(axis=2))

    def _linearize(self) -> Pullback:
        xp, (frequencies, _, weights, _) = get_array_module(self._angles), self.params
        slopes = xp.sin(self._angles) @ (-frequencies[:, :, None] * weights)
        return lambda grad: self._add_column_gradient(
            grad, xp.einsum("crw,crw->cr", self._select_value_gradient(grad), slopes)
        )

    def _select_value_gradient(self, grad: Array) -> Array:
        """The gradient in the appended values, with the axes (column, row, value)."""
        appended = grad[:, grad.shape[1] - len(self.columns) * self.width :]
        return appended.reshape(len(grad), len(self.columns), self.width).transpose(1, 0, 2)

    def _add_column_gradient(self, grad: Array, scaled_grad: Array) -> Array:
        """The input gradient, given the (column, row) gradient in 2 pi times each column."""
        input_grad = grad[:, : grad.shape[1] - len(self.columns) * self.width].copy()
        input_grad[:, list(self.columns)] += (2 * math.pi) * scaled_grad.T
        return input_grad


def _as_tuple(values: Any) -> tuple[Any, ...]:
    values = values if isinstance(values, Iterable) else (values,)
    return tuple(int(value) if isinstance(value, Integral) else value for value in values)
